import shutil

import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tfcomp import api
from tfcomp.images import decode, in_graph, originals
from tfcomp.images.bands import Bands
from tfcomp.images.records import shard_images

PIXELS = np.random.default_rng(0).integers(1, 256, (12, 20, 3), np.uint8)


def test_padding_and_cropping_keep_the_middle():
    image = Image.fromarray(PIXELS)
    padded = decode.resize(image, 20, 20, aspect="pad")
    assert (padded == np.pad(PIXELS, [(4, 4), (0, 0), (0, 0)])).all()
    assert (decode.resize(image, 12, 12, aspect="crop") == PIXELS[:, 4:16]).all()
    halved = decode.resize(image, 6, 30, aspect="pad")
    assert (halved[:, 10:20] == decode.resize(image, 6, 10)).all()
    assert np.count_nonzero(halved) == 6 * 10 * 3


@given(st.tuples(*[st.integers(1, 70)] * 4), st.sampled_from(["pad", "crop"]), st.integers(3, 5))
def test_the_graph_agrees_to_the_pixel(sides, aspect, channels):
    pixels = np.random.default_rng(0).integers(0, 256, (*sides[:2], channels), np.uint8)
    image = Image.fromarray(pixels) if channels == 3 else decode.Multiband(pixels)
    expected = decode.resize(image, *sides[2:], aspect=aspect)
    np.testing.assert_array_equal(in_graph.resize(pixels, *sides[2:], aspect), expected)


def test_each_aspect_has_its_own_records(tmp_path):
    Image.fromarray(PIXELS).save(path := tmp_path / "a.png")
    for aspect in ("stretch", "pad", "crop"):
        bands = Bands(aspect=aspect)
        records, _ = shard_images(tmp_path, decode.survey([path], bands), (8, 8), 1)
        expected = decode.resize(Image.fromarray(PIXELS), 8, 8, aspect=aspect)
        assert expected.tobytes() in records.shard(0, 0).read_bytes()
        assert (decode.load([path], 8, 8, bands)[0] == expected).all()


def test_a_padded_run_from_a_zip_predicts_and_exports_alike(data, tmp_path):
    archive = shutil.make_archive(tmp_path / "data", "zip", data.home, "folders")
    images = f"{archive}/folders"
    flags = {"images": images, "test_images": None, "only_folds": "0", "aspect": "pad"}
    run = api.train(**data.classed | flags, recipe="probe", orientations=1, run=tmp_path / "run")
    result = api.predict(run=run.path, images=f"{images}/red", precision="float32")
    assert result.chosen[:, result.classes.index("red")].mean() > 0.9
    assert originals.finder(run)("2").size == Image.open(data.home / "folders/red/2.jpg").size
    api.export(run=run.path, output=tmp_path / "model", precision="float32")
    files = [(data.home / f"folders/red/{name}.jpg").read_bytes() for name in result.ids]
    model = tf.saved_model.load(tmp_path / "model")
    served = model.serve(files)["probabilities"]
    np.testing.assert_allclose(np.log(served), np.log(result.probabilities), atol=1e-3)
