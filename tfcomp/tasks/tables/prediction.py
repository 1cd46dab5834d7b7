"""Using a finished run: scores for new rows, and export."""

import logging
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tfcomp.core import files
from tfcomp.core.run import Run
from tfcomp.core.settings import ExportSettings, PredictSettings
from tfcomp.tasks.tables import reading
from tfcomp.tasks.tables.data import kdd_test_rows
from tfcomp.tasks.tables.model import Model
from tfcomp.tasks.tables.submission import Layout

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prediction:
    names: list[str]  # the target's, or the classes'
    scores: np.ndarray  # (rows, names), in the order of the rows


def predict(run: Run, settings: PredictSettings) -> Prediction:
    model, tables = Model(run), settings.required("tables")
    settings.allow("tables", "rows", "probabilities", "sample_submission")
    outputs = settings.checked_outputs()
    rows = reading.read(settings.rows or kdd_test_rows(tables) or settings.required("rows"))
    layout = Layout.plan(rows, model.target, settings.sample_submission)
    scores = model.predict(tables, rows, settings.dates)
    for path in outputs:
        reading.write(path, layout.frame(scores, by_class=path == settings.probabilities))
    log.info("Scored %d rows. %s", len(scores), " ".join(f"Wrote {path}." for path in outputs))
    return Prediction(model.target.outputs, scores)


def export(run: Run, settings: ExportSettings) -> None:
    def copy(model: Model, folder: Path) -> None:
        for (member, _), entry in zip(model.members, model.description.get("members", []), strict=True):
            copy(member, folder / entry["folder"])
        if not model.members:
            shutil.copytree(model.home, folder)
        files.write_json(folder / "model.json", model.description)

    with files.atomic(settings.empty_output()) as partial:
        copy(Model(run), partial)
    log.info("Wrote the LightGBM models and the feature plan to %s.", settings.output)
