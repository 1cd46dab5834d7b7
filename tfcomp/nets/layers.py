"""The few layers that Keras lacks."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

register = keras.saving.register_keras_serializable("tfcomp")


@register
class InputScaling(keras.Layer):
    """From grey or RGB pixels, 0 to 255, to what a backbone was trained on."""

    def __init__(self, scale: Sequence[float], offset: Sequence[float], bgr: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.scale, self.offset, self.bgr = list(scale), list(offset), bgr

    def call(self, pixels: Any) -> Any:
        pixels = pixels[..., ::-1] if self.bgr else pixels
        # Tiled along a line of the image: broadcasting over three channels alone is slow on a CPU.
        scale, offset = (
            np.tile(np.array(values, np.float32), (pixels.shape[2] or 1, 1)) for values in (self.scale, self.offset)
        )
        return ops.cast(ops.cast(pixels, "float32") * scale + offset, self.compute_dtype)

    def compute_output_spec(self, pixels: keras.KerasTensor) -> keras.KerasTensor:
        return keras.KerasTensor((*pixels.shape[:3], 3), self.compute_dtype)


@register
class Crop(keras.Layer):
    """In training, a window at a random place in each image; otherwise the centre."""

    def __init__(self, height: int, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.height, self.width = height, width
        self.seeds = keras.random.SeedGenerator()

    def call(self, images: Any, training: bool = False) -> Any:
        spare = images.shape[1] - self.height, images.shape[2] - self.width
        if not training:
            top, left = spare[0] // 2, spare[1] // 2
            return images[:, top : top + self.height, left : left + self.width]
        count = ops.shape(images)[0]
        top, left = (keras.random.randint((count, 1, 1), 0, room + 1, seed=self.seeds) for room in spare)
        lines = ops.reshape(ops.arange(count), (-1, 1, 1)) * images.shape[1] + top + ops.arange(self.height)[:, None]
        pixels = ops.reshape(images, (-1, images.shape[3]))
        return ops.take(pixels, lines * images.shape[2] + left + ops.arange(self.width), axis=0)

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (shape[0], self.height, self.width, shape[3])


@register
class Pool(keras.Layer):
    """A vector from a stage's output.

    A feature map gives its means over a `cells` x `cells` grid, whose cells overlap where the map
    does not divide. Tokens give the first token and the mean of the rest.
    """

    def __init__(self, cells: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.cells = cells

    def call(self, x: Any) -> Any:
        if len(x.shape) == 2:
            return x
        if len(x.shape) == 3:
            return ops.concatenate([x[:, 0], ops.mean(x[:, 1:], axis=1)], axis=-1)
        if self.cells == 1:
            return ops.mean(x, axis=(1, 2))
        lines, columns = (
            [slice(i * side // self.cells, -(-(i + 1) * side // self.cells)) for i in range(self.cells)]
            for side in x.shape[1:3]
        )
        return ops.concatenate([ops.mean(x[:, a, b], axis=(1, 2)) for a in lines for b in columns], axis=-1)

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (shape[0], shape[-1] * {2: 1, 3: 2, 4: self.cells**2}[len(shape)])


@register
class Patches(keras.Layer):
    """A feature map as `(images, places, features)`, a place being `size` x `size` cells. Tokens pass through."""

    def __init__(self, size: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.size = size

    def call(self, x: Any) -> Any:
        if len(x.shape) == 3:
            return x
        size, depth = self.size, x.shape[3]
        lines, columns = (-(-side // size) for side in x.shape[1:3])
        x = ops.pad(x, [[0, 0], [0, lines * size - x.shape[1]], [0, columns * size - x.shape[2]], [0, 0]])
        x = ops.transpose(ops.reshape(x, (-1, size, columns, size * depth)), (0, 2, 1, 3))
        return ops.reshape(x, (-1, lines * columns, size * size * depth))


@register
class Standardise(keras.Layer):
    """Zero mean and about unit variance for each feature, by the statistics that `adapt` was shown."""

    def build(self, shape: tuple[int, ...]) -> None:
        fixed = {"shape": shape[-1:], "trainable": False, "autocast": False}
        self.mean = self.add_weight(name="mean", initializer="zeros", **fixed)
        self.scale = self.add_weight(name="scale", initializer="ones", **fixed)

    def adapt(self, sample: np.ndarray) -> None:
        sample = sample.reshape(-1, sample.shape[-1]).astype(np.float32)
        deviation = sample.std(0, dtype=float)
        self.mean.assign(sample.mean(0, dtype=float))
        # The floor keeps a nearly dead feature from being blown up; one that never varies is ignored.
        self.scale.assign(np.where(deviation > 1e-6, 1 / (deviation + 0.05 * np.median(deviation) + 1e-6), 0))

    def call(self, x: Any) -> Any:
        return ops.cast((ops.cast(x, "float32") - self.mean) * self.scale, self.compute_dtype)


@register
class Projection(Standardise):
    """`units` learnt detectors run over every place of a map: a dense layer with ReLU on standardised features."""

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units

    def build(self, shape: tuple[int, ...]) -> None:
        super().build(shape)
        self.kernel = self.add_weight(
            name="kernel", shape=(shape[-1], self.units), initializer="lecun_normal", autocast=False
        )
        self.bias = self.add_weight(name="bias", shape=(self.units,), initializer="zeros", autocast=False)

    def call(self, x: Any) -> Any:
        # Standardising the small kernel instead of the large input saves two passes over the input.
        kernel = self.kernel * self.scale[:, None]
        bias = self.bias - ops.matmul(self.mean[None], kernel)[0]
        found = ops.matmul(ops.reshape(x, (-1, x.shape[-1])), ops.cast(kernel, x.dtype))
        found = ops.relu(ops.add(found, ops.cast(bias, x.dtype)))
        return ops.reshape(found, (*ops.shape(x)[:-1], self.units))

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:-1], self.units)


@register
class Detectors(Projection):
    """The means and maxima of a projection of `(images, places, features)`."""

    def call(self, x: Any) -> Any:
        found = ops.expand_dims(super().call(x), 2)
        window = (x.shape[1], 1)  # also the strides, which Keras's JAX backend cannot work out
        pooled = [pool(found, window, window)[:, 0, 0] for pool in (ops.average_pool, ops.max_pool)]
        return ops.concatenate([pooled[0] * 2, pooled[1] / 2], axis=-1)

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (shape[0], 2 * self.units)


@register
class Logits(keras.Layer):
    """A dense output layer that starts at zero and, whatever the policy, answers in float32."""

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units

    def build(self, shape: tuple[int, ...]) -> None:
        self.kernel = self.add_weight(name="kernel", shape=(shape[-1], self.units), initializer="zeros", autocast=False)
        self.bias = self.add_weight(name="bias", shape=(self.units,), initializer="zeros", autocast=False)

    def call(self, x: Any) -> Any:
        return ops.matmul(ops.cast(x, "float32"), self.kernel) + self.bias

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (shape[0], self.units)
