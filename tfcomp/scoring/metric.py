"""What every metric is.

Intervals, paired comparisons and the choice among ensemble methods all work on one score a row.
A metric that is no mean over rows gets such scores from the jackknife, so it needs only `score`.
"""

from abc import ABC, abstractmethod

import numpy as np

_BLOCKS = 50  # of a fold's groups, which the jackknife leaves out in turn


class Metric(ABC):
    name: str
    greater_is_better: bool

    @property
    def sign(self) -> int:
        """Multiplying a score by it makes higher better."""
        return 1 if self.greater_is_better else -1

    @abstractmethod
    def score(self, truth: np.ndarray, predictions: np.ndarray) -> float:
        """Of a set of rows, which lie along the first axis."""

    def row_scores(
        self, truth: np.ndarray, predictions: np.ndarray, folds: np.ndarray, groups: np.ndarray
    ) -> np.ndarray:
        """Scores whose mean over each fold is that fold's score, and which vary as it would."""
        scores = np.empty(len(truth))
        for fold in np.unique(folds):
            rows = folds == fold
            scores[rows] = self._jackknife(truth[rows], predictions[rows], groups[rows])
        return scores

    def _jackknife(
        self, truth: np.ndarray, predictions: np.ndarray, groups: np.ndarray
    ) -> np.ndarray:
        whole = self.score(truth, predictions)
        group = np.unique(groups, return_inverse=True)[1]
        influence = np.zeros(len(truth))
        for block in range(min(_BLOCKS, int(group.max()) + 1)):
            others = group % _BLOCKS != block
            if others.any():
                change = whole - self.score(truth[others], predictions[others])
                # The block's first group stands for it. Spread over all its groups, which are
                # resampled independently, the influence would average out.
                first = group == block
                influence[first] = change * others.sum() / first.sum()
        return whole + influence - influence.mean()


def mean_of_columns(scores: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Row scores for the mean of the columns' scores, from `(rows, columns)` with NaN for gaps.

    A gap takes its column's score in that fold, and the other rows stand for the gaps too.
    """
    result = np.zeros(len(scores))
    for fold in np.unique(folds):
        own = scores[folds == fold]
        own = own[:, ~np.isnan(own).all(0)]
        if own.size:
            means = np.nanmean(own, 0)
            deviations = np.nan_to_num(own - means) / (~np.isnan(own)).mean(0)
            result[folds == fold] = (means + deviations).mean(1)
        else:
            result[folds == fold] = np.nanmean(scores)
    return result


class MeanMetric(Metric):
    """A metric that is the mean of each row's own score."""

    @abstractmethod
    def each_row(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray: ...

    def score(self, truth: np.ndarray, predictions: np.ndarray) -> float:
        return float(self.each_row(truth, predictions).mean())

    def row_scores(
        self, truth: np.ndarray, predictions: np.ndarray, folds: np.ndarray, groups: np.ndarray
    ) -> np.ndarray:
        return self.each_row(truth, predictions)
