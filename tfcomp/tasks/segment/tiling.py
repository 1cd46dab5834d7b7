"""Grouping small images into batches, and cutting large ones into tiles."""

import math
from collections.abc import Iterable, Iterator
from itertools import product

import numpy as np

from tfcomp.tasks.segment.settings import STRIDE

MARGIN = 128  # pixels around a tile that the networks see, but whose answers are not used
type Window = tuple[slice, slice]


def batches(images: Iterable[np.ndarray], most_pixels: int) -> Iterator[np.ndarray]:
    """Stacks of successive images of one shape. An image of more pixels is a stack of its own."""
    batch: list[np.ndarray] = []
    for image in images:
        pixels = (len(batch) + 1) * image.shape[0] * image.shape[1]
        if batch and (image.shape != batch[0].shape or pixels > most_pixels):
            yield np.stack(batch)
            batch = []
        batch.append(image)
    if batch:
        yield np.stack(batch)


def tiles(height: int, width: int, side: int) -> Iterator[tuple[Window, Window]]:
    """Each tile with its margin and without it. The latter cover the image once."""
    for lines, columns in product(_spans(height, side), _spans(width, side)):
        yield (lines[0], columns[0]), (lines[1], columns[1])


def _spans(length: int, side: int) -> Iterator[tuple[slice, slice]]:
    """A tile's distance to each end of the image is a multiple of `STRIDE`.

    So in every flipped view, it meets the grid of the strides as the whole image would.
    """
    count = math.ceil(length / side)
    step = math.ceil(length / count / STRIDE) * STRIDE
    for start in range(0, length, step):
        stop = min(start + step, length)
        outer_stop = min(stop + MARGIN + length % STRIDE, length)
        yield slice(max(start - MARGIN, 0), outer_stop), slice(start, stop)
