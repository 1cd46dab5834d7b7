"""What the networks see of an image. `xp` is NumPy or `tf.experimental.numpy`, so an exported model sees the same."""

from typing import Any

import numpy as np

MAX_WORKING_PIXELS = 2**24
GREY = 114  # the mean of a standardised image, and what lies beyond an image's edge
_SPREAD = 40


def working_size(sizes: Any, scale: float, xp: Any = np) -> Any:
    """Even heights and widths `(..., 2)` at the scale, or smaller where that would pass the limit."""
    sizes = xp.asarray(sizes, "float64")
    factor = xp.minimum(xp.sqrt(MAX_WORKING_PIXELS / (sizes[..., :1] * sizes[..., 1:])), scale)
    return xp.asarray(2 * xp.maximum(xp.floor(sizes * factor / 2 + 0.5), 1), "int32")


def standard_levels(mean: Any, deviation: Any, xp: Any = np) -> Any:
    """What each of the 256 levels becomes in an image of that mean and deviation, as floats."""
    levels = xp.arange(256, dtype="float64")
    # The floor keeps the noise of a blank image from being blown up.
    return xp.clip(
        xp.floor((levels - mean) * _SPREAD / xp.maximum(deviation, 2) + GREY + 0.5), 0, 255
    )
