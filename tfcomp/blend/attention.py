"""Attention stacking: for each class, a softmax over the models weighs an average."""

import numpy as np

from tfcomp.blend.averages import WeightedAverage
from tfcomp.blend.base import EPSILON, as_distribution, from_logits
from tfcomp.scoring.catalogue import metric_named
from tfcomp.scoring.classification import ClassMetric
from tfcomp.scoring.metric import MeanMetric


class AttentionStack(WeightedAverage):
    """One weight matrix a fold, trained by Adam on the cross-entropy, with early stopping.

    Scheme 1 predicts with each fold's weights, and `fit_transform` gives the out-of-fold blend for
    thresholds. Scheme 2 averages the matrices before the softmax, and gives the blended training
    set. Each fold stops on its own held-out metric. Without `folds`, rows are dealt into five.
    """

    def __init__(
        self,
        metric: str | ClassMetric = "auto",
        scheme: int = 2,
        rate: float = 0.1,
        steps: int = 60,
        patience: int = 15,
    ) -> None:
        self.metric = metric
        self.scheme = scheme
        self.rate = rate
        self.steps = steps
        self.patience = patience

    def _fit(self, x: np.ndarray, y: np.ndarray, folds: np.ndarray | None) -> np.ndarray | None:
        if self.scheme not in (1, 2):
            raise ValueError(f"Expected scheme 1 or 2, got {self.scheme!r}.")
        metric = metric_named(self.metric, self.multilabel_)
        rows = np.arange(len(y))
        fold = np.unique(rows % 5 if folds is None else folds, return_inverse=True)[1]
        fold_count = fold.max() + 1
        in_training = fold != np.arange(fold_count)[:, None]  # (folds, rows)
        training_rows = np.maximum(in_training.sum(1, keepdims=True), 1)
        row_weights = (in_training / training_rows).astype(np.float32)
        # All folds train at once, so a step is two matrix products over the data.
        by_class = np.ascontiguousarray(x.transpose(2, 0, 1))
        negatives = 1 - np.ascontiguousarray(y.T)[:, None].astype(np.float32)

        logits = np.zeros((self.n_classes_, fold_count, len(x)), np.float32)
        first_moment = np.zeros_like(logits)
        second_moment = np.zeros_like(logits)
        best_logits = logits.copy()
        best_scores = np.full(fold_count, -np.inf)
        best_steps = np.zeros(fold_count)
        out_of_fold = np.empty(y.shape, np.float32)
        for step in range(1, self.steps + 2):
            weights = from_logits(logits, multilabel=False)
            blend = weights @ by_class  # (classes, folds, rows)
            held_out = as_distribution(blend[:, fold, rows].T, self.multilabel_)
            scores = metric.sign * _fold_scores(metric, y, metric.answers(held_out), fold)
            improved = (scores > best_scores) & (step - best_steps <= self.patience)
            best_scores[improved] = scores[improved]
            best_steps[improved] = step
            best_logits[:, improved] = logits[:, improved]
            out_of_fold[improved[fold]] = held_out[improved[fold]]
            if step > self.steps or (step - best_steps >= self.patience).all():
                break

            # The loss's slope in the blend b: -1/b where true and 1/(1 - b) where not, for tags;
            # for one class a row, -1/b where true, plus 1/sum(b) from the normalisation.
            np.clip(blend, EPSILON, 1 - EPSILON, out=blend)
            if y.dtype != bool:  # the same slope, for soft tags with gaps
                slope = row_weights * np.nan_to_num(blend + negatives - 1) / (blend * (1 - blend))
            elif self.multilabel_:
                slope = np.divide(row_weights, np.subtract(negatives, blend, out=blend), out=blend)
            else:
                slope = row_weights * (1 / blend.sum(0) - (1 - negatives) / blend)
            gradient = (by_class @ slope.transpose(0, 2, 1)).transpose(0, 2, 1)
            # Back through the softmax, and then one step of Adam.
            gradient = weights * (gradient - (weights * gradient).sum(-1, keepdims=True))
            first_moment += 0.1 * (gradient - first_moment)
            second_moment += 0.001 * (gradient**2 - second_moment)
            scale = np.sqrt(second_moment / (1 - 0.999**step)) + 1e-8
            logits -= self.rate * first_moment / (1 - 0.9**step) / scale

        if self.scheme == 1:
            self.weights_ = from_logits(best_logits, multilabel=False).mean(1).T
            return out_of_fold
        self.weights_ = from_logits(best_logits.mean(1), multilabel=False).T
        return None


def _fold_scores(
    metric: ClassMetric, y: np.ndarray, answers: np.ndarray, fold: np.ndarray
) -> np.ndarray:
    """A number for each fold that rises and falls with its score."""
    if isinstance(metric, MeanMetric):
        return np.bincount(fold, metric.each_row(y, answers))
    return np.array([metric.score(y[fold == k], answers[fold == k]) for k in np.unique(fold)])
