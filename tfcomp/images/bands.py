"""How a run reads its images: which bands, and which values become black and white."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Bands:
    """What the flags say about pixels. A run stores it, and reads new images in the same way."""

    numbers: tuple[int, ...] = ()  # counted from 1
    white: float | None = None
    # None beside a white level: a stored run that applied it to TIFF files alone.
    black: float | None = None
    stretch: bool = False  # each image from its own lowest to its own highest value
    every: bool = False  # --bands=all, until `levels.fit` has counted them
    axis: str = "auto"  # of the bands in a NumPy array
    dicom_window: bool = True
    aspect: str = "stretch"  # how an image is brought to the network's shape

    @classmethod
    def of(cls, flags: Mapping[str, str]) -> Bands:
        chosen = flags.get("bands", "").split(",")
        white, black = (
            float(flags[name]) if flags.get(name) else None
            for name in ("white_level", "black_level")
        )
        return cls(
            numbers=tuple(int(number) for number in chosen if number.isdecimal()),
            white=white,
            black=black,
            stretch=flags.get("stretch") == "true",
            every=chosen == ["all"],
            axis=flags.get("band_axis", "auto"),
            dicom_window=flags.get("dicom_window") != "false",
            aspect=flags.get("aspect", "stretch"),
        )

    @property
    def channels(self) -> int:
        """Of the pixels that a network is given."""
        return max(3, len(self.numbers))

    @property
    def has_levels(self) -> bool:
        return self.stretch or self.black is not None

    @property
    def has_white(self) -> bool:
        """Whether values without a range of their own can be read."""
        return self.stretch or self.white is not None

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
            if values.shape[-1] > 3:  # no colours to keep, and the bands may have different units
                planes = np.dsplit(values, values.shape[-1])
                return np.dstack([self.to_bytes(plane) for plane in planes])
            finite = values[np.isfinite(values)]
            black = float(finite.min()) if finite.size else 0
            white = float(finite.max()) if finite.size else 0
        scaled = (values.astype(np.float32) - black) * (255 / ((white - black) or 1))
        return np.clip(np.nan_to_num(scaled) + 0.5, 0, 255).astype(np.uint8)
