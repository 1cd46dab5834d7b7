"""Cross-validated kernel ridge regression: a quick measure of what features say about labels."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

_PENALTIES = (0.1, 0.3, 1, 3, 10, 100)


def held_out(
    kernel: np.ndarray, targets: np.ndarray, parts: np.ndarray, penalty: float
) -> np.ndarray:
    """Each row's prediction by a fit to the other `parts`. `targets` are `(rows, outputs)`.

    One inverse serves all parts: a part's residuals are its dual coefficients, divided by its own
    block of the inverse.
    """
    inverse = scipy.linalg.inv(kernel + penalty * np.eye(len(kernel)))
    dual = inverse @ targets
    predicted = targets.astype(float)
    for part in np.unique(parts):
        own = parts == part
        predicted[own] -= scipy.linalg.solve(inverse[np.ix_(own, own)], dual[own])
    return predicted


@dataclass(frozen=True)
class Fit:
    """Each row's held-out squared error, as a share of the targets' variance."""

    errors: np.ndarray

    @classmethod
    def of(cls, kernel: np.ndarray, targets: np.ndarray, parts: np.ndarray) -> Fit:
        """With the best of several penalties. The kernel's diagonal is about 1."""
        centred = targets - targets.mean(0)
        variance = centred.var(0).sum() + 1e-12
        residuals = (centred - held_out(kernel, centred, parts, one) for one in _PENALTIES)
        return cls(min(((one**2).sum(1) / variance for one in residuals), key=np.sum))

    @property
    def explained(self) -> float:
        """R squared."""
        return 1 - float(self.errors.mean())

    def gain_over(self, other: Fit) -> tuple[float, float]:
        """How much more this fit explains of the same rows, and the standard error of that."""
        gains = other.errors - self.errors
        return float(gains.mean()), float(gains.std() / np.sqrt(len(gains)))
