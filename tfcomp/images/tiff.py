"""TIFF files with more bands or bits than a picture has."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile

_ALPHA = (tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA)
_MOST_VALUES = 2**30


@dataclass(frozen=True)
class Bands:
    """Which bands to show, counted from 1, and which values become black and white."""

    numbers: tuple[int, ...] = ()
    white: float | None = None
    black: float | None = (
        None  # None beside a white level: a stored run that applied it to TIFF files alone
    )
    stretch: bool = False  # each image from its own lowest to its own highest value

    @classmethod
    def of(cls, flags: Mapping[str, str]) -> "Bands":
        numbers = tuple(int(number) for number in flags.get("bands", "").split(",") if number)
        white, black = (
            float(flags[name]) if flags.get(name) else None
            for name in ("white_level", "black_level")
        )
        return cls(numbers, white, black, flags.get("stretch") == "true")

    @property
    def has_levels(self) -> bool:
        return self.stretch or self.black is not None

    @property
    def scales_eight_bits(self) -> bool:
        """Levels for 12 bits would turn the 8-bit images beside them black."""
        return (
            self.black is not None
            and (self.white or 256) <= 255
            and (self.black, self.white) != (0, 255)
        )

    def to_bytes(self, values: np.ndarray) -> np.ndarray:
        """uint8 of the same shape."""
        full = 1 if values.dtype == bool or values.dtype.kind == "f" else np.iinfo(values.dtype).max
        black = self.black or 0
        white = full if self.white is None else self.white
        if self.has_levels and values.itemsize == 1 and not self.scales_eight_bits:
            black = 0
            white = full
        elif self.stretch:
            black = float(np.nanmin(values))
            white = float(np.nanmax(values))
        scaled = (values.astype(np.float32) - black) * (255 / ((white - black) or 1))
        return np.clip(np.nan_to_num(scaled) + 0.5, 0, 255).astype(np.uint8)


class Layout(NamedTuple):
    height: int
    width: int
    channels: int


def is_deep(path: Path) -> bool:
    """Whether it is a TIFF with more than 8 bits a value."""
    if not _is_tiff(path):
        return False
    with tifffile.TiffFile(path) as tiff:
        return bool(tiff.series) and tiff.series[0].keyframe.bitspersample > 8


def _is_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def layout(path: Path, bands: Bands) -> Layout | None:
    """What `read` gives; None for an ordinary picture, which Pillow reads."""
    if not _is_tiff(path):
        return None
    with tifffile.TiffFile(path) as tiff:
        if not tiff.series:
            raise ValueError("the TIFF holds no image")
        page = tiff.series[0].keyframe
        sizes = dict(zip(tiff.series[0].axes, tiff.series[0].shape, strict=True))
        values = tiff.series[0].size
        height = sizes["Y"]
        width = sizes["X"]
    count = values // (height * width)
    depth = page.bitspersample
    alpha = (
        any(extra in _ALPHA for extra in page.extrasamples)
        or page.photometric == tifffile.PHOTOMETRIC.SEPARATED
    )
    # Satellites' near infrared is often marked as transparency or ink, which 16-bit pictures hardly
    # ever have.
    plain = count == page.samplesperpixel and (
        count in (1, 3) or (count in (2, 4) and alpha and depth <= 8)
    )
    if not (plain or bands.numbers or count == 3):
        raise ValueError(
            f"it has {count} bands; choose one or three with --bands, such as --bands=3,2,1"
        )
    unsigned = page.sampleformat == tifffile.SAMPLEFORMAT.UINT
    as_stored = bands == Bands() or (depth <= 8 and bands.has_levels and not bands.numbers)
    if plain and as_stored and depth <= 16 and unsigned:
        return None
    if max(bands.numbers, default=0) > count:
        raise ValueError(
            f"it has {count} band(s), and --bands asks for number {max(bands.numbers)}"
        )
    if bands.white is None and not bands.stretch and (depth > 16 or not unsigned):
        raise ValueError(
            "its values have no known range; say which is white with --white_level when training"
        )
    if values > _MOST_VALUES:
        raise ValueError(f"it has {values:,} values and the limit is {_MOST_VALUES:,}")
    return Layout(height, width, len(bands.numbers) or (3 if count >= 3 else 1))


def read(path: Path, bands: Bands, channels: int) -> np.ndarray:
    """The stored values of the chosen bands, `(height, width, channels)`."""
    with tifffile.TiffFile(path) as tiff:
        axes = tiff.series[0].axes
        values = tiff.series[0].asarray()
    values = np.moveaxis(values, (axes.index("Y"), axes.index("X")), (0, 1))
    return values.reshape(*values.shape[:2], -1)[
        ..., np.subtract(bands.numbers or range(1, channels + 1), 1)
    ]
