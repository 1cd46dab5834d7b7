"""The metric, and the held-out events with their predictions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from tfcomp.core import files
from tfcomp.runs.run import Run
from tfcomp.scoring.metric import MeanMetric
from tfcomp.tasks.direction import angles
from tfcomp.workflow.results import Result

# The names of `HeldOut`'s arrays in a run's files.
_STORED = {
    "ids": "id",
    "pulse_counts": "count",
    "groups": "group",
    "folds": "fold",
    "inner_folds": "part",
    "truth": "truth",
    "directions": "directions",
    "meta_features": "clues",
}


class AngularError(MeanMetric):
    """The mean angle between unit vectors, in radians."""

    name = "angular_error"
    greater_is_better = False

    def each_row(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return angles.between(predictions, truth)


@dataclass(frozen=True, kw_only=True)
class HeldOut:
    """The held-out events of a fold or of a whole run. Each array has a row for each event."""

    ids: np.ndarray
    pulse_counts: np.ndarray
    groups: np.ndarray
    folds: np.ndarray
    inner_folds: np.ndarray
    truth: np.ndarray
    directions: np.ndarray
    meta_features: np.ndarray
    errors: Mapping[str, np.ndarray]  # of each stage, starting with "line_fit"

    @classmethod
    def read(cls, run: Run) -> Self:
        return cls.from_arrays(files.read_arrays(run.path / "rows.npz"))

    @classmethod
    def from_arrays(cls, stored: Mapping[str, np.ndarray]) -> Self:
        errors = dict(zip(stored["stages"].tolist(), stored["errors"], strict=True))
        return cls(**{name: stored[key] for name, key in _STORED.items()}, errors=errors)

    def as_arrays(self) -> dict[str, np.ndarray]:
        arrays = {key: getattr(self, name) for name, key in _STORED.items()}
        arrays["stages"] = np.array(list(self.errors))
        arrays["errors"] = np.array(list(self.errors.values()), np.float32)
        return arrays

    def take(self, rows: np.ndarray) -> HeldOut:
        errors = {stage: values[rows] for stage, values in self.errors.items()}
        return HeldOut(**{name: getattr(self, name)[rows] for name in _STORED}, errors=errors)


def join_folds(run: Run) -> HeldOut:
    """The events of the trained folds in the meta table's order, with the stages that all have."""
    folds = []
    meta_rows = []
    for fold in run.done_folds():
        stored = run.fold_result(fold)
        stored["fold"] = np.full(len(stored["id"]), fold)  # format version 1 lacks it
        folds.append(HeldOut.from_arrays(stored))
        meta_rows.append(stored["row"])
    arrays = {name: np.concatenate([getattr(fold, name) for fold in folds]) for name in _STORED}
    errors = {
        stage: np.concatenate([fold.errors[stage] for fold in folds])
        for stage in folds[0].errors
        if all(stage in fold.errors for fold in folds)
    }
    return HeldOut(**arrays, errors=errors).take(np.argsort(np.concatenate(meta_rows)))


def result(
    run: Run, held_out: HeldOut, model: Mapping[str, object], details: Mapping[str, object]
) -> Result:
    """Score the events, and store them for ensembles and reports."""
    files.write_arrays(run.path / "rows.npz", held_out.as_arrays())
    metric = AngularError()
    errors = metric.each_row(held_out.truth, held_out.directions.astype(float))
    by_stage = {stage: float(values.mean(dtype=float)) for stage, values in held_out.errors.items()}
    return Result(
        metric=metric,
        ids=held_out.ids,
        folds=held_out.folds,
        groups=held_out.groups,
        truth=held_out.truth,
        columns=["azimuth", "zenith"],
        predictions=np.column_stack(angles.to_angles(held_out.directions)),
        scores=errors,
        baseline=by_stage["line_fit"],
        model=model,
        other_scores={"median_error": float(np.median(errors))},
        # Angles wrap around, so a report must not correlate the columns of oof.parquet.
        details={"stages": by_stage, **details, "linear_predictions": False},
    )
