"""Using a finished run: predictions for a folder, and export."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tfcomp import nets
from tfcomp.core import files
from tfcomp.core.ids import ids_for
from tfcomp.core.labels import Schema
from tfcomp.core.progress import progress
from tfcomp.core.run import Run
from tfcomp.core.settings import ExportSettings, PredictSettings
from tfcomp.images import decode
from tfcomp.images.originals import bands_of
from tfcomp.images.tiff import Bands
from tfcomp.nets import hardware
from tfcomp.tasks.classify import submission
from tfcomp.tasks.classify.model import Model, Outputs

_PIXELS_AT_ONCE = 2**23
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prediction:
    ids: list[str]
    classes: list[str]
    probabilities: np.ndarray  # (images, classes)
    chosen: np.ndarray  # booleans (images, classes)


def plan_folder(
    folder: Path, schema: Schema, metric: str, sample: Path | None, bands: Bands
) -> tuple[submission.Layout, list[Path]]:
    """The submission's layout and its rows' files, every one of which has been decoded once to be sure."""
    names = decode.list_images(folder)
    layout = submission.plan(schema, metric, names, ids_for(names, schema.suffixed_ids), sample)
    paths = [folder / names[row] for row in layout.rows]
    decode.check_all(paths, bands)
    return layout, paths


def run_networks(model: Model, paths: Sequence[Path], precision: str) -> Iterator[dict[Model, Outputs]]:
    """Each trained model's outputs, for one slice of the files after another."""
    trained = list(model.trained_models())
    nets.start()
    from tfcomp.tasks.classify.predictor import Predictor

    predictors = {one: Predictor(one, precision) for one in trained}
    step = max(8, _PIXELS_AT_ONCE // max(64**2, *(p.size[0] * p.size[1] for p in predictors.values())))
    with progress("Predicting", len(paths)) as bar:
        for start in range(0, len(paths), step):
            some = paths[start : start + step]
            yield {one: predictor(some) for one, predictor in predictors.items()}
            bar.update(len(some))


def predict(run: Run, settings: PredictSettings) -> Prediction:
    model = Model(run)
    first, *_ = model.trained_models()  # refuses an ensemble of bare predictions
    settings.allow("images", "probabilities", "sample_submission")
    outputs = settings.checked_outputs()
    layout, paths = plan_folder(
        settings.required("images"),
        model.schema,
        model.description["metric"],
        settings.sample_submission,
        bands_of(first.run),
    )

    parts = run_networks(model, paths, hardware.detect(settings.precision).precision)
    probabilities = np.concatenate([model.probabilities(part.__getitem__) for part in parts])
    chosen = model.choose(probabilities)
    if settings.output:
        layout.write(settings.output, model.schema, probabilities, chosen)
    if settings.probabilities:
        table = submission.by_class(model.schema, layout.ids, layout.header[0], probabilities=True)
        table.write(settings.probabilities, model.schema, probabilities, chosen)
    log.info("Predicted %d images. %s", len(paths), " ".join(f"Wrote {path}." for path in outputs))
    return Prediction(layout.ids, model.schema.classes, probabilities, chosen)


def write_test_results(model: Model, layout: submission.Layout, probabilities: np.ndarray) -> None:
    model.run.write_frame("test.parquet", {"id": layout.ids}, model.schema.classes, probabilities)
    layout.write(model.run.path / "submission.csv", model.schema, probabilities, model.choose(probabilities))


def export(run: Run, settings: ExportSettings) -> None:
    model, output = Model(run), settings.empty_output()
    list(model.trained_models())
    precision = hardware.detect(settings.precision).precision
    nets.start()
    from tfcomp.tasks.classify import serving

    with files.atomic(output) as partial:
        serving.save(model, precision, partial)
    log.info("Wrote the SavedModel %s, which computes in %s.", output, precision)
