"""Small versions of images to compare them by, which depend on no setting of a run."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from tfcomp.images import decode
from tfcomp.images.bands import Bands

SIDE = 32
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_AT_ONCE = 1024


@dataclass(frozen=True)
class Thumbnails:
    pixels: np.ndarray  # uint8 (images, SIDE, SIDE, 3)
    digests: list[str]  # of the pixels at full size


def blank(count: int) -> np.ndarray:
    return np.zeros((count, SIDE, SIDE, 3), np.uint8)


def shrink(image: Image.Image) -> np.ndarray:
    """More than three bands are averaged into three, so that each tells images apart."""
    pixels = decode.resize(image, SIDE, SIDE)
    if pixels.shape[2] == 3:
        return pixels
    return np.dstack([pixels[..., first::3].mean(2) for first in range(3)]).astype(np.uint8)


def _small(image: Image.Image) -> tuple[np.ndarray, str]:
    return shrink(image), decode.pixel_digest(image)


def check_all(paths: Sequence[Path], bands: Bands) -> list[decode.ImageFile]:
    """`decode.check_all`, which also saves `read` from decoding the files again."""

    def one(path: Path) -> decode.ImageFile:
        file, image = decode.check(path, bands)
        return replace(file, small=_small(image))

    return decode.read_all(one, paths)


def read(images: Sequence[decode.ImageFile]) -> Thumbnails:
    """Decode the files, some at a time, and name those that cannot be."""
    file_at = {image.path: image for image in images}
    pixels = blank(len(images))
    digests = []

    def one(path: Path) -> tuple[np.ndarray, str]:
        return file_at[path].small or _small(file_at[path].decode())

    for start in range(0, len(images), _AT_ONCE):
        paths = [image.path for image in images[start : start + _AT_ONCE]]
        for row, (thumbnail, digest) in enumerate(decode.read_all(one, paths), start):
            pixels[row] = thumbnail
            digests.append(digest)
    return Thumbnails(pixels, digests)


def grey(pixels: np.ndarray) -> np.ndarray:
    return pixels @ _LUMA


def in_batches(function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
    """`function(rows)`, with bounded memory."""
    starts = range(0, max(len(rows), 1), _AT_ONCE)
    return np.concatenate([function(rows[start : start + _AT_ONCE]) for start in starts])


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    """Each row flattened, and scaled to length 1 unless it is zero."""
    flat = vectors.reshape(len(vectors), math.prod(vectors.shape[1:])).astype(np.float32)
    return flat / np.maximum(np.linalg.norm(flat, axis=1, keepdims=True), 1e-6)
