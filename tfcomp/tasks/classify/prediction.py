"""Using a finished run: predictions for a folder, and export."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tfcomp import nets
from tfcomp.core.progress import progress
from tfcomp.core.settings import ExportSettings, PredictSettings
from tfcomp.images import decode, levels
from tfcomp.images.originals import bands_of
from tfcomp.images.tiff import Bands
from tfcomp.inputs.ids import ids_for
from tfcomp.inputs.labels import Schema
from tfcomp.nets import exporting, hardware
from tfcomp.runs.run import Run
from tfcomp.tasks import deferred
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
    folder: Path,
    schema: Schema,
    metric: str,
    sample: Path | None,
    bands: Bands,
    id_column: str = "",
) -> tuple[submission.Layout, list[decode.ImageFile]]:
    """The submission's layout and its rows' files, every one of which has been decoded once to be sure."""
    names = decode.list_images(folder)
    layout = submission.plan(
        schema, metric, names, ids_for(names, schema.suffixed_ids), sample, id_column
    )
    paths = [folder / names[row] for row in layout.rows]
    levels.check_fit(paths, bands)
    return layout, decode.check_all(paths, bands)


def run_networks(
    model: Model, images: Sequence[decode.ImageFile], precision: str
) -> Iterator[dict[Model, Outputs]]:
    """Each trained model's outputs, for one slice of the files after another."""
    trained, paths = list(model.trained_models()), [image.path for image in images]
    nets.start()
    from tfcomp.tasks.classify.predictor import Predictor

    predictors = {one: Predictor(one, precision) for one in trained}
    step = max(
        8, _PIXELS_AT_ONCE // max(64**2, *(p.size[0] * p.size[1] for p in predictors.values()))
    )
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
    layout, images = plan_folder(
        settings.required("images"),
        submission.with_answers(model.schema, settings),
        model.description["metric"],
        settings.sample_submission,
        bands_of(first.run),
        settings.id_column,
    )

    parts = run_networks(model, images, hardware.detect(settings.precision).precision)
    probabilities = np.concatenate([model.probabilities(part.__getitem__) for part in parts])
    chosen = model.choose(probabilities)
    if settings.output:
        layout.write(settings.output, model.schema, probabilities, chosen)
    if settings.probabilities:
        table = submission.by_class(model.schema, layout.ids, layout.header[0], probabilities=True)
        table.write(settings.probabilities, model.schema, probabilities, chosen)
    log.info("Predicted %d images. %s", len(images), " ".join(f"Wrote {path}." for path in outputs))
    return Prediction(layout.ids, model.schema.classes, probabilities, chosen)


def write_test_results(model: Model, layout: submission.Layout, probabilities: np.ndarray) -> None:
    model.run.write_frame("test.parquet", {"id": layout.ids}, model.schema.classes, probabilities)
    layout.write(
        model.run.path / "submission.csv", model.schema, probabilities, model.choose(probabilities)
    )


def export(run: Run, settings: ExportSettings) -> None:
    model = Model(run)
    list(model.trained_models())  # refuses an ensemble of bare predictions
    exporting.export(model, settings, deferred(__package__, "serving", "save"))
