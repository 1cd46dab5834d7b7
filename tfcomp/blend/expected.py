"""The tag set with the highest expected F-beta."""

from typing import Any

import numpy as np

from tfcomp.blend.base import Decision


class ExpectedFBeta(Decision):
    """Picks each row's tags as if its probabilities were calibrated and independent. Nothing is tuned.

    The best set is always the k likeliest tags for some k. Up to `candidates` classes the choice is
    exact; beyond that, the less likely ones are taken to be false.
    """

    def __init__(self, beta: float = 2.0, candidates: int = 24) -> None:
        self.beta = beta
        self.candidates = candidates

    def _fit(self, views: np.ndarray, truth: np.ndarray) -> None:
        pass

    def apply(self, x: Any, xp: Any = np) -> Any:
        count = min(self.n_classes_, self.candidates)
        order = xp.argsort(-x, axis=1)
        ranked = xp.take_along_axis(x, order[:, :count], axis=1)

        def true_counts(columns: range) -> list[Any]:
            """The distribution `(rows, n + 1)` of the number of true tags among the first n columns."""
            found = [xp.ones_like(x[:, :1])]
            for c in columns:
                p = ranked[:, c : c + 1]
                found.append(xp.pad(found[-1] * (1 - p), [[0, 0], [0, 1]]) + xp.pad(found[-1] * p, [[0, 0], [1, 0]]))
            return found

        inside, outside = true_counts(range(count)), true_counts(range(count - 1, -1, -1))[::-1]
        expected = [outside[0][:, 0]]  # the empty set scores 1 when nothing is true
        for k in range(1, count + 1):
            hits, misses = np.ogrid[: k + 1, : count - k + 1]
            fbeta = (1 + self.beta**2) * hits / (self.beta**2 * (hits + misses) + k)
            expected.append(xp.sum(xp.matmul(inside[k], fbeta.astype(np.float32)) * outside[k], axis=1))
        best = xp.argmax(xp.stack(expected, axis=1), axis=1)
        return xp.argsort(order, axis=1) < best[:, None]
