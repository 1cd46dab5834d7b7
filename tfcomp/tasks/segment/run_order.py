"""Whether a table's runs go down the columns or along the rows, and count from 0 or from 1."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tfcomp.core.errors import InputError
from tfcomp.images import decode
from tfcomp.images.views import turn
from tfcomp.tasks.segment import rle

_SAMPLE = 80
_FEWEST = 4  # with fewer masks there is no evidence to weigh, and the convention holds
type Runs = Mapping[
    int, np.ndarray
]  # by image: the starts and lengths of all its classes, as written


def _clear_winner(scores: Sequence[tuple[float, float]], margin: float, fewest: int) -> int | None:
    """Which of two readings, 0 or 1, scores higher on clearly more images than chance allows."""
    votes = [int(b > a) for a, b in scores if max(a, b) > margin * min(a, b)]
    lead = abs(2 * sum(votes) - len(votes))
    unanimous = lead == len(votes) >= max(fewest, len(scores) / 2)
    if unanimous or lead > max(2.6 * len(votes) ** 0.5, len(scores) / 5):
        return int(2 * sum(votes) > len(votes))
    return None


def _sample(rows: Sequence[int], most: int = _SAMPLE) -> Sequence[int]:
    return rows[:: max(1, math.ceil(len(rows) / most))]


def _compactness(runs: np.ndarray, line: int) -> float:
    """How well shapes hold together if lines are this long: the inverse of their sides' length."""
    return 1 / (rle.area(runs) - rle.overlap(runs, runs + np.array([line, 0])))


def _contrast(pixels: np.ndarray, mask: np.ndarray) -> float:
    """How much the image changes across the mask's outline."""
    steps = [np.abs(np.diff(pixels, axis=a)[np.diff(mask, axis=a)]).ravel() for a in (0, 1)]
    return float(np.concatenate([*steps, [0]]).mean())


def _difference(pixels: np.ndarray, mask: np.ndarray) -> float:
    """How much the mask's inside differs from the rest, in mean and in texture."""
    if mask.all():
        return 0.0
    inside = pixels[mask]
    outside = pixels[~mask]
    spread = outside.std(0) + 1
    gap = np.abs(inside.mean(0) - outside.mean(0)) + np.abs(inside.std(0) - outside.std(0))
    return float((gap / spread).max())


def _fit(pixels: np.ndarray, mask: np.ndarray) -> float:
    """How well a mask matches something in the image."""
    return (_contrast(pixels, mask) + 1) * (_difference(pixels, mask) + 0.3)


class RunConventions:
    """Infers the order and the first pixel from the masks' shapes and from the images.

    `sizes` are those that the masks were drawn at: before the EXIF orientation, if `stored`.
    """

    def __init__(
        self,
        runs: Runs,
        images: Sequence[decode.ImageFile],
        sizes: np.ndarray,
        stored: bool,
    ) -> None:
        self.runs = {row: rle.union(one) for row, one in runs.items() if (one[:, 1] > 0).any()}
        self.images = images
        self.sizes = sizes
        self.stored = stored

    def _pixels(self, row: int) -> np.ndarray:
        image = decode.read_all(lambda _: self.images[row].decode(), [self.images[row].path])[0]
        return np.atleast_3d(np.asarray(image, np.int16))

    def _mask(self, row: int, order: str, first: int) -> np.ndarray:
        height, width = self.sizes[row].tolist()
        limits = np.clip(np.cumsum(self.runs[row], axis=1) - first, 0, height * width)
        runs = np.column_stack([limits[:, 0], limits[:, 1] - limits[:, 0]])
        mask = rle.decode(rle.to_columns(runs, order, height, width), height, width)
        return turn(mask[None], self.images[row].view)[0] if self.stored else mask

    def order(self, where: str) -> tuple[str, str]:
        """The order, and what shows it."""
        orders = ("columns", "rows")
        oblong = [row for row in self.runs if self.sizes[row, 0] != self.sizes[row, 1]]
        shapes = []
        for row in _sample(oblong, 500):
            height, width = self.sizes[row]
            shapes.append(
                (_compactness(self.runs[row], height), _compactness(self.runs[row], width))
            )
        if (winner := _clear_winner(shapes, margin=1.3, fewest=2)) is not None:
            return orders[winner], "the shapes hold together that way"
        if len(self.runs) < _FEWEST:
            return "columns", "as is usual"
        scores = []
        for row in _sample(list(self.runs)):
            down, along = (self._mask(row, order, 1) for order in orders)
            # A shape on the diagonal is its own transpose, and tells nothing.
            if (down & along).sum() < 0.9 * down.sum():
                pixels = self._pixels(row)
                scores.append((_fit(pixels, down), _fit(pixels, along)))
        if not scores:
            return "columns", "either order gives the same masks"
        if (winner := _clear_winner(scores, margin=1.5, fewest=3)) is not None:
            return orders[winner], "the masks fit the images that way"
        raise InputError(
            f"The run lengths of {where} may go down the columns or along the rows, and the images "
            "do not tell which. Pass --run_order=columns (column-major, as on Kaggle) or "
            "--run_order=rows (row-major)."
        )

    def first_pixel(self, order: str) -> int:
        """1 is usual. Where nothing shows otherwise, the two readings are one pixel apart."""
        if any(runs[0, 0] == 0 for runs in self.runs.values()):
            return 0
        if any(runs[-1].sum() > self.sizes[row].prod() for row, runs in self.runs.items()):
            return 1
        # The wrong count pushes a shape that touches a side over it, into the next line.
        wrapped = [0, 0]
        for row, runs in self.runs.items():
            height, width = self.sizes[row]
            line = width if order == "rows" else height
            starts, lengths = runs[runs[:, 1] < line].T
            for first in (0, 1):
                wrapped[first] += int(((starts - first) % line + lengths > line).sum())
        if max(wrapped) > 2 * min(wrapped) + 2:
            return int(np.argmin(wrapped))
        if len(self.runs) < _FEWEST:
            return 1
        scores = []
        for row in _sample(list(self.runs), 20):
            from_0, from_1 = (self._mask(row, order, first) for first in (0, 1))
            pixels = self._pixels(row)
            scores.append((_contrast(pixels, from_0), _contrast(pixels, from_1)))
        return 0 if _clear_winner(scores, margin=1.25, fewest=_FEWEST) == 0 else 1
