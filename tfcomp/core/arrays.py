"""Arrays in code that runs both on NumPy and, for export, on `keras.ops`."""

from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import tensorflow as tf

type Array = np.ndarray | tf.Tensor


def largest_column(x: Array, xp: ModuleType = np) -> Array:
    """Each row's argmax. Keras's own reads the bits of a float, which ONNX cannot."""
    is_largest = x >= xp.max(x, axis=1, keepdims=True)
    return xp.argmax(xp.where(is_largest, np.int32(1), np.int32(0)), axis=1)
