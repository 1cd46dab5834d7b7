from dataclasses import replace

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from tfcomp import api
from tfcomp.nets.backbones.vgg_like import VggLike
from tfcomp.tasks.classify import network
from tfcomp.tasks.classify.config import NetworkConfig


@pytest.mark.parametrize(("recipe", "trained_stages"), [("full", 0), ("fast", 2)])
def test_each_group_of_bands_gets_the_features_of_an_image_of_its_own(recipe, trained_stages):
    rgb = NetworkConfig(
        backbone=VggLike(convolutions=4, filters=2, hidden_layers=1, hidden_width=8),
        recipe=recipe,
        image_size=(32, 32),
        crop_size=(32, 32),
        trained_stages=trained_stages,
    )

    def codes(config, pixels):
        keras.utils.set_random_seed(0)
        built = network.build(config, classes=2)
        batch = built.trunk(pixels) if built.trunk else {"image": pixels}
        return network.run_tail(built.tail, batch)["code"].numpy()

    pixels = np.random.default_rng(0).integers(0, 256, (3, 32, 32, 4), np.uint8)
    expected = np.hstack([codes(rgb, pixels[..., start : start + 3])[:, -8:] for start in (0, 1)])
    assert expected.std() > 0
    np.testing.assert_allclose(
        codes(replace(rgb, channels=4), pixels)[:, -16:], expected, atol=1e-4
    )


def test_a_frozen_backbone_learns_from_the_fifth_band(data, tmp_path):
    images = np.random.default_rng(0).integers(0, 120, (40, 16, 16, 5), np.uint8)
    images[1::2, ..., 4] += 110
    for number, image in enumerate(images):
        folder = tmp_path / "images" / "ab"[number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{number}.npy", image)
    folders = {"images": tmp_path / "images", "test_images": tmp_path / "images"}
    flags = {"bands": "all", "recipe": "probe", "orientations": 1, "only_folds": [0]}
    run = api.train(**data.classed | folders | flags, run=tmp_path / "run")
    assert run.metrics["scores"]["accuracy"] == 1

    api.export(run=run.path, output=tmp_path / "export", precision="float32")
    exported = tf.saved_model.load(str(tmp_path / "export"))
    served = exported.pixels(images[:2])
    stored = pd.read_parquet(run.path / "test.parquet").set_index("id").loc[["0", "1"]]
    np.testing.assert_allclose(served["probabilities"], stored, atol=1e-4)
