"""Classifiers on code vectors: the last hidden layers of several networks, side by side.

All are softmax classifiers (one sigmoid a class, for tags) that minimise the mean cross-entropy
plus `penalty / 2` times the squared weights: scikit-learn's `LogisticRegression` with
`C = 1 / (rows * penalty)`. They are solved in the eigenbasis of the features' covariance, where the
Hessian is nearly diagonal. One decomposition then serves every number of components and every penalty.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any, Self

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils.validation import check_array, check_is_fitted

from tfcomp.blend.base import Estimator, as_truth, from_logits
from tfcomp.blend.linear import cross_entropy, minimise


class _Problem:
    """Centred features with the eigenvectors of their covariance, largest first."""

    def __init__(self, centred: np.ndarray, truth: np.ndarray, multilabel: bool) -> None:
        self.x, self.truth, self.multilabel = centred, truth, multilabel
        wide = len(centred) < centred.shape[1]
        products = (centred @ centred.T if wide else centred.T @ centred) / len(centred)
        variances, basis = scipy.linalg.eigh(products, driver="evd", overwrite_a=True)
        variances, basis = np.maximum(variances[::-1], 0), basis[:, ::-1]
        if wide:  # penalised weights lie in the span of the rows, whose own products are the smaller problem
            variances = variances[: max(1, np.count_nonzero(variances > 1e-6 * variances[0]))]
            basis = centred.T @ (basis[:, : len(variances)] / np.sqrt(len(centred) * variances + 1e-30))
        self.variances, self.basis = variances, np.ascontiguousarray(basis)

    def solve(
        self, penalty: float, tolerance: float, components: int | None = None, near: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Weights, intercepts and logits. `near` is the logits of a similar fit, to start from."""
        basis, variances = self.basis[:, :components], self.variances[:components, None]
        # With few components it pays to rotate the rows once; otherwise, the weights at each step.
        x, turn = (self.x @ basis, None) if 2 * basis.shape[1] <= len(basis) else (self.x, basis)

        def logits(point: np.ndarray) -> np.ndarray:
            return x @ (point[:-1] if turn is None else turn @ point[:-1]) + point[-1]

        def pull(slope: np.ndarray) -> np.ndarray:
            return np.vstack([x.T @ slope if turn is None else turn.T @ (x.T @ slope), slope.sum(0)])

        # A trace of penalty keeps the intercept of a class without rows finite.
        penalties = np.append(np.full(len(variances), max(penalty, 1e-8)), 1e-7).astype(np.float32)[:, None]
        spread = np.vstack([variances, np.ones((1, 1), np.float32)])

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            loss, slope = cross_entropy(logits(point), self.truth, self.multilabel)
            return loss + float(np.vdot(point, penalties * point)) / 2, pull(slope) + penalties * point

        if near is None:
            prior = ((self.truth.sum(0) + 0.5) / (len(x) + 1)).astype(np.float32)
            start = np.zeros((len(spread), len(prior)), np.float32)
            start[-1] = np.log(prior / (1 - prior) if self.multilabel else prior)
            doubt = prior * (1 - prior) / 4
        else:
            p = from_logits(near, self.multilabel)
            doubt = (p * (1 - p)).mean(0)
            start = pull(near / len(x)) / (spread + 1e-4 * variances.mean() + 1e-12)
        point = minimise(objective, start, spread * doubt + penalties, tolerance)
        return basis @ point[:-1], point[-1], logits(point)


class CodeClassifier(Estimator):
    """The mean of linear classifiers: `coef_` is `(classifiers, features used, classes)`.

    Codes are `(rows, features)`. The truth is class numbers `(rows,)`, or 0/1 `(rows, classes)` for tags.
    """

    features_: np.ndarray  # (classifiers, features used)
    coef_: np.ndarray
    intercept_: np.ndarray

    def fit(self, codes: ArrayLike, truth: ArrayLike, classes: int | None = None) -> Self:
        """`classes` is their number, in case the last ones have no row here."""
        self._fit(*self._read(codes, truth, classes))
        return self

    def _fit(self, x: np.ndarray, y: np.ndarray) -> None:
        raise NotImplementedError

    def _read(self, codes: ArrayLike, truth: ArrayLike, classes: int | None) -> tuple[np.ndarray, np.ndarray]:
        x, labels = check_array(codes, dtype=np.float32), np.asarray(truth)
        if classes is None:
            classes = labels.shape[1] if labels.ndim == 2 else int(labels.max()) + 1
        y, self.multilabel_ = as_truth(labels, len(x), classes)
        self.n_features_in_ = x.shape[1]
        self.mean_ = x.mean(0, dtype=float).astype(np.float32)
        return x, y

    def _keep(self, features: Sequence[np.ndarray], fits: Sequence[Sequence[np.ndarray]]) -> None:
        self.features_ = np.array(features, np.int32)
        self.coef_, self.intercept_ = (np.array([fit[part] for fit in fits]) for part in (0, 1))

    def _each(self, x: Any, xp: Any) -> Iterator[Any]:
        for features, coef, intercept in zip(self.features_, self.coef_, self.intercept_, strict=True):
            centred = xp.take(x, features, axis=1) - self.mean_[features]
            yield from_logits(xp.matmul(centred, coef) + intercept, self.multilabel_, xp)

    def apply(self, x: Any, xp: Any = np) -> Any:
        return sum(self._each(x, xp)) / len(self.coef_)

    def staged_predict_proba(self, codes: ArrayLike) -> Iterator[np.ndarray]:
        """The probabilities from the first classifier, the first two, and so on."""
        check_is_fitted(self)
        x = check_array(codes, dtype=np.float32)
        if x.shape[1] != self.n_features_in_:
            raise ValueError(f"Expected {self.n_features_in_} features, got {x.shape[1]}.")
        total: Any = 0
        for count, probabilities in enumerate(self._each(x, np), 1):
            total = total + probabilities
            yield total / count

    def predict_proba(self, codes: ArrayLike) -> np.ndarray:
        return deque(self.staged_predict_proba(codes), maxlen=1)[0]


class RidgeSoftmax(CodeClassifier):
    """One classifier on all features, with an L2 penalty."""

    def __init__(self, penalty: float = 1e-2, tolerance: float = 1e-4) -> None:
        self.penalty = penalty
        self.tolerance = tolerance

    def _fit(self, x: np.ndarray, y: np.ndarray) -> None:
        self._solve(_Problem(x - self.mean_, y, self.multilabel_), None)

    def _solve(self, problem: _Problem, near: np.ndarray | None) -> np.ndarray:
        fit = problem.solve(self.penalty, self.tolerance, self.get_params().get("components"), near)
        self._keep([np.arange(problem.x.shape[1])], [fit])
        return fit[2]

    def sweep(
        self, codes: ArrayLike, truth: ArrayLike, name: str, values: Sequence[float], classes: int | None = None
    ) -> list[Self]:
        """A fitted copy for each value of a parameter. They share one decomposition, and each starts from the last."""
        first = clone(self)
        x, y = first._read(codes, truth, classes)
        problem = _Problem(x - first.mean_, y, first.multilabel_)
        copies, near = [copy(first).set_params(**{name: value}) for value in values], None
        for one in copies:
            near = one._solve(problem, near)
        return copies


class PCASoftmax(RidgeSoftmax):
    """One classifier on the first `components` principal components, or on all if there are fewer."""

    def __init__(self, components: int = 768, penalty: float = 1e-2, tolerance: float = 1e-4) -> None:
        super().__init__(penalty, tolerance)
        self.components = components


class RandomizedRidge(CodeClassifier):
    """The mean of `classifiers` classifiers, each on a random `fraction` of the features."""

    def __init__(
        self,
        classifiers: int = 100,
        fraction: float = 0.125,
        penalty: float = 1e-4,
        tolerance: float = 3e-3,
        random_state: int = 0,
    ) -> None:
        self.classifiers = classifiers
        self.fraction = fraction
        self.penalty = penalty
        self.tolerance = tolerance
        self.random_state = random_state

    def _fit(self, x: np.ndarray, y: np.ndarray) -> None:
        random = np.random.default_rng(self.random_state)
        size = max(1, round(self.fraction * x.shape[1]))
        subsets = [np.sort(random.choice(x.shape[1], size, replace=False)) for _ in range(self.classifiers)]
        fits, near = [], None
        for features in subsets:
            problem = _Problem(x.take(features, axis=1) - self.mean_[features], y, self.multilabel_)
            *fit, near = problem.solve(self.penalty, self.tolerance, near=near)
            fits.append(fit)
        self._keep(subsets, fits)
