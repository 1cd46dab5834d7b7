"""The cells of a mask table: run lengths, COCO's counts, polygons and boxes.

All but WKT and COCO's objects are bare numbers, so a column's format is told from all its cells.
"""

import ast
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NotRequired, TypedDict

import cv2
import numpy as np
from pycocotools import mask as coco_mask

from tfcomp.core.errors import InputError
from tfcomp.tasks.segment import rle

_NOTHING = re.compile(r"-1(\.0)?|nan|na|none|null|[\[\]{}()\s]*|\w+ empty", re.IGNORECASE)
_WKT = re.compile(r"(multi)?polygon\s*\(", re.IGNORECASE)
_INNERMOST = re.compile(r"[\[(]([^\[\]()]*)[\])]")
_POINT = re.compile(r"""\{\s*["']x["']\s*:([^,{}]+),\s*["']y["']\s*:([^,{}]+)\}""")
_OVERHANG = 0.25  # how far a shape may reach past the image's side, as a share of that side


class CocoRuns(TypedDict):
    counts: list[int] | str | bytes
    size: NotRequired[list[int]]


@dataclass(frozen=True)
class Cell:
    parts: list[np.ndarray]  # the numbers of each outline or box; run lengths are one part
    format: str = ""  # if its notation tells
    holes: list[bool] = field(default_factory=list)  # for each part, if there are any
    size: tuple[int, ...] = ()  # if it gives the image's

    @property
    def numbers(self) -> np.ndarray:
        return np.concatenate(self.parts)


def _numbers(text: str) -> np.ndarray:
    words = re.sub(r"[,;\[\]()]", " ", text).split()
    try:
        numbers = np.array(words, float)
    except ValueError:
        numbers = np.array([np.nan])
    if not (np.abs(numbers) < 2**31).all():
        raise ValueError(f"{text[:30]!r} is neither run lengths nor a polygon")
    return numbers


def _unpack_counts(text: str) -> list[int]:
    """COCO's compressed counts: 5 bits a character, and from the fourth on as differences.

    pycocotools unpacks them only into a whole image, which is slow for a small defect.
    """
    counts: list[int] = []
    number = shift = 0
    for code in (ord(character) - 48 for character in text):
        number |= (code & 31) << shift
        shift += 5
        if not code & 32:  # the last character of this number
            if code & 16:  # the sign bit
                number -= 1 << shift
            if len(counts) > 2:
                number += counts[-2]
            counts.append(number)
            number = shift = 0
    return counts


def coco_cell(stored: CocoRuns) -> Cell:
    counts = stored["counts"]
    counts = counts.decode() if isinstance(counts, bytes) else counts
    numbers = np.array(_unpack_counts(counts) if isinstance(counts, str) else counts, float)
    return Cell([numbers], "counts", size=tuple(stored.get("size", ())))


def _coco_object(text: str) -> Cell:
    try:
        return coco_cell(json.loads(text) if text.startswith('{"') else ast.literal_eval(text))
    except ValueError, SyntaxError, KeyError, TypeError:
        raise ValueError(f"{text[:30]!r} is not a COCO object with counts") from None


def parse(text: str) -> Cell | None:
    """None for an empty mask. Raises `ValueError`."""
    if _NOTHING.fullmatch(text):
        return None
    if _WKT.match(text):
        rings = list(_INNERMOST.finditer(text))
        # A polygon's first ring is its outline, and those after a comma are its holes.
        holes = [text[: ring.start()].rstrip().endswith(",") for ring in rings]
        return Cell([_numbers(ring[1]) for ring in rings], "polygons", holes)
    text = _POINT.sub(r"[\1,\2]", text)
    if text.startswith("{"):
        return _coco_object(text)
    whole = _numbers(text)
    if not whole.size:
        return None
    parts = [_numbers(inner) for inner in _INNERMOST.findall(text) if inner.strip()]
    if len(parts) > 1 and all(len(part) == 2 for part in parts):  # lists of points
        parts = [_numbers(outline) for outline in re.split(r"[\])]\s*[\])]", text)]
    return Cell([part for part in parts if len(part)] or [whole])


def _within(points: np.ndarray, height: int, width: int) -> bool:
    return bool((np.abs(points / (width, height) - 0.5) <= 0.5 + _OVERHANG).all())


def _could_be_points(cell: Cell, height: int, width: int) -> bool:
    if len(cell.numbers) < 4 or any(len(part) % 2 for part in cell.parts):
        return False
    return _within(cell.numbers.reshape(-1, 2), height, width)


def _rises_like_runs(cell: Cell) -> bool:
    numbers = cell.numbers
    starts = numbers[::2]
    ends = starts[:-1] + numbers[1::2][: len(starts) - 1]
    return not (numbers % 1).any() and bool((starts[1:] >= ends).all())


def choose_format(cells: Sequence[Cell], sizes: np.ndarray, where: str) -> str:
    """The format of the cells whose notation does not tell it. `sizes` are their images'."""
    if all(cell.numbers.sum() == size.prod() for cell, size in zip(cells, sizes, strict=True)):
        return "counts"
    points = np.mean([_could_be_points(c, *size) for c, size in zip(cells, sizes, strict=True)])
    rising = np.mean([_rises_like_runs(cell) for cell in cells])
    fours = all(len(part) == 4 for cell in cells for part in cell.parts)
    if fours and (points > 0.8 or rising < 0.8):
        raise InputError(
            f"{where} holds boxes, which are not masks. To fill them, pass "
            "--mask_format=boxes_xywh for left, top, width and height, or "
            "--mask_format=boxes_xyxy for two corners. If they are run lengths after all, pass "
            "--mask_format=runs."
        )
    if points > 0.5 and rising < 0.5:
        return "polygons"
    if points <= 0.5 and rising >= 0.5:
        return "runs"
    raise InputError(
        f"What do the numbers of {where} mean? Pass --mask_format=runs for pairs of start and "
        "length, --mask_format=counts for lengths of background and defect in turn, or "
        "--mask_format=polygons for x and y of corners."
    )


def require_within(points: np.ndarray, height: int, width: int) -> None:
    if not _within(points, height, width):
        raise ValueError(f"the polygon or box lies outside the image of {width} x {height}")


def fill(points: np.ndarray, height: int, width: int) -> np.ndarray:
    """The runs of a polygon `(corners, 2)` that a user drew. Raises `ValueError`."""
    require_within(points, height, width)
    return rasterise(points, height, width)


def rasterise(points: np.ndarray, height: int, width: int) -> np.ndarray:
    """Runs of the pixels whose centres lie inside, as COCO has it.

    OpenCV and Pillow also draw the outline, which makes every shape a pixel too large.
    """
    if len(points) > 2:  # pycocotools would take two corners for a box
        [stored] = coco_mask.frPyObjects([points.ravel().tolist()], height, width)
        runs = rle.union(pairs(coco_cell(stored), "counts", height, width))
        if len(runs):
            return runs
    # A hairline passes between the centres, and must not vanish.
    line = np.zeros((height, width), np.uint8)
    cv2.polylines(line, [np.floor(points).astype(np.int32)], isClosed=True, color=(1,))
    return rle.encode(line > 0)


def _outline(numbers: np.ndarray, format: str) -> np.ndarray:
    if format == "polygons":
        if len(numbers) % 2:
            raise ValueError("a polygon needs x and y of each corner")
        return numbers.reshape(-1, 2)
    if len(numbers) != 4:
        raise ValueError("a box needs four numbers")
    left, top = numbers[:2]
    right, bottom = numbers[2:]
    if format == "boxes_xywh":
        right += left
        bottom += top
    if right < left or bottom < top:
        raise ValueError("the box ends before it starts")
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]])


def draw(cell: Cell, format: str, height: int, width: int) -> np.ndarray:
    """The runs of polygons or boxes, in pixels or normalised to 0 to 1. Raises `ValueError`."""
    is_normalised = cell.numbers.max() < 1.1 and (cell.numbers % 1).any()
    runs = rle.EMPTY
    for number, part in enumerate(cell.parts):
        points = _outline(part, format)
        if is_normalised:
            points = points * (width, height)
        shape = fill(points, height, width)
        if cell.holes and cell.holes[number]:
            runs = rle.without(runs, shape)
        else:
            runs = rle.union(np.concatenate([runs, shape]))
    return runs


def pairs(cell: Cell, format: str, height: int, width: int) -> np.ndarray:
    """Starts and lengths as the cell has them, with counts starting at 0. Raises `ValueError`."""
    numbers = cell.numbers.astype(np.int64)
    if (numbers != cell.numbers).any() or (format == "runs" and len(numbers) % 2):
        raise ValueError("the mask is not pairs of whole numbers, start and length")
    if cell.size and cell.size != (height, width):
        raise ValueError(f"the mask's size is {list(cell.size)} and the image's {[height, width]}")
    if format == "runs":
        return numbers.reshape(-1, 2)
    lengths = numbers[1::2]
    return np.column_stack([np.cumsum(numbers)[::2][: len(lengths)], lengths])
