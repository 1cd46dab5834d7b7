"""Classifiers on code vectors: the last hidden layers of several networks, side by side.

All are softmax classifiers (one sigmoid a class, for tags) that minimise the mean cross-entropy
plus `penalty / 2` times the squared weights: scikit-learn's `LogisticRegression` with
`C = 1 / (rows * penalty)`. They are solved in the eigenbasis of the features' covariance, where
the Hessian is nearly diagonal. One decomposition then serves every number of components and every
penalty.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from copy import copy
from types import ModuleType
from typing import NamedTuple, Self

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils.validation import check_array, check_is_fitted

from tfcomp.blend.base import Estimator, as_truth, from_logits
from tfcomp.blend.linear import cross_entropy, minimise
from tfcomp.core.arrays import Array
from tfcomp.scoring.classification import class_priors


class _Solution(NamedTuple):
    coef: np.ndarray  # (features, classes)
    intercept: np.ndarray
    logits: np.ndarray  # of the training rows


class _Problem:
    """Centred features with the eigenvectors of their covariance, largest first."""

    def __init__(self, centred: np.ndarray, truth: np.ndarray, multilabel: bool) -> None:
        self.x = centred
        self.truth = truth
        self.multilabel = multilabel
        # Penalised weights lie in the span of the rows. So with fewer rows than features, it is
        # enough to decompose the rows' Gram matrix, which is smaller than the covariance.
        wide = len(centred) < centred.shape[1]
        products = (centred @ centred.T if wide else centred.T @ centred) / len(centred)
        variances, basis = scipy.linalg.eigh(products, driver="evd", overwrite_a=True)
        variances = np.maximum(variances[::-1], 0)
        basis = basis[:, ::-1]
        if wide:
            rank = max(1, np.count_nonzero(variances > 1e-6 * variances[0]))
            variances = variances[:rank]
            basis = centred.T @ (basis[:, :rank] / np.sqrt(len(centred) * variances + 1e-30))
        self.variances = variances
        self.basis = np.ascontiguousarray(basis)

    def solve(
        self,
        penalty: float,
        tolerance: float,
        components: int | None = None,
        warm_start: np.ndarray | None = None,
    ) -> _Solution:
        """`warm_start` is the logits of a similar fit.

        The optimiser's `point` is the weights in the eigenbasis, with the intercepts as a last row.
        """
        basis = self.basis[:, :components]
        variances = self.variances[:components, None]
        # With few components it pays to rotate the rows once; otherwise, the weights at each step.
        rotate_rows = 2 * basis.shape[1] <= len(basis)
        x = self.x @ basis if rotate_rows else self.x

        def logits(point: np.ndarray) -> np.ndarray:
            return x @ (point[:-1] if rotate_rows else basis @ point[:-1]) + point[-1]

        def backpropagate(slope: np.ndarray) -> np.ndarray:
            gradient = x.T @ slope
            return np.vstack([gradient if rotate_rows else basis.T @ gradient, slope.sum(0)])

        # A tiny penalty on the intercepts keeps that of a class without rows finite.
        penalties = np.full((len(variances) + 1, 1), max(penalty, 1e-8), np.float32)
        penalties[-1] = 1e-7
        input_variances = np.vstack([variances, np.ones((1, 1), np.float32)])

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            loss, slope = cross_entropy(logits(point), self.truth, self.multilabel)
            loss += float(np.vdot(point, penalties * point)) / 2
            return loss, backpropagate(slope) + penalties * point

        if warm_start is None:
            prior = class_priors(self.truth).astype(np.float32)
            start = np.zeros((len(input_variances), len(prior)), np.float32)
            start[-1] = np.log(prior / (1 - prior) if self.multilabel else prior)
            logit_curvature = prior * (1 - prior) / 4
        else:
            p = from_logits(warm_start, self.multilabel)
            logit_curvature = (p * (1 - p)).mean(0)
            # The least-squares fit to those logits.
            damped_variances = input_variances + 1e-4 * variances.mean() + 1e-12
            start = backpropagate(warm_start / len(x)) / damped_variances
        curvature = input_variances * logit_curvature + penalties
        point = minimise(objective, start, curvature, tolerance)
        return _Solution(basis @ point[:-1], point[-1], logits(point))


class CodeClassifier(Estimator):
    """The mean of linear classifiers: `coef_` is `(classifiers, features used, classes)`.

    Codes are `(rows, features)`. The truth is class numbers `(rows,)`, or `(rows, classes)`
    for tags, as a `Combiner` takes it.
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

    def _read(
        self, codes: ArrayLike, truth: ArrayLike, classes: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        x = check_array(codes, dtype=np.float32)
        labels = np.asarray(truth)
        if classes is None:
            classes = labels.shape[1] if labels.ndim == 2 else int(labels.max()) + 1
        y, self.multilabel_ = as_truth(labels, len(x), classes)
        self.n_features_in_ = x.shape[1]
        self.mean_ = x.mean(0, dtype=float).astype(np.float32)
        return x, y

    def _keep(
        self, features: Sequence[np.ndarray], fits: Sequence[tuple[np.ndarray, np.ndarray]]
    ) -> None:
        self.features_ = np.array(features, np.int32)
        self.coef_ = np.array([coef for coef, _ in fits])
        self.intercept_ = np.array([intercept for _, intercept in fits])

    def _each(self, x: Array, xp: ModuleType) -> Iterator[Array]:
        for features, coef, intercept in zip(
            self.features_, self.coef_, self.intercept_, strict=True
        ):
            centred = xp.take(x, features, axis=1) - self.mean_[features]
            yield from_logits(xp.matmul(centred, coef) + intercept, self.multilabel_, xp)

    def apply(self, x: Array, xp: ModuleType = np) -> Array:
        return sum(self._each(x, xp)) / len(self.coef_)

    def staged_predict_proba(self, codes: ArrayLike) -> Iterator[np.ndarray]:
        """The probabilities from the first classifier, the first two, and so on."""
        check_is_fitted(self)
        x = check_array(codes, dtype=np.float32)
        if x.shape[1] != self.n_features_in_:
            raise ValueError(f"Expected {self.n_features_in_} features, got {x.shape[1]}.")
        total: Array = 0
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

    def _solve(self, problem: _Problem, warm_start: np.ndarray | None) -> np.ndarray:
        """Fit, and return the logits of the training rows."""
        components = self.get_params().get("components")
        fit = problem.solve(self.penalty, self.tolerance, components, warm_start)
        self._keep([np.arange(problem.x.shape[1])], [(fit.coef, fit.intercept)])
        return fit.logits

    def sweep(
        self,
        codes: ArrayLike,
        truth: ArrayLike,
        name: str,
        values: Sequence[float],
        classes: int | None = None,
    ) -> list[Self]:
        """A fitted copy for each value of a parameter.

        They share one decomposition, and each starts from the solution of the one before.
        """
        first = clone(self)
        x, y = first._read(codes, truth, classes)
        problem = _Problem(x - first.mean_, y, first.multilabel_)
        copies = [copy(first).set_params(**{name: value}) for value in values]
        warm_start = None
        for one in copies:
            warm_start = one._solve(problem, warm_start)
        return copies


class PCASoftmax(RidgeSoftmax):
    """One classifier on the first `components` principal components, or as many as there are."""

    def __init__(
        self, components: int = 768, penalty: float = 1e-2, tolerance: float = 1e-4
    ) -> None:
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
        subsets = [
            np.sort(random.choice(x.shape[1], size, replace=False)) for _ in range(self.classifiers)
        ]
        fits = []
        warm_start = None
        for features in subsets:
            problem = _Problem(x.take(features, axis=1) - self.mean_[features], y, self.multilabel_)
            fit = problem.solve(self.penalty, self.tolerance, warm_start=warm_start)
            fits.append((fit.coef, fit.intercept))
            warm_start = fit.logits
        self._keep(subsets, fits)
