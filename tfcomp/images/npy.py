"""NumPy's .npy files, each of which holds one image."""

from tokenize import TokenError
from typing import IO

import numpy as np

from tfcomp.images.bands import Bands
from tfcomp.images.raster import Raster

MAGIC = b"\x93NUMPY"


class Npy(Raster):
    def __init__(self, file: IO[bytes], bands: Bands) -> None:
        self.file = file
        self.bands = bands
        shape, dtype = _read_header(file)
        if dtype.kind not in "buif":
            raise ValueError(f"it holds values of type {dtype}; save an array of real numbers")
        while len(shape) > 3 and shape[0] == 1:  # a batch of one
            shape = shape[1:]
        if len(shape) not in (2, 3):
            raise ValueError(f"its shape is {shape}; save each image alone, with 2 or 3 axes")
        self._shape = shape if len(shape) == 3 else (*shape, 1)
        self._bands_first = len(shape) == 3 and _has_bands_first(shape, bands.axis)
        if self._bands_first:
            self.count, self.height, self.width = self._shape
        else:
            self.height, self.width, self.count = self._shape
        self.is_deep = self.needs_levels = dtype not in (np.dtype(bool), np.dtype(np.uint8))
        self.settings = (self._bands_first,)

    def read(self) -> np.ndarray:
        self.file.seek(0)
        values = np.lib.format.read_array(self.file, allow_pickle=False).reshape(self._shape)
        if values.dtype == bool:
            values = values * np.uint8(255)
        elif values.dtype == np.int8:  # levels would take single bytes for a picture's
            values = values.astype(np.int16)
        return np.moveaxis(values, 0, 2) if self._bands_first else values


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    try:
        if np.lib.format.read_magic(file) == (1, 0):
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        else:
            shape, _, dtype = np.lib.format.read_array_header_2_0(file)
    except ValueError, TokenError:
        raise ValueError("not an array as numpy.save writes it, or an empty file") from None
    return shape, dtype


def _has_bands_first(shape: tuple[int, ...], axis: str) -> bool:
    """The bands are the end that is much the shortest, or else the one beside two equal sides."""
    if axis != "auto":
        return axis == "first"
    first, middle, last = shape
    if 2 * first <= min(middle, last):
        return True
    if 2 * last <= min(first, middle):
        return False
    if (first == middle) != (middle == last):
        return middle == last
    raise ValueError(
        f"its shape is {shape}, so its bands could come first or last; pass --band_axis=first or "
        "--band_axis=last when training"
    )
