"""Attention stacking: for each class, a softmax over the models weighs an average."""

import numpy as np

from tfcomp.blend.averages import WeightedAverage
from tfcomp.blend.base import EPSILON, as_distribution, from_logits
from tfcomp.core.metrics import Metric


class AttentionStack(WeightedAverage):
    """One weight matrix a fold, trained by Adam on the cross-entropy and stopped early on the fold's metric.

    Scheme 1 predicts with each fold's weights, and `fit_transform` gives the out-of-fold blend for
    thresholds. Scheme 2 averages the matrices before the softmax, and gives the blended training set.
    Without `folds`, rows are dealt into five.
    """

    def __init__(
        self, metric: str = "auto", scheme: int = 2, rate: float = 0.1, steps: int = 60, patience: int = 15
    ) -> None:
        self.metric = metric
        self.scheme = scheme
        self.rate = rate
        self.steps = steps
        self.patience = patience

    def _fit(self, x: np.ndarray, y: np.ndarray, folds: np.ndarray | None) -> np.ndarray | None:
        if self.scheme not in (1, 2):
            raise ValueError(f"Expected scheme 1 or 2, got {self.scheme!r}.")
        metric = Metric.named(self.metric, self.multilabel_)
        rows = np.arange(len(y))
        fold = np.unique(rows % 5 if folds is None else folds, return_inverse=True)[1]
        count = fold.max() + 1
        trains = fold != np.arange(count)[:, None]
        share = (trains / np.maximum(trains.sum(1, keepdims=True), 1)).astype(np.float32)
        # All folds train at once, so a step is two matrix products over the data.
        by_class = np.ascontiguousarray(x.transpose(2, 0, 1))
        wrong = np.ascontiguousarray(~y.T)[:, None].astype(np.float32)

        logits = np.zeros((self.n_classes_, count, len(x)), np.float32)
        momentum, power, kept = np.zeros_like(logits), np.zeros_like(logits), logits.copy()
        best, best_step = np.full(count, -np.inf), np.zeros(count)
        out_of_fold = np.empty(y.shape, np.float32)
        for step in range(1, self.steps + 2):
            weights = from_logits(logits, multilabel=False)
            blend = weights @ by_class  # (classes, folds, rows)
            held_out = as_distribution(blend[:, fold, rows].T, self.multilabel_)
            scores = metric.sign * np.bincount(fold, metric.rows(y, held_out))
            better = (scores > best) & (step - best_step <= self.patience)
            best[better], best_step[better], kept[:, better] = scores[better], step, logits[:, better]
            out_of_fold[better[fold]] = held_out[better[fold]]
            if step > self.steps or (step - best_step >= self.patience).all():
                break

            # The loss's slope in the blend b: -1/b where true and 1/(1 - b) where not, for tags;
            # for one class a row, -1/b where true, plus 1/sum(b) from the normalisation.
            np.clip(blend, EPSILON, 1 - EPSILON, out=blend)
            if self.multilabel_:
                slope = np.divide(share, np.subtract(wrong, blend, out=blend), out=blend)
            else:
                slope = share * (1 / blend.sum(0) - (1 - wrong) / blend)
            gradient = (by_class @ slope.transpose(0, 2, 1)).transpose(0, 2, 1)
            gradient = weights * (gradient - (weights * gradient).sum(-1, keepdims=True))
            momentum += 0.1 * (gradient - momentum)
            power += 0.001 * (gradient**2 - power)
            logits -= self.rate * momentum / (1 - 0.9**step) / (np.sqrt(power / (1 - 0.999**step)) + 1e-8)

        if self.scheme == 1:
            self.weights_ = from_logits(kept, multilabel=False).mean(1).T
            return out_of_fold
        self.weights_ = from_logits(kept.mean(1), multilabel=False).T
        return None
