"""Linear stacking, across models or across tags.

Both kinds are penalised toward the plain average, not toward zero. So a class with few rows gets
about the average.

No model gets a negative weight. With grouped folds, a class that is frequent in a held-out fold is
rare in its training rows. A negative weight on a model that mostly repeats those frequencies would
read that leak, and gain out of fold but not on new data.
"""

from types import ModuleType

import numpy as np
from scipy.optimize import nnls

from tfcomp.blend.base import Combiner, as_distribution, from_logits, to_logits
from tfcomp.blend.linear import absolute_error, cross_entropy, minimise
from tfcomp.core.arrays import Array


class _Stack(Combiner):
    """A class's score is the models' mean, plus `coef_` times its inputs, plus `intercept_`.

    Its inputs are each model's value for that class (`across="models"`), or the mean values of all
    classes (`across="tags"`).
    """

    across: str
    coef_: np.ndarray
    intercept_: np.ndarray

    def _inputs(self, x: np.ndarray) -> np.ndarray:
        """`(classes, rows, inputs)`; the first axis has length 1 where all classes share them."""
        if self.across not in ("models", "tags"):
            raise ValueError(f"Expected across='models' or 'tags', got {self.across!r}.")
        if self.across == "models":
            return np.ascontiguousarray(x.transpose(2, 1, 0))
        return x.mean(0)[None]

    def _score(self, x: Array, xp: ModuleType) -> Array:
        mean = xp.mean(x, axis=0)
        if self.across == "models":
            return mean + xp.einsum("mrc,cm->rc", x, self.coef_) + self.intercept_
        return mean + xp.matmul(mean, self.coef_.T) + self.intercept_


def _times(inputs: np.ndarray, coef: np.ndarray) -> np.ndarray:
    """`(rows, classes)` from coefficients `(classes, inputs)`."""
    return inputs[0] @ coef.T if len(inputs) == 1 else (inputs @ coef[:, :, None])[..., 0].T


def _times_transposed(inputs: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """`(classes, inputs)` from residuals `(rows, classes)`."""
    if len(inputs) == 1:
        return residuals.T @ inputs[0]
    return (np.ascontiguousarray(residuals.T)[:, None] @ inputs)[:, 0]


class RidgeStack(_Stack):
    """Least squares on the probabilities, with `penalty` on the squared coefficients."""

    def __init__(self, across: str = "models", penalty: float = 30.0) -> None:
        self.across = across
        self.penalty = penalty

    def _fit(self, x: np.ndarray, y: np.ndarray, folds: np.ndarray | None) -> None:
        inputs = self._inputs(x)
        residuals = np.nan_to_num(y - x.mean(0))  # a missing label asks for no change
        centre = inputs.mean(1)
        inputs = inputs - centre[:, None]
        gram = inputs.transpose(0, 2, 1) @ inputs + self.penalty * np.eye(inputs.shape[-1])
        moments = _times_transposed(inputs, residuals)[..., None]
        self.coef_ = (np.linalg.inv(gram) @ moments)[..., 0].astype(np.float32)
        least = -1 / len(x) if self.across == "models" else -np.inf
        for row in np.flatnonzero((self.coef_ < least).any(1)):
            root = np.linalg.cholesky(gram[row]).T
            weights, _ = nnls(root, root @ (self.coef_[row] - least))
            self.coef_[row] = weights + least
        self.intercept_ = residuals.mean(0) - (self.coef_ * centre).sum(1)

    def apply(self, x: Array, xp: ModuleType = np) -> Array:
        return as_distribution(self._score(x, xp), self.multilabel_, xp)


class LogisticStack(_Stack):
    """Logistic (for tags) or softmax regression on the models' log-odds.

    A weight for each model, or one temperature across tags, is common to all classes and barely
    penalised. Each class's deviation from it, and its intercept, have the L2 `penalty`, which is
    relative to the summed loss.
    """

    def __init__(self, across: str = "models", penalty: float = 100.0) -> None:
        self.across = across
        self.penalty = penalty

    def _fit(self, x: np.ndarray, y: np.ndarray, folds: np.ndarray | None) -> None:
        logits = to_logits(x, self.multilabel_)
        self._fit_logits(logits, y)
        if self.across != "models":
            return
        kept = np.ones(len(x), bool)
        while kept.sum() > 1:
            weights = 1 / len(x) + self.coef_.mean(0)
            if weights[kept].min() >= 0:
                break
            kept[np.where(kept, weights, np.inf).argmin()] = False
            self._fit_logits(logits[kept], y)
            coef = np.full((self.n_classes_, len(x)), -1 / len(x), np.float32)
            coef[:, kept] += 1 / kept.sum() + self.coef_
            self.coef_ = coef

    def _fit_logits(self, logits: np.ndarray, y: np.ndarray) -> None:
        inputs = self._inputs(logits)
        mean = logits.mean(0)
        classes = self.n_classes_
        width = inputs.shape[-1]
        # The optimiser's point is the classes' own coefficients, the intercepts, the common part.
        own = classes * width
        by_models = self.across == "models"

        def unpack(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            common = point[own + classes :]
            spread = common if by_models else common * np.eye(classes, dtype=np.float32)
            return point[:own].reshape(classes, width) + spread, point[own : own + classes]

        def pack(coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
            common = coef.sum(0) if by_models else [coef.trace()]
            return np.concatenate([coef.ravel(), intercept, common])

        # Log-odds are several units wide, so an intercept is penalised less than a coefficient.
        sizes = [own, classes, width if by_models else 1]
        penalty = (np.repeat([self.penalty, self.penalty / 10, 1], sizes) / len(y)).astype(
            np.float32
        )

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            coef, intercept = unpack(point)
            loss, slope = self._loss(mean + _times(inputs, coef) + intercept, y)
            gradient = pack(_times_transposed(inputs, slope), slope.sum(0))
            return loss + penalty @ point**2 / 2, gradient + penalty * point

        p = from_logits(mean, self.multilabel_)
        variance = p * (1 - p) / len(y)
        curvature = pack(_times_transposed(inputs**2, variance), variance.sum(0)) + penalty
        best = minimise(objective, np.zeros_like(penalty), curvature, 1e-6)
        self.coef_, self.intercept_ = unpack(best)

    def _loss(self, logits: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
        return cross_entropy(logits, y, self.multilabel_)

    def apply(self, x: Array, xp: ModuleType = np) -> Array:
        return from_logits(
            self._score(to_logits(x, self.multilabel_, xp), xp), self.multilabel_, xp
        )


class MedianStack(LogisticStack):
    """For numbers under the absolute error. The cross-entropy would aim at their mean."""

    def _loss(self, logits: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
        return absolute_error(logits, y)
