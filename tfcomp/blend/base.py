"""What the estimators share.

Each has `fit`, and an `apply(x, xp)` that uses only what NumPy and `keras.ops` have in common.
So the arithmetic that predicts here is also the arithmetic of an exported model.
"""

import json
from pathlib import Path
from types import ModuleType
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from tfcomp.core import files
from tfcomp.core.arrays import Array
from tfcomp.scoring.classification import masked
from tfcomp.scoring.metric import Metric

EPSILON = 1e-6
_KINDS: dict[str, type[Estimator]] = {}  # by class name, for `load`


def _as_json(parameter: Metric | np.ndarray) -> object:
    """A metric is needed only to fit, so its name is enough."""
    return parameter.name if isinstance(parameter, Metric) else parameter.tolist()


class Estimator(BaseEstimator):
    """Stored as its parameters and fitted arrays, so loading runs no code."""

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        _KINDS[cls.__name__] = cls

    def apply(self, x: Array, xp: ModuleType = np) -> Array:
        raise NotImplementedError

    def save(self, path: Path | str) -> None:
        fitted = {name: value for name, value in vars(self).items() if name.endswith("_")}
        parameters = json.dumps(self.get_params(), default=_as_json)
        arrays = {"kind": type(self).__name__, "parameters": parameters, **fitted}
        files.write_arrays(Path(path), arrays)

    @classmethod
    def load(cls, path: Path | str) -> Self:
        arrays = files.read_arrays(Path(path))
        kind = _KINDS[str(arrays.pop("kind"))]
        estimator = kind(**json.loads(str(arrays.pop("parameters"))))
        if not isinstance(estimator, cls):
            raise ValueError(f"Expected a {cls.__name__} in {path}, got a {kind.__name__}.")
        for name, array in arrays.items():
            setattr(estimator, name, array.item() if array.ndim == 0 else array)
        return estimator


class Decision(Estimator):
    """Turns probabilities `(rows, classes)`, or `(views, rows, classes)`, into chosen classes."""

    def fit(self, probabilities: ArrayLike, truth: ArrayLike) -> Self:
        views = as_probabilities(probabilities, 2, 3)
        if views.ndim == 2:
            views = views[None]
        _, rows, self.n_classes_ = views.shape
        tags, _ = as_truth(truth, rows, self.n_classes_)
        self._fit_with_gaps(views, tags)
        return self

    def _fit_with_gaps(self, views: np.ndarray, truth: np.ndarray) -> None:
        """A missing label becomes false with a probability of 0, which no threshold chooses."""
        truth, views = masked(truth, views)
        self._fit(views, truth)

    def _fit(self, views: np.ndarray, truth: np.ndarray) -> None:
        raise NotImplementedError

    def predict(self, probabilities: ArrayLike) -> np.ndarray:
        """Booleans `(rows, classes)`, decided on the mean of the views."""
        check_is_fitted(self)
        views = as_probabilities(probabilities, 2, 3)
        if views.shape[-1] != self.n_classes_:
            raise ValueError(f"Expected {self.n_classes_} classes, got {views.shape[-1]}.")
        return self.apply(views.mean(0) if views.ndim == 3 else views)


class Combiner(Estimator):
    """Turns probabilities `(models, rows, classes)` into `(rows, classes)`.

    The truth is class numbers `(rows,)` for one class a row, or `(rows, classes)` for tags:
    0 and 1, or soft values between them, with NaN for a missing label.
    """

    def fit(
        self, probabilities: ArrayLike, truth: ArrayLike, folds: ArrayLike | None = None
    ) -> Self:
        self._learn(probabilities, truth, folds)
        return self

    def fit_transform(
        self, probabilities: ArrayLike, truth: ArrayLike, folds: ArrayLike | None = None
    ) -> np.ndarray:
        """Fit, and return the blend of these rows that thresholds should be taken on."""
        blend = self._learn(probabilities, truth, folds)
        return self.predict_proba(probabilities) if blend is None else blend

    def _learn(
        self, probabilities: ArrayLike, truth: ArrayLike, folds: ArrayLike | None
    ) -> np.ndarray | None:
        x = as_probabilities(probabilities, 3).astype(np.float32, copy=False)
        self.n_models_, rows, self.n_classes_ = x.shape
        y, self.multilabel_ = as_truth(truth, rows, self.n_classes_)
        return self._fit(x, y, None if folds is None else np.asarray(folds))

    def _fit(self, x: np.ndarray, y: np.ndarray, folds: np.ndarray | None) -> np.ndarray | None:
        """May return an out-of-fold blend of the rows, for `fit_transform`."""
        raise NotImplementedError

    def predict_proba(self, probabilities: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        x = as_probabilities(probabilities, 3).astype(np.float32, copy=False)
        models, _, classes = x.shape
        if (models, classes) != (self.n_models_, self.n_classes_):
            raise ValueError(
                f"Expected shape ({self.n_models_}, rows, {self.n_classes_}), got {x.shape}."
            )
        return self.apply(x)


def as_probabilities(values: ArrayLike, *ranks: int) -> np.ndarray:
    """Floats from 0 to 1, whose number of axes is one of `ranks`."""
    array = np.asarray(values)
    if array.ndim not in ranks or array.size == 0:
        axes = " or ".join(map(str, ranks))
        raise ValueError(f"Expected probabilities with {axes} axes, got shape {array.shape}.")
    if not 0 <= array.min() <= array.max() <= 1:
        raise ValueError(f"Expected probabilities from 0 to 1, got {array.min()} to {array.max()}.")
    return array if array.dtype in (np.float32, np.float64) else array.astype(np.float32)


def as_truth(truth: ArrayLike, rows: int, classes: int) -> tuple[np.ndarray, bool]:
    """`(rows, classes)`, and whether they came as tags. Booleans, unless some are soft or NaN."""
    array = np.asarray(truth)
    are_numbers = array.shape == (rows,) and array.dtype.kind in "iu"
    if are_numbers and 0 <= array.min() <= array.max() < classes:
        return array[:, None] == np.arange(classes), False
    if array.shape == (rows, classes):
        tags = array.astype(bool, copy=False)
        if (array == tags).all():
            return tags, True
        if not ((array < 0) | (array > 1)).any():
            return array.astype(np.float32, copy=False), True
    raise ValueError(
        f"Expected {rows} class numbers below {classes}, or 0 to 1 in the shape {(rows, classes)}; "
        f"got {array.dtype} of shape {array.shape}."
    )


def to_logits(probabilities: Array, multilabel: bool, xp: ModuleType = np) -> Array:
    p = xp.clip(probabilities, EPSILON, 1 - EPSILON)
    return xp.log(p) - xp.log(1 - p) if multilabel else xp.log(p)


def from_logits(logits: Array, multilabel: bool, xp: ModuleType = np) -> Array:
    """A sigmoid for tags; otherwise a softmax over the last axis."""
    if multilabel:
        return 1 / (1 + xp.exp(-xp.maximum(logits, -60)))
    # The floor keeps denormal numbers, which are very slow, out of the products that follow.
    powers = xp.exp(xp.maximum(logits - xp.max(logits, axis=-1, keepdims=True), -60))
    return powers / xp.sum(powers, axis=-1, keepdims=True)


def as_distribution(scores: Array, multilabel: bool, xp: ModuleType = np) -> Array:
    """Scores clipped to probabilities, which sum to 1 unless they are tags."""
    p = xp.clip(scores, 0 if multilabel else EPSILON / 10, 1)
    return p if multilabel else p / xp.sum(p, axis=-1, keepdims=True)
