"""Ensembles for any task whose predictions are numbers that can be averaged."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from tfcomp.core import files
from tfcomp.core.errors import InputError
from tfcomp.core.settings import EnsembleSettings, PredictSettings
from tfcomp.runs.run import Run
from tfcomp.scoring.metric import Metric
from tfcomp.workflow import ensembling
from tfcomp.workflow.choosing import BEST, Scored
from tfcomp.workflow.members import Member, align
from tfcomp.workflow.model import Model
from tfcomp.workflow.results import Result

METHODS = ("average", BEST, "weighted")


class AveragedModel[Predict: PredictSettings](Model[Predict]):
    """Its predictions are `(rows, outputs)`, and its ensembles are weighted averages."""

    metric: Metric

    def averaged(self, predict: Callable[[Self], np.ndarray]) -> np.ndarray:
        """The prediction, given that of each trained model."""
        if not self.members:
            return predict(self)
        entries = zip(self.members, self.description["members"], strict=True)
        return np.sum([entry["weight"] * member.averaged(predict) for member, entry in entries], 0)

    @abstractmethod
    def truth(self) -> np.ndarray:
        """Of the out-of-fold rows, in the shape of their predictions."""

    @abstractmethod
    def test_predictions(self) -> np.ndarray: ...

    @abstractmethod
    def result_like(self, run: Run, rows: np.ndarray, predictions: np.ndarray) -> Result:
        """The result of another run, which has these predictions for some of this one's rows."""

    @abstractmethod
    def test_writer(self, sample: Path | None) -> Callable[[Run, np.ndarray], None]:
        """A function that stores other predictions for this run's test rows, in another run."""


def fit_weights(predictions: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The weights of least squared error for `(members, rows, outputs)`: from 0, and 1 in sum."""
    from scipy.optimize import nnls

    errors = (predictions - truth).reshape(len(predictions), -1).T
    if not errors.any():
        return np.full(len(predictions), 1 / len(predictions))
    # The sum's row sets only the scale of the solution, and not its direction.
    system = np.vstack([errors / np.linalg.norm(errors), np.ones(len(predictions))])
    weights = nnls(system, np.append(np.zeros(len(errors)), 1))[0]
    return weights / weights.sum()


class AverageBlender(ensembling.Blender):
    """If the folds run `forward` in time, each takes its weights from the earlier ones only."""

    def __init__(
        self,
        settings: EnsembleSettings,
        models: Sequence[AveragedModel[Any]],
        forward: bool = False,
    ) -> None:
        self.settings = settings
        self.methods = ensembling.methods_to_try(settings.method, METHODS)
        self.forward = forward
        self.leader = models[0]
        self.metric = self.leader.metric
        ensembling.require_metric(settings.metric, self.metric)
        self.members = align(list(map(Member.of, models)), bool(settings.sample_submission))
        self.folds, self.groups = self.members.split()
        self.truth = self.leader.truth()[self.members.orders[0]]
        # The labels themselves are compared, as their fingerprint may differ between releases.
        for model, order in zip(models, self.members.orders, strict=True):
            if not np.array_equal(model.truth()[order], self.truth):
                raise InputError(
                    f"{self.leader.run.path} and {model.run.path} were not trained with the same "
                    "labels."
                )
        self.predictions = np.array(
            [
                model.run.read_frame("oof.parquet", keys=2)[1][order]
                for model, order in zip(models, self.members.orders, strict=True)
            ]
        )
        self.tests = []
        if self.members.test_ids is not None:
            pairs = zip(models, self.members.test_orders, strict=True)
            self.tests = [model.test_predictions()[order] for model, order in pairs]
            self._write_test = self.leader.test_writer(settings.sample_submission)
        self.fingerprints = {
            "members": files.digest(self.predictions, *self.tests),
            "labels": self.leader.run.identity["data"]["labels"],
        }
        self._weights = np.zeros(len(models))

    def _scores(self, predictions: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        return self.metric.row_scores(
            self.truth[rows], predictions, self.folds[rows], self.groups[rows]
        )

    def _weighted(self, rows: np.ndarray | slice) -> np.ndarray:
        predictions = self.predictions[:, rows]
        folds = self.folds[rows]
        blended = predictions.mean(0)
        for fold in np.unique(folds):
            others = folds < fold if self.forward else folds != fold
            if others.any():
                weights = fit_weights(predictions[:, others], self.truth[rows][others])
                blended[folds == fold] = np.tensordot(weights, predictions[:, folds == fold], 1)
        return blended

    def alone(self, member: int) -> Scored:
        return Scored(self.predictions[member], self._scores(self.predictions[member], slice(None)))

    def cross_fit(self, method: str) -> Scored:
        blended = self._weighted(slice(None)) if method == "weighted" else self.predictions.mean(0)
        return Scored(blended, self._scores(blended, slice(None)))

    def scores_within(self, method: str, rows: np.ndarray) -> np.ndarray | None:
        return self._scores(self._weighted(rows), rows) if method == "weighted" else None

    def fit(self, run: Run, method: str, used: Sequence[int]) -> np.ndarray:
        if method == "weighted":
            self._weights = fit_weights(self.predictions, self.truth)
        else:
            self._weights[list(used)] = 1 / len(used)
        return self._weights[list(used)]

    def result(self, run: Run, scored: Scored) -> Result:
        return self.leader.result_like(run, self.members.orders[0], scored.predictions)

    def write_test(self, run: Run) -> None:
        self._write_test(run, np.tensordot(self._weights, self.tests, 1))
