"""The 8 flips and quarter turns.

A view's number has three bits: 1 mirrors left and right, 2 flips top and bottom, 4 transposes.
So the first 2 views keep an image upright, and the first 4 keep its shape.
"""

from typing import Any

import numpy as np

# The view that sets an image of each EXIF orientation upright.
VIEW_OF_EXIF = (0, 0, 1, 3, 2, 4, 5, 7, 6)


def turn(images: Any, view: int, xp: Any = np) -> Any:
    """One view of `(images, height, width, channels)`. `xp` is NumPy or `keras.ops`."""
    if view & 4:
        images = xp.swapaxes(images, 1, 2)
    if view & 2:
        images = xp.flip(images, 1)
    if view & 1:
        images = xp.flip(images, 2)
    return images
