"""Scaling the features for LightGBM's linear leaves.

It solves each leaf's normal equations in the features' own units. Where those differ by many powers
of ten, rounding takes over and the boosting diverges. So such a model is trained on scaled
features, and then rewritten for the original ones.
"""

from collections.abc import Sequence

import numpy as np


def scales(x: np.ndarray, categories: Sequence[int]) -> np.ndarray:
    """About each column's root mean square. Dividing by a power of two rounds nothing."""
    squares = np.nan_to_num(x.astype(float) ** 2).mean(0)
    exponents = np.round(np.log2(np.where(squares > 0, squares, 1)) / 2)
    exponents[list(categories)] = 0
    return (2 ** exponents.clip(-100, 100)).astype(np.float32)


def in_original_units(model: str, scales: np.ndarray) -> str:
    """The text of a model of `x / scales`, changed into that of the same model of `x`."""
    lines = []
    of_features = np.empty(0)  # the scales of the features that were listed last
    for line in model.splitlines():
        key, _, values = line.partition("=")
        if key in ("split_feature", "leaf_features"):
            of_features = scales[np.array(values.split(), int)]
        elif key in ("threshold", "leaf_coeff"):
            numbers = np.array(values.split(), float)
            numbers = numbers * of_features if key == "threshold" else numbers / of_features
            line = f"{key}={' '.join(f'{number:.17g}' for number in numbers)}"
        if key != "tree_sizes":  # the trees' lengths in characters, which are optional
            lines.append(line)
    return "\n".join(lines)
