"""The one solver behind every logistic and softmax fit."""

from collections.abc import Callable

import numpy as np

from tfcomp.blend.base import from_logits

_MEMORY = 10
_CORNER = 1e-3


def cross_entropy(
    logits: np.ndarray, truth: np.ndarray, multilabel: bool
) -> tuple[float, np.ndarray]:
    """The mean loss of a row, and its gradient in the logits."""
    p = from_logits(logits, multilabel)
    if truth.dtype != bool:  # soft tags, which may have gaps
        losses = np.logaddexp(0, logits) - truth * logits
        return np.nansum(losses, dtype=float) / len(truth), np.nan_to_num(p - truth) / len(truth)
    losses = np.logaddexp(0, np.where(truth, -logits, logits)) if multilabel else -np.log(p[truth])
    p -= truth
    p /= len(truth)
    return losses.sum(dtype=float) / len(truth), p


def absolute_error(logits: np.ndarray, truth: np.ndarray) -> tuple[float, np.ndarray]:
    """As `cross_entropy`, of sigmoids. The corner at 0 is rounded, so that L-BFGS converges."""
    p = from_logits(logits, multilabel=True)
    errors = np.nan_to_num(p - truth)
    losses = np.hypot(errors, _CORNER)
    return losses.sum(dtype=float) / len(truth), errors / losses * p * (1 - p) / len(truth)


def minimise(
    objective: Callable[[np.ndarray], tuple[float, np.ndarray]],
    start: np.ndarray,
    curvature: np.ndarray,
    tolerance: float,
    steps: int = 200,
) -> np.ndarray:
    """L-BFGS in the parameters' own dtype and shape. SciPy's is float64 and has no preconditioner.

    `curvature` is an estimate of the Hessian's diagonal. The search stops when two steps in a row
    lower the loss by less than `tolerance` of it.
    """
    point = start
    loss, gradient = objective(start)
    # Each recent step, the change of the gradient over it, and their dot product.
    history: list[tuple[np.ndarray, np.ndarray, float]] = []
    scale = 1.0
    small_steps = 0
    for _ in range(steps):
        # The two-loop recursion.
        direction = -gradient
        alphas = []
        for moved, change, product in reversed(history):
            alphas.append(float(np.vdot(moved, direction)) / product)
            direction -= alphas[-1] * change
        direction *= scale / curvature
        for (moved, change, product), alpha in zip(history, reversed(alphas), strict=True):
            direction += (alpha - float(np.vdot(change, direction)) / product) * moved

        # A backtracking line search, to the minimum of a parabola through what is known.
        for _ in range(20):
            new_loss, new_gradient = objective(point + direction)
            slope = float(np.vdot(gradient, direction))
            if new_loss <= loss + 1e-4 * slope:
                break
            direction *= float(np.clip(-slope / (2 * (new_loss - loss - slope)), 0.1, 0.5))
        else:
            break  # no step lowers the loss at this precision

        change = new_gradient - gradient
        product = float(np.vdot(direction, change))
        if product > 0:
            history = [*history[1 - _MEMORY :], (direction, change, product)]
            scale = product / float(np.vdot(change, change / curvature))
        small_steps = small_steps + 1 if loss - new_loss <= tolerance * loss else 0
        point = point + direction
        loss = new_loss
        gradient = new_gradient
        if small_steps == 2:
            break
    return point
