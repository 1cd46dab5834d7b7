"""The one place where users' image files become pixels.

Pillow decodes them, since TensorFlow turns some four-channel JPEGs black.
"""

import io
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import ExifTags, Image, ImageOps

from tfcomp.core.errors import InputError, listing
from tfcomp.core.files import digest
from tfcomp.core.ids import without_suffix
from tfcomp.core.machine import CORES

MAX_PIXELS = 80_000_000
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF")
_DAMAGE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
T = TypeVar("T")


@dataclass(frozen=True)
class ImageFile:
    """What a file's header and bytes tell, without decoding it."""

    path: Path
    digest: str
    height: int
    width: int
    grey: bool


def list_images(folder: Path) -> list[str]:
    """The sorted paths of the images under a folder, relative to it, without hidden and stray files."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder." + (" Unpack it first." if folder.suffix == ".zip" else ""))
    names = []
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders[:] = [f for f in folders if not f.startswith(".") and f != "__MACOSX"]
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        names += [prefix + f for f in files if without_suffix(f) != f and not f.startswith(".")]
    if not names:
        raise InputError(f"{folder} holds no JPEG, PNG, BMP, GIF, WebP or TIFF files.")
    return sorted(names)


def open_image(source: Path | io.BytesIO) -> Image.Image:
    image = Image.open(source, formats=_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"it has {image.width} x {image.height} pixels and the limit is {MAX_PIXELS:,}")
    if image.mode in ("I", "F"):
        raise ValueError("its 32-bit pixels have no known range; save it with 8 or 16 bits")
    return image


def inspect(path: Path) -> ImageFile:
    data = path.read_bytes()
    with open_image(io.BytesIO(data)) as image:
        width, height = image.size
        if "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8):
            width, height = height, width
        return ImageFile(path, digest(data), height, width, Image.getmodebase(image.mode) == "L")


def decode(path: Path) -> Image.Image:
    """An upright 8-bit image, grey or RGB, with anything transparent laid over white."""
    with open_image(path) as opened:
        ImageOps.exif_transpose(opened, in_place=True)
        opened.load()
        image: Image.Image = opened
        if image.mode.startswith("I;16"):  # Pillow's own conversion would clip at 255
            return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        mode = "L" if Image.getmodebase(image.mode) == "L" else "RGB"
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert(mode)


def resize(image: Image.Image, height: int, width: int, channels: int = 3) -> np.ndarray:
    """Pixels `(height, width, channels)`. The image is stretched, so nothing is cut away."""
    # Across and then down, as `in_graph` does. In one call, Pillow picks the order, and rounds differently.
    for size in ((width, image.height), (width, height)):
        image = image.resize(size, Image.Resampling.BILINEAR)
    pixels = np.asarray(image)
    return np.broadcast_to(pixels.reshape(height, width, -1), (height, width, channels))


def pixel_digest(image: Image.Image) -> str:
    """The same for identical pixels, whatever the file's format."""
    return digest(image.size, image.convert("RGB").tobytes())


def attempt(read: Callable[[Path], T], path: Path, faults: list[str]) -> T | None:
    """`read(path)`, or None with the reason added to `faults`."""
    try:
        return read(path)
    except Image.UnidentifiedImageError:
        faults.append(f"{path}: not an image, or an empty file")
    except _DAMAGE as error:
        faults.append(f"{path}: {error}")
    return None


def refuse(faults: list[str]) -> None:
    if faults:
        raise InputError(f"These images cannot be read. Replace or remove them:{listing(sorted(faults), 50)}")


def read_all(read: Callable[[Path], T], paths: Sequence[Path]) -> list[T]:
    """`read` every file, on all cores, and name all that fail together."""
    faults: list[str] = []

    def some(start: int) -> list[T | None]:
        return [attempt(read, path, faults) for path in paths[start : start + 16]]

    with ThreadPoolExecutor(CORES) as pool:
        results = [result for part in pool.map(some, range(0, len(paths), 16)) for result in part]
    refuse(faults)
    return results  # type: ignore[return-value]


def survey(paths: Sequence[Path]) -> list[ImageFile]:
    try:
        return read_all(inspect, paths)
    except InputError:
        check_all(paths)  # names the truncated ones too, whose headers are whole
        raise


def check_all(paths: Sequence[Path]) -> None:
    read_all(lambda path: decode(path).size, paths)


def load(paths: Sequence[Path], height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Pixels `(images, height, width, 3)`, and the original heights and widths `(images, 2)`."""

    def one(path: Path) -> tuple[np.ndarray, tuple[int, int]]:
        image = decode(path)
        return resize(image, height, width), (image.height, image.width)

    pixels, sizes = zip(*read_all(one, paths), strict=True)
    return np.stack(pixels), np.array(sizes, np.float32)
