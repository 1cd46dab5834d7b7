"""Predictions for test events: their order, and their files.

They are collected in arrays on disk, so that memory does not grow with the number of events.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from numpy.typing import DTypeLike

from tfcomp.core import files
from tfcomp.core.errors import InputError, listing
from tfcomp.core.settings import PredictSettings
from tfcomp.inputs.reader import read_table
from tfcomp.inputs.values import as_text
from tfcomp.runs.run import Run
from tfcomp.tasks.direction import angles
from tfcomp.tasks.direction.combining import Directions
from tfcomp.tasks.direction.meta import Meta

TEST_FILE = "test_rows.npz"
_SCHEMA = pa.schema({"event_id": pa.int64(), "azimuth": pa.float32(), "zenith": pa.float32()})
_ROWS_AT_ONCE = 2**20

# Some events as `meta.EVENT` records, and their directions.
type Chunk = tuple[np.ndarray, Directions]


@dataclass(frozen=True)
class DirectionPrediction:
    """In the order of the meta table, or of the sample submission."""

    ids: np.ndarray
    azimuth: np.ndarray
    zenith: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)

    def write(self, settings: PredictSettings) -> None:
        if settings.output:
            self.write_to(settings.output)

    def write_to(self, path: Path) -> None:
        """A CSV or, if the name says so, a Parquet file."""
        with files.atomic(path) as partial:
            if path.suffix == ".parquet":
                writer = pq.ParquetWriter(partial, _SCHEMA)
            else:
                options = pyarrow.csv.WriteOptions(quoting_header="none")
                writer = pyarrow.csv.CSVWriter(partial, _SCHEMA, write_options=options)
            with writer:
                for start in range(0, len(self), _ROWS_AT_ONCE):
                    rows = slice(start, start + _ROWS_AT_ONCE)
                    columns = [self.ids[rows], self.azimuth[rows], self.zenith[rows]]
                    writer.write_table(pa.table(columns, schema=_SCHEMA))


def sample_order(sample: Path | None, meta: Meta) -> np.ndarray | None:
    """For each row of the sample submission, if there is one, its row in the meta table."""
    if sample is None:
        return None
    events = meta.events(meta.counts)
    return events["row"][rows_in_sample(sample, events["id"])]


def rows_in_sample(sample: Path, ids: np.ndarray) -> np.ndarray:
    """Where each event of the sample submission is among the `ids`."""
    wanted = _read_ids(sample)
    order = np.argsort(ids)
    rows = order[np.minimum(np.searchsorted(ids, wanted, sorter=order), len(ids) - 1)]
    if unknown := wanted[ids[rows] != wanted].tolist():
        raise InputError(
            f"{sample} has events that are not among the test events:{listing(unknown)}"
        )
    return rows


def _read_ids(sample: Path) -> np.ndarray:
    """Ids are parsed as integers, since a float would round those above 2**53."""
    table = read_table(sample)
    cells = table.column("event_id")
    if not table.height:
        raise InputError(f"{sample} has no rows.")
    ids = (cells if cells.dtype.is_integer() else as_text(cells)).cast(pl.Int64, strict=False)
    if ids.has_nulls():  # a spreadsheet may have written 1,000 or 1e3
        numbers = table.parse_numbers(cells)
        inexact = ((numbers % 1 != 0) | (numbers.abs() >= 2**53)).fill_null(True)
        table.refuse(cells, ids.is_null() & inexact, "is not a whole number in plain digits.")
        ids = ids.fill_null(numbers.cast(pl.Int64, strict=False))
    return ids.to_numpy()


def collect(chunks: Iterable[Chunk], count: int, order: np.ndarray | None) -> DirectionPrediction:
    """The angles of `count` events, in the meta table's order unless `order` gives another."""
    ids = _on_disk((count,), np.int64)
    azimuth = _on_disk((count,), np.float32)
    zenith = _on_disk((count,), np.float32)
    for events, directions in chunks:
        rows = events["row"]
        ids[rows] = events["id"]
        azimuth[rows], zenith[rows] = angles.to_angles(directions.vectors)
    wanted = slice(None) if order is None else order
    return DirectionPrediction(ids[wanted], azimuth[wanted], zenith[wanted])


def collect_test(
    chunks: Iterable[Chunk], count: int, order: np.ndarray | None
) -> tuple[np.ndarray, Directions]:
    """Like `collect`, but the ids with all that a later ensemble needs."""
    ids = _on_disk((count,), np.int64)
    arrays: list[np.ndarray] = []
    for events, directions in chunks:
        if not arrays:
            arrays = [_on_disk((count, values.shape[1]), values.dtype) for values in directions]
        ids[events["row"]] = events["id"]
        for array, values in zip(arrays, directions, strict=True):
            array[events["row"]] = values
    wanted = slice(None) if order is None else order
    vectors, meta_features = arrays
    return ids[wanted], Directions(vectors[wanted], meta_features[wanted])


def save_test(run: Run, ids: np.ndarray, directions: Directions) -> None:
    arrays = {"id": ids, "directions": directions.vectors, "clues": directions.meta_features}
    files.write_arrays(run.path / TEST_FILE, arrays)
    azimuth, zenith = angles.to_angles(directions.vectors)
    DirectionPrediction(ids, azimuth, zenith).write_to(run.path / "submission.csv")


def read_test(run: Run, rows: np.ndarray) -> Directions:
    stored = files.read_arrays(run.path / TEST_FILE, "directions", "clues")
    return Directions(stored["directions"][rows], stored["clues"][rows])


def _on_disk(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    with TemporaryFile() as file:
        # The file is written out first, since a mapped one that meets a full disk kills the job.
        file.writelines(bytes(2**16) for _ in range(1 + size // 2**16))
        file.flush()
        return np.memmap(file, dtype, "w+", shape=shape)
