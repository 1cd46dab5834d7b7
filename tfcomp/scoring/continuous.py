"""Metrics of probabilities and values, which need no threshold.

The truth and the predictions both have the shape `(rows, outputs)`. Two classes have one output,
the probability of the second. More classes have one output each, and a one-hot truth.
"""

import numpy as np

from tfcomp.scoring.classification import log_loss_rows
from tfcomp.scoring.metric import MeanMetric, Metric


class MeanSquaredError(MeanMetric):
    name = "mean_squared_error"
    greater_is_better = False

    def each_row(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return ((predictions - truth) ** 2).mean(1)


class LogLoss(MeanMetric):
    name = "log_loss"
    greater_is_better = False

    def each_row(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        is_binary = predictions.shape[1] == 1
        return log_loss_rows(truth == 1, predictions, multilabel=is_binary)


class Auc(Metric):
    """The area under the ROC curve."""

    name = "auc"
    greater_is_better = True

    def score(self, truth: np.ndarray, predictions: np.ndarray) -> float:
        return float(_delong_components(truth[:, 0] == 1, predictions[:, 0]).mean())

    def row_scores(
        self, truth: np.ndarray, predictions: np.ndarray, folds: np.ndarray, groups: np.ndarray
    ) -> np.ndarray:
        """A fold with only one class has no AUC. If there is such a fold, all rows are pooled."""
        positive = truth[:, 0] == 1
        parts = [folds == fold for fold in np.unique(folds)]
        if any(_has_one_class(positive[rows]) for rows in parts):
            return _delong_components(positive, predictions[:, 0])
        scores = np.empty(len(truth))
        for rows in parts:
            scores[rows] = _delong_components(positive[rows], predictions[rows, 0])
        return scores


def ranks(values: np.ndarray) -> np.ndarray:
    """Ranks from 1. Tied values share the mean of their ranks."""
    import polars as pl  # the help lists the metrics, and must be quick

    return pl.Series(values).rank().to_numpy().astype(float)


def _has_one_class(positive: np.ndarray) -> bool:
    return bool(positive.all() or not positive.any())


def _delong_components(positive: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The AUC plus each row's influence on it. Their mean is the AUC, and varies as it does."""
    if _has_one_class(positive):
        return np.full(len(scores), 0.5)
    overall = ranks(scores)
    # A row's placement is the share of the other class against which it is ranked correctly.
    placement = np.empty(len(scores))
    for own in (positive, ~positive):
        placement[own] = (overall[own] - ranks(scores[own])) / (~own).sum()
    placement[~positive] = 1 - placement[~positive]
    auc = placement[positive].mean()
    class_share = np.where(positive, positive.mean(), 1 - positive.mean())
    return auc + (placement - auc) / class_share
