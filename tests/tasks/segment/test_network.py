"""The networks and their losses."""

import keras
import numpy as np
import pytest

from tfcomp.nets import catalogue
from tfcomp.nets.layers import Projection
from tfcomp.tasks.segment import losses, network, whitening
from tfcomp.tasks.segment.config import NetworkConfig


@pytest.mark.parametrize("backbone", ["InceptionV3", "MobileNetV3Small", "SEResNeXt50"])
def test_backbones_with_odd_maps_take_any_size(backbone):
    config = NetworkConfig(
        backbone=catalogue.choose(backbone, "random"),
        recipe="full",
        precision="float32",
        gate="none",
        encoder_stages=4,
        trained_stages=0,
        decoder_width=32,
        output_stride=1,
    )
    unet = network.build(config, classes=2).unet.model
    logits = network.logits_of(unet, {"image": np.zeros((1, 96, 160, 1), np.uint8)})
    assert logits.shape == (1, 96, 160, 2)


def test_losses_have_their_closed_forms():
    logits = np.zeros((1, 2, 2, 2), np.float32)
    masks = np.zeros((1, 2, 2, 2), np.float32)
    masks[0, 0, :, 0] = 1
    loss = losses.unet_losses(logits, masks, np.float32([3, 1]), dice_weight=2.0)[0]
    cross_entropy = 2 * np.log(2)
    dice = 0.5 + 0.15 * np.log(2)
    assert float(loss) == pytest.approx(3 * (cross_entropy + 2 * dice) + cross_entropy, 1e-3)


def test_the_pooled_dice_loss_counts_all_crops_together():
    logits = np.zeros((2, 2, 2, 1), np.float32)
    masks = np.zeros((2, 2, 2, 1), np.float32)
    masks[0, 0] = 1
    loss = losses.pooled_losses(logits, masks, np.float32([1]), dice_weight=1.0)
    np.testing.assert_allclose(loss, np.log(2) + 1 - 2 * 1 / (4 + 2), 1e-3)


def test_a_whitened_twin_starts_as_its_model_and_merges_into_it():
    random = np.random.default_rng(0)
    mixing = np.eye(3) + 1
    inputs = {"x": (random.normal(size=(8, 6, 6, 3)) @ mixing + 5).astype(np.float32)}
    x = keras.Input((None, None, 3), name="x")
    projection = Projection(4)
    model = keras.Model({"x": x}, projection(keras.layers.Conv2D(4, 3, padding="same")(x)))
    projection.adapt(random.normal(2, 3, (50, 4)))
    before = np.asarray(model(inputs))
    twin = whitening.twin(model)
    whitening.adapt(twin, inputs)
    np.testing.assert_allclose(twin(inputs), before, atol=1e-5)

    first, _ = whitening.layers_of(twin)
    white = inputs["x"].reshape(-1, 3) @ first.channel_basis.numpy()
    assert np.corrcoef(white.T)[0, 1] < 0.6 < np.corrcoef(inputs["x"].reshape(-1, 3).T)[0, 1]

    assert len(twin.trainable_weights) == 4
    for weight in twin.trainable_weights:
        weight.assign(random.normal(0, 0.1, weight.shape))
    trained = np.asarray(twin(inputs))
    for layer in whitening.layers_of(twin):
        layer.merge()
    assert np.abs(trained - before).max() > 0.1
    np.testing.assert_allclose(model(inputs), trained, atol=1e-4)


def test_unsure_pixels_cost_nothing():
    masks = np.zeros((1, 2, 2, 2), np.float32)  # one class, and the unsure pixels
    masks[0, 0, 0, 0] = 1
    masks[0, 1, 1, 1] = 1

    def loss(y, x, logit):
        logits = np.zeros((1, 2, 2, 1), np.float32)
        logits[0, y, x] = logit
        logits, sure = losses.without_unsure(logits, masks)
        return float(losses.unet_losses(logits, sure, np.float32([1]), dice_weight=1.0)[0])

    assert loss(1, 1, logit=5) == loss(1, 1, logit=0) < loss(0, 1, logit=5)
