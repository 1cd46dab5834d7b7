"""The few layers that Keras lacks. Their names and arguments are part of the run format."""

import math
from collections.abc import Sequence
from itertools import pairwise, product

import keras
import numpy as np
from keras import ops

from tfcomp.core.arrays import Array

register = keras.saving.register_keras_serializable("tfcomp")


@register
class InputScaling(keras.Layer):
    """From grey or RGB pixels, 0 to 255, to what a backbone was trained on."""

    def __init__(
        self, scale: Sequence[float], offset: Sequence[float], bgr: bool = False, **kwargs: object
    ) -> None:
        super().__init__(**kwargs)
        self.scale = list(scale)
        self.offset = list(offset)
        self.bgr = bgr

    def call(self, pixels: Array) -> Array:
        pixels = pixels[..., ::-1] if self.bgr else pixels
        # Tiled along a line of the image: broadcasting over three channels alone is slow on a CPU.
        repeats = (pixels.shape[2] or 1, 1)
        scale = np.tile(np.array(self.scale, np.float32), repeats)
        offset = np.tile(np.array(self.offset, np.float32), repeats)
        return ops.cast(ops.cast(pixels, "float32") * scale + offset, self.compute_dtype)

    def compute_output_spec(self, pixels: keras.KerasTensor) -> keras.KerasTensor:
        return keras.KerasTensor((*pixels.shape[:3], 3), self.compute_dtype)


@register
class Crop(keras.Layer):
    """In training, a window at a random place in each image; otherwise the centre."""

    def __init__(self, height: int, width: int, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.height = height
        self.width = width
        self.seeds = keras.random.SeedGenerator()

    def call(self, images: Array, training: bool = False) -> Array:
        _, height, width, channels = images.shape
        if not training:
            top = (height - self.height) // 2
            left = (width - self.width) // 2
            return images[:, top : top + self.height, left : left + self.width]
        count = ops.shape(images)[0]
        top = keras.random.randint((count, 1, 1), 0, height - self.height + 1, seed=self.seeds)
        left = keras.random.randint((count, 1, 1), 0, width - self.width + 1, seed=self.seeds)
        # One gather from the flattened batch cuts all the windows.
        first_lines = ops.reshape(ops.arange(count), (-1, 1, 1)) * height
        lines = first_lines + top + ops.arange(self.height)[:, None]
        pixels = ops.reshape(images, (-1, channels))
        return ops.take(pixels, lines * width + left + ops.arange(self.width), axis=0)

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (shape[0], self.height, self.width, shape[3])


@register
class SplitChannels(keras.Layer):
    """Groups of `width` channels, each as an image of its own: `(groups * images, ..., width)`.

    Where the channels do not divide, the last group overlaps the one before it.
    """

    def __init__(self, width: int, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.width = width

    def call(self, x: Array) -> Array:
        last = x.shape[-1] - self.width
        starts = [*range(0, last, self.width), last]
        return ops.concatenate([x[..., start : start + self.width] for start in starts])

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int | None, ...]:
        return (None, *shape[1:-1], self.width)


@register
class JoinChannels(keras.Layer):
    """After `SplitChannels`: the features of each image's groups, side by side."""

    def __init__(self, groups: int, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.groups = groups

    def call(self, x: Array) -> Array:
        return ops.concatenate(ops.split(x, self.groups), axis=-1)

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int | None, ...]:
        return (None, *shape[1:-1], self.groups * shape[-1])


@register
class Pool(keras.Layer):
    """A vector from a stage's output.

    A feature map gives its means over a `cells` x `cells` grid, whose cells overlap where the map
    does not divide. Tokens give the first token and the mean of the rest.
    """

    def __init__(self, cells: int = 1, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.cells = cells

    def call(self, x: Array) -> Array:
        if len(x.shape) == 2:
            return x
        if len(x.shape) == 3:
            return ops.concatenate([x[:, 0], ops.mean(x[:, 1:], axis=1)], axis=-1)
        if self.cells == 1:
            return ops.mean(x, axis=(1, 2))
        cells = product(self._slices(x.shape[1]), self._slices(x.shape[2]))
        means = [ops.mean(x[:, lines, columns], axis=(1, 2)) for lines, columns in cells]
        return ops.concatenate(means, axis=-1)

    def _slices(self, side: int) -> list[slice]:
        edges = [i * side / self.cells for i in range(self.cells + 1)]
        return [slice(math.floor(start), math.ceil(stop)) for start, stop in pairwise(edges)]

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        vectors_by_rank = {2: 1, 3: 2, 4: self.cells**2}
        return (shape[0], shape[-1] * vectors_by_rank[len(shape)])


@register
class Patches(keras.Layer):
    """A feature map as `(images, patches, features)`, in patches of `size` x `size` cells.

    Tokens pass through unchanged.
    """

    def __init__(self, size: int, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.size = size

    def call(self, x: Array) -> Array:
        if len(x.shape) == 3:
            return x
        size = self.size
        _, height, width, depth = x.shape
        lines = math.ceil(height / size)
        columns = math.ceil(width / size)
        x = ops.pad(x, [[0, 0], [0, lines * size - height], [0, columns * size - width], [0, 0]])
        x = ops.transpose(ops.reshape(x, (-1, size, columns, size * depth)), (0, 2, 1, 3))
        return ops.reshape(x, (-1, lines * columns, size * size * depth))


@register
class Variances(keras.Layer):
    """How an image's patches vary along fixed random directions, relative to their mean variance.

    These sample the covariance of the features, which tells which of them occur together. Tokens
    are read without the first, as in `Pool`.
    """

    def __init__(self, directions: int, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.directions = directions

    def build(self, shape: tuple[int, ...]) -> None:
        self.kernel = self.add_weight(
            (shape[-1], self.directions), "zeros", name="kernel", trainable=False
        )
        # Only this generator draws the same in every NumPy, as a resumed run needs.
        drawn = np.random.RandomState(0).normal(size=self.kernel.shape)
        self.kernel.assign(drawn / np.linalg.norm(drawn, axis=0))

    def call(self, x: Array) -> Array:
        patches = x[:, 1:] if len(x.shape) == 3 else x
        *grid, depth = patches.shape[1:]
        count = math.prod(grid)
        centred = ops.cast(ops.reshape(patches, (-1, count, depth)), "float32")
        centred -= ops.mean(centred, axis=1, keepdims=True)
        centred *= ops.rsqrt(ops.mean(ops.square(centred), axis=(1, 2), keepdims=True) + 1e-12)
        along = ops.matmul(ops.cast(ops.reshape(centred, (-1, depth)), x.dtype), self.kernel)
        return ops.mean(ops.reshape(ops.square(along), (-1, count, self.directions)), axis=1)

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (shape[0], self.directions)


@register
class Standardise(keras.Layer):
    """Zero mean and about unit variance for each feature, by the sample given to `adapt`."""

    def build(self, shape: tuple[int, ...]) -> None:
        fixed = {"shape": shape[-1:], "trainable": False, "autocast": False}
        self.mean = self.add_weight(name="mean", initializer="zeros", **fixed)
        self.scale = self.add_weight(name="scale", initializer="ones", **fixed)

    def adapt(self, sample: np.ndarray) -> None:
        sample = sample.reshape(-1, sample.shape[-1]).astype(np.float32)
        deviation = sample.std(0, dtype=float)
        self.mean.assign(sample.mean(0, dtype=float))
        # The floor keeps a nearly dead feature from being blown up. A constant one is ignored.
        floored = deviation + 0.05 * np.median(deviation) + 1e-6
        self.scale.assign(np.where(deviation > 1e-6, 1 / floored, 0))

    def call(self, x: Array) -> Array:
        return ops.cast((ops.cast(x, "float32") - self.mean) * self.scale, self.compute_dtype)


@register
class Projection(Standardise):
    """A dense layer with ReLU on standardised features, applied at every position of a map."""

    def __init__(self, units: int, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.units = units

    def build(self, shape: tuple[int, ...]) -> None:
        super().build(shape)
        self.kernel = self.add_weight(
            name="kernel", shape=(shape[-1], self.units), initializer="lecun_normal", autocast=False
        )
        self.bias = self.add_weight(
            name="bias", shape=(self.units,), initializer="zeros", autocast=False
        )

    def call(self, x: Array) -> Array:
        # Standardising the small kernel, not the large input, saves two passes over the input.
        kernel = self.kernel * self.scale[:, None]
        bias = self.bias - ops.matmul(self.mean[None], kernel)[0]
        found = ops.matmul(ops.reshape(x, (-1, x.shape[-1])), ops.cast(kernel, x.dtype))
        found = ops.relu(ops.add(found, ops.cast(bias, x.dtype)))
        return ops.reshape(found, (*ops.shape(x)[:-1], self.units))

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:-1], self.units)


@register
class Detectors(Projection):
    """The means and maxima of a projection of `(images, patches, features)`."""

    def call(self, x: Array) -> Array:
        found = ops.expand_dims(super().call(x), 2)
        window = (x.shape[1], 1)  # also the strides, which Keras's JAX backend cannot work out
        means = ops.average_pool(found, window, window)[:, 0, 0]
        maxima = ops.max_pool(found, window, window)[:, 0, 0]
        return ops.concatenate([means * 2, maxima / 2], axis=-1)  # to about the same scale

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (shape[0], 2 * self.units)


@register
class Logits(keras.Layer):
    """A dense output layer that starts at zero and, whatever the policy, answers in float32."""

    def __init__(self, units: int, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.units = units

    def build(self, shape: tuple[int, ...]) -> None:
        self.kernel = self.add_weight(
            name="kernel", shape=(shape[-1], self.units), initializer="zeros", autocast=False
        )
        self.bias = self.add_weight(
            name="bias", shape=(self.units,), initializer="zeros", autocast=False
        )

    def call(self, x: Array) -> Array:
        return ops.matmul(ops.cast(x, "float32"), self.kernel) + self.bias

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (shape[0], self.units)
