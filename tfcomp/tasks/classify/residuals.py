"""What a report shows of a run that predicts numbers."""

import numpy as np

from tfcomp.inputs.schema import Schema
from tfcomp.reporting.exhibits import Exhibit, Listing, Points
from tfcomp.scoring.folds import as_strata
from tfcomp.scoring.regression import R2, Mae, Rmse
from tfcomp.tasks.classify.model import Rows

PICTURES_NOTE = (
    "The images with the largest errors, each beside its Grad-CAM map. Bright regions raised the "
    "number that is furthest from its label."
)
_TARGETS_SHOWN = 4
_POINTS = 2000
_LARGEST_ERRORS = 100


def exhibits(schema: Schema, rows: Rows, predictions: np.ndarray) -> list[Exhibit]:
    """`predictions` are out of fold, and in the user's units."""
    truth = schema.to_units(rows.truth)
    metrics = [kind(kind.spelling, schema) for kind in (Rmse, Mae, R2)]
    lines = []
    charts: list[Exhibit] = []
    for column, name in enumerate(schema.classes):
        known = ~np.isnan(truth[:, column])
        true = truth[known, column]
        predicted = predictions[known, column]
        if not known.any():
            continue
        scores = [metric.components(true, predicted).mean() for metric in metrics]
        lines.append([name, len(true), *scores, (predicted - true).mean()])
        if column < _TARGETS_SHOWN:
            shown = np.random.default_rng(0).permutation(len(true))[:_POINTS]
            series = {name: (true[shown], predicted[shown])}
            note = "Out-of-fold predictions against the labels."
            charts.append(Points(f"Predicted {name}", note, ("label", "predicted"), series))
    header = ["Target", "Rows", "RMSE", "MAE", "R²", "Bias"]
    note = "Each target's out-of-fold errors. The bias is the mean prediction less the mean label."
    errors = Listing("Errors by target", note, header, lines)
    return [errors, *charts, _largest_errors(schema, rows, predictions)]


def _largest_errors(schema: Schema, rows: Rows, predictions: np.ndarray) -> Exhibit:
    truth = schema.to_units(rows.truth)
    errors = np.nan_to_num(np.abs(rows.truth - schema.to_outputs(predictions)))
    lines = []
    for row in np.argsort(-errors.max(1), kind="stable")[:_LARGEST_ERRORS]:
        column = errors[row].argmax()
        cell = (row, column)
        lines.append([rows.ids[row], schema.classes[column], truth[cell], predictions[cell]])
    note = "The rows that a model that never trained on them misses most. Check their labels."
    header = ["id", "target", "label", "predicted"]
    return Listing("Largest errors", note, header, lines, "largest_errors.csv")


def caption(schema: Schema, rows: Rows, outputs: np.ndarray, row: int) -> str:
    labelled = schema.describe(rows.truth[row])
    return f"{rows.ids[row]}: labelled {labelled}; predicted {schema.describe(outputs[row])}"


def fifths(schema: Schema, truth: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The first target as five classes to colour points by: their names, and booleans."""
    names = [f"{schema.classes[0]}, fifth {place}" for place in range(1, 6)]
    return names, as_strata(truth)[:, :5]
