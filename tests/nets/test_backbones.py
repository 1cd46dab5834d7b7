import json

import keras
import numpy as np
import pytest

from tfcomp.core.errors import InputError
from tfcomp.nets import backbones, catalogue, graph, storage, vgg_like
from tfcomp.nets.hardware import pick_precision
from tfcomp.nets.layers import Crop, Detectors, Patches, Pool
from tfcomp.nets.schedules import two_pass

RANDOM = np.random.default_rng(0)
PIXELS = RANDOM.integers(0, 256, (2, 64, 64, 3), np.uint8)


def with_statistics(model):
    """Fresh BatchNorm is the identity, which would hide mistakes in folding it."""
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.set_weights(
                [
                    RANDOM.uniform(0.6, 1, w.shape) if i in (0, 3) else RANDOM.normal(0, 0.3, w.shape)
                    for i, w in enumerate(layer.weights)
                ]
            )
    return model


def folded(backbone):
    known = {id(backbone.pixels): keras.Input((64, 64, 3), dtype="uint8")}
    graph.replay(graph.fold_batch_norm(backbone.steps, backbone.stages), known)
    return keras.Model(known[id(backbone.pixels)], known[id(backbone.stages[-1])])


def assert_close(ours, expected):
    assert np.std(expected) > 0
    np.testing.assert_allclose(ours, expected, atol=1e-4 * np.abs(expected).max())


def test_the_catalogue_is_all_of_keras_applications():
    assert set(catalogue.APPLICATIONS) == {name for name in dir(keras.applications) if name[0].isupper()}


@pytest.mark.parametrize(("name", "family"), [("ResNet50", "resnet"), ("MobileNet", "mobilenet")])
def test_local_weights_scaling_stages_folding_and_storage(name, family, tmp_path):
    original = with_statistics(
        getattr(keras.applications, name)(include_top=False, weights=None, input_shape=(64, 64, 3))
    )
    original.save_weights(tmp_path / "a.weights.h5")
    expected = original(getattr(keras.applications, family).preprocess_input(PIXELS.astype(np.float32)))
    backbone = backbones.build(catalogue.choose(name.lower(), str(tmp_path / "a.weights.h5")), (64, 64))
    assert [stage.shape[1] for stage in backbone.stages] == [32, 16, 8, 4, 2]
    model = folded(backbone)
    assert not any(isinstance(layer, keras.layers.BatchNormalization) for layer in model.layers)
    storage.save(model, tmp_path / "m.npz")
    assert_close(storage.load(tmp_path / "m.npz", "float32")(PIXELS), expected)


def test_the_imagenet_head_is_kept_at_any_size():
    assert backbones.build(catalogue.choose("MobileNet", "random"), (64, 64), with_top=True).stages[-1].shape == (
        None,
        1000,
    )


def test_a_hub_model_from_a_folder(tmp_path):
    import keras_hub

    original = with_statistics(keras_hub.models.ResNetBackbone([64], [3], [64, 16], [2, 2], [1, 2], "basic_block"))
    original.save_to_preset(str(tmp_path))
    (tmp_path / "image_converter.json").write_text(json.dumps({"config": {"scale": [0.01, 0.02, 0.03], "offset": -1}}))
    backbone = backbones.build(catalogue.choose(str(tmp_path), "auto"), (64, 64))
    assert_close(folded(backbone)(PIXELS), original(PIXELS * np.float32([0.01, 0.02, 0.03]) - 1))


def test_unfit_sizes_and_weights_are_named(tmp_path):
    with pytest.raises(InputError, match="--image_size"):
        backbones.build(catalogue.choose("Xception", "random"), (32, 32))
    (tmp_path / "a.weights.h5").write_text("no")
    with pytest.raises(InputError, match="Cannot load MobileNet"):
        backbones.build(catalogue.choose("MobileNet", str(tmp_path / "a.weights.h5")), (32, 32))


@pytest.mark.parametrize("count", [5, 6, 8])
def test_vgg_like(count):
    model = vgg_like.build((64, 64, 3), vgg_like.Options(count, filters=2, hidden_width=7, activation="leaky_relu"))
    assert sum(isinstance(layer, keras.layers.Conv2D) for layer in model.layers) == count
    assert model.output.shape == (None, 7)


def test_pooling_to_a_grid():
    x = np.arange(9, dtype=np.float32).reshape(1, 3, 3, 1)
    assert Pool(2)(x).numpy().tolist() == [[2, 3, 5, 6]]
    assert Patches(2)(x).numpy().tolist() == [[[0, 1, 3, 4], [2, 0, 5, 0], [6, 7, 0, 0], [8, 0, 0, 0]]]


def test_each_image_gets_its_own_crop():
    images = np.arange(200 * 20).reshape(200, 4, 5, 1)
    crops = Crop(2, 3)(images, training=True).numpy() - images[:, :1, :1]
    assert {crop.tobytes() for crop in crops} == {
        images[0, a : a + 2, b : b + 3].astype(crops.dtype).tobytes() for a in range(3) for b in range(3)
    }
    assert (Crop(2, 3)(images).numpy() == images[:, 1:3, 1:4]).all()


def test_detectors_see_standardised_features():
    x = RANDOM.normal(5, 3, (4, 6, 3)).astype(np.float32)
    layer = Detectors(2)
    layer.build(x.shape)
    layer.adapt(x)
    standard = (x - layer.mean.numpy()) * layer.scale.numpy()
    np.testing.assert_allclose([standard.mean((0, 1)), standard.std((0, 1))], [[0] * 3, [0.95] * 3], atol=0.02)
    found = np.maximum(standard @ layer.kernel.numpy(), 0)
    assert_close(layer(x), np.hstack([2 * found.mean(1), found.max(1) / 2]))


def test_precision_follows_the_oldest_device():
    cases = [([], False), ([], True), ([(6, 1)], True), ([(9, 0), (7, 5)], False), ([(8, 0)], False)]
    assert [pick_precision(*case) for case in cases] == [
        "float32",
        "mixed_bfloat16",
        "float32",
        "mixed_float16",
        "mixed_bfloat16",
    ]


def test_the_second_pass_is_fifty_times_slower():
    assert [two_pass(done, 2) for done in (0, 0.49, 0.51, 1)] == [1, 1, 0.02, 0.02]
