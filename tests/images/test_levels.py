import numpy as np
import pytest
import tifffile
from PIL import Image

from tfcomp import api
from tfcomp.core.errors import InputError
from tfcomp.images import decode, levels
from tfcomp.images.bands import Bands


def write(folder, ranges, suffix="png", dtype="uint16"):
    random = np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{number}.{suffix}" for number in range(len(ranges))]
    for path, (low, high) in zip(paths, ranges, strict=True):
        values = random.uniform(low, high, (24, 24)).astype(dtype)
        tifffile.imwrite(path, values, compression="lzw") if suffix == "tif" else Image.fromarray(
            values
        ).save(path)
    return paths


@pytest.mark.parametrize(
    ("low", "high", "suffix", "dtype"),
    [
        (0, 1023, "png", "uint16"),
        (0, 4095, "tif", "uint16"),
        (0, 65535, "png", "uint16"),
        (31_000, 31_400, "png", "uint16"),
        (-1000, 400, "tif", "int16"),
        (0, 0.3, "tif", "float32"),
    ],
)
def test_contrast_and_order_are_kept(tmp_path, low, high, suffix, dtype):
    middle = (low + high) / 2
    paths = write(tmp_path, [(low, middle), (middle, high)] * 3, suffix, dtype)
    bands = levels.fit(paths, Bands())
    dark, bright = (np.asarray(decode.decode(path, bands)) for path in paths[:2])
    assert min(np.ptp(dark), np.ptp(bright)) > 90
    assert dark.max() <= bright.min()


def test_saturated_pixels_do_not_set_the_scale(tmp_path):
    paths = write(tmp_path, [(0, 1023)] * 4)
    values = np.array(Image.open(paths[0]))
    values[:4] = 65535
    Image.fromarray(values).save(paths[0])
    assert levels.fit(paths, Bands()).white < 1200


def test_mixed_depths_are_asked_about(tmp_path):
    paths = write(tmp_path, [(0, 1023), (0, 65535)] * 3)
    with pytest.raises(InputError, match=r"--stretch.*--white_level=65535"):
        levels.fit(paths, Bands())
    bands = levels.fit(paths, Bands(stretch=True))
    assert [np.ptp(decode.decode(path, bands)) for path in paths] == [255] * 6


def test_levels_that_nothing_would_use_are_refused(tmp_path):
    paths = write(tmp_path, [(0, 255)], dtype="uint8")
    assert levels.fit(paths, Bands()) == Bands()
    with pytest.raises(InputError, match="--white_level is for images of more than 8 bits"):
        levels.fit(paths, Bands(white=4095))


def test_a_run_remembers_its_levels(data, tmp_path):
    write(tmp_path / "in/dark", [(560, 600)] * 12)
    write(tmp_path / "in/light", [(680, 720)] * 12)
    flags = {"images": tmp_path / "in", "test_images": None, "only_folds": "0", "recipe": "probe"}
    run = api.train(**data.classed | flags, run=tmp_path / "run")
    assert api.predict(run=run.path, images=tmp_path / "in", precision="float32").chosen[
        :, 1
    ].tolist() == [row >= 12 for row in range(24)]
    write(tmp_path / "deeper", [(30_000, 50_000)])
    with pytest.raises(InputError, match="same bit depth"):
        api.predict(run=run.path, images=tmp_path / "deeper")
