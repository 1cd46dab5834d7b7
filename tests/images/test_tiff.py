import numpy as np
import pytest
import tifffile
from PIL import Image

from tfcomp import api
from tfcomp.core.errors import InputError
from tfcomp.images import decode
from tfcomp.images.bands import Bands

LEVELS = np.random.default_rng(0).integers(0, 256, (6, 9, 4))


@pytest.mark.parametrize(
    ("values", "how"),
    [
        (LEVELS, {"photometric": "separated"}),
        (LEVELS, {"photometric": "rgb", "compression": "zlib"}),
        (LEVELS.transpose(2, 0, 1), {"photometric": "minisblack", "planarconfig": "separate"}),
        (LEVELS.transpose(2, 0, 1), {"photometric": "minisblack"}),  # a page a band
    ],
)
def test_bands_are_chosen_and_never_guessed(tmp_path, values, how):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, (16 * values).astype(np.uint16), **how)
    with pytest.raises(InputError, match="4 bands; choose"):
        decode.survey([path])
    with pytest.raises(InputError, match="asks for number 5"):
        decode.survey([path], Bands((5,)))
    assert (
        np.asarray(decode.decode(path, Bands((4, 2, 1), 16 * 255))) == LEVELS[..., [3, 1, 0]]
    ).all()
    (grey,) = decode.survey([path], Bands((3,), 16 * 255))
    assert (grey.height, grey.width, grey.grey) == (6, 9, True) and (
        np.asarray(grey.decode()) == LEVELS[..., 2]
    ).all()
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(InputError, match=r"a\.tif"):
        decode.check_all([path], Bands((3,)))


def test_floats_need_a_white_level_and_pictures_nothing(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.float32(LEVELS[..., 0] / 255))
    with pytest.raises(InputError, match="--white_level"):
        decode.survey([tmp_path / "a.tif"])
    assert (np.asarray(decode.decode(tmp_path / "a.tif", Bands(white=1))) == LEVELS[..., 0]).all()
    Image.new("RGBA", (3, 2), (9, 9, 9, 0)).save(tmp_path / "b.tif", compression="tiff_lzw")
    assert (np.asarray(decode.decode(tmp_path / "b.tif")) == 255).all()


def test_a_run_remembers_its_bands(data, tmp_path):
    for path in (data.home / "folders").rglob("*.jpg"):
        pixels = np.asarray(Image.open(path)).astype(np.uint16)
        (tmp_path / "in" / path.parent.name).mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(
            tmp_path / "in" / path.parent.name / f"{path.stem}.tif",
            np.dstack([0 * pixels, pixels]),
            planarconfig="contig",
            photometric="minisblack",
        )
    flags = {
        "images": tmp_path / "in",
        "test_images": None,
        "bands": "4,5,6",
        "white_level": 255,
        "only_folds": "0",
    }
    run = api.train(**data.classed | flags, recipe="probe", run=tmp_path / "run")
    result = api.predict(run=run.path, images=tmp_path / "in/red", precision="float32")
    assert result.chosen[:, result.classes.index("red")].mean() > 0.9
