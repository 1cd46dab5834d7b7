"""Using a finished run: directions for a folder of events, and export."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from tfcomp import nets
from tfcomp.core import files
from tfcomp.core.errors import InputError, listing
from tfcomp.core.progress import progress
from tfcomp.core.settings import ExportSettings, PredictSettings
from tfcomp.inputs.reader import read_rows
from tfcomp.nets import exporting, hardware
from tfcomp.runs.run import Run
from tfcomp.tasks import deferred
from tfcomp.tasks.direction import angles
from tfcomp.tasks.direction.events import read_events
from tfcomp.tasks.direction.meta import Meta, numbers, parquet, read_meta
from tfcomp.tasks.direction.model import Found, Model
from tfcomp.tasks.direction.sensors import GEOMETRY, Sensors, read_geometry

ANSWER = np.dtype([("event_id", "i8"), ("azimuth", "f4"), ("zenith", "f4")])
_AT_ONCE = 2**15
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prediction:
    """In the order of the meta table, or of the sample submission."""

    ids: np.ndarray
    azimuth: np.ndarray
    zenith: np.ndarray


def rows_in_sample(sample: Path, ids: np.ndarray) -> np.ndarray:
    if sample.suffix == ".parquet":
        with parquet(sample, ["event_id"]) as (file, spelling):
            wanted = numbers(file.read([spelling["event_id"]])[0], "event_id", sample)
    else:
        table = read_rows(sample)
        wanted = table.numbers("event_id").astype(np.int64)
    order = np.argsort(ids)
    rows = order[np.minimum(np.searchsorted(ids, wanted, sorter=order), len(ids) - 1)]
    if len(unknown := wanted[ids[rows] != wanted]):
        raise InputError(
            f"{sample} has events that are not among the test events:{listing(unknown.tolist())}"
        )
    return rows


def sample_order(sample: Path | None, meta: Meta) -> np.ndarray | None:
    """For each row of the sample submission, if there is one, its row in the meta table."""
    if sample is None:
        return None
    events = meta.window_events(list(meta.counts))
    return events["row"][rows_in_sample(sample, events["id"])]


def _find(
    model: Model, meta: Meta, geometry: Sensors | None, precision: str
) -> Iterator[tuple[np.ndarray, Found]]:
    """The events with what was found for them, some at a time."""
    trained = list(model.trained_models())
    sensors = {
        one: replace(geometry, ice=one.sensors.ice) if geometry else one.sensors for one in trained
    }
    limit = max(limit for one in trained for limit in one.description["limits"])
    networks: dict[Model, list[Any]] = {}
    with progress("Predicting", len(meta), "event") as bar:
        for window in meta.windows():
            events = read_events(meta, window, sensors[trained[0]], limit)
            nets.start()
            from tfcomp.tasks.direction import predictor

            networks = networks or {
                one: [predictor.traced(f) for f in predictor.load(one, precision)[0]]
                for one in trained
            }
            for start in range(0, len(events), _AT_ONCE):
                rows = np.arange(start, min(start + _AT_ONCE, len(events)))
                answers = {
                    one: [
                        predictor.over_events(
                            network, replace(events, table=sensors[one].table), rows, limit
                        )
                        for network, limit in zip(
                            networks[one], one.description["limits"], strict=True
                        )
                    ]
                    for one in trained
                }
                yield events.meta[rows], model.find(answers.__getitem__)
                bar.update(len(rows))


def as_answers(ids: np.ndarray, directions: np.ndarray) -> np.ndarray:
    return np.rec.fromarrays([ids, *angles.to_angles(directions)], dtype=ANSWER)


def write_answers(path: Path, answers: np.ndarray) -> None:
    """A CSV or, by its suffix, a Parquet file."""
    schema = pa.schema([(name, pa.from_numpy_dtype(ANSWER[name])) for name in ANSWER.names or ()])
    options = pyarrow.csv.WriteOptions(quoting_header="none")
    with files.atomic(path) as partial:
        writer = (
            pq.ParquetWriter(partial, schema)
            if path.suffix == ".parquet"
            else pyarrow.csv.CSVWriter(partial, schema, write_options=options)
        )
        with writer:
            for start in range(0, len(answers), 2**20):
                writer.write_table(
                    pa.table(
                        [answers[name][start : start + 2**20] for name in schema.names],
                        schema=schema,
                    )
                )


def _on_disk(count: int, dtype: Any) -> np.ndarray:
    with TemporaryFile() as file:
        # Written out first: a mapped file that meets a full disk kills the process.
        file.writelines(bytes(2**16) for _ in range(1 + count * np.dtype(dtype).itemsize // 2**16))
        file.flush()
        return np.memmap(file, dtype, "w+", shape=(count,))


def predict(run: Run, settings: PredictSettings) -> Prediction:
    model, folder = Model(run), settings.required("events")
    settings.allow("events", "sample_submission")
    outputs = settings.checked_outputs()
    meta = read_meta(folder, "test", with_truth=False)
    order = sample_order(settings.sample_submission, meta)
    geometry = read_geometry(folder, np.zeros((0, 3))) if (folder / GEOMETRY).exists() else None
    answers = _on_disk(len(meta), ANSWER)
    for events, (directions, _) in _find(
        model, meta, geometry, hardware.detect(settings.precision).precision
    ):
        answers[events["row"]] = as_answers(events["id"], directions)
    answers = answers if order is None else answers[order]
    for path in outputs:
        write_answers(path, answers)
    log.info(
        "Predicted %d events. %s", len(answers), " ".join(f"Wrote {path}." for path in outputs)
    )
    return Prediction(answers["event_id"], answers["azimuth"], answers["zenith"])


def write_test_results(model: Model, meta: Meta, order: np.ndarray | None, precision: str) -> None:
    stored: dict[str, np.ndarray] = {}
    for events, (directions, clues) in _find(model, meta, None, precision):
        for name, values in (("id", events["id"]), ("directions", directions), ("clues", clues)):
            if name not in stored:
                stored[name] = _on_disk(len(meta), (values.dtype, values.shape[1:]))
            stored[name][events["row"]] = values
    save_test(
        model.run,
        stored if order is None else {name: values[order] for name, values in stored.items()},
    )


def save_test(run: Run, rows: dict[str, np.ndarray]) -> None:
    files.write_arrays(run.path / "test_rows.npz", rows)
    write_answers(run.path / "submission.csv", as_answers(rows["id"], rows["directions"]))


def export(run: Run, settings: ExportSettings) -> None:
    exporting.export(Model(run), settings, deferred(__package__, "serving", "save"))
