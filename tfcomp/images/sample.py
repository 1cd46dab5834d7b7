"""A few hundred labelled images, on which a job tries its options before it trains."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfcomp.images import thumbnails
from tfcomp.images.decode import ImageFile
from tfcomp.scoring.folds import as_strata, link

FEWEST_IMAGES = 60  # for a sample to show anything
_MOST_IMAGES = 512
_CLASSES_AT_ONCE = 48
_PARTS = 10


@dataclass(frozen=True)
class Sample:
    images: list[ImageFile]
    thumbnails: np.ndarray
    targets: np.ndarray  # (images, outputs), with the mean for a missing label
    parts: np.ndarray  # for cross-validation; they keep groups, copies and bursts whole


def draw(
    images: Sequence[ImageFile], truth: np.ndarray, multilabel: bool, groups: np.ndarray
) -> Sample:
    """The same sample each time, whatever the seed, so that runs on one set choose alike."""
    from tfcomp.images.bursts import find_bursts  # SciPy is slow to load

    random = np.random.default_rng(0)
    rows = random.permutation(len(images))
    if not multilabel:  # several images each of some classes, and not one each of many
        turn_of_class = random.permutation(truth.shape[1]) // _CLASSES_AT_ONCE
        rows = rows[np.argsort(turn_of_class[truth.argmax(1)[rows]], kind="stable")]
    rows = rows[:_MOST_IMAGES]
    drawn = [images[row] for row in rows.tolist()]
    small = thumbnails.read(drawn)
    joined = link(len(rows), groups[rows].tolist(), small.digests)
    no_tests = thumbnails.blank(0)
    strata = as_strata(truth)[rows]
    largest = len(rows) // _PARTS
    bursts = find_bursts(small.pixels, no_tests, strata, joined, largest, join_evident=True)
    _, numbers = np.unique(bursts.groups, return_inverse=True)

    targets = truth[rows].astype(float)
    missing = np.isnan(targets)
    means = np.nansum(targets, axis=0) / np.maximum((~missing).sum(0), 1)
    return Sample(drawn, small.pixels, np.where(missing, means, targets), numbers % _PARTS)
