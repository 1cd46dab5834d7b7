"""Least squares as a classifier, for features that outnumber the rows.

A logistic fit stops learning from a row once it is classified well, which with so many features is
soon. Least squares goes on until the rows of a class score alike, and so learns to ignore what
differs between them. It is the better of the two where a class has few scenes, each shot often.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import scipy.linalg

from tfcomp.scoring.classification import class_priors


def least_squares_logits(
    x: np.ndarray, truth: np.ndarray, multilabel: bool, penalties: Sequence[float]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each penalty, the kernel and the bias of logits from standardised `(rows, features)`.

    A penalty is against the summed squares, for each feature. The logits are only roughly to scale,
    and a stack sets their temperature.
    """
    prior = class_priors(truth)
    # A missing label counts as the mean. Rare classes get small fits, so each is scaled up.
    deviations = np.nan_to_num(truth - prior)
    if multilabel:
        at_mean = np.log(prior / (1 - prior))
        scale = 2 / np.sqrt(prior * (1 - prior))
    else:
        at_mean = np.log(prior) / 2
        scale = 2 * math.log2(len(prior)) / np.sqrt(prior * len(prior))
    y = (scale * deviations).astype(x.dtype)

    # The products take most of the time, and serve every penalty.
    mean = x.mean(0)
    centred = x - mean
    rows, features = x.shape
    is_wide = features > rows
    products = centred @ centred.T if is_wide else centred.T @ centred
    targets = y - y.mean(0) if is_wide else centred.T @ y
    for penalty in penalties:
        damped = products + penalty * features * np.eye(len(products), dtype=x.dtype)
        solution = scipy.linalg.solve(damped, targets, assume_a="pos", overwrite_a=True)
        kernel = centred.T @ solution if is_wide else solution
        yield kernel, at_mean + y.mean(0) - mean @ kernel
