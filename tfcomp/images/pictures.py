"""Ordinary pictures. Pillow decodes them, since TensorFlow turns some four-channel JPEGs black."""

import io

import numpy as np
from PIL import ExifTags, Image, ImageOps, PngImagePlugin

from tfcomp.images.bands import Bands
from tfcomp.images.raster import check_size
from tfcomp.images.views import VIEW_OF_EXIF, turn

_ZEROS = 128
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF")
# Pillow's limit of 1 MB would refuse PNGs with a printer's colour profile.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY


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
    check_size(image.height, image.width)
    # A download that stopped in a file of its full size. Decoders can take the zeros for pixels.
    if data.endswith(bytes(_ZEROS)) and not _has_its_end(image, data, source.tell()):
        raise ValueError("its end is filled with zeros")
    if image.mode in ("I", "F"):
        raise ValueError("its 32-bit pixels have no known range; save it with 8 or 16 bits")
    return image


def is_deep_png(data: bytes) -> bool:
    return data[:4] == b"\x89PNG" and data[24:25] == b"\x10"


def exif_view(image: Image.Image) -> int:
    orientation = image.getexif().get(ExifTags.Base.Orientation) if "exif" in image.info else 0
    return VIEW_OF_EXIF[int(orientation or 0)] if orientation in range(9) else 0


def is_grey(image: Image.Image, data: bytes) -> bool:
    # Pillow opens 16-bit grey with transparency as RGBA.
    return Image.getmodebase(image.mode) == "L" or (is_deep_png(data) and data[25] == 4)


def _png_values(data: bytes) -> tuple[np.ndarray, np.ndarray]:
    """A 16-bit PNG's colour and its alpha, if any. Pillow would drop a colour's lower byte."""
    import imagecodecs

    values = np.atleast_3d(imagecodecs.png_decode(data))
    colours = 1 if values.shape[2] < 3 else 3
    return values[..., :colours], values[..., colours:]


def stored_values(data: bytes) -> np.ndarray:
    """`(height, width, channels)`, before any levels are applied."""
    with open_image(data) as image:
        return _png_values(data)[0] if is_deep_png(data) else np.asarray(image.convert("RGB"))


def from_pixels(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def decode(data: bytes, bands: Bands) -> Image.Image:
    with open_image(data) as opened:
        mode = "L" if is_grey(opened, data) else "RGB"
        if bands.has_levels and is_deep_png(data):
            colour, alpha = _png_values(data)
            pixels = np.dstack([bands.to_bytes(colour), (alpha >> 8).astype(np.uint8)])
            return _over_white(from_pixels(turn(pixels[None], exif_view(opened))[0])).convert(mode)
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
