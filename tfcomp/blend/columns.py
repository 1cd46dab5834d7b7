"""The stage after the networks: a linear model on log-odds, pooled images and feature columns."""

from types import ModuleType
from typing import NamedTuple, Self

import numpy as np
from sklearn.base import clone

from tfcomp.blend.base import Estimator, from_logits, to_logits
from tfcomp.blend.linear import absolute_error, cross_entropy, minimise
from tfcomp.core.arrays import Array

# All penalties are relative to the summed loss.
_FEATURE_PENALTIES = (1000.0, 100.0, 10.0, 1.0, 0.1)
_COMMON_PENALTY = 3.0
_CLASS_PENALTY = 100.0
_INTERCEPT_PENALTY = 0.1
_ENOUGH_TO_CHOOSE = 2000  # held-out rows


class Evidence(NamedTuple):
    """What is known of some rows. `kinds` is 0 without images, and `inputs` without features."""

    logits: Array  # (kinds, rows, classes): the images' own log-odds, and then what pooling adds
    features: Array  # (rows, inputs)

    def take(self, rows: np.ndarray) -> Evidence:
        return Evidence(self.logits[:, rows], self.features[rows])


def pool_mean(x: Array, pools: Array, xp: ModuleType = np) -> Array:
    """For each row of `x`, the mean over the rows that have its number in `pools`."""
    return _over_pool("sum", x, pools, xp) / _over_pool("sum", xp.ones_like(x), pools, xp)


def _over_pool(how: str, x: Array, pools: Array, xp: ModuleType) -> Array:
    """The "sum" or the "max". The pools' numbers are below the number of rows."""
    if xp is not np:
        reduce = xp.segment_sum if how == "sum" else xp.segment_max
        return xp.take(reduce(x, pools, xp.shape(x)[0]), pools, axis=0)
    totals = np.full_like(x, 0 if how == "sum" else -np.inf)
    (np.add if how == "sum" else np.maximum).at(totals, pools, x)
    return totals[pools]


def image_logits(
    probabilities: Array,
    sigmoid: bool,
    pools: Array | None = None,
    keep_own: bool = True,
    xp: ModuleType = np,
) -> Array:
    """`Evidence.logits` from probabilities `(images, classes)`.

    Without `keep_own`, all images of a pool get the same. What pooling adds is 0 for an image that
    is alone.
    """
    own = to_logits(probabilities, sigmoid, xp)
    if pools is None:
        return own[None]
    mean = pool_mean(own, pools, xp)
    sizes = _over_pool("sum", xp.ones_like(own[:, :1]), pools, xp)
    added = [
        mean * (1 - 1 / sizes),  # several images that agree are surer than one
        _over_pool("max", own, pools, xp) - mean,  # a finding may show in only one of them
    ]
    return xp.stack([own, *added, mean - own] if keep_own else [mean, *added])


class ColumnStack(Estimator):
    """Logistic (with `sigmoid`) or softmax regression on `Evidence`.

    It is penalised toward the first kind of logits as they are, so that features that say nothing
    change little. A kind's weight is common to all classes, with a penalised deviation for each.
    With `median`, it lowers the absolute error of scaled numbers instead of the cross-entropy.
    """

    weights_: np.ndarray  # (kinds, classes)
    coef_: np.ndarray  # (inputs, classes)
    intercept_: np.ndarray  # (classes,)

    def __init__(self, sigmoid: bool = True, median: bool = False) -> None:
        self.sigmoid = sigmoid
        self.median = median

    def fit(self, x: Evidence, truth: np.ndarray, parts: np.ndarray) -> Self:
        """`truth` is `(rows, classes)` from 0 to 1, with NaN for a missing label.

        The features' penalty is chosen by holding out the rows of one of the `parts` after another.
        """
        truth = truth.astype(np.float32 if self.sigmoid else bool)
        self.penalty_ = self._choose_penalty(x, truth, parts)
        return self._solve(x, truth, self.penalty_)

    def apply(self, x: Evidence, xp: ModuleType = np) -> Array:  # type: ignore[override]
        logits = xp.sum(x.logits * self.weights_[:, None], axis=0) + self.intercept_
        if len(self.coef_):
            logits = logits + xp.matmul(x.features, self.coef_)
        return from_logits(logits, self.sigmoid, xp)

    def cross_fit(self, x: Evidence, truth: np.ndarray, parts: np.ndarray) -> np.ndarray:
        """Probabilities `(rows, classes)`, each part's from a copy that is fitted to the others."""
        probabilities = np.empty(truth.shape, np.float32)
        for part in np.unique(parts):
            own = parts == part
            fitted = clone(self).fit(x.take(~own), truth[~own], parts[~own])
            probabilities[own] = fitted.apply(x.take(own))
        return probabilities

    def row_losses(self, probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """Each row's loss, summed over the labels that it has."""
        logits = to_logits(probabilities, self.sigmoid)
        if self.median:
            cells = np.abs(probabilities - truth)
        else:
            cells = (np.logaddexp(0, logits) if self.sigmoid else 0) - truth * logits
        return np.nansum(cells, axis=1, dtype=float)

    def _choose_penalty(self, x: Evidence, truth: np.ndarray, parts: np.ndarray) -> float:
        numbers = np.unique(parts)
        if not x.features.shape[1] or len(numbers) < 2:
            return float(np.median(_FEATURE_PENALTIES))
        totals = np.zeros(len(_FEATURE_PENALTIES))
        for number in numbers:
            held_out = parts == number
            train = x.take(~held_out)
            for place, penalty in enumerate(_FEATURE_PENALTIES):
                self._solve(train, truth[~held_out], penalty)
                predicted = self.apply(x.take(held_out))
                totals[place] += self.row_losses(predicted, truth[held_out]).sum()
            if (parts <= number).sum() >= _ENOUGH_TO_CHOOSE:
                break
        return _FEATURE_PENALTIES[int(totals.argmin())]

    def _solve(self, x: Evidence, truth: np.ndarray, feature_penalty: float) -> Self:
        kinds, rows, classes = x.logits.shape
        known = ~np.isnan(truth)
        y = np.nan_to_num(truth.astype(np.float32))
        counts = known.sum(0, dtype=np.float32)
        rate = (y.sum(0) + 0.5) / (counts + 1)
        start = x.logits[0] if kinds else np.tile(to_logits(rate, self.sigmoid), (rows, 1))
        # Centred inputs leave the intercept alone, which speeds up the search.
        logit_centre = x.logits.mean(1)
        logits = x.logits - logit_centre[:, None]
        centre = x.features.mean(0)
        features = x.features - centre

        # The optimiser's point is the common weights, the deviations, `coef_` and `intercept_`.
        sizes = [kinds, kinds * classes, len(centre) * classes, classes]
        penalties = [_COMMON_PENALTY, _CLASS_PENALTY, feature_penalty, _INTERCEPT_PENALTY]
        scale = _dispersion(y, known) ** (0.5 if self.median else 1) / rows
        penalty = (np.repeat(penalties, sizes) * scale).astype(np.float32)

        def unpack(point: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            common, own, coef, intercept = np.split(point, np.cumsum(sizes)[:-1])
            weights = common[:, None] + own.reshape(kinds, classes)
            return weights, coef.reshape(len(centre), classes), intercept

        def sums(logits: np.ndarray, features: np.ndarray, cells: np.ndarray) -> np.ndarray:
            """For each parameter, its input times `cells`, summed over the rows."""
            own = np.einsum("krc,rc->kc", logits, cells)
            coef = features.T @ cells
            return np.concatenate([own.sum(1), own.ravel(), coef.ravel(), cells.sum(0)])

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            weights, coef, intercept = unpack(point)
            z = start + np.einsum("krc,kc->rc", logits, weights) + features @ coef + intercept
            if self.median:
                loss, slope = absolute_error(z, truth)
            else:
                loss, slope = cross_entropy(z, truth, self.sigmoid)
            gradient = sums(logits, features, slope) + penalty * point
            return loss + float(penalty @ point**2) / 2, gradient

        p = from_logits(start, self.sigmoid)
        curvature = sums(logits**2, features**2, p * (1 - p) * known / rows) + penalty
        best = minimise(objective, np.zeros_like(penalty), curvature, 1e-6)
        self.weights_, self.coef_, intercept = unpack(best)
        self.intercept_ = intercept - centre @ self.coef_ - (self.weights_ * logit_centre).sum(0)
        if kinds:
            self.weights_[0] += 1
        else:
            self.intercept_ += start[0]
        return self


def _dispersion(y: np.ndarray, known: np.ndarray) -> float:
    """The variance of the truth over that of 0 and 1 with its mean.

    Scaled numbers vary much less than labels, so a row says more, and needs less penalty.
    """
    mean = y.sum(0) / np.maximum(known.sum(0), 1)
    variance = ((y - mean) ** 2 * known).sum()
    of_labels = (mean * (1 - mean) * known).sum()
    return max(float(variance / of_labels), 1e-3) if of_labels else 1.0
