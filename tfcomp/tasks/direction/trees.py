"""Boosted trees as plain arrays, which are stored without pickles and run inside a SavedModel."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from tfcomp.core.arrays import Array

if TYPE_CHECKING:
    from sklearn.ensemble import HistGradientBoostingClassifier

_DEPTH = 4


@dataclass(frozen=True)
class Trees:
    """The nodes of all trees side by side. A leaf is its own child."""

    roots: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray  # (nodes * 2,): left, right
    values: np.ndarray

    @classmethod
    def fit(cls, x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Trees:
        """A classifier of booleans `y`, from finite float32 `(rows, features)`."""
        from sklearn.ensemble import HistGradientBoostingClassifier

        if y.all() or not y.any() or not weights.any():
            return cls.constant(1 if y.all() else -1)
        model = HistGradientBoostingClassifier(
            learning_rate=0.06,
            max_iter=int(np.clip(np.sqrt(len(x)) / 2, 30, 400)),
            max_depth=_DEPTH,
            min_samples_leaf=50,
            l2_regularization=5,
            early_stopping=False,
            random_state=0,
        )
        return cls.of(model.fit(x, y, sample_weight=weights / weights.mean()))

    @classmethod
    def constant(cls, log_odds: float) -> Trees:
        """One tree that is a single leaf."""
        return cls(
            roots=np.zeros(1, np.int32),
            features=np.zeros(1, np.int32),
            thresholds=np.zeros(1, np.float32),
            children=np.zeros(2, np.int32),
            values=np.array([log_odds], np.float32),
        )

    @classmethod
    def of(cls, model: HistGradientBoostingClassifier) -> Trees:
        """The trees of a fitted binary classifier.

        scikit-learn has no public way to read them, so this reads two private attributes. A test
        holds the result to `decision_function`. Stored runs do not depend on those attributes.
        """
        trees = [predictor.nodes for (predictor,) in model._predictors]
        baseline = model._baseline_prediction.item()

        sizes = list(map(len, trees))
        nodes = np.concatenate(trees)
        roots = np.cumsum([0, *sizes[:-1]], dtype=np.int32)
        offsets = np.repeat(roots, sizes)[:, None]
        children = np.column_stack([nodes["left"], nodes["right"]]) + offsets
        children = np.where(nodes["is_leaf"][:, None], np.arange(len(nodes))[:, None], children)
        # Rounded down to float32, a threshold splits float32 values exactly as it did in float64.
        thresholds = nodes["num_threshold"].astype(np.float32)
        rounded_up = thresholds > nodes["num_threshold"]
        return cls(
            roots=roots,
            features=nodes["feature_idx"].astype(np.int32),
            thresholds=np.where(rounded_up, np.nextafter(thresholds, -np.inf), thresholds),
            children=children.ravel().astype(np.int32),
            values=(nodes["value"] + baseline / len(trees)).astype(np.float32),
        )

    @classmethod
    def from_arrays(cls, stored: Mapping[str, np.ndarray], prefix: str) -> Trees:
        return cls(**{field.name: stored[f"{prefix}.{field.name}"] for field in fields(cls)})

    def as_arrays(self, prefix: str) -> dict[str, np.ndarray]:
        """With a prefix in their names, so that several models can share a file."""
        return {f"{prefix}.{name}": array for name, array in vars(self).items()}

    def apply(self, x: Array, xp: ModuleType = np) -> Array:
        """Log odds `(rows,)`. `xp` is NumPy or `keras.ops`."""
        nodes = xp.zeros_like(x[:, :1], dtype="int32") + self.roots
        for _ in range(_DEPTH):
            values = xp.take_along_axis(x, xp.take(self.features, nodes), axis=1)
            right = values > xp.take(self.thresholds, nodes)
            nodes = xp.take(self.children, xp.where(right, 2 * nodes + 1, 2 * nodes))
        return xp.sum(xp.take(self.values, nodes), axis=1)
