"""Using a finished run: scores for new rows, and export."""

import logging
from dataclasses import dataclass

import numpy as np

from tfcomp.core import files
from tfcomp.core.settings import ExportSettings, PredictSettings
from tfcomp.runs.run import Run
from tfcomp.tasks.tables import exporting, reading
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
    settings.refuse(("answers", "id_column", "precision"), "does not apply to tables")
    outputs = settings.checked_outputs()
    mark = model.as_trained("decimal_mark", settings.decimal_mark)
    rows = reading.read(settings.rows or kdd_test_rows(tables) or settings.required("rows"), mark)
    target = model.target.with_positive(settings.positive_class)
    layout = Layout.plan(rows, target, settings.sample_submission)
    scores = model.predict(tables, rows, settings.dates, mark)
    for path in outputs:
        reading.write(path, layout.frame(scores, by_class=path == settings.probabilities))
    log.info("Scored %d rows. %s", len(scores), " ".join(f"Wrote {path}." for path in outputs))
    if target.problem != "binary":
        return Prediction(target.outputs, scores)
    return Prediction(
        [target.heading], 1 - scores if target.scored(target.heading) == 0 else scores
    )


def export(run: Run, settings: ExportSettings) -> None:
    settings.refuse(("precision",), "does not apply to tables")
    with files.atomic(settings.empty_output()) as partial:
        held = exporting.write(Model(run), partial)
    log.info("Wrote the LightGBM models and the feature plan to %s.", settings.output)
    exporting.say_what_is_held(held)
