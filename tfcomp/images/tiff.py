"""TIFF files with more bands or bits than a picture has."""

from typing import IO

import numpy as np
import tifffile

from tfcomp.images.bands import Bands
from tfcomp.images.raster import Raster

MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_ALPHA = (tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA)


class Tiff(Raster):
    def __init__(self, file: IO[bytes], bands: Bands) -> None:
        self.file = file
        self.bands = bands
        with tifffile.TiffFile(file, offset=0) as tiff:
            if not tiff.series:
                raise ValueError("the TIFF holds no image")
            page = tiff.series[0].keyframe
            sizes = dict(zip(tiff.series[0].axes, tiff.series[0].shape, strict=True))
            self.height = sizes["Y"]
            self.width = sizes["X"]
            self.count = tiff.series[0].size // (self.height * self.width)
        depth = page.bitspersample
        alpha = (
            any(extra in _ALPHA for extra in page.extrasamples)
            or page.photometric == tifffile.PHOTOMETRIC.SEPARATED
        )
        # Satellites' near infrared is often marked as transparency or ink, which 16-bit pictures
        # hardly ever have.
        self._plain = self.count == page.samplesperpixel and (
            self.count in (1, 3) or (self.count in (2, 4) and alpha and depth <= 8)
        )
        self.is_deep = depth > 8
        self.needs_levels = depth > 16 or page.sampleformat != tifffile.SAMPLEFORMAT.UINT
        as_stored = depth <= 8 if bands.has_levels else bands.white is None
        self.is_picture = self._plain and as_stored and not (bands.numbers or self.needs_levels)

    def usual_bands(self) -> tuple[int, ...]:
        if self._plain:
            return (1, 2, 3) if self.count >= 3 else (1,)
        return super().usual_bands()

    def read(self) -> np.ndarray:
        with tifffile.TiffFile(self.file, offset=0) as tiff:
            axes = tiff.series[0].axes
            values = tiff.series[0].asarray()
        values = np.moveaxis(values, (axes.index("Y"), axes.index("X")), (0, 1))
        return values.reshape(self.height, self.width, -1)
