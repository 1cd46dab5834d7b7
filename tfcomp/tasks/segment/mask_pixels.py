"""The pixels of a mask file, whatever its mode, as one value each.

A value is a grey level, a palette index, or `COLOUR + 0xRRGGBB` for a colour that is not grey.
"""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageColor, ImageOps

from tfcomp.core import archives
from tfcomp.core.errors import InputError
from tfcomp.images import pictures

MAX_CLASSES = 64
COLOUR = 2**24
WHITE = 255
_FLAT_RANGE = 12  # the range of levels in an area that counts as one colour
_JPEG_FLAT_RANGE = 40  # the same in a JPEG file


def spell(value: int) -> str:
    return f"#{value - COLOUR:06x}" if value >= COLOUR else str(value)


def parse_value(flag: str, text: str) -> int:
    if text.isdigit():
        return int(text)
    try:
        return int(values_of(np.array([[ImageColor.getrgb(text)[:3]]], np.uint8))[0, 0])
    except ValueError:
        expected = "a value such as 255, or a colour such as '#ff0000'"
        raise InputError(f"--{flag}={text}: expected {expected}.") from None


def values_of(rgb: np.ndarray) -> np.ndarray:
    """`(height, width)` values from uint8 `(height, width, 1 or 3)`."""
    if rgb.shape[2] == 1:
        return rgb[..., 0]
    red, green, blue = (rgb[..., band].astype(np.int32) for band in range(3))
    is_grey = (red == green) & (green == blue)
    return np.where(is_grey, red, COLOUR + (red << 16) + (green << 8) + blue)


def rgb_of(values: list[int]) -> np.ndarray:
    """`(values, 3)` as floats."""
    packed = np.array(values)[:, None]
    return np.where(packed >= COLOUR, (packed >> [16, 8, 0]) & 255, packed).astype(np.float32)


def count_values(values: np.ndarray) -> Counter[int]:
    """Masks are mostly long runs of one value, so runs are counted and not pixels."""
    flat = values.ravel()
    if not flat.size:
        return Counter()
    starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
    distinct, which = np.unique(flat[starts], return_inverse=True)
    counts = np.bincount(which, np.diff(starts, append=flat.size)).astype(int)
    return Counter(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))


@dataclass(frozen=True)
class Pixels:
    rgb: np.ndarray  # uint8 (height, width, 1 or 3), as a viewer shows it on black
    values: np.ndarray  # (height, width): greys at their full depth, and colours
    indices: np.ndarray | None = None  # of a palette file
    lossy: bool = False

    def flat(self, side: int) -> np.ndarray:
        """The pixels in the middle of a square of about one colour."""
        spread = cv2.morphologyEx(self.rgb, cv2.MORPH_GRADIENT, np.ones((side, side), np.uint8))
        return spread.reshape(self.rgb.shape).max(2) <= (
            _JPEG_FLAT_RANGE if self.lossy else _FLAT_RANGE
        )


def _on_black(image: Image.Image) -> np.ndarray:
    if not image.has_transparency_data:
        grey = Image.getmodebase(image.mode) == "L" and image.mode != "P"
        return np.atleast_3d(np.asarray(image.convert("L" if grey else "RGB")))
    rgba = np.asarray(image.convert("RGBA"))
    rgb = np.ascontiguousarray(rgba[..., :3])
    alpha = rgba[..., 3:]
    if alpha.max() == 0:  # nothing is drawn, unless the alpha channel was just never filled
        return rgb if 1 < len(count_values(values_of(rgb))) <= MAX_CLASSES else np.zeros_like(rgb)
    if alpha.min() == alpha.max():
        return rgb
    # Overlays are often half transparent throughout.
    drawn = alpha > alpha.max() // 2
    colours = count_values(values_of(rgb)[alpha[..., 0] == alpha.max()])
    if set(colours) == {0} or len(colours) > MAX_CLASSES:  # black ink, or a cut-out of the image
        return np.where(drawn, np.uint8(WHITE), np.uint8(0))
    return np.where(drawn, rgb, np.uint8(0))


def read_pixels(path: Path) -> Pixels:
    with pictures.open_image(archives.read_bytes(path)) as image:
        lossy = image.format in ("JPEG", "MPO")
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I;16"):
            values: np.ndarray = np.asarray(image).astype(np.uint16)
            grey = (values >> 8 if values.max() > WHITE else values).astype(np.uint8)
            if not (values % 257).any():  # 8 bits stretched to 16
                values = grey
            values = np.where(values == 2**16 - 1, WHITE, values)
            return Pixels(grey[..., None], values)
        rgb = _on_black(image)
        indices = np.asarray(image) if image.mode == "P" else None
    if rgb.shape[2] == 3 and (rgb[..., :1] == rgb[..., 1:]).all():
        rgb = np.ascontiguousarray(rgb[..., :1])
    return Pixels(rgb, values_of(rgb), indices, lossy)


@dataclass(frozen=True)
class Histogram:
    """What one file holds. Only all the files together tell what it means."""

    size: tuple[int, int]
    shown: Counter[int]  # pixels by their 8-bit value
    solid: Counter[int]  # those of them that lie well inside an area of one colour
    palette: dict[int, int] | None  # the value of each index that is used
    lossy: bool


def read_histogram(path: Path) -> Histogram:
    pixels = read_pixels(path)
    shown = values_of(pixels.rgb)
    palette = None
    if pixels.indices is not None:
        lookup = np.zeros(256, int)
        lookup[pixels.indices] = shown
        palette = {index: int(lookup[index]) for index in count_values(pixels.indices)}
    solid = count_values(shown[pixels.flat(5)])
    # A photograph given by mistake must not fill the memory with its colours.
    counts = Counter(dict(count_values(shown).most_common(2000)))
    solid = Counter({value: solid[value] for value in counts if value in solid})
    return Histogram(shown.shape, counts, solid, palette, pixels.lossy)
