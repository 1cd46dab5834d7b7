import numpy as np
import pytest
from PIL import Image

from tfcomp.core.errors import InputError
from tfcomp.images import decode, levels
from tfcomp.images.bands import Bands

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 20, 3), np.uint8)


def save(path, values):
    np.save(path, values)
    return path


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (PIXELS, PIXELS),
        (PIXELS.transpose(2, 0, 1), PIXELS),
        (PIXELS.transpose(2, 0, 1)[None], PIXELS),
        (np.asfortranarray(PIXELS), PIXELS),
        (PIXELS[..., 0], PIXELS[..., 0]),
        (PIXELS[None, ..., 0], PIXELS[..., 0]),
        (PIXELS[..., 0] > 99, 255 * (PIXELS[..., 0] > 99)),
    ],
)
def test_layouts(tmp_path, stored, expected):
    (file,) = decode.survey([save(tmp_path / "a.npy", stored)])
    assert (file.height, file.width) == (12, 20)
    np.testing.assert_array_equal(file.decode(), expected)


def test_an_unclear_band_axis_is_asked_about(tmp_path):
    path = save(tmp_path / "a.npy", np.zeros((10, 12, 14), np.uint8))
    with pytest.raises(InputError, match="--band_axis=first or --band_axis=last"):
        decode.survey([path], Bands((1,)))
    assert decode.decode(path, Bands((1,), axis="first")).size == (14, 12)
    assert decode.decode(path, Bands((1,), axis="last")).size == (12, 10)
    save(path, np.zeros((12, 12, 14), np.uint8))
    assert decode.decode(path, Bands((1,))).size == (12, 12)


@pytest.mark.parametrize("dtype", ["float16", ">f4", "float64", "int8", "int64"])
def test_other_numbers_get_levels(tmp_path, dtype):
    values = (PIXELS // 2 - 64.0).astype(dtype)
    path = save(tmp_path / "a.npy", values)
    with pytest.raises(InputError, match="no known range"):
        decode.survey([path])
    bands = levels.fit([path], Bands())
    expected = np.interp(values, (bands.black, bands.white), (0, 255))
    assert np.ptp(expected) > 190
    np.testing.assert_allclose(decode.decode(path, bands), expected, atol=0.501)


def test_new_images_on_another_scale_are_refused(tmp_path):
    fractions = [save(tmp_path / f"{name}.npy", PIXELS / 255) for name in "abc"]
    Image.fromarray(PIXELS).save(tmp_path / "d.png")
    with pytest.raises(InputError, match="same bit depth"):
        levels.check_fit([tmp_path / "d.png"], levels.fit(fractions, Bands()))
    whole = save(tmp_path / "e.npy", PIXELS.astype(float))
    with pytest.raises(InputError, match="same bit depth"):
        levels.check_fit(fractions, levels.fit([whole], Bands()))


def test_bad_arrays_are_named(tmp_path):
    save(tmp_path / "a.npy", np.array([[{}]]))
    save(tmp_path / "b.npy", np.zeros((5, 8, 8, 3), np.uint8))
    (tmp_path / "c.npy").write_bytes(save(tmp_path / "c.npy", PIXELS).read_bytes()[:-9])
    (tmp_path / "d.npy").touch()
    faults = r"(?s)a.npy: .*type object.*b.npy: .*each image alone.*c.npy: .*d.npy: not an array"
    with pytest.raises(InputError, match=faults):
        decode.check_all(list(tmp_path.iterdir()))


def test_one_bad_file_does_not_blame_the_floats_beside_it(tmp_path):
    save(tmp_path / "a.npy", PIXELS / 255)
    (tmp_path / "b.npy").touch()
    with pytest.raises(decode.BadImages) as error, decode.naming_all(Bands(), tmp_path):
        decode.survey([tmp_path / "b.npy"])
    assert len(error.value.faults) == 1


def test_a_few_arrays_among_pictures_are_not_images(tmp_path):
    for name in ("a", "b"):
        Image.fromarray(PIXELS).save(tmp_path / f"{name}.png")
    for name in ("a", "mean"):
        save(tmp_path / f"{name}.npy", PIXELS)
    assert decode.scan_folder(tmp_path) == (["a.png", "b.png"], ["a.npy", "mean.npy"])
