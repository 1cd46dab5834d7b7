"""What LightGBM's linear leaves lack: scaled features, and contributions to each prediction.

It solves each leaf's normal equations in the features' own units. Where those differ by many powers
of ten, rounding takes over and the boosting diverges. So such a model is trained on scaled
features, and then rewritten for the original ones.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

_TREE = "\nTree="
_LEAF_FIELD = re.compile(r"(?m)^(leaf_\w+|num_features)=(.*)")


def scales(x: np.ndarray, categories: Sequence[int]) -> np.ndarray:
    """About each column's root mean square. Dividing by a power of two rounds nothing."""
    squares = np.nan_to_num(x.astype(float) ** 2).mean(0)
    exponents = np.round(np.log2(np.where(squares > 0, squares, 1)) / 2)
    exponents[list(categories)] = 0
    return (2 ** exponents.clip(-100, 100)).astype(np.float32)


def _spelt(numbers: np.ndarray) -> str:
    return " ".join(f"{number:.17g}" for number in numbers)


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
            line = f"{key}={_spelt(numbers)}"
        if key != "tree_sizes":  # the trees' lengths in characters, which are optional
            lines.append(line)
    return "\n".join(lines)


def _leaf_fields(tree: str) -> dict[str, np.ndarray]:
    return {key: np.array(text.split(), float) for key, text in _LEAF_FIELD.findall(tree)}


def with_constant_leaves(model: str) -> str:
    """The text of the same trees. A leaf with slopes takes the value that it has for NaN."""
    head, *trees = model.split(_TREE)
    for number, tree in enumerate(trees):
        fields = _leaf_fields(tree)
        if "leaf_const" in fields:
            values = np.where(fields["num_features"], fields["leaf_value"], fields["leaf_const"])
            trees[number] = re.sub("leaf_value=.*", f"leaf_value={_spelt(values)}", tree)
    model = re.sub("tree_sizes=.*\n", "", _TREE.join([head, *trees]))
    return model.replace("is_linear=1", "is_linear=0").replace("linear_tree: 1", "linear_tree: 0")


def slope_contributions(model: str, x: np.ndarray, leaves: np.ndarray) -> np.ndarray:
    """`(rows, features)`: what the model adds to its constant leaves. `leaves` is `(rows, trees)`.

    A leaf's addition is shared among its features by the sizes of their terms.
    """
    found = np.zeros(x.shape)
    for tree, in_leaf in zip(model.split(_TREE)[1:], leaves.T, strict=True):
        fields = _leaf_fields(tree)
        ends = np.cumsum(fields.get("num_features", []), dtype=int)
        for leaf, (start, end) in enumerate(pairwise([0, *ends])):
            cells = np.ix_(in_leaf == leaf, fields["leaf_features"][start:end].astype(int))
            terms = x[cells] * fields["leaf_coeff"][start:end]
            added = fields["leaf_const"][leaf] + terms.sum(1) - fields["leaf_value"][leaf]
            sizes = np.abs(terms) + 1e-300
            found[cells] += np.nan_to_num(added[:, None] * sizes / sizes.sum(1, keepdims=True))
    return found
