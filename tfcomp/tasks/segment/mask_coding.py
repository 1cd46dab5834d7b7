"""How a folder's masks are coded: by palette index, by exact grey or colour, or with soft edges."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

from tfcomp.core.errors import InputError
from tfcomp.tasks.segment.mask_pixels import (
    COLOUR,
    MAX_CLASSES,
    WHITE,
    Histogram,
    Pixels,
    rgb_of,
)

_NOISE = 40  # how far JPEG moves a colour, in levels of one band
_SOLID_SHARE = 0.05  # of a class's pixels, those that lie well inside its areas
_ISOLATION_PENALTY = 130.0  # added to the distance to a colour that has no area nearby
_DESCRIPTIONS = {
    "indices": "by palette index",
    "exact": "by grey value or colour",
    "bright": "as black and white, cut at mid-grey",
    "nearest": "by the nearest solid colour, since their edges are soft",
}


@dataclass(frozen=True)
class Coding:
    method: Literal["indices", "exact", "bright", "nearest"]
    colours: tuple[int, ...] = ()  # for "nearest"

    def __str__(self) -> str:
        return _DESCRIPTIONS[self.method]

    def values(self, pixels: Pixels) -> np.ndarray:
        if self.method == "indices" and pixels.indices is not None:
            return pixels.indices
        if self.method == "bright":
            grey = pixels.rgb.max(2)
            zeros_and_ones = grey.max() == 1 and not pixels.lossy
            threshold = 0 if zeros_and_ones else 127
            return np.where(grey > threshold, np.uint8(WHITE), np.uint8(0))
        if self.method == "nearest":
            return self._nearest(pixels)
        return pixels.values

    def _nearest(self, pixels: Pixels) -> np.ndarray:
        """An edge between two classes may have a third one's colour, so nearby classes go first."""
        flat = pixels.flat(3)
        least = np.full(flat.shape, np.inf, np.float32)
        values = np.zeros(flat.shape, np.int32)
        for value, colour in zip(self.colours, rgb_of(list(self.colours)), strict=True):
            distance = np.sqrt(np.square(pixels.rgb - colour).mean(2))
            sure = (flat & (distance < _NOISE / 2)).view(np.uint8)
            nearby = cv2.dilate(sure, np.ones((9, 9), np.uint8)) > 0
            distance[~nearby] += np.float32(_ISOLATION_PENALTY * np.sqrt(np.mean(colour > 0) or 1))
            values[distance < least] = value
            least = np.minimum(least, distance)
        return values


def _share_a_palette(files: Sequence[Histogram]) -> bool:
    """Whether an index means the same in every file, and says as much as its colour or more."""
    palettes = [file.palette for file in files if file.palette]
    pairs = {pair for palette in palettes for pair in palette.items()}
    colours = dict(pairs)
    if not pairs or len(colours) < len(pairs):
        return False
    others = {value for file in files if not file.palette for value in file.shown}
    if any(value > MAX_CLASSES and value not in colours for value in others):
        return False
    if any(len(set(palette.values())) < len(palette) for palette in palettes):
        return True  # only their indices tell two areas of one file apart
    plain_is_zero = colours.get(0) == 0 or not {0, WHITE} & set(colours.values())
    one_index_a_colour = len(set(colours.values())) == len(colours)
    return max(colours.values()) >= COLOUR and plain_is_zero and one_index_a_colour


def _distance_to_blends(rgb: np.ndarray, colours: list[int]) -> np.ndarray:
    """How far each of `(values, 3)` is from every mixture of two of the colours."""
    least = np.full(len(rgb), np.inf)
    for start, end in combinations_with_replacement(rgb_of(colours), 2):
        step = end - start
        share = np.clip((rgb - start) @ step / max(step @ step, 1), 0, 1)
        least = np.minimum(least, np.abs(rgb - start - share[:, None] * step).max(1))
    return least


def _solid_colours(shown: Counter[int], solid: Counter[int]) -> list[int]:
    """The colours that fill areas, each standing for those that are close to it."""
    values = sorted(shown, key=lambda value: -solid[value])
    rgb = rgb_of(values)
    all_pixels = np.array([shown[value] for value in values])
    solid_pixels = np.array([solid[value] for value in values])
    free = np.ones(len(values), bool)
    colours: list[int] = []
    for index in np.flatnonzero(solid_pixels)[:2000].tolist():
        if not free[index]:
            continue
        close = free & (np.abs(rgb - rgb[index]).max(1) <= _NOISE)
        if solid_pixels[close].sum() >= _SOLID_SHARE * all_pixels[close].sum():
            colours.append(values[index])
            free &= ~close
    return colours


def _are_indices(shown: Counter[int]) -> bool:
    return all(value <= MAX_CLASSES or value == WHITE for value in shown)


def _has_soft_edges(shown: Counter[int], solid: Counter[int]) -> bool:
    """Soft edges leave many values that fill no area, and are mixtures of those that do."""
    if _are_indices(shown):
        return False
    if len(shown) > MAX_CLASSES + 1:
        return True
    thin = [value for value in shown if solid[value] < _SOLID_SHARE * shown[value]]
    ends = [value for value in shown if value not in thin or value in (0, WHITE)]
    thin = [value for value in thin if value not in ends]
    if not thin or not ends:
        return False
    blends = int((_distance_to_blends(rgb_of(thin), ends) <= 4).sum())
    return blends >= (2 if max(shown) >= COLOUR else 3)


def _check_one_notation(files: Sequence[Histogram], folder: Path) -> None:
    coloured = {v for file in files if max(file.shown) >= COLOUR for v in file.shown}
    greys = {v for file in files if max(file.shown) < COLOUR for v in file.shown}
    if coloured and any(0 < v <= MAX_CLASSES or v == WHITE for v in greys - coloured):
        raise InputError(
            f"Some masks in {folder} are in colour and others in greys, so their classes cannot be "
            "matched. Pass --mask_values=binary if all show one kind of defect, or "
            "--mask_values=classes if each grey and each colour is a class of its own."
        )


def _check_colours_recur(files: Sequence[Histogram], folder: Path) -> None:
    """Some tools give each file's indices colours at random."""
    uses = Counter(value for file in files if file.palette for value in file.shown)
    if sum(count == 1 for count in uses.values()) > max(4, len(uses) / 2):
        raise InputError(
            f"The masks in {folder} have palettes of their own, and most colours occur in one file "
            "only. Pass --mask_values=indices if the palette indices are the classes, "
            "--mask_values=classes if the colours are, or --mask_values=binary for one class."
        )


def choose(files: Sequence[Histogram], folder: Path, wanted: str, unsure: str) -> Coding:
    """`wanted` is `--mask_values`, and `unsure` is `--unsure_value`."""
    if wanted == "indices" or _share_a_palette(files):
        return Coding("indices")
    shown: Counter[int] = Counter()
    solid: Counter[int] = Counter()
    for file in files:
        shown.update(file.shown)
        solid.update(file.solid)
    top = max(shown)
    lossy = any(file.lossy for file in files)
    if lossy and 1 < top <= MAX_CLASSES // 2:
        raise InputError(
            f"The masks in {folder} hold class numbers in JPEG files, which do not keep them. "
            "Save the original masks as PNG."
        )
    keeps_a_grey = unsure not in ("auto", "none") or _are_indices(shown)
    if wanted == "binary" and 127 < top < COLOUR and not keeps_a_grey:
        return Coding("bright")
    if not (lossy and top > 1) and not _has_soft_edges(shown, solid):
        if wanted == "auto":
            _check_one_notation(files, folder)
            _check_colours_recur(files, folder)
        return Coding("exact")

    colours = _solid_colours(shown, solid)
    extremes = all(value < _NOISE or WHITE - _NOISE < value <= WHITE for value in colours)
    rgb = rgb_of(list(shown))
    if extremes and np.ptp(rgb, axis=1).max() <= _NOISE and rgb.max() > 127:
        return Coding("bright")
    counts = np.array(list(shown.values()))
    if 1 < len(colours) <= MAX_CLASSES:
        marked = np.abs(rgb - rgb_of(colours[:1])).max(1) > _NOISE
        unexplained = _distance_to_blends(rgb, colours) > 2 * _NOISE
        if counts[unexplained].sum() <= 0.02 * counts[marked].sum():
            return Coding("nearest", tuple(map(_snap_to_extremes, colours)))
    if wanted == "binary":
        return Coding("bright")
    if wanted == "classes" and len(shown) <= MAX_CLASSES + 1:
        return Coding("exact")
    raise InputError(
        f"The masks in {folder} have {len(shown):,} values or colours, which do not sort into "
        "classes. Save them as PNG without smoothing, or pass --mask_values=binary if bright "
        "pixels are the defect, or --mask_values=indices if palette indices are the classes."
    )


def _snap_to_extremes(value: int) -> int:
    """JPEG turns #ff0000 into #fe0000, and the class should keep its name."""
    rgb = rgb_of([value])[0]
    red, green, blue = np.where(rgb < 8, 0, np.where(rgb > 247, 255, rgb)).astype(int).tolist()
    return red if red == green == blue else COLOUR + (red << 16) + (green << 8) + blue
