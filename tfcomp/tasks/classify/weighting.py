"""Weights of rows and classes in the training loss. Scores are never weighted."""

import math
from collections.abc import Sequence

import numpy as np

from tfcomp.core.errors import InputError, listing
from tfcomp.tasks.classify.columns import TrainingColumns
from tfcomp.tasks.classify.config import LearningConfig

BALANCED = "balanced"


def read_sample_weights(source: TrainingColumns | None, column: str) -> np.ndarray:
    """Each image's, from its line of the labels."""
    if source is None:
        raise InputError("--weight_column names a column of --labels. Give that too.")
    table = source.table
    column = table.require(column)
    cells = table.column(column)
    numbers = table.parse_numbers(cells)
    usable = (numbers.is_finite() & (numbers >= 0)).fill_null(False)
    table.refuse(cells, ~usable, "is no weight: expected a number, 0 or more.")
    if not numbers.sum():
        raise InputError(f"{table.path}: all the weights under {column!r} are 0.")
    return numbers.to_numpy()[source.lines]


def parse_class_weights(text: str, classes: Sequence[str]) -> tuple[float, ...]:
    """Each class's weight, from "cat=2,dog=0.5". A class that is not named has 1."""
    weights = dict.fromkeys(classes, 1.0)
    for item in text.split(","):
        name, _, number = (part.strip() for part in item.rpartition("="))
        try:
            weight = float(number)
        except ValueError:
            weight = math.nan
        if name not in weights or not 0 < weight < math.inf:
            raise InputError(
                f"--class_weights: expected {BALANCED}, or CLASS=WEIGHT with a weight above 0, "
                f"and got {item!r}. The classes are:{listing(classes)}"
            )
        weights[name] = weight
    return tuple(weights.values())


def loss_weights(
    config: LearningConfig,
    truth: np.ndarray,
    sample_weights: np.ndarray,
    train: np.ndarray,
    multilabel: bool,
) -> np.ndarray:
    """`(rows, 1)`, or `(rows, tags)` if tags have weights. Their mean over `train` is 1.

    A tag's weight is that of the rows that have it. Only the rows in `train` are counted.
    """
    weights = sample_weights[:, None]
    if config.balance_classes or config.class_weights:
        present = np.nan_to_num(truth.astype(np.float32))
        by_class = np.array(config.class_weights)
        if config.balance_classes:
            counts = present[train].sum(0)
            others = (~np.isnan(truth[train])).sum(0) - counts if multilabel else 1
            by_class = np.maximum(others, 1) / np.maximum(counts, 1)
        if multilabel:
            weights = weights * (present * by_class + 1 - present)
        else:
            weights = weights * (present @ by_class)[:, None]
    mean = weights[train].mean()
    if not mean:
        raise InputError("All the training rows of a fold have a weight of 0 in --weight_column.")
    return (weights / mean).astype(np.float32)
