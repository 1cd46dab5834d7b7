"""One threshold a class. A tag is chosen where its probability is above the threshold."""

from typing import Any

import numpy as np

from tfcomp.blend.base import Decision
from tfcomp.core.metrics import fbeta_from_counts

GRID = np.arange(1, 100) / 100


class Thresholds(Decision):
    thresholds_: np.ndarray

    def apply(self, x: Any, xp: Any = np) -> Any:
        return x > self.thresholds_.astype(x.dtype if xp is np else np.float32)


class FlatThreshold(Thresholds):
    """The same threshold for every class."""

    def __init__(self, threshold: float = 0.2) -> None:
        self.threshold = threshold

    def _fit(self, views: np.ndarray, truth: np.ndarray) -> None:
        self.thresholds_ = np.full(truth.shape[1], self.threshold)


class CountMatching(Thresholds):
    """Each class is predicted as often as it is true."""

    def _fit(self, views: np.ndarray, truth: np.ndarray) -> None:
        ranked = np.sort(views.mean(0), axis=0)[::-1]
        edges = np.vstack([np.ones_like(ranked[0]), ranked, np.zeros_like(ranked[0])])
        counts, classes = truth.sum(0), np.arange(truth.shape[1])
        self.thresholds_ = (edges[counts, classes] + edges[counts + 1, classes]) / 2


class GreedyThresholds(Thresholds):
    """For each class in turn, the threshold from 0.01 to 0.99 with the best mean F-beta of the rows.

    The first search starts every class at `start`. Each of `restarts` more starts at random, in a
    random class order, and the best wins. `views` is "stack" (each view is a row) or "mean".
    """

    def __init__(
        self, beta: float = 2.0, start: float = 0.2, restarts: int = 0, views: str = "stack", random_state: int = 0
    ) -> None:
        self.beta = beta
        self.start = start
        self.restarts = restarts
        self.views = views
        self.random_state = random_state

    def _fit(self, views: np.ndarray, truth: np.ndarray) -> None:
        search = _Search(views, truth, self.beta, self.views)
        classes = truth.shape[1]
        random = np.random.default_rng(self.random_state)
        tries: list[tuple[Any, np.ndarray]] = [
            (np.full(classes, np.abs(GRID - self.start).argmin()), np.arange(classes))
        ]
        tries += [(random.integers(4, 50, size=(classes,)), random.permutation(classes)) for _ in range(self.restarts)]
        self.score_ = -np.inf
        for start, order in tries:
            search.reset(start)
            for c in order.tolist():
                curve = search.lift(c)
                search.place(c, int(np.argmax(curve >= curve.max() - 1e-9)))
            if (score := search.score()) > self.score_:
                self.score_, self.thresholds_ = score, GRID[search.steps]


class CautiousThresholds(Thresholds):
    """The greedy search, held near the best shared threshold unless a class has the rows to say otherwise.

    Moving a class by d in log-odds must win `caution` times d squared, in F-beta summed over the rows.
    That is a Gaussian prior: common tags go where they like, and rare ones stay.
    """

    def __init__(self, beta: float = 2.0, caution: float = 3.0, smoothing: float = 0.4, views: str = "mean") -> None:
        self.beta = beta
        self.caution = caution
        self.smoothing = smoothing
        self.views = views

    def _fit(self, views: np.ndarray, truth: np.ndarray) -> None:
        search = _Search(views, truth, self.beta, self.views)
        classes = truth.shape[1]
        odds = np.log(GRID / (1 - GRID))
        distance = (odds[:, None] - odds) ** 2
        # Neighbouring thresholds pool their evidence, under a Gaussian `smoothing` log-odds wide.
        kernel = np.exp(-distance / (2 * self.smoothing**2 + 1e-12)) * np.gradient(odds)
        kernel /= kernel.sum(1, keepdims=True) * (len(views) if self.views == "stack" else 1)

        totals = []
        for step in range(len(GRID)):
            search.reset(np.full(classes, step))
            totals.append(search.score() * search.rows)
        usual = np.abs(GRID - 1 / (1 + self.beta**2)).argmin()
        shared = np.argmax(kernel @ totals - self.caution * distance[usual])
        search.reset(np.full(classes, shared))
        for c in [*range(classes)] * 3:  # a class that moves far changes what is best for the others
            search.place(c, int(np.argmax(kernel @ search.lift(c) - self.caution * distance[shared])))
        self.thresholds_ = GRID[search.steps]


class _Search:
    """Each row's counts under the present thresholds, which are kept as positions in `GRID`."""

    def __init__(self, views: np.ndarray, truth: np.ndarray, beta: float, mode: str) -> None:
        if mode not in ("stack", "mean"):
            raise ValueError(f"Expected views='stack' or 'mean', got {mode!r}.")
        views = views.mean(0, keepdims=True) if mode == "mean" else views
        self.beta = beta
        self.rows = views.shape[0] * views.shape[1]
        self.truth = np.ascontiguousarray(np.tile(truth, (len(views), 1)).T)
        self.count_type = np.uint8 if len(self.truth) < 256 else np.int32
        self.true = self.truth.sum(0, dtype=self.count_type).astype(float)
        # How many thresholds of the grid each probability is above; in blocks that stay in the cache.
        self.levels = np.empty(self.truth.shape, np.int8)
        flat = views.reshape(self.rows, -1)
        for start in range(0, self.rows, 1024):
            block = flat[start : start + 1024]
            nearest = np.rint(block * 100)
            self.levels[:, start : start + 1024] = (nearest.astype(np.int8) - (block <= nearest / 100)).T
        np.clip(self.levels, 0, len(GRID), out=self.levels)

    def reset(self, steps: np.ndarray) -> None:
        self.steps = steps.astype(np.int8)
        chosen = self.levels > self.steps[:, None]
        self.chosen = chosen.sum(0, dtype=self.count_type)
        self.hits = (chosen & self.truth).sum(0, dtype=self.count_type)

    def score(self) -> float:
        return float(fbeta_from_counts(self.hits, self.true, self.chosen, self.beta).mean())

    def lift(self, c: int) -> np.ndarray:
        """Take class `c` out of the counts, and return what each of its thresholds would add to the summed F-beta.

        A row's gain from the tag does not depend on the threshold, so the whole curve is a
        histogram of the gains by level, summed from the top.
        """
        chosen = self.levels[c] > self.steps[c]
        self.chosen -= chosen
        self.hits -= chosen & self.truth[c]
        gain = (1 + self.beta**2) * (self.hits + self.truth[c]) / (self.beta**2 * self.true + self.chosen + 1)
        gain -= fbeta_from_counts(self.hits, self.true, self.chosen, self.beta)
        return np.bincount(self.levels[c], gain, len(GRID) + 1)[:0:-1].cumsum()[::-1]

    def place(self, c: int, step: int) -> None:
        """Put a lifted class back, with this threshold."""
        self.steps[c] = step
        chosen = self.levels[c] > step
        self.chosen += chosen
        self.hits += chosen & self.truth[c]
