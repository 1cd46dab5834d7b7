"""Directions as unit vectors `(..., 3)` that point to where the particle came from. `xp` is NumPy or `keras.ops`."""

from typing import Any

import numpy as np

BINS = 128
DISAGREEMENT = 0.4  # radians, past which two answers are not averaged


def to_vectors(azimuth: np.ndarray, zenith: np.ndarray) -> np.ndarray:
    return np.stack(
        [np.cos(azimuth) * np.sin(zenith), np.sin(azimuth) * np.sin(zenith), np.cos(zenith)],
        axis=-1,
    )


def to_angles(vectors: Any, xp: Any = np) -> tuple[Any, Any]:
    """Azimuth from 0 to 2 pi, and zenith from 0 to pi."""
    x, y, z = vectors[..., 0], vectors[..., 1], vectors[..., 2]
    azimuth = xp.arctan2(y, x)
    return xp.where(azimuth < 0, azimuth + 2 * np.pi, azimuth), xp.arctan2(
        xp.sqrt(x * x + y * y), z
    )


def length(vectors: Any, xp: Any = np) -> Any:
    return xp.sqrt(xp.sum(vectors * vectors, axis=-1) + 1e-12)  # with a gradient at 0


def unit(vectors: Any, xp: Any = np) -> Any:
    """A vector of no length becomes the x axis."""
    vectors = vectors + np.array([1e-9, 0, 0], np.float32)
    return vectors / xp.sqrt(xp.sum(vectors * vectors, axis=-1, keepdims=True))


def between(first: Any, second: Any, xp: Any = np) -> Any:
    """The angle between unit vectors. Unlike the arc cosine, this keeps its digits and its gradient near 0 and pi."""
    return 2 * xp.arctan2(length(first - second, xp), length(first + second, xp))


def vote(directions: Any, xp: Any = np) -> Any:
    """From `(events, voters, 3)`: the mean of the most central voter and those near it. A tie goes to the first."""
    apart = between(directions[:, :, None], directions[:, None], xp)
    central = xp.argmin(xp.sum(apart, axis=2), axis=1)
    near = xp.take_along_axis(apart, central[:, None, None], axis=1)[:, 0] <= DISAGREEMENT
    return unit(xp.sum(xp.where(near[..., None], directions, 0), axis=1), xp)


def zenith_centres(smoothing: float) -> np.ndarray:
    """128 bins that reach past 0 and pi by the kernel's length, so that no target is cut off."""
    spare = np.ceil(3 * smoothing)
    return ((np.arange(BINS) + 0.5 - spare) * np.pi / (BINS - 2 * spare)).astype(np.float32)


AZIMUTH_CENTRES = ((np.arange(BINS) + 0.5) * 2 * np.pi / BINS).astype(np.float32)
