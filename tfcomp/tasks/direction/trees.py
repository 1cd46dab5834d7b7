"""Boosted trees as plain arrays, so that they are stored without pickles and can run inside a SavedModel."""

from dataclasses import dataclass
from typing import Any

import numpy as np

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
    def fit(cls, x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> "Trees":
        """A `HistGradientBoostingClassifier` of booleans `y`, from finite float32 `(rows, features)`."""
        from sklearn.ensemble import HistGradientBoostingClassifier

        if y.all() or not y.any() or not weights.any():
            zero = np.zeros(1, np.int32)
            return cls(
                zero, zero, np.zeros(1, np.float32), np.zeros(2, np.int32), np.array([1 if y.all() else -1], np.float32)
            )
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
    def of(cls, model: Any) -> "Trees":
        trees = [tree.nodes for (tree,) in model._predictors]
        sizes = list(map(len, trees))
        nodes, roots = np.concatenate(trees), np.cumsum([0, *sizes[:-1]], dtype=np.int32)
        children = np.column_stack([nodes["left"], nodes["right"]]) + np.repeat(roots, sizes)[:, None]
        children = np.where(nodes["is_leaf"][:, None], np.arange(len(nodes))[:, None], children)
        values = nodes["value"] + model._baseline_prediction.item() / len(trees)
        # Rounded down, a threshold parts float32 values just as it did.
        thresholds = nodes["num_threshold"].astype(np.float32)
        thresholds = np.where(thresholds > nodes["num_threshold"], np.nextafter(thresholds, -np.inf), thresholds)
        features = nodes["feature_idx"].astype(np.int32)
        return cls(roots, features, thresholds, children.ravel().astype(np.int32), values.astype(np.float32))

    def apply(self, x: Any, xp: Any = np) -> Any:
        """Log odds `(rows,)`. `xp` is NumPy or `keras.ops`."""
        nodes = xp.zeros_like(x[:, :1], dtype="int32") + self.roots
        for _ in range(_DEPTH):
            right = xp.take_along_axis(x, xp.take(self.features, nodes), axis=1) > xp.take(self.thresholds, nodes)
            nodes = xp.take(self.children, xp.where(right, 2 * nodes + 1, 2 * nodes))
        return xp.sum(xp.take(self.values, nodes), axis=1)
