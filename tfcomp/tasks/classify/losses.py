"""The training loss of each row, in `keras.ops`."""

from keras import ops

from tfcomp.core.arrays import Array
from tfcomp.tasks.classify.config import LossConfig
from tfcomp.tasks.classify.network import to_probabilities


def row_losses(
    logits: Array, truth: Array, multilabel: bool, loss: LossConfig, weights: Array | None = None
) -> Array:
    """`(rows,)`, from `logits` `(rows, branches, outputs)` and `truth` `(rows, outputs)`.

    It is the mean over the branches and, for sigmoids, over the outputs. The truth runs from 0 to
    1, and NaN is a missing label, which adds nothing. `weights` are `(rows, 1 or outputs)`.
    """
    truth = ops.cast(truth, "float32")[:, None]
    missing = ops.isnan(truth)
    truth = ops.where(missing, 0.0, truth)  # a NaN would reach the gradient through any mask
    cells = ops.where(missing, 0.0, _cell_losses(logits, truth, multilabel, loss))
    if weights is not None:
        cells *= weights[:, None]
    if multilabel:
        return ops.mean(cells, axis=(1, 2))
    return ops.mean(ops.sum(cells, axis=2), axis=1)


def _cell_losses(logits: Array, truth: Array, multilabel: bool, loss: LossConfig) -> Array:
    p = to_probabilities(logits, multilabel)
    if loss.name == "squared_error":
        return ops.square(p - truth)
    if loss.name == "absolute_error":
        return ops.abs(p - truth)
    if loss.label_smoothing:
        uniform = 1 / (2 if multilabel else logits.shape[-1])
        truth += loss.label_smoothing * (uniform - truth)
    if multilabel:
        cells = ops.softplus(logits) - truth * logits
        wrong = truth * (1 - p) + (1 - truth) * p
    else:
        cells = -truth * ops.log_softmax(logits)
        wrong = 1 - p
    if loss.focal_gamma:
        # The floor keeps the gradient finite where gamma is below 1.
        cells *= ops.power(ops.maximum(wrong, 1e-7), loss.focal_gamma)
    return cells
