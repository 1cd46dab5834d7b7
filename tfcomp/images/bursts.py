"""Finding bursts, which are many shots of one scene, and deciding whether folds keep them whole.

Images are clustered by average linkage. A distance counts as a share of the two images' radii,
which are the distances to their 30th neighbours, so one cut suits crowded and sparse regions. Test
images choose the cut: held-out rows should lie as far from the training rows as they do.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform

from tfcomp.images import descriptors, neighbours
from tfcomp.images.blocks import blocks_by_class
from tfcomp.images.neighbours import FURTHEST, Neighbours, cosine_distances, find_neighbours
from tfcomp.images.thumbnails import in_batches, unit_rows

LEAST_TESTS = 50
_MOST_TESTS = 2000
_LEAST_GROUPS = 20
# Few cuts, so that similar test sets, or none, give the same folds.
_CUTS = (0.3, 0.6, 1.0)
# A network still knows a scene where the descriptors no longer do, so the cut that is made lies
# this many times further out than the cut at which their distances match.
_MARGIN = 1.5
_SHIFTED = 0.7  # the chance that a test image has a larger radius than a training image
# The cut, if this share of the images has a neighbour this many times nearer than its tenth.
_EVIDENT = ((1.0, 0.2, 2.0), (0.6, 0.05, 3.5))

Tests = Literal["none", "few", "shifted", "near", "far"]


@dataclass(frozen=True)
class Bursts:
    groups: np.ndarray  # the groups that were given, joined further
    tests: Tests  # what the test images showed


class _Merge(NamedTuple):
    height: float
    first: int  # a row of each of the two clusters
    second: int


def find_bursts(
    pixels: np.ndarray,
    test_pixels: np.ndarray,
    strata: np.ndarray,
    groups: np.ndarray,
    largest: int,
    join_evident: bool,
) -> Bursts:
    """Join `groups` into bursts by their thumbnails, to at most `largest` rows or 3/4 of a class.

    `join_evident` says whether to join evident bursts where the test images cannot decide.
    """
    tests: Tests = "few" if len(test_pixels) else "none"
    has_tests = len(test_pixels) >= LEAST_TESTS
    if len(np.unique(groups)) < _LEAST_GROUPS or not (has_tests or join_evident):
        return Bursts(groups, tests)
    sample = np.random.default_rng(0).permutation(len(test_pixels))[: _MOST_TESTS * has_tests]
    vectors = descriptors.describe(pixels, test_pixels[sample])
    near = find_neighbours(vectors, groups)
    classes = _rarest_classes(strata)
    if has_tests:
        tests = _compare(near, groups)

    if tests == "far":
        merges = _cluster(vectors, near.radii, classes)
        for cut in _CUTS:
            matched = _join(merges, cut / _MARGIN, groups, classes, largest)
            if not _tests_are_further(near, matched):
                break
    elif tests != "near" and join_evident and (cut := _evident_cut(pixels, near, strata)):
        merges = _cluster(vectors, near.radii, classes)
    else:
        return Bursts(groups, tests)
    return Bursts(_join(merges, cut, groups, classes, largest), tests)


def _rarest_classes(strata: np.ndarray) -> np.ndarray:
    """Each row's rarest class. Rows without any, such as clean images, make one more."""
    by_rarity = np.argsort(strata.sum(0), kind="stable")
    return np.where(strata.any(1), strata[:, by_rarity].argmax(1), strata.shape[1])


def _chance_larger(values: np.ndarray, others: np.ndarray) -> float:
    """That a random one of `values` is larger than one of `others`: the Mann-Whitney statistic."""
    others = np.sort(others)
    below = np.searchsorted(others, values, "left") + np.searchsorted(others, values, "right")
    return float(below.mean() / (2 * len(others)))


def _compare(near: Neighbours, groups: np.ndarray) -> Tests:
    """Bursts bring a few neighbours nearer. Another camera moves all of them away."""
    if _chance_larger(near.radii[len(groups) :], near.radii[: len(groups)]) > _SHIFTED:
        return "shifted"
    return "far" if _tests_are_further(near, groups) else "near"


def _tests_are_further(near: Neighbours, groups: np.ndarray) -> bool:
    """From the training rows, than a held-out group's rows are, and by more than chance."""
    count = len(groups)
    outside = groups[near.rows[:count]] != groups[:, None]
    nearest = np.where(outside, near.distances[:count], FURTHEST).min(1)
    held_out = np.minimum(nearest, near.radii[:count])
    tests = near.distances[count:, 0]
    standard_error = np.sqrt((1 / len(tests) + 1 / count) / 12)
    return _chance_larger(tests, held_out) > 0.5 + max(0.05, 3 * standard_error)


def _evident_cut(pixels: np.ndarray, near: Neighbours, strata: np.ndarray) -> float:
    """The cut that the training images alone call for, or 0."""
    count = len(strata)
    classes = _rarest_classes(strata)
    label_sets = np.unique(np.packbits(strata, axis=1), axis=0, return_inverse=True)[1]
    distances = near.distances[:count]
    radii = near.radii[:count]
    edges = in_batches(descriptors.edges, pixels)
    edges = unit_rows(edges - edges.mean(0))
    # A class of its own look, or images that share only their colours, are no burst.
    classmates = classes[near.rows[:count]] == classes[:, None]
    close = (classmates & (distances < 0.8 * radii[:, None])).sum(1)
    plausible = (
        classmates[:, 0]
        & (close < _most_of_each(classes)[classes])
        & (near.islands <= _most_of_each(label_sets)[label_sets])
        & ((edges * edges[near.rows[:count, 0]]).sum(1) > 0.3)
    )
    # In a burst of more than ten, the tenth neighbour is near too, and far inside the radius.
    beyond = np.maximum(distances[:, 10], radii / 2)
    for cut, share, times in _EVIDENT:
        apart = (times * distances[:, 0] < beyond) | (near.islands > 0)
        if (plausible & apart).mean() > share:
            return cut
    return 0


def _most_of_each(classes: np.ndarray) -> np.ndarray:
    """That a burst may hold. Some of a class must be left to learn from, unless it is tiny."""
    return np.maximum(np.bincount(classes) * 3 // 4, 2)


def _cluster(vectors: np.ndarray, radii: np.ndarray, classes: np.ndarray) -> list[_Merge]:
    """The steps of average linkage, from the lowest."""
    merges = []
    for rows in blocks_by_class(vectors, classes, neighbours.BLOCK):
        if len(rows) < 2:
            continue
        scale = np.sqrt(radii[rows])
        distances = cosine_distances(vectors[rows], vectors[rows])
        distances /= scale
        distances /= scale[:, None]
        row_of = rows.tolist()  # for each cluster, one of its rows
        for first, second, height, _ in linkage(squareform(distances, checks=False), "average"):
            merges.append(_Merge(height, row_of[int(first)], row_of[int(second)]))
            row_of.append(row_of[int(first)])
    return sorted(merges)


def _join(
    merges: list[_Merge],
    cut: float,
    groups: np.ndarray,
    classes: np.ndarray,
    largest: int,
) -> np.ndarray:
    """The groups after the merges below `cut`, but for those that would make one too large."""
    group_of = groups.copy()
    members: dict[int, list[int]] = {}
    for row, group in enumerate(groups.tolist()):
        members.setdefault(group, []).append(row)
    allowed = _most_of_each(classes)
    for merge in merges:
        if merge.height >= cut:
            break
        kept, gone = sorted(group_of[[merge.first, merge.second]].tolist())
        rows = members[kept] + members[gone]
        if kept == gone or len(rows) > largest:
            continue
        if all(count <= allowed[kind] for kind, count in Counter(classes[rows].tolist()).items()):
            group_of[members.pop(gone)] = kept
            members[kept] = rows
    return group_of
