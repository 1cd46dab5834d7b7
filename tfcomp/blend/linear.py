"""The one solver behind every logistic and softmax fit."""

from collections.abc import Callable

import numpy as np

from tfcomp.blend.base import from_logits

_MEMORY = 10


def cross_entropy(logits: np.ndarray, truth: np.ndarray, multilabel: bool) -> tuple[float, np.ndarray]:
    """The mean loss of a row, and its gradient in the logits."""
    p = from_logits(logits, multilabel)
    losses = np.logaddexp(0, np.where(truth, -logits, logits)) if multilabel else -np.log(p[truth])
    p -= truth
    p /= len(truth)
    return losses.sum(dtype=float) / len(truth), p


def minimise(
    objective: Callable[[np.ndarray], tuple[float, np.ndarray]],
    start: np.ndarray,
    curvature: np.ndarray,
    tolerance: float,
    steps: int = 200,
) -> np.ndarray:
    """L-BFGS in the parameters' own dtype and shape, preconditioned by the Hessian's rough diagonal.

    SciPy's has no preconditioner and works in float64. This stops when two steps in a row lower the
    loss by less than `tolerance` of it.
    """
    point, (loss, gradient) = start, objective(start)
    history: list[tuple[np.ndarray, np.ndarray, float]] = []
    scale, small = 1.0, 0
    for _ in range(steps):
        direction, alphas = -gradient, []
        for moved, change, overlap in reversed(history):
            alphas.append(float(np.vdot(moved, direction)) / overlap)
            direction -= alphas[-1] * change
        direction *= scale / curvature
        for (moved, change, overlap), alpha in zip(history, reversed(alphas), strict=True):
            direction += (alpha - float(np.vdot(change, direction)) / overlap) * moved

        for _ in range(20):
            new_loss, new_gradient = objective(point + direction)
            slope = float(np.vdot(gradient, direction))
            if new_loss <= loss + 1e-4 * slope:
                break
            direction *= float(np.clip(-slope / (2 * (new_loss - loss - slope)), 0.1, 0.5))
        else:
            break  # as low as this precision can tell
        change = new_gradient - gradient
        if (overlap := float(np.vdot(direction, change))) > 0:
            history = [*history[1 - _MEMORY :], (direction, change, overlap)]
            scale = overlap / float(np.vdot(change, change / curvature))
        small = small + 1 if loss - new_loss <= tolerance * loss else 0
        point, loss, gradient = point + direction, new_loss, new_gradient
        if small == 2:
            break
    return point
