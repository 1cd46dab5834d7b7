import inspect
import json
import subprocess
import sys

import keras
import numpy as np
import pytest

from tfcomp.core.errors import InputError
from tfcomp.nets import backbones, catalogue, graph, storage, transformer
from tfcomp.nets.backbones import Backbone, Scaling, applications, timm_weights
from tfcomp.nets.backbones.se_resnext import SEResNeXt50
from tfcomp.nets.backbones.vgg_like import VggLike
from tfcomp.nets.layers import Crop, Detectors, Patches, Pool, Variances

RANDOM = np.random.default_rng(0)
PIXELS = RANDOM.integers(0, 256, (2, 64, 64, 3), np.uint8)


def with_statistics(model):
    """Fresh BatchNorm is the identity, which would hide mistakes in folding it."""
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.set_weights(
                [
                    RANDOM.uniform(0.6, 1, w.shape)
                    if i in (0, 3)
                    else RANDOM.normal(0, 0.3, w.shape)
                    for i, w in enumerate(layer.weights)
                ]
            )
    return model


def folded(backbone):
    known = {id(backbone.pixels): keras.Input((64, 64, 3), dtype="uint8")}
    graph.replay(backbone.folded().steps, known)
    return keras.Model(known[id(backbone.pixels)], known[id(backbone.stages[-1])])


def assert_close(ours, expected):
    assert np.std(expected) > 0
    np.testing.assert_allclose(ours, expected, atol=1e-4 * np.abs(expected).max())


def test_the_catalogue_is_all_of_keras_applications():
    names = {name for name in dir(keras.applications) if name[0].isupper()}
    assert {backbone.name for backbone in applications.ALL} == names


@pytest.mark.parametrize("backbone", applications.ALL, ids=lambda backbone: backbone.name)
def test_an_application_has_its_own_preprocessing_and_least_size(backbone):
    construct = getattr(keras.applications, backbone.name)
    expected = inspect.getmodule(construct).preprocess_input(PIXELS.astype(float))
    scaling = backbone.scaling()
    pixels = PIXELS[..., ::-1] if scaling.bgr else PIXELS
    np.testing.assert_allclose(pixels * scaling.scale + scaling.offset, expected, atol=1e-4)
    side = backbone.min_side
    with pytest.raises(ValueError, match=f"at least {side}x{side}"):
        construct(weights=None, include_top=False, input_shape=(side - 1, side - 1, 3))


def test_choosing_and_checking_needs_no_tensorflow():
    program = (
        "import sys; from tfcomp.nets import catalogue\n"
        "for name in [catalogue.DEFAULT, *(one.name for one in catalogue.BACKBONES)]:\n"
        "    assert catalogue.choose(name).fine_tuning_rate\n"
        "for one in catalogue.BACKBONES: one.check_size((96, 96))\n"
        "assert not {'tensorflow', 'keras'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("name", "weights", "rate"),
    [
        ("vgg16", "auto", 5e-5),
        ("VGG16", "none", 1e-3),
        ("resnet50", "auto", 1e-3),
        ("google/vit-base", "auto", 5e-5),
    ],
)
def test_pretrained_networks_without_batch_norm_get_a_low_rate(name, weights, rate):
    assert catalogue.choose(name, weights).fine_tuning_rate == rate


class Nested(Backbone):
    """A backbone as a developer would add one, with models inside its model."""

    def scaling(self):
        return Scaling([0.01] * 3, [0.0] * 3)

    def model(self, size, with_top):
        def stage(width):
            return [keras.layers.Conv2D(width, 3, 2, "same"), keras.layers.BatchNormalization()]

        first = keras.Sequential([keras.Input((*size, 3)), *stage(4), *stage(5)])
        second = keras.Sequential([keras.Input(first.outputs[0].shape[1:]), *stage(6)])
        inner = keras.Model(second.inputs[0], second.outputs[0])
        images = keras.Input((*size, 3))
        model = keras.Model(images, inner(first(images)) * 2)
        model.compile("adam")
        return model


def test_a_new_backbone_is_a_class_and_a_table_entry(monkeypatch):
    monkeypatch.setattr(catalogue, "BACKBONES", (Nested("Nested", "random"),))
    backbone = catalogue.choose("nested")
    keras.utils.set_random_seed(0)
    expected = backbone.model((64, 64), False)(PIXELS * np.float32(0.01))
    keras.utils.set_random_seed(0)
    built = backbones.build(backbone, (64, 64))
    assert [stage.shape[1:] for stage in built.stages] == [(32, 32, 4), (16, 16, 5), (8, 8, 6)]
    assert_close(folded(built)(PIXELS), expected)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_transformer_is_cut_between_its_blocks():
    import keras_hub

    original = keras_hub.models.DINOV2Backbone(
        patch_size=16,
        num_layers=6,
        hidden_dim=8,
        num_heads=2,
        intermediate_dim=8,
        image_shape=(64, 64, 3),
    )
    original.set_weights([RANDOM.normal(0, 0.5, weight.shape) for weight in original.weights])
    for backbone in (transformer.with_fused_blocks(original), original):
        images = keras.Input((64, 64, 3))
        steps = graph.trace(backbone, images)
        assert len(graph.find_stage_ends(steps)) == 6
        model = keras.Model(images, steps[-1].output)
        assert_close(model(PIXELS / 255), original({"images": PIXELS / 255}))

    # The dense layers lie inside its blocks, where only a private method of Keras finds them.
    dense = [layer for layer in graph.nested_layers(model) if isinstance(layer, keras.layers.Dense)]
    storage.set_precision(model, "mixed_bfloat16")
    assert {layer.compute_dtype for layer in dense} == {"bfloat16"}


def test_the_unregistered_layers_of_applications_are_stored(tmp_path):
    from keras.src.applications import convnext, inception_resnet_v2

    images = keras.Input((64, 64, 3))
    x = convnext.StochasticDepth(0.1)(convnext.LayerScale(0.5, 3)(images))
    model = keras.Model(images, inception_resnet_v2.CustomScaleLayer(0.1)([images, x]))
    storage.save(model, tmp_path / "m.npz")
    assert_close(storage.load(tmp_path / "m.npz", "float32")(PIXELS), model(PIXELS))


@pytest.mark.parametrize(
    ("keras_name", "timm_name"),
    [
        ("conv1_bn", "features.norm0"),
        ("conv4_block12_0_bn", "features.denseblock3.denselayer12.norm1"),
        ("conv2_block1_2_conv", "features.denseblock1.denselayer1.conv2"),
        ("pool3_conv", "features.transition2.conv"),
    ],
)
def test_a_densenets_layers_have_timms_names(keras_name, timm_name):
    assert timm_weights.densenet_name(keras_name) == timm_name


def test_only_a_backbone_that_timm_has_takes_weights_from_the_hub():
    address = "hf://timm/densenet121.ra_in1k"
    backbone = catalogue.choose("DenseNet121", address)
    assert (backbone.weights, backbone.pretrained, backbone.local) == (address, True, None)
    with pytest.raises(InputError, match="cannot take weights from the hub"):
        catalogue.choose("ResNet50", address)


def test_se_resnext_has_five_stages_and_names_bad_weights(tmp_path):
    built = backbones.build(SEResNeXt50(weights="random"), (64, 64))
    assert [stage.shape[3] for stage in built.stages] == [64, 256, 512, 1024, 2048]
    (tmp_path / "bad").write_text("no")
    with pytest.raises(InputError, match="Cannot load SEResNeXt50"):
        backbones.build(catalogue.choose("seresnext50", str(tmp_path / "bad")), (64, 64))


@pytest.mark.parametrize(("name", "family"), [("ResNet50", "resnet"), ("MobileNet", "mobilenet")])
def test_local_weights_scaling_stages_folding_and_storage(name, family, tmp_path):
    original = with_statistics(
        getattr(keras.applications, name)(include_top=False, weights=None, input_shape=(64, 64, 3))
    )
    original.save_weights(tmp_path / "a.weights.h5")
    expected = original(
        getattr(keras.applications, family).preprocess_input(PIXELS.astype(np.float32))
    )
    backbone = backbones.build(
        catalogue.choose(name.lower(), str(tmp_path / "a.weights.h5")), (64, 64)
    )
    assert [stage.shape[1] for stage in backbone.stages] == [32, 16, 8, 4, 2]
    model = folded(backbone)
    assert not any(isinstance(layer, keras.layers.BatchNormalization) for layer in model.layers)
    storage.save(model, tmp_path / "m.npz")
    assert_close(storage.load(tmp_path / "m.npz", "float32")(PIXELS), expected)

    shorter = backbone.without_last(1.5)
    assert shorter.ends[:3] == backbone.ends[:3]
    assert backbone.ends[2] < shorter.ends[3] == len(shorter.steps) < backbone.ends[3]
    assert np.min(folded(shorter)(PIXELS)) == 0  # it ends after an activation


def test_the_imagenet_head_is_kept_at_any_size():
    built = backbones.build(catalogue.choose("MobileNet", "random"), (64, 64), with_top=True)
    assert built.stages[-1].shape == (None, 1000)


def test_a_hub_model_from_a_folder(tmp_path):
    import keras_hub

    original = with_statistics(
        keras_hub.models.ResNetBackbone([64], [3], [64, 16], [2, 2], [1, 2], "basic_block")
    )
    original.save_to_preset(str(tmp_path))
    (tmp_path / "image_converter.json").write_text(
        json.dumps({"config": {"scale": [0.01, 0.02, 0.03], "offset": -1}})
    )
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
    backbone = VggLike(convolutions=count, filters=2, hidden_width=7, activation="leaky_relu")
    model = backbone.model((64, 64), with_top=False)
    assert sum(isinstance(layer, keras.layers.Conv2D) for layer in model.layers) == count
    assert model.output.shape == (None, 7)


def test_pooling_to_a_grid():
    x = np.arange(9, dtype=np.float32).reshape(1, 3, 3, 1)
    assert Pool(2)(x).numpy().tolist() == [[2, 3, 5, 6]]
    assert Patches(2)(x).numpy().tolist() == [
        [[0, 1, 3, 4], [2, 0, 5, 0], [6, 7, 0, 0], [8, 0, 0, 0]]
    ]


def test_each_image_gets_its_own_crop():
    images = np.arange(200 * 20).reshape(200, 4, 5, 1)
    crops = Crop(2, 3)(images, training=True).numpy() - images[:, :1, :1]
    assert {crop.tobytes() for crop in crops} == {
        images[0, a : a + 2, b : b + 3].astype(crops.dtype).tobytes()
        for a in range(3)
        for b in range(3)
    }
    assert (Crop(2, 3)(images).numpy() == images[:, 1:3, 1:4]).all()


def test_detectors_see_standardised_features():
    x = RANDOM.normal(5, 3, (4, 6, 3)).astype(np.float32)
    layer = Detectors(2)
    layer.build(x.shape)
    layer.adapt(x)
    standard = (x - layer.mean.numpy()) * layer.scale.numpy()
    np.testing.assert_allclose(
        [standard.mean((0, 1)), standard.std((0, 1))], [[0] * 3, [0.95] * 3], atol=0.02
    )
    found = np.maximum(standard @ layer.kernel.numpy(), 0)
    assert_close(layer(x), np.hstack([2 * found.mean(1), found.max(1) / 2]))


def test_a_vit_has_keras_hubs_features_at_its_own_size_and_takes_others(tmp_path):
    import keras_hub

    original = keras_hub.models.ViTBackbone((64, 64, 3), 16, 6, 2, 8, 8)
    embedding = original.get_layer("vit_patching_and_embedding").position_embedding
    lines = np.repeat([-1, 0, 0, 0, 0, *np.repeat([1, 2, 3], 4)], 8).reshape(17, 8)
    embedding.set_weights([lines + RANDOM.normal(0, 0.01, lines.shape)])
    original.save_to_preset(str(tmp_path))
    (tmp_path / "image_converter.json").write_text(json.dumps({"config": {"scale": 0.01}}))
    vit = catalogue.choose(str(tmp_path))
    backbone = backbones.build(vit, (64, 64))
    assert len(backbone.stages) == 6
    storage.save(folded(backbone), tmp_path / "m.npz")
    stored = storage.load(tmp_path / "m.npz", "float32")
    assert_close(stored(PIXELS), original(PIXELS * np.float32(0.01)))

    smaller = vit.model((32, 32), False).get_layer("vit_patching_and_embedding")
    positions = smaller.position_embedding.get_weights()[0]
    np.testing.assert_allclose(positions[:, 0], [-1, 0.5, 0.5, 2.5, 2.5], atol=0.1)


@pytest.mark.parametrize("precision", ["float32", "mixed_float16"])
def test_variances_are_those_of_the_patches_covariance(precision):
    tokens = 1000 * np.random.default_rng(0).normal(1, np.arange(1, 6), (2, 13, 5))
    of_tokens = Variances(7, dtype=precision)(tokens)
    layer = Variances(7, dtype=precision)
    of_maps = layer(tokens[:, 1:].reshape(2, 3, 4, 5))
    directions = layer.get_weights()[0]
    for patches, *found in zip(tokens[:, 1:], of_tokens, of_maps, strict=True):
        covariance = np.cov(patches.T)
        expected = np.diag(directions.T @ covariance @ directions) / covariance.diagonal().mean()
        np.testing.assert_allclose(found, [expected] * 2, rtol=5e-3)
