"""The one place where users' image files become pixels."""

import io
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image

from tfcomp.core import archives
from tfcomp.core.errors import InputError, listing
from tfcomp.core.files import digest
from tfcomp.core.machine import CORES
from tfcomp.images import npy, pictures, tiff
from tfcomp.images.aspect import placement
from tfcomp.images.bands import Bands
from tfcomp.images.raster import MAX_PIXELS, Raster
from tfcomp.inputs.ids import DICOM_SUFFIXES, PICTURE_SUFFIXES, without_suffix

PLAIN = Bands()
_HEAD = 132  # bytes that tell the format
# imagecodecs raises RuntimeError.
_DAMAGE = (OSError, ValueError, SyntaxError, KeyError, struct.error, zlib.error, RuntimeError)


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
    # Its thumbnail and the digest of its pixels, if they were made while it was being checked.
    small: tuple[np.ndarray, str] | None = field(default=None, compare=False, repr=False)

    def decode(self) -> Image.Image:
        return decode(self.path, self.bands)


class Multiband(Image.Image):
    """An image of more than three bands. As a picture, it shows the first three."""

    def __init__(self, pixels: np.ndarray) -> None:
        super().__init__()
        vars(self).update(vars(Image.fromarray(pixels[..., :3])))
        self.pixels = pixels  # uint8 (height, width, bands)


def list_images(folder: Path) -> list[str]:
    """The sorted paths of the images under a folder, relative to it."""
    return scan_folder(folder)[0]


def scan_folder(folder: Path) -> tuple[list[str], list[str]]:
    """The images under a folder or in a zip, and the other files, as sorted relative paths."""
    if not archives.is_folder(folder):
        raise InputError(f"{folder} is not a folder or a zip.")
    names: list[str] = []
    skipped: list[str] = []
    for parent, folders, files in archives.walk(folder):
        prefix = "".join(f"{part}/" for part in parent.relative_to(folder).parts)
        hidden = [
            name for name in folders if name.startswith(".") or name in ("__MACOSX", "lost+found")
        ]
        folders[:] = [name for name in folders if name not in hidden]
        skipped += [f"{prefix}{name}/" for name in hidden]
        for name in files:
            is_image = without_suffix(name) != name and not name.startswith(".")
            (names if is_image else skipped).append(prefix + name)
    if not names:
        raise InputError(f"{folder} holds no JPEG, PNG, BMP, GIF, WebP, TIFF, DICOM or .npy files.")
    ordinary = {name for name in names if name.lower().endswith(PICTURE_SUFFIXES)}
    # An original beside its converted copy is no further image.
    converted = set(map(without_suffix, ordinary))
    images = {name for name in names if name in ordinary or without_suffix(name) not in converted}
    # A few arrays among images are something else, such as their mean or their labels.
    arrays = {name for name in images if name.lower().endswith(".npy")}
    if 2 * len(arrays) <= len(images):
        images -= arrays
    return sorted(images), sorted([*skipped, *set(names) - images])


def _raster(path: Path, file: IO[bytes], bands: Bands) -> Raster | None:
    """None for the formats that only Pillow reads."""
    head = file.read(_HEAD)
    file.seek(0)
    suffix = path.suffix.lower()
    # Before TIFF, since a DICOM file may start with a TIFF's header.
    if head[128:] == b"DICM" or suffix in DICOM_SUFFIXES:
        from tfcomp.images.dicom import Dicom

        return Dicom(file, bands)
    if head.startswith(tiff.MAGIC):
        return tiff.Tiff(file, bands)
    if head.startswith(npy.MAGIC) or suffix == ".npy":
        return npy.Npy(file, bands)
    return None


def _checked_raster(path: Path, data: bytes, bands: Bands) -> Raster | None:
    """None for a picture."""
    raster = _raster(path, io.BytesIO(data), bands)
    if raster and not raster.is_picture:
        raster.check()
        return raster
    if bands.channels > 3:
        raise ValueError(
            f"it is an ordinary picture, and --bands asks for {bands.channels} bands; "
            "those are read from TIFF, DICOM and .npy files"
        )
    return None


def header(path: Path, bands: Bands) -> Raster | None:
    """What a TIFF, DICOM or .npy file says about itself. Its values cannot be read from this."""
    with archives.open_file(path) as file:
        return _raster(path, file, bands)


def is_deep(path: Path, bands: Bands) -> bool:
    """Whether a file has more than 8 bits a value, and no window of its own."""
    with archives.open_file(path) as file:
        raster = _raster(path, file, bands)
        return raster.is_deep if raster else pictures.is_deep_png(file.read(_HEAD))


def inspect(path: Path, bands: Bands = PLAIN) -> ImageFile:
    return _inspect(path, archives.read_bytes(path), bands)


def _inspect(path: Path, data: bytes, bands: Bands) -> ImageFile:
    levels = [bands.black, bands.stretch] if bands.black or bands.stretch else []
    if raster := _checked_raster(path, data, bands):
        fingerprint = digest(data, bands.numbers, bands.white, *levels, *raster.settings)
        grey = len(raster.chosen_bands()) == 1
        return ImageFile(path, fingerprint, raster.height, raster.width, grey, bands)
    with pictures.open_image(data) as image:
        view = pictures.exif_view(image)
        height, width = image.size if view & 4 else image.size[::-1]
        scaled = bands.scales_eight_bits or (bands.has_levels and pictures.is_deep_png(data))
        fingerprint = digest(data, bands.white, *levels) if scaled else digest(data)
        grey = pictures.is_grey(image, data)
        return ImageFile(path, fingerprint, height, width, grey, bands, view)


def stored_values(path: Path, bands: Bands) -> np.ndarray:
    """`(height, width, channels)`, before any levels are applied."""
    data = archives.read_bytes(path)
    raster = _raster(path, io.BytesIO(data), bands)
    return raster.values() if raster else pictures.stored_values(data)


def decode(path: Path, bands: Bands = PLAIN) -> Image.Image:
    """An upright 8-bit image: grey, RGB or `Multiband`. Anything transparent is laid over white."""
    return _decode(path, archives.read_bytes(path), bands)


def check(path: Path, bands: Bands = PLAIN) -> tuple[ImageFile, Image.Image]:
    """`inspect` and `decode`, from one reading of the file."""
    data = archives.read_bytes(path)
    image = _decode(path, data, bands)
    return _inspect(path, data, bands), image


def _decode(path: Path, data: bytes, bands: Bands) -> Image.Image:
    raster = _checked_raster(path, data, bands)
    if raster is None:
        return pictures.decode(data, bands)
    pixels = raster.pixels()
    return Multiband(pixels) if pixels.shape[2] > 3 else pictures.from_pixels(pixels)


def resize(
    image: Image.Image, height: int, width: int, channels: int = 3, aspect: str = "stretch"
) -> np.ndarray:
    """Pixels `(height, width, channels)`. A `Multiband` keeps all its bands."""
    if isinstance(image, Multiband):
        planes = map(Image.fromarray, np.moveaxis(image.pixels, 2, 0))
        return np.dstack([resize(plane, height, width, 1, aspect) for plane in planes])
    source, target = placement(aspect, (image.height, image.width), (height, width))
    if aspect == "crop":
        image = image.crop((source.left, source.top, source.right, source.bottom))
    # Across and then down, as `in_graph` does. In one call, Pillow picks the order, and rounds
    # differently.
    for size in ((target.width, image.height), (target.width, target.height)):
        image = image.resize(size, Image.Resampling.BILINEAR)
    pixels = np.atleast_3d(np.asarray(image))
    if aspect == "pad":
        pixels = np.pad(pixels, target.margins(height, width))
    return np.broadcast_to(pixels, (height, width, channels))


def pixel_digest(image: Image.Image) -> str:
    """The same for identical pixels, whatever the file's format."""
    if isinstance(image, Multiband):
        return digest(image.pixels)
    return digest(image.size, image.convert("RGB").tobytes())


def attempt[T](read: Callable[[Path], T], path: Path, faults: list[str]) -> T | None:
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
        if not bands.has_white:  # the levels may not have been fitted yet
            bands = replace(bands, stretch=True)
        try:
            check_all(
                [folder / name for folder in filter(None, folders) for name in list_images(folder)],
                bands,
            )
        except BadImages as others:
            raise BadImages(first.faults + others.faults) from None
        raise


def read_all[T](read: Callable[[Path], T], paths: Sequence[Path]) -> list[T]:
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
    return read_all(lambda path: check(path, bands)[0], paths)


def load(
    paths: Sequence[Path], height: int, width: int, bands: Bands = PLAIN
) -> tuple[np.ndarray, np.ndarray]:
    """Pixels `(images, height, width, channels)`, and the original sizes `(images, 2)`."""

    def one(path: Path) -> tuple[np.ndarray, tuple[int, int]]:
        image = decode(path, bands)
        return resize(image, height, width, aspect=bands.aspect), (image.height, image.width)

    pixels, sizes = zip(*read_all(one, paths), strict=True)
    return np.stack(pixels), np.array(sizes, np.float32)
