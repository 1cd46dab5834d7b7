"""The stage that adds a row's other images and its features to what the networks say of an image.

It is fitted to out-of-fold probabilities, and each fold is scored by a fit to the other folds.
"""

from dataclasses import dataclass, replace
from types import ModuleType

import numpy as np

from tfcomp.blend import columns as stacks
from tfcomp.blend.columns import ColumnStack, Evidence
from tfcomp.core.arrays import Array
from tfcomp.tasks.classify.columns import Columns, RowInputs


@dataclass(frozen=True)
class Stage:
    columns: Columns  # without the key, if pooling was optional and did not help
    stack: ColumnStack
    probabilities: np.ndarray  # cross-fitted: (rows, classes)
    sources: dict[str, np.ndarray]  # the same from the "images" alone, and from the "columns"


def evidence(
    columns: Columns, probabilities: Array, inputs: RowInputs, sigmoid: bool, xp: ModuleType = np
) -> Evidence:
    """For each image. It is the same for all the images of a row that gets one answer."""
    one_answer = bool(columns.image_columns)
    pools = inputs.pools if columns.key else None
    logits = stacks.image_logits(probabilities, sigmoid, pools, not one_answer, xp)
    if one_answer and columns.features:  # the lines that share an id may differ
        return Evidence(logits, stacks.pool_mean(inputs.features, pools, xp))
    return Evidence(logits, inputs.features)


def fit(
    stack: ColumnStack,
    columns: Columns,
    probabilities: np.ndarray,
    inputs: RowInputs,
    firsts: np.ndarray,
    truth: np.ndarray,
    parts: np.ndarray,
) -> Stage:
    """`probabilities` and `inputs` are of images. The others are of rows, with their `firsts`."""

    def of_rows(columns: Columns) -> Evidence:
        return evidence(columns, probabilities, inputs, stack.sigmoid).take(firsts)

    def cross_fit(x: Evidence) -> np.ndarray:
        adds_nothing = len(x.logits) == 1 and not x.features.size
        if adds_nothing or len(np.unique(parts)) < 2:
            return probabilities[firsts]
        return stack.cross_fit(x, truth, parts)

    x = of_rows(columns)
    both = images = cross_fit(x)
    if columns.features:
        images = cross_fit(Evidence(x.logits, x.features[:, :0]))
    if columns.key and not columns.image_columns:
        unpooled = replace(columns, key="")
        without = cross_fit(of_rows(unpooled))
        gains = stack.row_losses(without, truth) - stack.row_losses(both, truth)
        # The choice is cross-fitted too: each part is pooled if that helps in the others.
        gains_elsewhere = gains.sum() - np.bincount(parts, gains)[parts]
        pooled = gains_elsewhere[:, None] > 0
        both = np.where(pooled, both, without)
        images = np.where(pooled, images, probabilities)
        if gains.sum() <= 0:
            columns = unpooled
            x = of_rows(unpooled)

    sources = {"images": images}
    if columns.features:
        sources["columns"] = cross_fit(Evidence(x.logits[:0], x.features))
    return Stage(columns, stack.fit(x, truth, parts), both, sources)
