"""One threshold a class. A tag is chosen where its probability is above the threshold."""

from types import ModuleType

import numpy as np

from tfcomp.blend.base import Decision
from tfcomp.core.arrays import Array
from tfcomp.scoring.classification import fbeta_from_counts

GRID = np.arange(1, 100) / 100


class Thresholds(Decision):
    thresholds_: np.ndarray

    def apply(self, x: Array, xp: ModuleType = np) -> Array:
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
        counts = truth.sum(0)
        classes = np.arange(truth.shape[1])
        self.thresholds_ = (edges[counts, classes] + edges[counts + 1, classes]) / 2


class GreedyThresholds(Thresholds):
    """For each class in turn, the threshold from 0.01 to 0.99 with the best mean F-beta.

    The first search starts every class at `start`. Each of `restarts` more starts at random, in a
    random class order, and the best wins. `views` is "stack" (each view is a row) or "mean".
    """

    def __init__(
        self,
        beta: float = 2.0,
        start: float = 0.2,
        restarts: int = 0,
        views: str = "stack",
        random_state: int = 0,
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
        first_start = np.full(classes, np.abs(GRID - self.start).argmin())
        tries: list[tuple[np.ndarray, np.ndarray]] = [(first_start, np.arange(classes))]
        for _ in range(self.restarts):
            tries.append((random.integers(4, 50, size=(classes,)), random.permutation(classes)))
        self.score_ = -np.inf
        for start, order in tries:
            search.reset(start)
            for c in order.tolist():
                curve = search.remove(c)
                search.insert(c, int(np.argmax(curve >= curve.max() - 1e-9)))
            score = search.score()
            if score > self.score_:
                self.score_ = score
                self.thresholds_ = GRID[search.steps]


class CautiousThresholds(Thresholds):
    """The greedy search, with each class's threshold shrunk toward the best shared one.

    Moving a class by d in log-odds must gain `caution` times d squared, in F-beta summed over the
    rows. That is a Gaussian prior: it barely holds a common tag, and keeps a rare one in place.
    """

    def __init__(
        self, beta: float = 2.0, caution: float = 3.0, smoothing: float = 0.4, views: str = "mean"
    ) -> None:
        self.beta = beta
        self.caution = caution
        self.smoothing = smoothing
        self.views = views

    def _fit(self, views: np.ndarray, truth: np.ndarray) -> None:
        search = _Search(views, truth, self.beta, self.views)
        classes = truth.shape[1]
        odds = np.log(GRID / (1 - GRID))
        distance = (odds[:, None] - odds) ** 2
        # The scores are smoothed over the thresholds, by a Gaussian `smoothing` log-odds wide.
        kernel = np.exp(-distance / (2 * self.smoothing**2 + 1e-12)) * np.gradient(odds)
        kernel /= kernel.sum(1, keepdims=True) * (len(views) if self.views == "stack" else 1)

        totals = []
        for step in range(len(GRID)):
            search.reset(np.full(classes, step))
            totals.append(search.score() * search.rows)
        usual = np.abs(GRID - 1 / (1 + self.beta**2)).argmin()
        shared = np.argmax(kernel @ totals - self.caution * distance[usual])
        search.reset(np.full(classes, shared))
        for _ in range(3):  # a class that moves far changes what is best for the others
            for c in range(classes):
                gains = kernel @ search.remove(c) - self.caution * distance[shared]
                search.insert(c, int(np.argmax(gains)))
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
        # How many thresholds of the grid each probability is above. Blocks fit the CPU's cache.
        self.levels = np.empty(self.truth.shape, np.int8)
        flat = views.reshape(self.rows, -1)
        for start in range(0, self.rows, 1024):
            block = flat[start : start + 1024]
            nearest = np.rint(block * 100)
            levels = nearest.astype(np.int8) - (block <= nearest / 100)
            self.levels[:, start : start + 1024] = levels.T
        np.clip(self.levels, 0, len(GRID), out=self.levels)

    def reset(self, steps: np.ndarray) -> None:
        self.steps = steps.astype(np.int8)
        chosen = self.levels > self.steps[:, None]
        self.chosen: np.ndarray = chosen.sum(0, dtype=self.count_type)
        self.hits: np.ndarray = (chosen & self.truth).sum(0, dtype=self.count_type)

    def score(self) -> float:
        return float(fbeta_from_counts(self.hits, self.true, self.chosen, self.beta).mean())

    def remove(self, c: int) -> np.ndarray:
        """Take class `c` out of the counts. Return each threshold's gain in the summed F-beta.

        A row's gain from the tag does not depend on the threshold, so the whole curve is a
        histogram of the gains by level, summed from the top.
        """
        chosen = self.levels[c] > self.steps[c]
        self.chosen -= chosen
        self.hits -= chosen & self.truth[c]
        hits_with_tag = self.hits + self.truth[c]
        gain = (1 + self.beta**2) * hits_with_tag / (self.beta**2 * self.true + self.chosen + 1)
        gain -= fbeta_from_counts(self.hits, self.true, self.chosen, self.beta)
        return np.bincount(self.levels[c], gain, len(GRID) + 1)[:0:-1].cumsum()[::-1]

    def insert(self, c: int, step: int) -> None:
        """Put class `c` back into the counts, with this threshold."""
        self.steps[c] = step
        chosen = self.levels[c] > step
        self.chosen += chosen
        self.hits += chosen & self.truth[c]
