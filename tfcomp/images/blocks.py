"""Dealing vectors into blocks of neighbours, so that comparing all pairs takes near-linear time."""

from collections.abc import Iterator

import numpy as np

_LEAST_SHARE = 0.2  # of a block's rows on either side of a cut


def blocks(
    vectors: np.ndarray,
    limit: int,
    random: np.random.Generator,
    steps: int,
) -> Iterator[np.ndarray]:
    """The rows of each block, at most `limit`, from cutting the set in two again and again.

    A cut starts at random. `steps` of 2-means move it to where it parts few neighbours.
    """
    waiting = [np.arange(len(vectors))]
    while waiting:
        rows = waiting.pop()
        if len(rows) <= limit:
            yield np.sort(rows)
            continue
        points = vectors[rows]
        along = points @ random.standard_normal(points.shape[1:], np.float32)
        for _ in range(steps):
            upper = along > along.mean()
            if upper.any() and not upper.all():
                along = points @ (points[upper].mean(0) - points[~upper].mean(0))
        least = int(_LEAST_SHARE * len(rows))
        cut = np.clip((along <= along.mean()).sum(), least, len(rows) - least)
        waiting += np.split(rows[np.argsort(along, kind="stable")], [cut])


def blocks_by_class(vectors: np.ndarray, classes: np.ndarray, limit: int) -> Iterator[np.ndarray]:
    """Blocks of whole classes, which part no neighbours of one class. Only larger ones are cut."""
    random = np.random.default_rng(0)
    filling = np.zeros(0, int)
    for kind in np.unique(classes):
        rows = np.flatnonzero(classes == kind)
        for part in blocks(vectors[rows], limit, random, steps=8):
            if len(filling) + len(part) > limit:
                yield filling
                filling = filling[:0]
            filling = np.union1d(filling, rows[part])
    yield filling
