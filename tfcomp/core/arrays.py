"""The type of an array in code that runs both on NumPy and, for export, on `keras.ops`."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    import tensorflow as tf

type Array = np.ndarray | tf.Tensor
