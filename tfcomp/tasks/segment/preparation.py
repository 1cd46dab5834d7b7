"""The size and the brightness at which the networks see an image.

`xp` is NumPy or `tf.experimental.numpy`, so that an exported model prepares images the same way.
"""

from types import ModuleType

import numpy as np
from numpy.typing import ArrayLike

from tfcomp.core.arrays import Array

MAX_WORKING_PIXELS = 2**24
GREY = 114  # the mean of a standardised image, and the colour of padding
_DEVIATION = 40  # of a standardised image


def working_size(sizes: ArrayLike, scale: float, xp: ModuleType = np) -> np.ndarray:
    """Heights and widths `(..., 2)` at the scale: even, and within `MAX_WORKING_PIXELS`."""
    sides = xp.asarray(sizes, "float64")
    pixels = sides[..., :1] * sides[..., 1:]
    factor = xp.minimum(xp.sqrt(MAX_WORKING_PIXELS / pixels), scale)
    return xp.asarray(2 * xp.maximum(xp.floor(sides * factor / 2 + 0.5), 1), "int32")


def standard_levels(
    mean: float, deviation: float, xp: ModuleType = np, levels: Array | None = None
) -> np.ndarray:
    """What the `levels` of an image with this mean and deviation become; by default all 256."""
    if levels is None:
        levels = xp.arange(256, dtype="float64")
    # The lower bound keeps the noise of a blank image from being amplified.
    centred = (levels - mean) * _DEVIATION / xp.maximum(deviation, 2)
    return xp.clip(xp.floor(centred + GREY + 0.5), 0, 255)
