"""`decode`, and its twin in TensorFlow operations, against known pixels and each other."""

import imagecodecs
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tfcomp.core.errors import InputError
from tfcomp.images import decode, in_graph
from tfcomp.images.bands import Bands
from tfcomp.images.views import turn

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 20, 3), np.uint8)


def both(path, bands=decode.PLAIN):
    ours = np.asarray(decode.decode(path, bands).convert("RGB"))
    np.testing.assert_array_equal(in_graph.decode(tf.constant(path.read_bytes()), bands), ours)
    header = decode.inspect(path, bands)
    assert (header.height, header.width) == ours.shape[:2]
    return ours


def test_views_are_the_eight_symmetries():
    square = PIXELS[:, :12]
    expected = {np.rot90(x, k).tobytes() for x in (square, square[:, ::-1]) for k in range(4)}
    assert {turn(square[None], view)[0].tobytes() for view in range(8)} == expected
    assert (turn(PIXELS[None], 1)[0] == np.fliplr(PIXELS)).all()
    assert all(turn(PIXELS[None], view).shape[1:] == PIXELS.shape for view in range(4))


@pytest.mark.parametrize("marker", [True, False])
def test_four_channel_jpegs_are_not_black(tmp_path, marker):
    path = tmp_path / "chip.jpg"
    Image.new("RGB", (16, 16), (40, 120, 200)).convert("CMYK").save(path, quality=100)
    if not marker:
        data = path.read_bytes()
        start = data.index(b"\xff\xee")
        path.write_bytes(data[:start] + data[start + 16 :])
        assert tf.io.decode_jpeg(path.read_bytes(), 3).numpy().max() == 0  # the trap
    np.testing.assert_allclose(both(path)[5, 5], (40, 120, 200), atol=2)


@pytest.mark.parametrize("mode", ["RGB", "L", "P", "1"])
def test_modes(tmp_path, mode):
    image = Image.fromarray(PIXELS).convert(mode)
    image.save(tmp_path / "a.jpg", "PNG")
    assert (both(tmp_path / "a.jpg") == np.asarray(image.convert("RGB"))).all()


@pytest.mark.parametrize("mode", ["P", "L"])
def test_one_transparent_colour(tmp_path, mode):
    image = Image.fromarray(PIXELS).convert(mode)
    image.save(tmp_path / "a.png", transparency=image.getpixel((0, 0)))
    assert both(tmp_path / "a.png")[0, 0].tolist() == [255] * 3


def test_sixteen_bits_are_scaled(tmp_path):
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save(tmp_path / "a.png")
    assert (both(tmp_path / "a.png") == PIXELS[..., :1]).all()


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("bands", [Bands(white=3255, black=3000), Bands(stretch=True)])
def test_levels_reach_the_lower_byte_of_any_png(tmp_path, channels, bands):
    colour = PIXELS[..., : 1 if channels < 3 else 3].copy()
    colour[0, :2] = [[0], [255]]
    values = np.dstack(
        [colour.astype(np.uint16) + 3000, np.full((12, 20, 1 - channels % 2), 65535, np.uint16)]
    )
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(values))
    assert (both(tmp_path / "a.png", bands) == colour).all()
    Image.fromarray(PIXELS).save(tmp_path / "b.png")
    assert (both(tmp_path / "b.png", bands) == PIXELS).all()


def test_a_white_level_for_eight_bits(tmp_path):
    Image.fromarray(PIXELS // 4).save(tmp_path / "a.png")
    assert (both(tmp_path / "a.png", Bands(white=63.75, black=0)) == PIXELS // 4 * 4).all()


def test_a_large_colour_profile(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.png", icc_profile=bytes(range(256)) * 6000)
    assert (both(tmp_path / "a.png") == PIXELS).all()


def test_black_on_transparent_stays_visible(tmp_path):
    Image.fromarray(np.dstack([0 * PIXELS, PIXELS[..., 0]])).save(tmp_path / "a.png")
    assert (both(tmp_path / "a.png") == 255 - PIXELS[..., :1]).all()


@pytest.mark.parametrize("endian", "<>")
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(tmp_path, orientation, endian):
    exif = Image.Exif()
    exif.endian, exif[274] = endian, orientation
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg", exif=exif)
    assert both(tmp_path / "a.jpg").shape == ((20, 12, 3) if orientation > 4 else (12, 20, 3))


@given(st.tuples(*[st.integers(1, 70)] * 4))
def test_resizing_in_the_graph_is_pillows(sides):
    pixels = np.random.default_rng(0).integers(0, 256, (*sides[:2], 3), np.uint8)
    np.testing.assert_array_equal(
        in_graph.resize(pixels, *sides[2:]), decode.resize(Image.fromarray(pixels), *sides[2:])
    )


def test_the_graph_refuses_what_it_cannot_read():
    with pytest.raises(tf.errors.InvalidArgumentError, match="JPEG or PNG"):
        tf.function(in_graph.decode)(tf.constant(b"BM not this"), decode.PLAIN)


def test_all_bad_files_are_named_together(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "good.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "good.png").read_bytes()[:300])
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "notes.txt").touch()
    (tmp_path / "._good.png").touch()
    assert decode.list_images(tmp_path) == ["cut.png", "empty.jpg", "good.png"]
    with (
        pytest.raises(InputError, match=r"cut.png: .*truncated.*\n.*empty.jpg: not a JPEG[^\n]*$"),
        decode.naming_all(decode.PLAIN, tmp_path),
    ):
        decode.survey([tmp_path / "empty.jpg"])


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.gif"])
@pytest.mark.parametrize("kept", [0.3, 0.6, 0.9])
def test_a_download_that_stopped_among_zeros_is_named(tmp_path, name, kept):
    path = tmp_path / name
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (90, 90), np.uint8)).save(path)
    data = path.read_bytes()
    path.write_bytes(data + bytes(500))  # padding after a whole file is harmless
    decode.check_all([path])
    path.write_bytes(data[: int(kept * len(data))].ljust(len(data), b"\0"))
    with pytest.raises(InputError, match=name):
        decode.check_all([path])


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.bmp", "a.tif"])
@pytest.mark.parametrize("lossless", [True, False])
def test_black_images_are_not_taken_for_damage(tmp_path, name, lossless):
    pixels = np.zeros((1500, 1500, 3), np.uint8)
    pixels[:12, :20] = PIXELS
    Image.fromarray(pixels).save(tmp_path / name, lossless=lossless, optimize=lossless)
    assert decode.decode(tmp_path / name).getpixel((900, 900)) == (0, 0, 0)


def test_images_that_cannot_be_read_are_not_taken_for_stray_files(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.jfif")
    for name in ("a.heic", "b.HEIC"):  # the first has been converted
        (tmp_path / name).write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(InputError, match=r"them:\n.*b.HEIC: not a JPEG"):
        decode.check_all([tmp_path / name for name in decode.list_images(tmp_path)])
