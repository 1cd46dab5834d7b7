"""Averages and votes."""

from collections.abc import Sequence
from types import ModuleType

import numpy as np

from tfcomp.blend.base import Combiner, as_distribution
from tfcomp.blend.thresholds import CautiousThresholds
from tfcomp.core.arrays import Array
from tfcomp.scoring.catalogue import metric_named
from tfcomp.scoring.classification import ClassMetric


class WeightedAverage(Combiner):
    """A combiner that learns `weights_` `(models, classes)`, which sum to 1 over the models."""

    weights_: np.ndarray

    def _weigh_models(self, weights: np.ndarray) -> None:
        shares = weights[:, None] / weights.sum()
        self.weights_ = np.repeat(shares, self.n_classes_, axis=1).astype(np.float32)

    def drop_unused_models(self) -> np.ndarray:
        """From now on, take only the models that have some weight. Returns their positions."""
        used = np.flatnonzero(self.weights_.any(1))
        self.weights_ = self.weights_[used]
        self.n_models_ = len(used)
        return used

    def apply(self, x: Array, xp: ModuleType = np) -> Array:
        return as_distribution(xp.einsum("mrc,mc->rc", x, self.weights_), self.multilabel_, xp)


class Average(WeightedAverage):
    """The mean of the models, with equal or given weights."""

    def __init__(self, weights: Sequence[float] | None = None) -> None:
        self.weights = weights

    def _fit(self, x: np.ndarray, y: np.ndarray, folds: np.ndarray | None) -> None:
        weights = np.ones(len(x)) if self.weights is None else np.asarray(self.weights, float)
        if weights.shape != (len(x),) or weights.min() < 0 or not weights.sum() > 0:
            raise ValueError(
                f"Expected {len(x)} weights, none negative and not all 0; got {self.weights}."
            )
        self._weigh_models(weights)


class Vote(Combiner):
    """The share of the models that choose each class; for tags, each by its own thresholds.

    The mean probability counts as one more vote. It breaks ties and keeps the log loss finite.
    """

    def __init__(self, metric: str | ClassMetric = "auto") -> None:
        self.metric = metric

    def _fit(self, x: np.ndarray, y: np.ndarray, folds: np.ndarray | None) -> None:
        if self.multilabel_:
            rule = CautiousThresholds(metric_named(self.metric, multilabel=True).beta)
            self.thresholds_ = np.array([rule.fit(model, y).thresholds_ for model in x], np.float32)

    def apply(self, x: Array, xp: ModuleType = np) -> Array:
        if self.multilabel_:
            chosen = x > self.thresholds_[:, None]
        else:
            chosen = x >= xp.max(x, axis=-1, keepdims=True)
        votes = xp.sum(xp.where(chosen, np.float32(1), np.float32(0)), axis=0)
        votes = votes + xp.mean(x, axis=0)
        return as_distribution(votes / (self.n_models_ + 1), self.multilabel_, xp)
