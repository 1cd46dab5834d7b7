"""Augmenting batches of images in tf.data, with Keras's layers.

The random numbers follow from a seed and the step alone, so a resumed fit sees the same batches.
"""

from collections.abc import Collection

import keras
import tensorflow as tf
from keras import layers, ops

from tfcomp.nets.loop import Batch


class _StepSeeds(keras.random.SeedGenerator):
    """Seeds for one step. Keras's own generator is a variable, which tf.data would run ahead."""

    def __init__(self, seed: int, step: tf.Tensor) -> None:
        self._seed = tf.stack([tf.constant(seed, tf.int64), step])
        self._draws = 0

    def next(self, ordered: bool = True) -> tf.Tensor:
        self._draws += 1
        return tf.random.fold_in(self._seed, self._draws)


def _distortions(names: Collection[str], channels: int) -> list[keras.Layer]:
    chosen = []
    if "crop" in names:
        chosen += [layers.RandomTranslation(0.1, 0.1), layers.RandomZoom((-0.3, 0), (-0.3, 0))]
    if "colour" in names:
        chosen += [layers.RandomBrightness(0.1), layers.RandomContrast(0.2)]
        if channels == 3:
            chosen.append(layers.RandomSaturation((0.4, 0.6)))  # 0.5 changes nothing
    if "erasing" in names:
        chosen.append(layers.RandomErasing((0.5, 0.5), scale=(0.05, 0.4)))
    return chosen


def augmented(
    batches: tf.data.Dataset, names: Collection[str], seed: int, first_step: int
) -> tf.data.Dataset:
    """The batches of the steps from `first_step` on, with each `image` augmented.

    Under mixup and cutmix, a batch gains `partner`, the position of the image that each was mixed
    with, and `own_share`, how much of each is its own. With both, they take turns.
    """
    distortions = _distortions(names, batches.element_spec["image"].shape[-1])
    kinds = {"mixup": layers.MixUp, "cutmix": layers.CutMix}
    mixers = [kind() for name, kind in kinds.items() if name in names]

    @tf.autograph.experimental.do_not_convert
    def augment(step: tf.Tensor, batch: Batch) -> Batch:
        seeds = _StepSeeds(seed, step)
        images = ops.cast(batch["image"], "float32")
        for layer in distortions:
            drawn = layer.get_random_transformation(images, seed=seeds)
            images = layer.transform_images(images, drawn)
        changed = {"image": images}
        if mixers:
            changed = tf.cond(
                step % 2 == 0,
                lambda: _mixed(mixers[0], images, seeds),
                lambda: _mixed(mixers[-1], images, seeds),
            )
        pixels = ops.cast(ops.clip(ops.round(changed["image"]), 0, 255), "uint8")
        return batch | changed | {"image": tf.ensure_shape(pixels, batch["image"].shape)}

    return batches.enumerate(first_step).map(augment, num_parallel_calls=2, deterministic=True)


def _mixed(layer: keras.Layer, images: tf.Tensor, seeds: _StepSeeds) -> Batch:
    drawn = layer.get_random_transformation(images, seed=seeds)
    return {
        "image": layer.transform_images(images, drawn),
        "partner": ops.cast(drawn["permutation_order"], "int32"),
        "own_share": ops.reshape(drawn["mix_weight"], (-1,)),
    }
