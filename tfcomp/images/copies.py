"""Finding copies of a picture: mirrored, turned, resized, re-saved, brightened or made grey.

A short signature that is the same in all eight views proposes pairs, and their detail decides.
"""

from collections.abc import Sequence

import numpy as np
from scipy.fft import dctn
from scipy.ndimage import gaussian_filter1d
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from tfcomp.images.blocks import blocks
from tfcomp.images.thumbnails import SIDE, grey, in_batches, unit_rows
from tfcomp.images.views import turn
from tfcomp.scoring.folds import link

_FREQUENCIES = 8
_BLOCK = 512
_ROUNDS = 8
_SIGNATURE_COSINE = 0.95
_BAND = (1.2, 2.5)  # the deviations of two blurs, whose difference is the detail
# Re-saving or resizing a tiny image changes its thumbnail's finest detail.
_COARSE_BAND = (1.5, 3.0)
_SMALL = 40
_DETAIL_COSINE = 0.97
_SHAPE_COSINE = 0.99
_GAIN = 1.4  # the most that contrast may change
_LOCAL_DIFFERENCE = 0.6  # in units of the local contrast
_NOISE = 1.0  # grey levels that re-saving may change in a thumbnail
_LEAST_DETAIL = 0.05  # below this an image is blank, and its detail is rounding
_TINT = 0.08  # the most that the share of a colour may change


def find_copies(
    pixels: np.ndarray,
    digests: Sequence[str],
    sizes: np.ndarray,
    largest: int,
) -> np.ndarray:
    """For each thumbnail, the first row of its picture. Equal `digests` are always joined.

    `sizes` are the originals' heights and widths.
    More than `largest` images that all pass for each other are taken as merely alike.
    """
    identical = link(len(pixels), digests)
    signatures = in_batches(_signatures, pixels)
    random = np.random.default_rng(0)
    pictures = identical
    rejected = np.full(len(pixels), -1)
    small = sizes.prod(1) < _SMALL**2

    def are_copies(pairs: np.ndarray) -> np.ndarray:
        coarse = small[pairs].any(1)
        same = np.empty(len(pairs), bool)
        for band, which in ((_BAND, ~coarse), (_COARSE_BAND, coarse)):
            same[which] = _are_copies(pixels[pairs[which, 0]], pixels[pairs[which, 1]], band)
        return same

    # Each round cuts other blocks, and joins each picture to its nearest one at most.
    for _ in range(_ROUNDS):
        pairs = _nearest_pairs(signatures, pictures, random)
        pairs = pairs[rejected[pairs[:, 0]] != pairs[:, 1]]
        same = in_batches(are_copies, pairs)
        rejected[pairs[~same, 0]] = pairs[~same, 1]
        ends = tuple(pictures[pairs[same]].T)
        graph = coo_array((np.ones(same.sum()), ends), shape=(len(pixels),) * 2)
        pictures = connected_components(graph, directed=False)[1][pictures]
    crowded = np.bincount(pictures)[pictures] > largest
    return link(len(pixels), np.where(crowded, -1 - identical, pictures).tolist())


def _signatures(pixels: np.ndarray) -> np.ndarray:
    """From the low frequencies. A flip changes only their signs, and a transpose swaps them."""
    spectrum = dctn(grey(pixels), axes=(1, 2), norm="ortho")[:, :_FREQUENCIES, :_FREQUENCIES]
    down, across = np.indices((_FREQUENCIES, _FREQUENCIES))
    # In photographs, amplitude falls with frequency. This weighs all alike, and drops the mean.
    amplitude = np.abs(spectrum) * np.hypot(down, across)
    swapped = amplitude.swapaxes(1, 2)
    return unit_rows(np.where(down < across, np.abs(amplitude - swapped), amplitude + swapped))


def _nearest_pairs(
    signatures: np.ndarray,
    pictures: np.ndarray,
    random: np.random.Generator,
) -> np.ndarray:
    """`(pairs, 2)`: each row with the nearest one of another picture, if that is near enough."""
    pairs = []
    for rows in blocks(signatures, _BLOCK, random, steps=0):
        cosines = signatures[rows] @ signatures[rows].T
        cosines[pictures[rows, None] == pictures[rows]] = 0
        nearest = np.column_stack([rows, rows[cosines.argmax(1)]])
        pairs.append(nearest[cosines.max(1) > _SIGNATURE_COSINE])
    return np.concatenate(pairs)


def _blur(planes: np.ndarray, deviation: float) -> np.ndarray:
    kernel = gaussian_filter1d(np.eye(SIDE, dtype=np.float32), deviation, axis=0)
    return kernel @ planes @ kernel.T


def _detail(planes: np.ndarray, band: tuple[float, float]) -> np.ndarray:
    """Edges and texture over their local contrast, so that a shared outline makes no copy."""
    detail = _blur(planes, band[0]) - _blur(planes, band[1])
    return detail / (np.sqrt(_blur(detail**2, band[1])) + _NOISE)


def _are_copies(ours: np.ndarray, theirs: np.ndarray, band: tuple[float, float]) -> np.ndarray:
    planes = grey(ours)
    planes -= planes.mean((1, 2), keepdims=True)
    views = np.stack([turn(grey(theirs), view) for view in range(8)])
    detail = _detail(planes, band)
    # The detail of one view gives that of all.
    other_detail = _detail(views[0], band)
    fits = [np.einsum("nyx,nyx->n", detail, turn(other_detail, view)) for view in range(8)]
    other = views[np.argmax(fits, axis=0), np.arange(len(ours))]
    other -= other.mean((1, 2), keepdims=True)
    other_detail = _detail(other, band)
    shapes = _blur(np.stack([planes, other]), band[0])
    contrasts = shapes.std((2, 3))
    return (
        (_cosines(detail, other_detail) > _DETAIL_COSINE)
        & (np.abs(detail - other_detail).max((1, 2)) < _LOCAL_DIFFERENCE)
        & (detail.std((1, 2)) > _LEAST_DETAIL)
        & (_cosines(*shapes) > _SHAPE_COSINE)
        & (contrasts.max(0) < _GAIN * contrasts.min(0))
        & _same_colour(ours, theirs)
    )


def _cosines(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    return (unit_rows(ours) * unit_rows(theirs)).sum(1)


def _same_colour(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """A grey image may be the copy of one in any colour."""
    means = np.stack([ours.mean((1, 2)), theirs.mean((1, 2))]) + 1
    shares = means / means.sum(2, keepdims=True)
    is_grey = (np.ptp(means, axis=2) < 0.5).any(0)
    return is_grey | (np.abs(shares[0] - shares[1]).max(1) < _TINT)
