"""The one place where users' image files become pixels.

Pillow decodes them, since TensorFlow turns some four-channel JPEGs black.
"""

import io
import os
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import ExifTags, Image, ImageOps, PngImagePlugin

from tfcomp.core.errors import InputError, listing
from tfcomp.core.files import digest
from tfcomp.core.machine import CORES
from tfcomp.images import tiff
from tfcomp.images.tiff import Bands
from tfcomp.images.views import VIEW_OF_EXIF, turn
from tfcomp.inputs.ids import UNREADABLE_SUFFIXES, without_suffix

MAX_PIXELS = 80_000_000
PLAIN = Bands()
_ZEROS = 128
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF")
# imagecodecs raises RuntimeError.
_DAMAGE = (OSError, ValueError, SyntaxError, KeyError, struct.error, zlib.error, RuntimeError)
T = TypeVar("T")
# Pillow's limit of 1 MB would refuse PNGs with a printer's colour profile.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY


@dataclass(frozen=True)
class ImageFile:
    """What a file's header and bytes tell, without decoding it."""

    path: Path
    digest: str
    height: int
    width: int
    grey: bool
    bands: Bands = PLAIN
    view: int = 0  # what its EXIF orientation does to the stored pixels

    def decode(self) -> Image.Image:
        return decode(self.path, self.bands)


def list_images(folder: Path) -> list[str]:
    """The sorted paths of the images under a folder, relative to it."""
    return scan_folder(folder)[0]


def scan_folder(folder: Path) -> tuple[list[str], list[str]]:
    """The images under a folder, and its other or hidden files, as sorted relative paths."""
    if not folder.is_dir():
        raise InputError(
            f"{folder} is not a folder." + (" Unpack it first." if folder.suffix == ".zip" else "")
        )

    def unreadable(error: OSError) -> None:
        raise InputError(f"Cannot list the folder {error.filename}: {error.strerror}.")

    names: list[str] = []
    skipped: list[str] = []
    for parent, folders, files in os.walk(folder, onerror=unreadable, followlinks=True):
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        hidden = [
            name for name in folders if name.startswith(".") or name in ("__MACOSX", "lost+found")
        ]
        folders[:] = [name for name in folders if name not in hidden]
        skipped += [f"{prefix}{name}/" for name in hidden]
        for name in files:
            is_image = without_suffix(name) != name and not name.startswith(".")
            (names if is_image else skipped).append(prefix + name)
    if not names:
        raise InputError(f"{folder} holds no JPEG, PNG, BMP, GIF, WebP or TIFF files.")
    readable = {name for name in names if not name.lower().endswith(UNREADABLE_SUFFIXES)}
    # An original beside its readable copy is no further image.
    converted = set(map(without_suffix, readable))
    originals = {
        name for name in names if name not in readable and without_suffix(name) in converted
    }
    return sorted(set(names) - originals), sorted([*skipped, *originals])


def _check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise ValueError(f"it has {width} x {height} pixels and the limit is {MAX_PIXELS:,}")


def _has_its_end(image: Image.Image, data: bytes, start: int) -> bool:
    """Whether a file that ends in zeros is whole. In BMP and TIFF they may be black pixels."""
    # WebP has no end mark, and it codes a blank area as up to one zero for 7,000 pixels.
    if image.format == "WEBP":
        return any(
            data[: 8 + int.from_bytes(data[4:8], "little")][
                -_ZEROS - image.width * image.height // 1000 :
            ]
        )
    return {"JPEG": b"\xff\xd9", "MPO": b"\xff\xd9", "PNG": b"IEND"}.get(
        image.format or "", b""
    ) in data[start:]


def open_image(data: bytes) -> Image.Image:
    image = Image.open(source := io.BytesIO(data), formats=_FORMATS)
    _check_size(image.height, image.width)
    # A download that stopped in a file of its full size. Decoders can take the zeros for pixels.
    if data.endswith(bytes(_ZEROS)) and not _has_its_end(image, data, source.tell()):
        raise ValueError("its end is filled with zeros")
    if image.mode in ("I", "F"):
        raise ValueError("its 32-bit pixels have no known range; save it with 8 or 16 bits")
    return image


def _is_deep_png(data: bytes) -> bool:
    return data[:4] == b"\x89PNG" and data[24:25] == b"\x10"


def is_deep(path: Path) -> bool:
    """Whether a file has more than 8 bits a value."""
    with path.open("rb") as file:
        return _is_deep_png(file.read(25)) or tiff.is_deep(path)


def _exif_view(image: Image.Image) -> int:
    orientation = image.getexif().get(ExifTags.Base.Orientation) if "exif" in image.info else 0
    return VIEW_OF_EXIF[int(orientation or 0)] if orientation in range(9) else 0


def _is_grey(image: Image.Image, data: bytes) -> bool:
    # Pillow opens 16-bit grey with transparency as RGBA.
    return Image.getmodebase(image.mode) == "L" or (_is_deep_png(data) and data[25] == 4)


def inspect(path: Path, bands: Bands = PLAIN) -> ImageFile:
    data = path.read_bytes()
    levels = [bands.black, bands.stretch] if bands.black or bands.stretch else []
    if shape := tiff.layout(path, bands):
        _check_size(*shape[:2])
        return ImageFile(
            path,
            digest(data, bands.numbers, bands.white, *levels),
            *shape[:2],
            shape[2] == 1,
            bands,
        )
    with open_image(data) as image:
        view = _exif_view(image)
        height, width = image.size if view & 4 else image.size[::-1]
        scaled = bands.scales_eight_bits or (bands.has_levels and _is_deep_png(data))
        fingerprint = digest(data, bands.white, *levels) if scaled else digest(data)
        return ImageFile(path, fingerprint, height, width, _is_grey(image, data), bands, view)


def _png_values(data: bytes) -> tuple[np.ndarray, np.ndarray]:
    """A 16-bit PNG's colour and its alpha, if any. Pillow would drop a colour's lower byte."""
    import imagecodecs

    values = np.atleast_3d(imagecodecs.png_decode(data))
    colours = 1 if values.shape[2] < 3 else 3
    return values[..., :colours], values[..., colours:]


def stored_values(path: Path, bands: Bands) -> np.ndarray:
    """`(height, width, channels)` of a file that `is_deep`, before any levels are applied."""
    if shape := tiff.layout(path, Bands(bands.numbers, stretch=True)):
        _check_size(*shape[:2])
        return tiff.read(path, bands, shape.channels)
    with open_image(data := path.read_bytes()):
        return _png_values(data)[0]


def _from_pixels(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def decode(path: Path, bands: Bands = PLAIN) -> Image.Image:
    """An upright 8-bit image, grey or RGB, with anything transparent laid over white."""
    if shape := tiff.layout(path, bands):
        _check_size(*shape[:2])
        return _from_pixels(bands.to_bytes(tiff.read(path, bands, shape.channels)))
    data = path.read_bytes()
    with open_image(data) as opened:
        mode = "L" if _is_grey(opened, data) else "RGB"
        if bands.has_levels and _is_deep_png(data):
            colour, alpha = _png_values(data)
            pixels = np.dstack([bands.to_bytes(colour), (alpha >> 8).astype(np.uint8)])
            return _over_white(_from_pixels(turn(pixels[None], _exif_view(opened))[0])).convert(
                mode
            )
        ImageOps.exif_transpose(opened, in_place=True)
        opened.load()
        if opened.mode.startswith("I;16"):  # Pillow's own conversion would clip at 255
            return Image.fromarray((np.asarray(opened) >> 8).astype(np.uint8))
        image = _over_white(opened).convert(mode)
    return Image.fromarray(bands.to_bytes(np.asarray(image))) if bands.scales_eight_bits else image


def _over_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))


def resize(image: Image.Image, height: int, width: int, channels: int = 3) -> np.ndarray:
    """Pixels `(height, width, channels)`. The image is stretched, so nothing is cut away."""
    # Across and then down, as `in_graph` does. In one call, Pillow picks the order, and rounds
    # differently.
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
        faults.append(f"{path}: not a JPEG, PNG, BMP, GIF, WebP or TIFF image, or an empty file")
    except Image.DecompressionBombError:
        faults.append(f"{path}: it has far more pixels than the limit of {MAX_PIXELS:,}")
    except _DAMAGE as error:
        faults.append(f"{path}: {error}")
    return None


class BadImages(InputError):
    def __init__(self, faults: Iterable[str]) -> None:
        self.faults = sorted(set(faults))
        super().__init__(
            f"These images cannot be read. Replace or remove them:{listing(self.faults, 1000)}"
        )


def refuse(faults: list[str]) -> None:
    if faults:
        raise BadImages(faults)


@contextmanager
def naming_all(bands: Bands, *folders: Path | None) -> Iterator[None]:
    """Once one image is bad, decode all in the folders, so that all the bad ones are named."""
    try:
        yield
    except BadImages as first:
        try:
            check_all(
                [folder / name for folder in filter(None, folders) for name in list_images(folder)],
                bands,
            )
        except BadImages as others:
            raise BadImages(first.faults + others.faults) from None
        raise


def read_all(read: Callable[[Path], T], paths: Sequence[Path]) -> list[T]:
    """`read` every file, on all cores, and name all that fail together."""
    faults: list[str] = []

    def some(start: int) -> list[T | None]:
        return [attempt(read, path, faults) for path in paths[start : start + 16]]

    with ThreadPoolExecutor(CORES) as pool:
        results = [result for part in pool.map(some, range(0, len(paths), 16)) for result in part]
    refuse(faults)
    return results  # type: ignore[return-value]


def survey(paths: Sequence[Path], bands: Bands = PLAIN) -> list[ImageFile]:
    return read_all(partial(inspect, bands=bands), paths)


def check_all(paths: Sequence[Path], bands: Bands = PLAIN) -> list[ImageFile]:
    """A survey that also decodes each file, to be sure of it."""

    def one(path: Path) -> ImageFile:
        decode(path, bands)
        return inspect(path, bands)

    return read_all(one, paths)


def load(
    paths: Sequence[Path], height: int, width: int, bands: Bands = PLAIN
) -> tuple[np.ndarray, np.ndarray]:
    """Pixels `(images, height, width, 3)`, and the original heights and widths `(images, 2)`."""

    def one(path: Path) -> tuple[np.ndarray, tuple[int, int]]:
        image = decode(path, bands)
        return resize(image, height, width), (image.height, image.width)

    pixels, sizes = zip(*read_all(one, paths), strict=True)
    return np.stack(pixels), np.array(sizes, np.float32)
