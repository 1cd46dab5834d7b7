"""Each image's nearest training images, and the radius of its neighbourhood."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from tfcomp.images.blocks import blocks
from tfcomp.images.thumbnails import in_batches

FURTHEST = 2.0  # of cosine distances
BLOCK = 5000
_KEPT = 64
_LINKS = 10  # neighbours that tie an image to the others
_RADIUS_RANK = 30
_LARGEST_ISLAND = 1000


@dataclass(frozen=True)
class Neighbours:
    """Of training images and then of test images. An image's own group is left out.

    An island, such as the frames of a video, is a set that has all its nearest neighbours within.
    A radius is the distance to the 30th neighbour, or to the first beyond the island.
    """

    rows: np.ndarray  # (images, neighbours), the nearest first
    distances: np.ndarray  # the same shape
    radii: np.ndarray  # (images,)
    islands: np.ndarray  # (training images,): the size of each one's island, or 0


def cosine_distances(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    # Rounding must not make one of two equal images many times nearer than the other.
    return np.maximum(1 - ours @ theirs.T, 1e-3)


def find_neighbours(vectors: np.ndarray, groups: np.ndarray) -> Neighbours:
    """`vectors` has a row for each of `groups`, and then those of the test images."""
    owners = np.concatenate([groups, np.full(len(vectors) - len(groups), -1)])
    near = Neighbours(
        rows=np.zeros((len(vectors), _KEPT), np.int32),
        distances=np.full((len(vectors), _KEPT), FURTHEST, np.float32),
        radii=np.full(len(vectors), FURTHEST, np.float32),
        islands=np.zeros(len(groups), int),
    )
    for block in blocks(vectors, BLOCK, np.random.default_rng(0), steps=8):
        training = block[block < len(groups)]
        if len(training) <= _LINKS:
            continue
        distances = cosine_distances(vectors[block], vectors[training])
        distances[owners[block, None] == owners[training]] = FURTHEST
        nearest = in_batches(_nearest, distances)
        distances.sort()
        kept = nearest.shape[1]
        near.rows[block, :kept] = training[nearest]
        near.distances[block, :kept] = distances[:, :kept]

        islands = _island_sizes(nearest[: len(training), :_LINKS])
        ranks = np.full(len(block), min(_RADIUS_RANK, len(training) // 3))
        ranks[: len(training)] = np.maximum(ranks[: len(training)], islands)
        near.radii[block] = distances[np.arange(len(block)), ranks]
        near.islands[training] = islands
    return near


def _nearest(distances: np.ndarray) -> np.ndarray:
    kept = min(_KEPT, distances.shape[1])
    columns = np.argpartition(distances, kept - 1)[:, :kept]
    order = np.argsort(np.take_along_axis(distances, columns, 1))
    return np.take_along_axis(columns, order, 1)


def _island_sizes(links: np.ndarray) -> np.ndarray:
    count = len(links)
    ends = np.repeat(np.arange(count), links.shape[1]), links.ravel()
    graph = coo_array((np.ones(links.size), ends), shape=(count, count))
    parts = connected_components(graph, directed=False)[1]
    sizes = np.bincount(parts)[parts]
    return np.where(sizes <= min(_LARGEST_ISLAND, count // 5), sizes, 0)
