"""A trained run's networks, loaded for prediction and export."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import keras
import tensorflow as tf
from keras import ops

from tfcomp.core.arrays import Array
from tfcomp.images import decode
from tfcomp.images.originals import bands_of
from tfcomp.images.views import turn
from tfcomp.nets import inference, storage
from tfcomp.tasks.classify import network
from tfcomp.tasks.classify.model import ClassModel, Outputs


class Frame(NamedTuple):
    """All that resizing depends on."""

    height: int
    width: int
    aspect: str


class Predictor:
    """Every view goes through the trunk once, and then through each fold's tail."""

    def __init__(self, model: ClassModel, precision: str) -> None:
        self.size = model.image_size
        self.views = model.views
        self.multilabel = model.schema.multilabel
        self.bands = bands_of(model.run)
        self.frame = Frame(*self.size, self.bands.aspect)
        self.trunk = storage.load_trunk(model.run, precision)
        self.second = network.load_second(model.run, precision)
        self.tails = [
            storage.load(model.run.fold_path(fold) / "tail.npz", precision)
            for fold in model.served_folds
        ]

    @property
    def models(self) -> list[keras.Model]:
        return [model for model in (self.trunk, self.second, *self.tails) if model]

    @property
    def reads_sizes(self) -> bool:
        return "size" in self.tails[0].input

    @property
    def specs(self) -> tuple[tf.TensorSpec, tf.TensorSpec]:
        pixels = tf.TensorSpec((None, *self.size, self.bands.channels), tf.uint8)
        return pixels, tf.TensorSpec((None, 2), tf.float32)

    def forward(self, pixels: Array, sizes: Array | None) -> Outputs:
        """From the pixels at the network's size, and each image's original height and width."""
        batch = {"image": ops.concatenate([turn(pixels, view, ops) for view in range(self.views)])}
        if self.reads_sizes:  # not by `tile`, which LiteRT's converter drops
            batch["size"] = ops.concatenate([ops.log(sizes)] * self.views)
        if self.trunk:
            batch |= self.trunk(batch["image"], training=False)
        if self.second:
            features = self.second(pixels, training=False)
            batch["features_second"] = ops.concatenate([features] * self.views)
        outputs = [network.run_tail(tail, batch) for tail in self.tails]

        def by_view(x: Array) -> Array:
            return ops.reshape(ops.cast(x, "float32"), (self.views, -1, *x.shape[1:]))

        by_fold = [
            by_view(network.to_probabilities(one["logits"], self.multilabel)) for one in outputs
        ]
        return Outputs(
            by_view=ops.swapaxes(sum(by_fold) / len(by_fold), 0, 1),
            by_fold=ops.stack([ops.mean(one, axis=0) for one in by_fold], axis=1),
            codes=ops.stack([ops.mean(by_view(one["code"]), axis=0) for one in outputs], axis=1),
        )

    @cached_property
    def _traced(self) -> inference.Forward[tuple[Array, Array], Outputs]:
        return inference.Forward(lambda batch: self.forward(*batch), self.specs)

    @property
    def batch_size(self) -> int:
        return max(1, inference.batch_size(*self.size) // self.views)

    def __call__(self, paths: Sequence[Path]) -> Outputs:
        outputs = self._traced.in_batches(
            decode.load(paths, *self.size, self.bands), self.batch_size
        )
        inference.require_finite(outputs.by_view)
        return outputs
