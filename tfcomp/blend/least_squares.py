"""Least squares as a classifier, for features that outnumber the rows.

A logistic fit stops learning from a row once it is classified well, which with so many features is
soon. Least squares goes on until the rows of a class score alike, and so learns to ignore what
differs between them. It is the better of the two where a class has few scenes, each shot often.
"""

import math

import numpy as np
from sklearn.linear_model import Ridge

from tfcomp.scoring.classification import class_priors


def least_squares_logits(
    x: np.ndarray, truth: np.ndarray, multilabel: bool, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """The kernel and the bias that give logits from standardised features `(rows, features)`.

    The `penalty` is against the summed squares, for each feature. The logits are only roughly to
    scale, and a stack sets their temperature.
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
    ridge = Ridge(penalty * x.shape[1], solver="cholesky")
    ridge.fit(x, (scale * deviations).astype(x.dtype))
    return np.atleast_2d(ridge.coef_).T, at_mean + ridge.intercept_
