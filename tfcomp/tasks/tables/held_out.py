"""A run's held-out rows with their predictions: `rows.npz`, and the result that they give."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from tfcomp.core import files
from tfcomp.runs.run import Run
from tfcomp.tasks.tables.target import Target
from tfcomp.workflow.results import Result


@dataclass(frozen=True)
class HeldOut:
    id: np.ndarray  # the row's position in the file of labels
    fold: np.ndarray
    group: np.ndarray  # one number for rows that had to share a fold
    time: np.ndarray
    y: np.ndarray
    predictions: np.ndarray  # (rows, outputs)
    prior: np.ndarray  # (rows, outputs); the best constant for the rows that the fold trained on

    @classmethod
    def load(cls, run: Run) -> HeldOut:
        stored = files.read_arrays(run.path / "rows.npz")
        return cls(**{"group": stored["id"]} | stored)  # earlier releases had no groups

    def save(self, run: Run) -> None:
        files.write_arrays(run.path / "rows.npz", vars(self))

    def take(self, rows: np.ndarray) -> HeldOut:
        return HeldOut(**{name: values[rows] for name, values in vars(self).items()})

    def result(self, target: Target, description: Mapping[str, object]) -> Result:
        """The model's description gains the target, with a decision tuned on all these rows."""
        metric = target.metric
        truth = target.truth(self.y)
        decided = replace(target, decision=metric.tune(truth, self.predictions))
        return Result(
            metric=metric,
            ids=self.id,
            folds=self.fold,
            groups=self.group,
            truth=self.y,
            columns=target.outputs,
            predictions=self.predictions,
            scores=metric.row_scores(truth, self.predictions, self.fold, self.group),
            baseline=metric.baseline(truth, self.prior, self.fold),
            model={**description, "target": decided.as_json()},
            other_scores=target.other_scores(self.y, self.predictions),
            details=metric.describe(decided.decision),
        )
