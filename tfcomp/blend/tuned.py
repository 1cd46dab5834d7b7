"""Decisions for metrics that are no mean over rows: class weights, cut points and thresholds."""

from types import ModuleType

import numpy as np
from numpy.typing import ArrayLike

from tfcomp.blend.base import Decision
from tfcomp.blend.thresholds import GRID, Thresholds
from tfcomp.core.arrays import Array, largest_column
from tfcomp.scoring.catalogue import metric_named
from tfcomp.scoring.classification import ClassMetric, class_priors, fbeta_from_counts
from tfcomp.scoring.confusion import quadratic_kappa

# Even in log-odds, so that they reach the thresholds of very rare classes.
_BINARY_THRESHOLDS = 1 / (1 + np.exp(-np.linspace(-7, 7, 141)))


def _peak(scores: ArrayLike) -> int:
    """The best place on a curve, smoothed so that a lucky row or two do not decide it."""
    padded = np.pad(np.asarray(scores), 2, mode="edge")
    smooth = np.convolve(padded, [1, 2, 3, 2, 1], mode="valid")
    best = np.flatnonzero(smooth >= smooth.max() - 1e-12)
    return int(best[len(best) // 2])


class ClassWeights(Decision):
    """Chooses the class with the highest probability times its weight.

    For two classes that is a threshold. For more, the weights are the classes' shares to one tuned
    power: 0 suits accuracy, and -1 suits balanced accuracy.
    """

    def __init__(self, metric: str | ClassMetric = "balanced_accuracy") -> None:
        self.metric = metric

    def _fit(self, views: np.ndarray, truth: np.ndarray) -> None:
        metric = metric_named(self.metric, multilabel=False)
        if self.n_classes_ == 2:
            candidates = np.column_stack([_BINARY_THRESHOLDS, 1 - _BINARY_THRESHOLDS])
        else:
            candidates = class_priors(truth) ** -np.linspace(-0.2, 1.4, 17)[:, None]
        x = views.mean(0)
        scores = []
        for weights in candidates.astype(np.float32):
            self.weights_ = weights
            scores.append(metric.sign * metric.score(truth, self.apply(x)))
        self.weights_ = candidates[_peak(scores)].astype(np.float32)

    def apply(self, x: Array, xp: ModuleType = np) -> Array:
        classes = np.arange(self.n_classes_, dtype=np.int32)
        return xp.equal(largest_column(x * self.weights_, xp)[:, None], classes)


class CutPoints(Decision):
    """Cuts the expected grade into grades, for the highest quadratic weighted kappa.

    `grades` is each class's place in their order. Expected grades crowd toward their mean, which
    kappa punishes. So the cuts start evenly spaced, as close together as is best, and then each
    moves within its neighbours.
    """

    def __init__(self, grades: ArrayLike | None = None) -> None:
        self.grades = grades

    def _fit(self, views: np.ndarray, truth: np.ndarray) -> None:
        grades = np.arange(self.n_classes_) if self.grades is None else self.grades
        self.grades_ = np.asarray(grades, np.float32)
        expected = views.mean(0) @ self.grades_
        true = self.grades_[truth.argmax(1)].astype(float)

        def best(candidates: np.ndarray) -> np.ndarray:
            scores = [quadratic_kappa(true, np.searchsorted(one, expected)) for one in candidates]
            return candidates[_peak(scores)]

        midpoints = np.arange(self.n_classes_ - 1) + 0.5
        spacings = np.linspace(0.1, 1.2, 23)[:, None]
        cuts = best(expected.mean() + spacings * (midpoints - true.mean()))
        for place in range(len(cuts)):
            edges = np.concatenate([cuts[:1] - 1, cuts, cuts[-1:] + 1])
            below, own, above = edges[place : place + 3]
            candidates = np.tile(cuts, (21, 1))
            candidates[:, place] = np.linspace((below + own) / 2, (own + above) / 2, 21)
            cuts = best(candidates)
        self.cuts_ = cuts.astype(np.float32)

    def apply(self, x: Array, xp: ModuleType = np) -> Array:
        expected = xp.sum(x * self.grades_, axis=1, keepdims=True)
        passed = xp.where(expected > self.cuts_, np.float32(1), np.float32(0))
        return xp.equal(xp.sum(passed, axis=1, keepdims=True), self.grades_)


class SharedThreshold(Thresholds):
    """The one threshold for all tags that is best for a metric."""

    def __init__(self, metric: str | ClassMetric = "f1_micro") -> None:
        self.metric = metric

    def _fit_with_gaps(self, views: np.ndarray, truth: np.ndarray) -> None:
        metric = metric_named(self.metric, multilabel=True)
        x = views.mean(0)
        scores = [metric.sign * metric.score(truth, x > threshold) for threshold in GRID]
        self.thresholds_ = np.full(self.n_classes_, GRID[_peak(scores)])


class TagThresholds(Thresholds):
    """For each tag, the threshold with the best F-beta of that tag alone."""

    def __init__(self, beta: float = 1.0) -> None:
        self.beta = beta

    def _fit(self, views: np.ndarray, truth: np.ndarray) -> None:
        def count_above(values: np.ndarray) -> np.ndarray:
            return len(values) - np.searchsorted(np.sort(values), _BINARY_THRESHOLDS, "right")

        self.thresholds_ = np.full(self.n_classes_, 0.5)
        for tag, (x, true) in enumerate(zip(views.mean(0).T, truth.T, strict=True)):
            if true.any():
                hits = count_above(x[true])
                scores = fbeta_from_counts(hits, true.sum(), count_above(x), self.beta)
                self.thresholds_[tag] = _BINARY_THRESHOLDS[_peak(scores)]
