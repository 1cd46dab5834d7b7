"""From an image's pixels to its gate probabilities and maps, in operations that a SavedModel can hold."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from tfcomp.images.views import turn
from tfcomp.nets import inference, storage
from tfcomp.tasks.segment import network
from tfcomp.tasks.segment.maps import FLOOR, Maps
from tfcomp.tasks.segment.model import Model
from tfcomp.tasks.segment.preparation import GREY, standard_levels
from tfcomp.tasks.segment.settings import LOOKS, STRIDE

_NAN = "The U-Net predicts NaN. Export it with --precision=float32."


@dataclass(frozen=True)
class Predictor:
    """The mean over flipped views and over fold models. Every view goes through the trunk once."""

    trunk: keras.Model | None
    gates: Sequence[keras.Model]
    unets: Sequence[keras.Model]
    test_views: int
    standardise: bool
    output_stride: int
    rival_classes: bool

    @classmethod
    def load(cls, model: Model, precision: str) -> "Predictor":
        def parts(name: str) -> list[keras.Model]:
            return [
                storage.load(model.run.fold_path(fold) / f"{name}.npz", precision)
                for fold in model.folds
            ]

        gates = [] if model.run.identity["settings"]["gate"] == "none" else parts("gate")
        looks = {name: model.description[name] for name in LOOKS}
        return cls(storage.load_trunk(model.run, precision), gates, parts("unet"), **looks)

    @property
    def variables(self) -> list[keras.Variable]:
        return [
            variable
            for model in (self.trunk, *self.gates, *self.unets)
            if model
            for variable in model.variables
        ]

    def look(self, pixels: tf.Tensor) -> tuple[tf.Tensor, Callable[[], tf.Tensor]]:
        """For uint8 pixels at the working size: the gate's `(classes,)`, and a function that runs the U-Net.

        That gives uint8 `(lines, columns, classes)`.
        """
        size, classes = tf.shape(pixels)[:2], self.unets[0].output.shape[-1]
        if self.standardise:
            mean, variance = tf.nn.moments(tf.cast(tf.reshape(pixels, [-1]), tf.float64), [0])
            levels = standard_levels(mean, tf.sqrt(variance), tf.experimental.numpy)
            pixels = tf.gather(tf.cast(levels, tf.uint8), tf.cast(pixels, tf.int32))
        lack = -size % STRIDE
        views = ops.concatenate([turn(pixels[None], view, ops) for view in range(self.test_views)])
        # Padded after the flips, so that each view meets the grid of the strides in another way.
        batch: dict[str, Any] = {
            "image": tf.pad(
                views, [[0, 0], [0, lack[0]], [0, lack[1]], [0, 0]], constant_values=GREY
            )
        }
        if self.trunk:
            batch |= self.trunk(batch["image"], training=False)
        answers = [
            ops.sigmoid(network.image_logits(network.run_part(gate, batch))) for gate in self.gates
        ]
        gate = (
            tf.broadcast_to(ops.mean(ops.concatenate(answers), axis=0), [classes])
            if answers
            else tf.ones(classes)
        )
        if self.rival_classes and answers:
            odds = gate / (1.0001 - gate)
            gate = odds / (1 + tf.reduce_sum(odds))

        def draw() -> tf.Tensor:
            lines, columns = tf.unstack(size // self.output_stride)
            maps: Any = sum(
                ops.sigmoid(network.run_part(unet, batch))[:, :lines, :columns]
                for unet in self.unets
            )
            total = sum(
                turn(maps[view : view + 1], view, ops)[0] for view in range(self.test_views)
            )
            levels = tf.round(total * (255 / (self.test_views * len(self.unets))))
            tf.debugging.assert_all_finite(levels, _NAN)
            return tf.cast(tf.where(levels > FLOOR, levels, 0), tf.uint8)

        return gate, draw

    def runner(
        self, thresholds: Sequence[float] | None = None
    ) -> Callable[[Iterable[np.ndarray]], Iterator[Maps]]:
        """A function from images to their maps. Those below every gate threshold skip the U-Net."""

        def forward(pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            gate, draw = self.look(pixels)
            if thresholds is None:
                return gate, draw()
            return gate, tf.cond(
                tf.reduce_any(gate >= thresholds),
                draw,
                lambda: tf.zeros((1, 1, len(thresholds)), tf.uint8),
            )

        traced = tf.function(forward, autograph=False).get_concrete_function(
            tf.TensorSpec((None, None, None), tf.uint8)
        )

        def one(pixels: np.ndarray) -> Maps:
            try:
                gate, planes = (x.numpy() for x in traced(tf.constant(pixels)))
            except tf.errors.InvalidArgumentError as error:
                if _NAN not in error.message:
                    raise
                gate = np.nan
            inference.require_finite(gate)
            planes = np.ascontiguousarray(planes.transpose(2, 0, 1))
            return Maps(gate, {kind: plane for kind, plane in enumerate(planes) if plane.any()})

        return lambda images: inference.overlapped(one, images)
