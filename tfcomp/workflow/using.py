"""Using a finished run of any task: predicting new data, and exporting."""

import logging
from typing import Any

from tfcomp.core import files
from tfcomp.core.errors import InputError
from tfcomp.core.settings import ExportSettings, PredictSettings
from tfcomp.workflow import outputs
from tfcomp.workflow.model import Model, Prediction

log = logging.getLogger(__name__)


def predict(model: Model[Any], settings: PredictSettings) -> Prediction[Any]:
    list(model.trained_models())  # refuses an ensemble of bare predictions
    output_files = settings.paths("output file")
    output_folders = settings.paths("output folder")
    written = [*output_files, *output_folders]
    if len(set(written)) < len(written):
        raise InputError("Two outputs have the same name. Give each its own.")
    for path in output_files:
        outputs.check(path, settings.paths("input"), settings.overwrite)
    for folder in output_folders:
        files.check_empty(folder)

    prediction = model.predict(settings)
    prediction.write(settings)
    outputs.remember(output_files)
    notes = [f"Predicted {len(prediction):,} rows.", *(f"Wrote {path}." for path in written)]
    log.info("%s", " ".join(notes))
    return prediction


def export(model: Model[Any], settings: ExportSettings) -> None:
    list(model.trained_models())  # refuses an ensemble of bare predictions
    folder = files.check_empty(settings.required("output"))
    with files.atomic(folder) as partial:
        what = model.export(partial, settings)
    log.info("Wrote %s to %s.", what, folder)
