"""Bagged ensemble selection."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tfcomp.blend.averages import WeightedAverage
from tfcomp.core.machine import CORES
from tfcomp.scoring.catalogue import metric_named
from tfcomp.scoring.classification import (
    SMALLEST_PROBABILITY,
    Accuracy,
    ClassMetric,
    FBeta,
    LogLoss,
)

# Takes the sum of the models picked so far and their number. Returns a function that scores the
# ensemble with one candidate added; higher is better.
type Scorer = Callable[[np.ndarray, int], Callable[[np.ndarray], float]]


class BaggedSelection(WeightedAverage):
    """Greedy selection with replacement, on `bags` random subsets of the models.

    Each bag holds `fraction` of the models (at least two), adds the one that most helps the metric
    `steps` times, and is cut back to its best step. A model's weight is how often it was picked.
    Tags are scored at the metric's flat threshold.
    """

    def __init__(
        self,
        metric: str | ClassMetric = "auto",
        bags: int = 20,
        fraction: float = 0.5,
        steps: int = 12,
        random_state: int = 0,
    ) -> None:
        self.metric = metric
        self.bags = bags
        self.fraction = fraction
        self.steps = steps
        self.random_state = random_state

    def _fit(self, x: np.ndarray, y: np.ndarray, folds: np.ndarray | None) -> None:
        metric = metric_named(self.metric, self.multilabel_)
        shortcut = _SHORTCUTS.get(type(metric)) if y.dtype == bool else None
        models, scorer = (shortcut or _any_metric)(x, y, metric)
        random = np.random.default_rng(self.random_state)
        size = min(len(x), max(2, round(self.fraction * len(x))))
        bags = [
            np.sort(random.choice(len(x), size, replace=False)).tolist() for _ in range(self.bags)
        ]
        known: dict[tuple[int, ...], float] = {}  # bags often begin with the same picks

        def select(bag: list[int]) -> list[int]:
            total = np.zeros_like(models[0])
            scores = []
            picks: list[int] = []
            for step in range(self.steps):
                with_candidate = scorer(total, step)
                for model in bag:
                    if (*picks, model) not in known:
                        known[*picks, model] = with_candidate(models[model])
                picks.append(max(bag, key=lambda model: known[*picks, model]))
                scores.append(known[tuple(picks)])
                total += models[picks[-1]]
            return picks[: np.argmax(scores) + 1]

        with ThreadPoolExecutor(CORES) as pool:
            picked = np.concatenate(list(pool.map(select, bags)))
        self.counts_ = np.bincount(picked, minlength=len(x))
        self._weigh_models(self.counts_)


def _any_metric(x: np.ndarray, y: np.ndarray, metric: ClassMetric) -> tuple[np.ndarray, Scorer]:
    """The models in the form that their scorer takes, and that scorer."""

    def scorer(total: np.ndarray, count: int) -> Callable[[np.ndarray], float]:
        def score(model: np.ndarray) -> float:
            return metric.sign * metric.score(y, metric.answers((total + model) / (count + 1)))

        return score

    return x, scorer


def _fbeta(x: np.ndarray, y: np.ndarray, metric: ClassMetric) -> tuple[np.ndarray, Scorer]:
    # With classes first and counts in bytes, a candidate costs one comparison and two short sums.
    truth = np.ascontiguousarray(y.T)
    count_type = np.uint8 if len(truth) < 256 else np.int32
    # The score is `fbeta_from_counts` summed over the rows. These parts of it never change.
    true = truth.sum(0)
    weighted_true = (metric.beta**2 * true + 1e-30).astype(np.float32)
    empty = np.flatnonzero(true == 0)

    def scorer(total: np.ndarray, count: int) -> Callable[[np.ndarray], float]:
        needed = metric.flat_threshold * (count + 1) - total

        def score(model: np.ndarray) -> float:
            chosen = model > needed
            counts = chosen.view(np.uint8).sum(0, dtype=count_type)
            hits = np.logical_and(chosen, truth, out=chosen).view(np.uint8).sum(0, dtype=count_type)
            shares = np.divide(hits, counts + weighted_true, dtype=np.float32).sum(dtype=float)
            return (1 + metric.beta**2) * shares + np.count_nonzero(counts[empty] == 0)

        return score

    return np.ascontiguousarray(x.transpose(0, 2, 1)), scorer


def _accuracy(x: np.ndarray, y: np.ndarray, metric: ClassMetric) -> tuple[np.ndarray, Scorer]:
    labels = y.argmax(1)

    def scorer(total: np.ndarray, count: int) -> Callable[[np.ndarray], float]:
        return lambda model: float(np.sum((total + model).argmax(1) == labels))

    return x, scorer


def _log_loss(x: np.ndarray, y: np.ndarray, metric: ClassMetric) -> tuple[np.ndarray, Scorer]:
    # The loss needs only the probability of the true label, so only that is kept of each model.
    right = np.where(y, x, 1 - x) if metric.multilabel else x[:, y]

    def scorer(total: np.ndarray, count: int) -> Callable[[np.ndarray], float]:
        def score(model: np.ndarray) -> float:
            mean = (total + model) / (count + 1)
            return np.log(np.maximum(mean, SMALLEST_PROBABILITY)).sum(dtype=float)

        return score

    return right, scorer


# These rank the candidates as `_any_metric` does, with less work.
_SHORTCUTS = {FBeta: _fbeta, Accuracy: _accuracy, LogLoss: _log_loss}
