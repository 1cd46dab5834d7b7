"""Directions as unit vectors `(..., 3)` that point to where the particle came from.

`xp` is NumPy or `keras.ops`, so that an exported model runs the same code.
"""

from types import ModuleType

import numpy as np

from tfcomp.core.arrays import Array

BINS = 128
AZIMUTH_CENTRES = ((np.arange(BINS) + 0.5) * 2 * np.pi / BINS).astype(np.float32)
_VOTE_RADIUS = 0.4  # radians; directions that are further apart are not averaged


def to_vectors(azimuth: np.ndarray, zenith: np.ndarray) -> np.ndarray:
    x = np.cos(azimuth) * np.sin(zenith)
    y = np.sin(azimuth) * np.sin(zenith)
    return np.stack([x, y, np.cos(zenith)], axis=-1)


def to_angles(vectors: Array, xp: ModuleType = np) -> tuple[Array, Array]:
    """Azimuth from 0 to 2 pi, and zenith from 0 to pi."""
    x, y, z = (vectors[..., axis] for axis in range(3))
    azimuth = xp.arctan2(y, x)
    azimuth = xp.where(azimuth < 0, azimuth + 2 * np.pi, azimuth)
    zenith = xp.arctan2(xp.sqrt(x * x + y * y), z)
    return azimuth, zenith


def length(vectors: Array, xp: ModuleType = np) -> Array:
    return xp.sqrt(xp.sum(vectors * vectors, axis=-1) + 1e-12)  # its gradient is finite at 0


def unit(vectors: Array, xp: ModuleType = np) -> Array:
    """A vector of length 0 becomes the x axis."""
    vectors = vectors + np.array([1e-9, 0, 0], np.float32)
    return vectors / xp.sqrt(xp.sum(vectors * vectors, axis=-1, keepdims=True))


def between(first: Array, second: Array, xp: ModuleType = np) -> Array:
    """The angle between unit vectors.

    Unlike the arc cosine, this keeps its precision and a finite gradient near 0 and pi.
    """
    return 2 * xp.arctan2(length(first - second, xp), length(first + second, xp))


def vote(directions: Array, xp: ModuleType = np) -> Array:
    """From `(events, voters, 3)`: the mean of the most central voter and those near it.

    A tie goes to the first voter.
    """
    apart = between(directions[:, :, None], directions[:, None], xp)
    central = xp.argmin(xp.sum(apart, axis=2), axis=1)
    near = xp.take_along_axis(apart, central[:, None, None], axis=1)[:, 0] <= _VOTE_RADIUS
    return unit(xp.sum(xp.where(near[..., None], directions, 0), axis=1), xp)


def zenith_centres(smoothing: float) -> np.ndarray:
    """The bins reach past 0 and pi by three deviations, so that no smoothed target is cut off."""
    spare = np.ceil(3 * smoothing)
    return ((np.arange(BINS) + 0.5 - spare) * np.pi / (BINS - 2 * spare)).astype(np.float32)
