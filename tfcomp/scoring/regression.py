"""Metrics of numbers. They take a model's outputs, and score them in the user's units.

With several targets, each is scored on the rows where it is known, and the scores are averaged.
"""

import re
from abc import abstractmethod

import numpy as np

from tfcomp.core.errors import InputError
from tfcomp.inputs.schema import Schema
from tfcomp.scoring.classification import ClassMetric
from tfcomp.scoring.metric import mean_of_columns

_TINY = 1e-12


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


class Mse(NumberMetric):
    spelling = "mse"

    def components(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return (truth - predictions) ** 2


class Rmse(NumberMetric):
    spelling = "rmse"

    def components(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """The tangent of the square root at the mean squared error."""
        errors = (truth - predictions) ** 2
        root = errors.mean() ** 0.5
        return (root + errors / root) / 2 if root else errors


class Rmsle(Rmse):
    spelling = "rmsle"
    logarithmic = True

    def __init__(self, name: str, schema: Schema) -> None:
        super().__init__(name, schema)
        _require_non_negative(name, schema)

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
        errors = (truth - predictions) ** 2
        if not np.ptp(truth):
            return np.full(len(truth), float(not errors.any()))
        spreads = (truth - truth.mean()) ** 2
        ratio = errors.mean() / spreads.mean()
        return 1 - ratio - (errors - ratio * spreads) / spreads.mean()


class Quantile(NumberMetric):
    """The pinball loss, which is least for a forecast that this share of the labels lie below."""

    spelling = "quantile@<q>"
    loss = "quantile"

    @classmethod
    def has_name(cls, name: str) -> bool:
        return bool(re.fullmatch(r"(quantile|pinball)@0?\.0*[1-9]\d*", name))

    @property
    def share(self) -> float:
        return float(self.name.partition("@")[2])

    def components(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        errors = truth - predictions
        return np.maximum(self.share * errors, (self.share - 1) * errors)

    def constant_answer(self, truth: np.ndarray) -> np.ndarray:
        return np.nanquantile(truth, self.share, axis=0)


class Tweedie(NumberMetric):
    """The deviance, with a power from 1, which is Poisson's, to below 2."""

    spelling = "poisson, tweedie@<power>"
    loss = "tweedie"

    def __init__(self, name: str, schema: Schema) -> None:
        super().__init__(name, schema)
        _require_non_negative(name, schema)
        self.power = 1.0 if name == "poisson" else float(name.partition("@")[2])

    @classmethod
    def has_name(cls, name: str) -> bool:
        return bool(re.fullmatch(r"poisson|tweedie@1(\.\d+)?", name))

    def components(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return tweedie_deviances(truth, predictions, self.power)


def tweedie_deviances(truth: np.ndarray, predictions: np.ndarray, power: float) -> np.ndarray:
    predictions = np.maximum(predictions, _TINY)
    if power == 1:
        return 2 * (truth * np.log(np.maximum(truth, _TINY) / predictions) - truth + predictions)
    own = truth ** (2 - power) / ((1 - power) * (2 - power))
    cross = truth * predictions ** (1 - power) / (1 - power)
    return 2 * (own - cross + predictions ** (2 - power) / (2 - power))


def _require_non_negative(name: str, schema: Schema) -> None:
    if schema.scale and min(schema.scale.least) < 0:
        raise InputError(f"--metric={name} needs labels of 0 or more.")
