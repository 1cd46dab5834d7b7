"""A trained run's networks, loaded for prediction and export."""

from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from tfcomp.images import decode
from tfcomp.images.originals import bands_of
from tfcomp.images.views import turn
from tfcomp.nets import inference, storage
from tfcomp.tasks.classify import network
from tfcomp.tasks.classify.model import ClassModel, Outputs


class Predictor:
    """Every view goes through the trunk once, and then through each fold's tail."""

    def __init__(self, model: ClassModel, precision: str) -> None:
        self.size = model.image_size
        self.views = model.views
        self.multilabel = model.schema.multilabel
        self.bands = bands_of(model.run)
        self.frame = (*self.size, self.bands.aspect)  # all that resizing depends on
        self.trunk = storage.load_trunk(model.run, precision)
        self.second = network.load_second(model.run, precision)
        self.tails = [
            storage.load(model.run.fold_path(fold) / "tail.npz", precision) for fold in model.folds
        ]
        signature = [
            tf.TensorSpec((None, *self.size, self.bands.channels), tf.uint8),
            tf.TensorSpec((None, 2), tf.float32),
        ]
        self.forward = tf.function(self._forward, input_signature=signature, autograph=False)

    @property
    def variables(self) -> list[keras.Variable]:
        models = filter(None, [self.trunk, self.second, *self.tails])
        return [variable for model in models for variable in model.variables]

    def _forward(self, pixels: tf.Tensor, sizes: tf.Tensor) -> Outputs:
        batch = {
            "image": ops.concatenate([turn(pixels, view, ops) for view in range(self.views)]),
            "size": ops.tile(ops.log(sizes), (self.views, 1)),
        }
        if self.trunk:
            batch |= self.trunk(batch["image"], training=False)
        if self.second:
            features = self.second(pixels, training=False)
            batch["features_second"] = ops.tile(features, (self.views, 1))
        outputs = [network.run_tail(tail, batch) for tail in self.tails]

        def by_view(x: tf.Tensor) -> tf.Tensor:
            return ops.reshape(ops.cast(x, "float32"), (self.views, -1, *x.shape[1:]))

        by_fold = [network.to_probabilities(one["logits"], self.multilabel) for one in outputs]
        branches = sum(by_fold) / len(by_fold)
        codes = ops.stack([ops.mean(by_view(output["code"]), axis=0) for output in outputs])
        return Outputs(ops.swapaxes(by_view(branches), 1, 2), codes)

    def __call__(self, paths: Sequence[Path]) -> Outputs:
        pixels, sizes = decode.load(paths, *self.size, self.bands)
        step = max(1, inference.batch_size(*self.size) // self.views)
        forward = self.forward.get_concrete_function()

        def run_batch(start: int) -> Outputs:
            return forward(pixels[start : start + step], sizes[start : start + step])

        parts = list(inference.overlapped(run_batch, range(0, len(paths), step)))
        inference.require_finite(*(part.branches for part in parts))
        branches = np.concatenate([part.branches for part in parts], axis=2)
        codes = np.concatenate([part.codes for part in parts], axis=1)
        return Outputs(branches, codes)
