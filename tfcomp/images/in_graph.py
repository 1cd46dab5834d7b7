"""What `decode` does, in TensorFlow operations, so that an exported model sees the same pixels."""

from collections.abc import Callable, Iterable
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from tfcomp.core import archives
from tfcomp.core.errors import InputError
from tfcomp.images.aspect import placement
from tfcomp.images.bands import Bands
from tfcomp.images.decode import ImageFile
from tfcomp.images.decode import resize as resize_file
from tfcomp.images.views import VIEW_OF_EXIF, turn

_JPEG = b"\xff\xd8"
_PNG = b"\x89PNG"
_ADOBE_MARKER = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"
# Both byte orders.
_EXIF_ENTRIES = (
    b"\x01\x12\x00\x03\x00\x00\x00\x01\x00",
    b"\x12\x01\x03\x00\x01\x00\x00\x00",
)
_FRACTION = 2.0**22  # Pillow's fixed point


def decode(data: tf.Tensor, bands: Bands) -> tf.Tensor:
    """Upright uint8 `(height, width, 3)` from a JPEG or PNG file's bytes. Other formats raise."""
    is_jpeg = tf.strings.substr(data, 0, 2) == _JPEG
    is_png = tf.strings.substr(data, 0, 4) == _PNG
    with tf.control_dependencies(
        [tf.Assert(is_jpeg | is_png, ["Send JPEG or PNG bytes, or decoded pixels."])]
    ):
        pixels = tf.cond(
            is_jpeg, lambda: _eight_bits(_jpeg(data), bands), lambda: _png(data, bands)
        )[None]
    branches = [lambda view=view: turn(pixels, view, keras.ops)[0] for view in VIEW_OF_EXIF]
    return tf.switch_case(_exif_orientation(data), branches, default=branches[0])


def _jpeg(data: tf.Tensor) -> tf.Tensor:
    # Pillow reads every four-channel JPEG by Adobe's inverted convention. TensorFlow does so only
    # after Adobe's marker, and without one returns black. So put it in; a file's own comes later
    # and wins.
    marked = tf.strings.join([_JPEG, _ADOBE_MARKER, tf.strings.substr(data, 2, -1)])
    data = tf.where(tf.image.extract_jpeg_shape(data)[2] == 4, marked, data)
    return tf.io.decode_jpeg(data, channels=3, dct_method="INTEGER_ACCURATE")


def _to_bytes(values: tf.Tensor, bands: Bands) -> tf.Tensor:
    """`Bands.to_bytes`."""
    values = tf.cast(values, tf.float32)
    if bands.stretch:
        axes = (0, 1) if bands.channels > 3 else None
        finite = tf.math.is_finite(values)
        black = tf.reduce_min(tf.where(finite, values, tf.float32.max), axes)
        white = tf.reduce_max(tf.where(finite, values, tf.float32.min), axes)
        span = tf.cast(white, tf.float64) - tf.cast(black, tf.float64)
        factor = tf.cast(255 / tf.where(span > 0, span, tf.ones_like(span)), tf.float32)
    else:
        black = bands.black
        factor = 255 / ((bands.white or 0) - (bands.black or 0))
    scaled = tf.where(tf.math.is_nan(values), 0.0, (values - black) * factor)
    return tf.cast(tf.clip_by_value(scaled + 0.5, 0, 255), tf.uint8)


def _eight_bits(pixels: tf.Tensor, bands: Bands) -> tf.Tensor:
    return _to_bytes(pixels, bands) if bands.scales_eight_bits else pixels


def _png(data: tf.Tensor, bands: Bands) -> tf.Tensor:
    depth, colour_type = tf.unstack(tf.io.decode_raw(tf.strings.substr(data, 24, 2), tf.uint8), 2)
    head = tf.strings.split(data, b"IDAT", maxsplit=1)[0]
    transparent = (colour_type >= 4) | (tf.size(tf.strings.split(head, b"tRNS", maxsplit=1)) > 1)

    def opaque(read: Callable[[int], tf.Tensor]) -> tf.Tensor:
        def over_white() -> tf.Tensor:
            pixels = tf.cast(read(4), tf.float32)
            colour = pixels[..., :3]
            alpha = pixels[..., 3:] / 255
            return tf.cast(tf.round(colour * alpha + 255 * (1 - alpha)), tf.uint8)

        # TensorFlow makes up a wrong alpha channel for some PNGs that have none.
        return tf.cond(transparent, over_white, lambda: read(3))

    def sixteen_bits(channels: int) -> tf.Tensor:
        values = tf.io.decode_png(data, channels, tf.uint16)
        alpha = tf.cast(tf.bitwise.right_shift(values[..., 3:], 8), tf.uint8)
        return tf.concat([_to_bytes(values[..., :3], bands), alpha], -1)

    def plain() -> tf.Tensor:
        return _eight_bits(opaque(lambda channels: tf.io.decode_png(data, channels)), bands)

    return (
        tf.cond(depth == 16, lambda: opaque(sixteen_bits), plain) if bands.has_levels else plain()
    )


def _exif_orientation(data: tf.Tensor) -> tf.Tensor:
    """The byte after the first orientation entry, or 0."""
    rests = [tf.strings.split(data, entry, maxsplit=1)[1:] for entry in _EXIF_ENTRIES]
    first = tf.strings.substr(tf.concat([*rests, [b"\0"]], 0)[0], 0, 1)
    return tf.cast(tf.io.decode_raw(first, tf.uint8, fixed_length=1)[0], tf.int32)


def resize(
    pixels: tf.Tensor, height: int | tf.Tensor, width: int | tf.Tensor, aspect: str = "stretch"
) -> tf.Tensor:
    """`decode.resize` of uint8 `(height, width, channels)`, exactly: across, then down."""
    channels = pixels.shape[-1] or 3
    shape = tf.shape(pixels)
    source, target = placement(aspect, (shape[0], shape[1]), (height, width), tf.clip_by_value)
    if aspect == "crop":
        pixels = pixels[source.top : source.bottom, source.left : source.right]
    for length in (target.width, target.height):
        lines = tf.cast(tf.transpose(pixels, (1, 0, 2)), tf.float64)
        mixed = tf.tensordot(_triangle_weights(tf.shape(lines)[0], length), lines, 1)
        pixels = tf.cast(tf.clip_by_value(tf.floor(mixed / _FRACTION + 0.5), 0, 255), tf.uint8)
    if aspect == "pad":
        pixels = tf.pad(pixels, target.margins(height, width))
    return tf.reshape(pixels, (height, width, channels))


def _triangle_weights(before: tf.Tensor, after: int | tf.Tensor) -> tf.Tensor:
    """`(after, before)`: each output's share of each input, in fixed point."""
    after = tf.cast(after, tf.float64)
    scale = tf.cast(before, tf.float64) / after
    centres = (tf.range(after, dtype=tf.float64) + 0.5) * scale
    distance = tf.abs(tf.cast(tf.range(before), tf.float64) - centres[:, None] + 0.5) / tf.maximum(
        scale, 1
    )
    weights = tf.nn.relu(1 - distance)
    return tf.floor(weights / tf.reduce_sum(weights, 1, keepdims=True) * _FRACTION + 0.5)


def signatures(
    answer: Callable[[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]], dict[str, tf.Tensor]],
    bands_of_models: Iterable[Bands],
) -> dict[str, tuple[Callable[[tf.Tensor], dict[str, tf.Tensor]], list[tf.TensorSpec]]]:
    """Functions of files' bytes, of pixels and of stored values, with their specs.

    `answer(items, read)` gets each item's pixels from `read`.
    """
    bands = common_bands(bands_of_models)

    def serve(image_bytes: tf.Tensor) -> dict[str, tf.Tensor]:
        return answer(image_bytes, lambda data: decode(data, bands))

    def from_pixels(pixels: tf.Tensor) -> dict[str, tf.Tensor]:
        return answer(pixels, tf.identity)

    def from_values(values: tf.Tensor) -> dict[str, tf.Tensor]:
        return answer(values, lambda image: _to_bytes(image, bands))

    shape = (None, None, None, bands.channels)
    functions: dict[str, tuple[Callable[..., dict[str, tf.Tensor]], list[tf.TensorSpec]]] = {}
    if bands.channels == 3:  # no file that TensorFlow decodes has more
        functions["serve"] = (serve, [tf.TensorSpec((None,), tf.string, "image_bytes")])
    functions["pixels"] = (from_pixels, [tf.TensorSpec(shape, tf.uint8, "pixels")])
    if bands.has_levels:
        functions["values"] = (from_values, [tf.TensorSpec(shape, tf.float32, "values")])
    return functions


def ask(
    folder: Path, images: Iterable[ImageFile], **others: tf.Tensor
) -> list[dict[str, np.ndarray]]:
    """A SavedModel's answer to each image: to its file if it can read that, or to its pixels."""
    served = tf.saved_model.load(str(folder))
    answers = []
    for image in images:
        data = archives.read_bytes(image.path)
        if data.startswith((_JPEG, _PNG)):
            answer = served.signatures["serving_default"](image_bytes=tf.constant([data]), **others)
        else:
            pixels = resize_file(image.decode(), image.height, image.width)
            answer = served.signatures["pixels"](pixels=tf.constant(pixels[None]), **others)
        answers.append({name: x.numpy() for name, x in answer.items()})
    return answers


def common_bands(bands_of_models: Iterable[Bands]) -> Bands:
    """What an export's members must agree on, since they share its input."""
    bands, *others = set(map(_for_export, bands_of_models))
    if others:
        raise InputError(
            "The members have different --bands, --white_level, --black_level or --stretch. "
            "Export each alone."
        )
    return bands


def _for_export(bands: Bands) -> Bands:
    if not bands.has_levels:
        return Bands(bands.numbers)
    return Bands(bands.numbers, bands.white, bands.black, bands.stretch)
