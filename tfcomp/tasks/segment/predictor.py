"""From an image's pixels to its probabilities, in operations that a SavedModel can hold."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from tfcomp.images.views import turn
from tfcomp.nets import inference, storage
from tfcomp.runs.run import Run
from tfcomp.tasks.segment.config import InferenceConfig
from tfcomp.tasks.segment.losses import image_logits
from tfcomp.tasks.segment.maps import FLOOR, Maps
from tfcomp.tasks.segment.network import logits_of
from tfcomp.tasks.segment.preparation import GREY, standard_levels
from tfcomp.tasks.segment.settings import STRIDE


@dataclass(frozen=True)
class Views:
    """One image's flipped views, as the gate and the U-Net take them."""

    inputs: dict[str, tf.Tensor]  # the padded pixels, and the trunk's feature maps
    size: tf.Tensor  # the height and width without padding


@dataclass(frozen=True)
class Predictor:
    """The mean over flipped views and over the folds' networks."""

    trunk: keras.Model | None
    gates: Sequence[keras.Model]
    unets: Sequence[keras.Model]
    config: InferenceConfig

    @classmethod
    def load(cls, run: Run, folds: Sequence[int], config: InferenceConfig, precision: str) -> Self:
        def load_all(name: str) -> list[keras.Model]:
            return [storage.load(run.fold_path(fold) / name, precision) for fold in folds]

        gates = [] if run.identity["settings"]["gate"] == "none" else load_all("gate.npz")
        return cls(storage.load_trunk(run, precision), gates, load_all("unet.npz"), config)

    @property
    def classes(self) -> int:
        return self.unets[0].output.shape[-1]

    @property
    def variables(self) -> list[keras.Variable]:
        models = [model for model in (self.trunk, *self.gates, *self.unets) if model]
        return [variable for model in models for variable in model.variables]

    def views(self, pixels: tf.Tensor) -> Views:
        """From uint8 `(height, width, channels)` at the working size. The trunk runs only here."""
        size = tf.shape(pixels)[:2]
        if self.config.standardise:
            mean, variance = tf.nn.moments(tf.cast(tf.reshape(pixels, [-1]), tf.float64), [0])
            levels = standard_levels(mean, tf.sqrt(variance), tf.experimental.numpy)
            pixels = tf.gather(tf.cast(levels, tf.uint8), tf.cast(pixels, tf.int32))
        flipped = [turn(pixels[None], view, ops) for view in range(self.config.test_views)]
        # Padded after the flips, so that each view meets the grid of the strides in another way.
        padding = -size % STRIDE
        paddings = [[0, 0], [0, padding[0]], [0, padding[1]], [0, 0]]
        inputs = {"image": tf.pad(ops.concatenate(flipped), paddings, constant_values=GREY)}
        if self.trunk:
            inputs |= self.trunk(inputs["image"], training=False)
        return Views(inputs, size)

    def gate_probabilities(self, views: Views) -> tf.Tensor:
        """`(classes,)`."""
        if not self.gates:
            return tf.ones(self.classes)
        each = [ops.sigmoid(image_logits(logits_of(gate, views.inputs))) for gate in self.gates]
        probabilities = tf.broadcast_to(ops.mean(ops.concatenate(each), axis=0), [self.classes])
        if not self.config.rival_classes:
            return probabilities
        # A softmax over the classes and "no defect".
        odds = probabilities / (1.0001 - probabilities)
        return odds / (1 + tf.reduce_sum(odds))

    def pixel_probabilities(self, views: Views) -> tuple[tf.Tensor, tf.Tensor]:
        """The U-Net's `(height, width, classes)` as uint8, and whether all of them were finite."""
        count = self.config.test_views
        height, width = tf.unstack(views.size // self.config.output_stride)
        by_view: tf.Tensor = sum(
            ops.sigmoid(logits_of(unet, views.inputs))[:, :height, :width] for unet in self.unets
        )
        total = sum(turn(by_view[view : view + 1], view, ops)[0] for view in range(count))
        levels = tf.round(total * (255 / (count * len(self.unets))))
        finite = tf.math.is_finite(tf.reduce_sum(levels))
        return tf.cast(tf.where(levels > FLOOR, levels, 0), tf.uint8), finite

    def compile(
        self, gate_thresholds: Sequence[float] = ()
    ) -> Callable[[Iterable[np.ndarray]], Iterator[Maps]]:
        """A function from images to maps. An image that is below all thresholds skips the U-Net."""

        def blank() -> tuple[tf.Tensor, tf.Tensor]:
            return tf.zeros((1, 1, self.classes), tf.uint8), tf.constant(True)

        def forward(pixels: tf.Tensor) -> tuple[tf.Tensor, tuple[tf.Tensor, tf.Tensor]]:
            views = self.views(pixels)
            gate = self.gate_probabilities(views)
            if not gate_thresholds:
                return gate, self.pixel_probabilities(views)
            passed = tf.reduce_any(gate >= gate_thresholds)
            return gate, tf.cond(passed, lambda: self.pixel_probabilities(views), blank)

        spec = tf.TensorSpec((None, None, None), tf.uint8)
        traced = tf.function(forward, autograph=False).get_concrete_function(spec)

        def predict(pixels: np.ndarray) -> Maps:
            gate, (levels, finite) = traced(tf.constant(pixels))
            inference.require_finite(gate.numpy() if finite.numpy() else np.nan)
            planes = np.ascontiguousarray(levels.numpy().transpose(2, 0, 1))
            marked = {class_id: plane for class_id, plane in enumerate(planes) if plane.any()}
            return Maps(gate.numpy(), marked)

        return lambda images: inference.overlapped(predict, images)
