"""Files that hold bands of measurements, which need not be a picture's. One subclass a format."""

from abc import ABC, abstractmethod

import numpy as np

from tfcomp.images.bands import Bands

MAX_PIXELS = 80_000_000
_MOST_VALUES = 2**30


def check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise ValueError(f"it has {width} x {height} pixels and the limit is {MAX_PIXELS:,}")


class Raster(ABC):
    """The constructor reads only the header. Faults are `ValueError`s that complete "the file:"."""

    bands: Bands
    height: int
    width: int
    count: int  # of bands
    is_deep: bool  # whether levels are to be found for its values
    needs_levels: bool = False  # whether it cannot be read without them
    is_picture: bool = False  # whether Pillow reads it instead
    has_window: bool = False  # whether the file itself says which values are black and white
    settings: tuple[object, ...] = ()  # what shapes its pixels, beside the bands and the levels

    @abstractmethod
    def read(self) -> np.ndarray:
        """`(height, width, count)`."""

    def usual_bands(self) -> tuple[int, ...]:
        """Those that are read without `--bands`."""
        if self.count not in (1, 3):
            raise ValueError(
                f"it has {self.count} bands; choose some with --bands, such as --bands=3,2,1, or "
                "pass --bands=all"
            )
        return tuple(range(1, self.count + 1))

    def chosen_bands(self) -> tuple[int, ...]:
        numbers = self.bands.numbers or self.usual_bands()
        if max(numbers) > self.count:
            raise ValueError(
                f"it has {self.count} band(s), and --bands asks for number {max(numbers)}"
            )
        return (*numbers, numbers[1]) if len(numbers) == 2 else numbers

    def check(self) -> None:
        self.chosen_bands()
        if self.needs_levels and not self.bands.has_white:
            raise ValueError(
                "its values have no known range; say which is white with --white_level when "
                "training"
            )
        self._check_size()

    def _check_size(self) -> None:
        values = self.height * self.width * self.count
        if not 0 < values <= _MOST_VALUES:
            raise ValueError(f"it has {values:,} values, and may have from 1 to {_MOST_VALUES:,}")
        check_size(self.height, self.width)

    def values(self) -> np.ndarray:
        """The chosen bands before any levels are applied, `(height, width, channels)`."""
        self._check_size()
        return self.read()[..., np.subtract(self.chosen_bands(), 1)]

    def pixels(self) -> np.ndarray:
        """uint8 `(height, width, channels)`."""
        return self.bands.to_bytes(self.values())
