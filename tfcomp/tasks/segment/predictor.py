"""From an image's pixels to its probabilities, in operations that a SavedModel can hold."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import NamedTuple, Self

import cv2
import keras
import numpy as np
import tensorflow as tf
from keras import ops

from tfcomp.core.arrays import Array
from tfcomp.images.views import turn
from tfcomp.nets import inference, storage
from tfcomp.runs.run import Run
from tfcomp.tasks.segment import tiling
from tfcomp.tasks.segment.config import InferenceConfig
from tfcomp.tasks.segment.losses import image_logits
from tfcomp.tasks.segment.maps import FLOOR, Maps
from tfcomp.tasks.segment.network import logits_of
from tfcomp.tasks.segment.preparation import GREY, standard_levels
from tfcomp.tasks.segment.settings import STRIDE

_BATCH_PIXELS = 2**20  # over all views
_SURELY_CLEAN = 0.1  # with a joint gate, an image below it in every class skips the U-Net
_SUREST_PIXEL = (0.01, 0.998)  # bounds, so that the U-Net cannot overrule the gate altogether
type Forward = Callable[
    [np.ndarray], tuple[np.ndarray, np.ndarray]
]  # from images to gates and levels


class Levels(NamedTuple):
    """The U-Net's answer."""

    pixels: tf.Tensor  # uint8 probabilities (images, height, width, classes)
    highest: tf.Tensor  # (images, classes), before rounding; NaN if any pixel is


@dataclass(frozen=True)
class Views:
    """Some images' flipped views, one view after the other, as the gate and the U-Net take them."""

    inputs: dict[str, tf.Tensor]  # the padded pixels, and the trunk's feature maps
    size: tf.Tensor  # the height and width without padding
    # If the gate needs the U-Net, both have been run.
    levels: Levels | None = None
    gates: tf.Tensor | None = None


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
    def models(self) -> list[keras.Model]:
        return [model for model in (self.trunk, *self.gates, *self.unets) if model]

    def views(self, images: tf.Tensor, can_branch: bool = True) -> Views:
        """From uint8 `(images, height, width, channels)`, standardised and at the working size.

        The trunk runs only here. So does a U-Net that has a say in the gate.
        """
        size = tf.shape(images)[1:3]
        flipped = [turn(images, view, ops) for view in range(self.config.test_views)]
        # Padded after the flips, so that each view meets the grid of the strides in another way.
        padding = tf.maximum((size + STRIDE - 1) // STRIDE * STRIDE, self.config.least_side) - size
        paddings = [[0, 0], [0, padding[0]], [0, padding[1]], [0, 0]]
        wide = tf.cast(ops.concatenate(flipped), tf.int32)  # tf2onnx cannot pad uint8
        inputs = {"image": tf.cast(tf.pad(wide, paddings, constant_values=GREY), tf.uint8)}
        if self.trunk:
            inputs |= self.trunk(inputs["image"], training=False)
        views = Views(inputs, size)
        if not self.gates:
            levels = self.pixel_probabilities(views)
            return replace(views, levels=levels, gates=tf.round(255 * levels.highest) / 255)
        if not self.config.joint_gate:
            return views
        gates = self.gate_probabilities(views)
        passed = tf.reduce_max(gates, axis=1) >= _SURELY_CLEAN
        levels = (self._where_passed if can_branch else self._blank_unless)(views, passed)
        # The mean of the two networks' log-odds. They err differently.
        highest = tf.clip_by_value(levels.highest, *_SUREST_PIXEL)
        odds = tf.sqrt(gates / (1.0001 - gates) * highest / (1 - highest))
        return replace(views, levels=levels, gates=odds / (1 + odds))

    def gate_probabilities(self, views: Views) -> tf.Tensor:
        """`(images, classes)`. Without a gate, they are those of the U-Net's highest pixels."""
        if views.gates is not None:
            return views.gates
        each = [ops.sigmoid(image_logits(logits_of(gate, views.inputs))) for gate in self.gates]
        by_view = tf.split(sum(each) / len(each), self.config.test_views)
        probabilities = tf.reduce_mean(by_view, axis=0) * tf.ones(self.classes)
        if not self.config.rival_classes:
            return probabilities
        # A softmax over the classes and "no defect".
        odds = probabilities / (1.0001 - probabilities)
        return odds / (1 + tf.reduce_sum(odds, axis=1, keepdims=True))

    def pixel_probabilities(self, views: Views) -> Levels:
        if views.levels:
            return views.levels
        count = self.config.test_views
        height, width = tf.unstack(views.size // self.config.output_stride)
        summed: tf.Tensor = sum(
            ops.sigmoid(logits_of(unet, views.inputs))[:, :height, :width] for unet in self.unets
        )
        total = sum(turn(one, view, ops) for view, one in enumerate(tf.split(summed, count)))
        levels = total * (255 / (count * len(self.unets)))
        # A maximum may pass a NaN over, and a sum does not.
        highest = tf.reduce_max(levels, (1, 2)) / 255 + 0 * tf.reduce_sum(levels, (1, 2))
        levels = tf.round(levels)
        return Levels(tf.cast(tf.where(levels > FLOOR, levels, 0), tf.uint8), highest)

    def compile(
        self, gate_thresholds: Sequence[float] = ()
    ) -> Callable[[Iterable[np.ndarray]], Iterator[Maps]]:
        """A function from images to maps. An image that is below all thresholds skips the U-Net."""
        spec = (tf.TensorSpec((None,) * 4, tf.uint8), tf.TensorSpec((None, self.classes)))
        traced = inference.Forward(partial(self._forward, bool(gate_thresholds)), spec)
        never = np.zeros(self.classes, np.float32)
        thresholds = np.array(gate_thresholds, np.float32) if gate_thresholds else never

        def run(images: np.ndarray, least: np.ndarray = never) -> tuple[np.ndarray, np.ndarray]:
            gates, levels = traced((images, np.tile(least, (len(images), 1))))
            inference.require_finite(gates)
            return gates, levels

        def predict(images: np.ndarray) -> list[Maps]:
            if self.config.standardise:
                images = np.stack([_standardised(image) for image in images])
            _, height, width, _ = images.shape
            if self.config.tile_size and height * width > self.config.tile_size**2:
                gates, levels = self._in_tiles(images, run)
            else:
                gates, levels = run(images, thresholds)
            return list(map(_maps, gates, levels, strict=True))

        pixels_at_once = inference.sized_to_device(_BATCH_PIXELS) // self.config.test_views

        def predict_all(images: Iterable[np.ndarray]) -> Iterator[Maps]:
            batches = tiling.batches(images, pixels_at_once)
            return chain.from_iterable(inference.overlapped(predict, batches))

        return predict_all

    def _forward(self, gated: bool, batch: tuple[Array, Array]) -> tuple[Array, Array]:
        """From images and their thresholds, to gates and levels. Any NaN shows in the gates."""
        images, thresholds = batch
        views = self.views(images)
        gates = self.gate_probabilities(views)
        if gated and not views.levels:
            levels = self._where_passed(views, tf.reduce_any(gates >= thresholds, axis=1))
        else:
            levels = self.pixel_probabilities(views)
        return tf.where(tf.math.is_nan(levels.highest), np.nan, gates), levels.pixels

    def _where_passed(self, views: Views, passed: tf.Tensor) -> Levels:
        """`pixel_probabilities` of the images that passed the gate, and zeros for the others."""
        count = tf.size(passed)
        height, width = tf.unstack(views.size // self.config.output_stride)
        blank = Levels(
            pixels=tf.zeros((count, height, width, self.classes), tf.uint8),
            highest=tf.zeros((count, self.classes)),
        )

        def of_passed() -> Levels:
            own_views = tf.where(tf.tile(passed, [self.config.test_views]))[:, 0]
            inputs = {name: tf.gather(x, own_views) for name, x in views.inputs.items()}
            pairs = zip(self.pixel_probabilities(Views(inputs, views.size)), blank, strict=True)
            rows = tf.where(passed)
            return Levels(
                *(tf.scatter_nd(rows, x, tf.shape(whole, tf.int64)) for x, whole in pairs)
            )

        return tf.cond(tf.reduce_any(passed), of_passed, lambda: blank)

    def _blank_unless(self, views: Views, passed: tf.Tensor) -> Levels:
        """The same as `_where_passed`, for ONNX and LiteRT: it runs the U-Net on all the images."""
        pixels, highest = self.pixel_probabilities(views)
        kept = tf.cast(passed, tf.float32)[:, None]
        pixels = tf.cast(tf.cast(pixels, tf.float32) * kept[:, None, None], tf.uint8)
        return Levels(pixels, highest * kept)

    def _in_tiles(self, images: np.ndarray, run: Forward) -> tuple[np.ndarray, np.ndarray]:
        """An image's gate is that of its highest tile, so no tile can skip the U-Net."""
        count, height, width, _ = images.shape
        stride = self.config.output_stride
        gates = np.zeros((count, self.classes), np.float32)
        levels = np.zeros((count, height // stride, width // stride, self.classes), np.uint8)
        for outer, inner in tiling.tiles(height, width, self.config.tile_size):
            own_gates, own_levels = run(images[:, *outer])
            gates = np.maximum(gates, own_gates)
            place = [slice(span.start // stride, span.stop // stride) for span in inner]
            within = [
                slice((span.start - whole.start) // stride, (span.stop - whole.start) // stride)
                for span, whole in zip(inner, outer, strict=True)
            ]
            levels[:, *place] = own_levels[:, *within]
        return gates, levels


def _standardised(image: np.ndarray) -> np.ndarray:
    mean, deviation = cv2.meanStdDev(image.reshape(len(image), -1))
    table = standard_levels(mean.item(), deviation.item()).astype(np.uint8)
    return cv2.LUT(image, table).reshape(image.shape)


def _maps(gate: np.ndarray, levels: np.ndarray) -> Maps:
    if not levels.any():
        return Maps(gate, {})
    planes = np.ascontiguousarray(levels.transpose(2, 0, 1))
    return Maps(gate, {class_id: plane for class_id, plane in enumerate(planes) if plane.any()})
