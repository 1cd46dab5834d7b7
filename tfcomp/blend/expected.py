"""The tag set with the highest expected F-beta."""

from types import ModuleType

import numpy as np

from tfcomp.blend.base import Decision
from tfcomp.core.arrays import Array, largest_column


class ExpectedFBeta(Decision):
    """Picks each row's tags as if its probabilities were calibrated and independent.

    The best set is always the k likeliest tags for some k. Up to `candidates` classes the choice is
    exact; beyond that, the less likely ones are taken to be false. Nothing is tuned.
    """

    def __init__(self, beta: float = 2.0, candidates: int = 24) -> None:
        self.beta = beta
        self.candidates = candidates

    def _fit(self, views: np.ndarray, truth: np.ndarray) -> None:
        pass

    def apply(self, x: Array, xp: ModuleType = np) -> Array:
        count = min(self.n_classes_, self.candidates)
        order = xp.argsort(-x, axis=1)
        ranked = xp.take_along_axis(x, order[:, :count], axis=1)

        def true_counts(columns: range) -> list[Array]:
            """For each n, the distribution `(rows, n + 1)` of how many of the first n are true."""
            distributions = [xp.ones_like(x[:, :1])]
            for column in columns:
                p = ranked[:, column : column + 1]
                if_false = xp.pad(distributions[-1] * (1 - p), [[0, 0], [0, 1]])
                if_true = xp.pad(distributions[-1] * p, [[0, 0], [1, 0]])
                distributions.append(if_false + if_true)
            return distributions

        inside = true_counts(range(count))  # among the k likeliest tags
        outside = true_counts(range(count - 1, -1, -1))[::-1]  # among the others
        expected = [outside[0][:, 0]]  # the empty set scores 1 when nothing is true
        for k in range(1, count + 1):
            hits, misses = np.ogrid[: k + 1, : count - k + 1]
            fbeta = (1 + self.beta**2) * hits / (self.beta**2 * (hits + misses) + k)
            expected.append(
                xp.sum(xp.matmul(inside[k], fbeta.astype(np.float32)) * outside[k], axis=1)
            )
        best = largest_column(xp.stack(expected, axis=1), xp)
        return xp.argsort(order, axis=1) < best[:, None]
