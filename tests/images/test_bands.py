"""Images of more than three bands."""

import numpy as np
import pytest
import tifffile
from PIL import Image

from tfcomp import api
from tfcomp.core.errors import InputError
from tfcomp.images import decode, in_graph, levels, pipeline, thumbnails
from tfcomp.images.bands import Bands
from tfcomp.images.records import shard_images
from tfcomp.images.views import turn

VALUES = np.random.default_rng(0).integers(0, 256, (16, 16, 5), np.uint8)
ALL = Bands(every=True)


def write(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, values, photometric="minisblack", planarconfig="contig")
    return path


@pytest.mark.parametrize("store_views", [True, False])
def test_records_hold_every_band_in_every_view(tmp_path, store_views):
    paths = [write(tmp_path / "a.tif", VALUES)]
    bands = levels.fit(paths, ALL)
    assert bands == Bands((1, 2, 3, 4, 5))
    records, _ = shard_images(tmp_path, decode.survey(paths, bands), (16, 16), 8, store_views)
    (batch,) = pipeline.ordered_batches(records, np.ones(1, bool), range(8), 8)
    np.testing.assert_array_equal(batch["image"], [turn(VALUES[None], v)[0] for v in range(8)])
    assert (decode.load(paths, 16, 16, Bands((5, 1, 2, 3)))[0] == VALUES[..., [4, 0, 1, 2]]).all()
    assert (decode.load(paths, 16, 16, Bands((5, 1)))[0] == VALUES[..., [4, 0, 0]]).all()
    assert (np.asarray(decode.decode(paths[0], bands).convert("RGB")) == VALUES[..., :3]).all()


def test_images_that_differ_in_the_last_band_are_not_copies(tmp_path):
    other = np.dstack([VALUES[..., :4], 255 - VALUES[..., 4]])
    paths = [write(tmp_path / "a.tif", VALUES), write(tmp_path / "b.tif", other)]
    small = thumbnails.read(decode.survey(paths, levels.fit(paths, ALL)))
    assert small.digests[0] != small.digests[1]
    assert (small.pixels[0] != small.pixels[1]).any()


def test_files_with_other_bands_are_refused(tmp_path):
    paths = [write(tmp_path / "a.tif", VALUES), write(tmp_path / "b.tif", VALUES[..., :4])]
    with pytest.raises(InputError, match=r"a.tif has 5 band.*b.tif has 4"):
        levels.fit(paths, ALL)
    Image.fromarray(VALUES[..., :3]).save(tmp_path / "c.png")
    with pytest.raises(InputError, match=r"c.png: it is an ordinary picture"):
        decode.survey([tmp_path / "c.png"], Bands((1, 2, 3, 4)))
    with pytest.raises(InputError, match="--bands is for TIFF"):
        levels.fit([tmp_path / "c.png"], Bands((3, 2, 1)))
    with pytest.raises(InputError, match="different --bands"):
        in_graph.signatures(print, [Bands((3, 2, 1)), Bands((4, 3, 2))])
    with pytest.raises(InputError, match="for masks, choose up to three"):
        api.train(images=tmp_path, masks=tmp_path, bands="all", run=tmp_path / "run")


def test_bands_in_different_units_are_asked_about(tmp_path):
    paths = [write(tmp_path / "a.tif", np.float32(VALUES * [9, 9, 9, 0.001, 9]))]
    with pytest.raises(InputError, match=r"Band 4 .*--stretch"):
        levels.fit(paths, ALL)
    image = decode.decode(paths[0], levels.fit(paths, Bands(every=True, stretch=True)))
    assert np.ptp(image.pixels, axis=(0, 1)).tolist() == [255] * 5


@pytest.mark.parametrize("numbers", [(1, 2, 3), (1, 2, 3, 4, 5)])
@pytest.mark.parametrize("how", [{"stretch": True}, {"black": -0.1, "white": 0.4}])
def test_an_export_scales_stored_values_as_training_does(tmp_path, numbers, how):
    values = np.float32(VALUES * [1, 2, 3, 1, 2] / 1000)[..., : len(numbers)]
    values[0, 0] = np.nan
    bands = Bands(numbers, **how)
    functions = in_graph.signatures(lambda items, read: read(items[0]), [bands])
    assert ("serve" in functions) == (len(numbers) == 3)
    expected = decode.load([write(tmp_path / "a.tif", values)], 16, 16, bands)[0][0]
    np.testing.assert_array_equal(functions["values"][0](values[None]), expected)
