"""TIFF files with more bands or bits than a picture has."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile

_ALPHA = (tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA)
_MOST_VALUES = 2**30


@dataclass(frozen=True)
class Bands:
    """Which bands become grey, or red, green and blue, counted from 1; and the value that becomes white."""

    numbers: tuple[int, ...] = ()
    white: float | None = None

    @classmethod
    def of(cls, flags: Mapping[str, str]) -> "Bands":
        white = flags.get("white_level")
        return cls(tuple(int(n) for n in flags.get("bands", "").split(",") if n), float(white) if white else None)


def layout(path: Path, bands: Bands) -> tuple[int, int, int] | None:
    """The height, width and channels that `read` gives; None for an ordinary picture, which Pillow reads."""
    with path.open("rb") as file:
        if file.read(4) not in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"):
            return None
    with tifffile.TiffFile(path) as tiff:
        if not tiff.series:
            raise ValueError("the TIFF holds no image")
        page, sizes = tiff.series[0].keyframe, dict(zip(tiff.series[0].axes, tiff.series[0].shape, strict=True))
        values, height, width = tiff.series[0].size, sizes["Y"], sizes["X"]
    count, depth = values // (height * width), page.bitspersample
    alpha = any(extra in _ALPHA for extra in page.extrasamples) or page.photometric == tifffile.PHOTOMETRIC.SEPARATED
    # Satellites' near infrared is often marked as transparency or ink, which 16-bit pictures hardly ever have.
    plain = count == page.samplesperpixel and (count in (1, 3) or (count in (2, 4) and alpha and depth <= 8))
    if not (plain or bands.numbers or count == 3):
        raise ValueError(f"it has {count} bands; choose one or three with --bands, such as --bands=3,2,1")
    if plain and bands == Bands() and depth <= 16 and page.sampleformat == tifffile.SAMPLEFORMAT.UINT:
        return None
    if max(bands.numbers, default=0) > count:
        raise ValueError(f"it has {count} band(s), and --bands asks for number {max(bands.numbers)}")
    if bands.white is None and (depth > 16 or page.sampleformat != tifffile.SAMPLEFORMAT.UINT):
        raise ValueError("its values have no known range; say which is white with --white_level")
    if values > _MOST_VALUES:
        raise ValueError(f"it has {values:,} values and the limit is {_MOST_VALUES:,}")
    return height, width, len(bands.numbers) or (3 if count >= 3 else 1)


def read(path: Path, bands: Bands, channels: int) -> np.ndarray:
    """uint8 `(height, width, channels)`."""
    with tifffile.TiffFile(path) as tiff:
        axes, values = tiff.series[0].axes, tiff.series[0].asarray()
    values = np.moveaxis(values, (axes.index("Y"), axes.index("X")), (0, 1))
    chosen = values.reshape(*values.shape[:2], -1)[..., np.subtract(bands.numbers or range(1, channels + 1), 1)]
    white = bands.white or (1 if chosen.dtype == bool else np.iinfo(chosen.dtype).max)
    return np.clip(np.nan_to_num(chosen.astype(np.float32)) * (255 / white) + 0.5, 0, 255).astype(np.uint8)
