"""Vectors that are near for shots of one scene. They need no network, so every run has the same."""

from itertools import product

import numpy as np
from sklearn.utils.extmath import randomized_svd

from tfcomp.images.thumbnails import SIDE, grey, in_batches, unit_rows

_WIDTH = 128
_SAMPLE = 4000  # training images that the projection is fitted to
_DARK = 8  # added before a logarithm, so that noise in shadows does not count as contrast


def describe(pixels: np.ndarray, test_pixels: np.ndarray) -> np.ndarray:
    """Unit vectors of the training thumbnails, which set the axes, and then of the test ones."""
    sample = pixels[:: -(-len(pixels) // _SAMPLE)]
    parts = [in_batches(part, sample) for part in _PARTS]
    centre = np.hstack([part.mean(0) for part in parts])
    # Each part gets the same variance, unless it has next to none.
    scale = np.hstack([np.full(p.shape[1], np.sqrt(p.var(0).sum()) + 1e-3) for p in parts])
    standard = ((np.hstack(parts) - centre) / scale).astype(np.float32)
    _, spread, axes = randomized_svd(standard, min(_WIDTH, len(sample)), n_iter=4, random_state=0)
    # Half-way to whitening: the few strongest axes, such as brightness, would decide alone.
    projection = (axes / scale).T / np.sqrt(spread + 1e-3 * spread[0] + 1e-9)
    projection = projection.astype(np.float32)

    def project(some: np.ndarray) -> np.ndarray:
        return unit_rows((np.hstack([part(some) for part in _PARTS]) - centre) @ projection)

    return np.concatenate([in_batches(project, pixels), in_batches(project, test_pixels)])


def _histograms(codes: np.ndarray, bins: int, weights: np.ndarray | None = None) -> np.ndarray:
    """Of each image's codes. With square roots, their cosine is the Bhattacharyya coefficient."""
    places = codes + bins * np.arange(len(codes))[:, None, None]
    flat_weights = None if weights is None else weights.ravel()
    counts = np.bincount(places.ravel(), flat_weights, bins * len(codes))
    return unit_rows(np.sqrt(counts.reshape(len(codes), bins)))


def _logarithm(values: np.ndarray) -> np.ndarray:
    return np.log(values.astype(np.float32) + _DARK)


def _colours(pixels: np.ndarray) -> np.ndarray:
    return _histograms((pixels >> 5) @ np.array([64, 8, 1]), 512)


def _tints(pixels: np.ndarray) -> np.ndarray:
    """Ratios of the colours, which exposure does not change, in dark, middle and bright parts."""
    logs = _logarithm(pixels)
    ratios = np.clip(8 * (logs[..., ::2] - logs[..., 1:2]) + 8, 0, 15).astype(int)
    planes = grey(pixels)
    brightness = planes / np.maximum(planes.mean((1, 2), keepdims=True), 1)
    level = np.clip(2 * brightness - 0.5, 0, 2).astype(int)
    return _histograms(48 * ratios[..., 0] + 3 * ratios[..., 1] + level, 768)


def _layout(pixels: np.ndarray) -> np.ndarray:
    pool = np.repeat(np.eye(8, dtype=np.float32), SIDE // 8, axis=1)
    cells = pool @ np.moveaxis(_logarithm(pixels), 3, 1) @ pool.T
    return unit_rows(cells - cells.mean((1, 2, 3), keepdims=True))


def edges(pixels: np.ndarray) -> np.ndarray:
    """Histograms of the gradient's direction, in 4 x 4 cells."""
    down, across = np.gradient(_logarithm(grey(pixels)), axis=(1, 2))
    direction = (np.arctan2(down, across) * 4 / np.pi + 8.5).astype(int) % 8
    cell = np.arange(SIDE) * 4 // SIDE
    return _histograms(8 * (4 * cell[:, None] + cell) + direction, 128, np.hypot(down, across))


def _texture(pixels: np.ndarray) -> np.ndarray:
    """Local binary patterns: which of a pixel's eight neighbours are brighter."""
    planes = grey(pixels)
    centre = planes[:, 1:-1, 1:-1]
    codes = np.zeros(centre.shape, np.uint8)
    for top, left in product(range(3), repeat=2):
        if (top, left) != (1, 1):
            codes = 2 * codes + (planes[:, top : top + SIDE - 2, left : left + SIDE - 2] > centre)
    return _histograms(codes, 256)


_PARTS = (_colours, _tints, _layout, edges, _texture)
