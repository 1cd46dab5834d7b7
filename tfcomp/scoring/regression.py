"""Metrics of numbers. They take outputs from 0 to 1, and score them in the user's units.

With several targets, each is scored on the rows where it is known, and the scores are averaged.
"""

from abc import abstractmethod

import numpy as np

from tfcomp.core.errors import InputError
from tfcomp.inputs.schema import Schema
from tfcomp.scoring.classification import ClassMetric
from tfcomp.scoring.continuous import MeanSquaredError
from tfcomp.scoring.metric import mean_of_columns


class NumberMetric(ClassMetric):
    targets = ("numbers",)
    greater_is_better = False
    judges_probabilities = True
    loss = "squared_error"
    decision = "none"

    @abstractmethod
    def components(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """For one target `(rows,)`: its score plus each row's influence on it."""

    def score(self, truth: np.ndarray, predictions: np.ndarray) -> float:
        one_fold = np.zeros(len(truth), int)
        return float(self.row_scores(truth, predictions, one_fold, one_fold).mean())

    def row_scores(
        self, truth: np.ndarray, predictions: np.ndarray, folds: np.ndarray, groups: np.ndarray
    ) -> np.ndarray:
        truth = self.schema.to_units(truth)
        predictions = self.schema.to_units(predictions)
        scores = np.full(truth.shape, np.nan)
        for fold in np.unique(folds):
            for column, known in enumerate(~np.isnan(truth.T) & (folds == fold)):
                if known.any():
                    cells = (known, column)
                    scores[cells] = self.components(truth[cells], predictions[cells])
        return mean_of_columns(scores, folds)

    def constant_answer(self, truth: np.ndarray) -> np.ndarray:
        return self.schema.to_outputs(np.nanmean(self.schema.to_units(truth), 0))


def _squared_errors(truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    return MeanSquaredError().each_row(truth[:, None], predictions[:, None])


class Mse(NumberMetric):
    spelling = "mse"

    def components(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return _squared_errors(truth, predictions)


class Rmse(NumberMetric):
    spelling = "rmse"

    def components(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """The tangent of the square root at the mean squared error."""
        errors = _squared_errors(truth, predictions)
        root = errors.mean() ** 0.5
        return (root + errors / root) / 2 if root else errors


class Rmsle(Rmse):
    spelling = "rmsle"
    logarithmic = True

    def __init__(self, name: str, schema: Schema) -> None:
        super().__init__(name, schema)
        if schema.scale and min(schema.scale.least) < 0:
            raise InputError("--metric=rmsle needs labels of 0 or more.")

    def components(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return super().components(np.log1p(truth), np.log1p(predictions))

    def constant_answer(self, truth: np.ndarray) -> np.ndarray:
        logarithms = np.log1p(self.schema.to_units(truth))
        return self.schema.to_outputs(np.expm1(np.nanmean(logarithms, 0)))


class Mae(NumberMetric):
    spelling = "mae"
    loss = "absolute_error"

    def components(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return np.abs(truth - predictions)

    def constant_answer(self, truth: np.ndarray) -> np.ndarray:
        return np.nanmedian(truth, 0)


class R2(NumberMetric):
    spelling = "r2"
    greater_is_better = True

    def components(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """The tangent of the ratio of two means: the model's squared error, and the mean's."""
        errors = _squared_errors(truth, predictions)
        if not np.ptp(truth):
            return np.full(len(truth), float(not errors.any()))
        spreads = (truth - truth.mean()) ** 2
        ratio = errors.mean() / spreads.mean()
        return 1 - ratio - (errors - ratio * spreads) / spreads.mean()
