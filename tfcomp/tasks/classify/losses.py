"""The training loss of each row, in `keras.ops`."""

from keras import ops

from tfcomp.core.arrays import Array
from tfcomp.tasks.classify.network import to_probabilities


def row_losses(logits: Array, truth: Array, multilabel: bool, loss: str) -> Array:
    """`(rows,)`, from `logits` `(rows, branches, outputs)` and `truth` `(rows, outputs)`.

    It is the mean over the branches and, for sigmoids, over the outputs. The truth runs from 0 to
    1, and NaN is a missing label, which adds nothing.
    """
    truth = ops.cast(truth, "float32")[:, None]
    missing = ops.isnan(truth)
    truth = ops.where(missing, 0.0, truth)  # a NaN would reach the gradient through any mask
    cells = ops.where(missing, 0.0, _cell_losses(logits, truth, multilabel, loss))
    if multilabel:
        return ops.mean(cells, axis=(1, 2))
    return ops.mean(ops.sum(cells, axis=2), axis=1)


def _cell_losses(logits: Array, truth: Array, multilabel: bool, loss: str) -> Array:
    if loss == "squared_error":
        return ops.square(to_probabilities(logits, multilabel) - truth)
    if loss == "absolute_error":
        return ops.abs(to_probabilities(logits, multilabel) - truth)
    if multilabel:
        return ops.softplus(logits) - truth * logits
    return -truth * ops.log_softmax(logits)
