"""Finding out whether flips and turns change an image's label, as they do for arrows and digits.

Each image of a sample is given the label of its nearest neighbour. If flipped neighbours make that
clearly worse, a flipped image looks like another class, and would teach a wrong label.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfcomp.images import decode, thumbnails
from tfcomp.images.views import turn

_MOST_IMAGES = 400
_FEWEST_IMAGES = 60
_MOST_PIXELS = 50_000_000  # to decode for the sample, unless that leaves too few images
_HARM = 0.1  # the added error that counts, as a share of the error of a random neighbour
_STANDARD_ERRORS = 3


def views_that_keep_labels(images: Sequence[decode.ImageFile], truth: np.ndarray) -> int:
    """8, 4, 2 or 1. `truth` is `(images, outputs)`."""
    mean_pixels = np.mean([image.height * image.width for image in images])
    count = int(np.clip(_MOST_PIXELS / mean_pixels, _FEWEST_IMAGES, _MOST_IMAGES))
    drawn = np.sort(np.random.default_rng(0).permutation(len(images))[:count])
    row_of = {images[row].path: row for row in drawn}  # rows may share an image

    def thumbnail(path: Path) -> np.ndarray:
        return thumbnails.shrink(images[row_of[path]].decode())

    pixels = decode.read_all(thumbnail, list(row_of))
    return safe_views(np.array(pixels), truth[list(row_of.values())])


def safe_views(pixels: np.ndarray, truth: np.ndarray) -> int:
    """The most views of square `(images, side, side, channels)` that do no clear harm."""
    truth = np.nan_to_num(truth.astype(np.float32))
    pixels = pixels - pixels.mean((1, 2, 3), keepdims=True, dtype=np.float32)
    vectors = thumbnails.unit_rows(pixels)
    similarities = np.array([vectors @ thumbnails.unit_rows(turn(pixels, v)).T for v in range(8)])
    rows = np.arange(len(pixels))
    similarities[:, rows, rows] = -np.inf

    def errors(views: int) -> np.ndarray:
        nearest = similarities[:views].max(0).argmax(1)
        return np.abs(truth - truth[nearest]).sum(1)

    by_chance = np.abs(truth - truth[np.random.default_rng(0).permutation(rows)])
    enough = _HARM * by_chance.sum(1).mean()
    unturned = errors(1)
    for views in (8, 4, 2):
        added = errors(views) - unturned
        if added.mean() <= max(enough, _STANDARD_ERRORS * added.std() / np.sqrt(len(added))):
            return views
    return 1
