"""Training convolutions as if their inputs were white, which takes far fewer steps.

A kernel is trained as `kernel + basis @ change`, where the basis whitens the layer's input and the
change starts at zero. Adam scales each weight by itself, and so cannot undo the strong correlation
of a pretrained network's features. This does, and unlike BatchNorm it touches only the kernel, so
it is cheap on a CPU. Afterwards the change is added in, which leaves a plain network.
(Desjardins and others, 2015, "Natural Neural Networks", train in such a basis.)
"""

import math
from collections.abc import Mapping, Sequence

import keras
import numpy as np
from keras import KerasTensor, layers, ops

from tfcomp.nets.layers import Projection

# Added to each variance, as a share of their mean, so that faint directions are not blown up.
_DAMPING = 0.1
_TAP_IMAGES = 8  # enough to measure how neighbouring cells correlate


def inverse_root(covariance: np.ndarray) -> np.ndarray:
    variances, directions = np.linalg.eigh(covariance)
    damped = variances + _DAMPING * variances.mean() + 1e-12
    return directions / np.sqrt(damped) @ directions.T


class Whitened(keras.Layer):
    """Trains a frozen `Conv2D` or `Projection` through changes in a whitened basis."""

    def __init__(self, layer: layers.Conv2D | Projection) -> None:
        super().__init__(name=layer.name, dtype=layer.dtype_policy)
        self.layer = layer
        layer.trainable = False
        *window, channels, filters = layer.kernel.shape
        self.window = window
        taps = math.prod(window)
        zeros = {"initializer": "zeros", "autocast": False}
        self.change = self.add_weight(name="change", shape=(taps, channels, filters), **zeros)
        self.bias_change = self.add_weight(name="bias_change", shape=(filters,), **zeros)
        self.mean = self.add_weight(shape=(1, channels), trainable=False, **zeros)
        self.channel_basis = self.add_weight(shape=(channels, channels), trainable=False, **zeros)
        self.tap_basis = self.add_weight(shape=(taps, taps), trainable=False, **zeros)
        self.built = True

    def adapt(self, inputs: np.ndarray, outputs: np.ndarray) -> None:
        """Take the basis from a sample. Scaling it to the outputs lets one rate suit any layer."""
        if isinstance(self.layer, Projection):  # its kernel applies to standardised features
            inputs = (inputs - self.layer.mean.numpy()) * self.layer.scale.numpy()
        mean = inputs.mean((0, 1, 2))
        centred = inputs - mean
        cells = centred.reshape(-1, len(mean))
        basis = inverse_root(cells.T @ cells / len(cells))
        self.mean.assign(mean[None])
        self.channel_basis.assign(basis * np.sqrt(outputs.var((0, 1, 2)).mean()))
        self.tap_basis.assign(self._tap_basis(centred[:_TAP_IMAGES] @ basis))

    def _tap_basis(self, white: np.ndarray) -> np.ndarray:
        taps = math.prod(self.window)
        if taps == 1 or min(white.shape[1:3]) <= max(self.window) or not white.any():
            return np.eye(taps)
        patches = np.lib.stride_tricks.sliding_window_view(white, self.window, axis=(1, 2))
        patches = patches.reshape(-1, taps)
        covariance = patches.T @ patches
        return inverse_root(covariance / covariance.diagonal().mean())

    def _weights(self, dtype: str) -> tuple[KerasTensor, KerasTensor]:
        """The kernel and the bias. The bias moves so that the mean input's answer stays."""
        taps, channels, filters = self.change.shape
        change = ops.matmul(ops.cast(self.channel_basis, dtype), ops.cast(self.change, dtype))
        change = ops.matmul(ops.cast(self.tap_basis, dtype), ops.reshape(change, (taps, -1)))
        # As a product: on a CPU, a sum over the first axis is slow in half precision.
        means = ops.tile(ops.cast(self.mean, dtype), (1, taps))
        shift = ops.matmul(means, ops.reshape(change, (taps * channels, filters)))[0]
        kernel = ops.cast(self.layer.kernel, dtype) + ops.reshape(change, self.layer.kernel.shape)
        bias = ops.cast(self.layer.bias, "float32") + self.bias_change - ops.cast(shift, "float32")
        return kernel, bias

    def call(self, x: KerasTensor) -> KerasTensor:
        kernel, bias = self._weights(self.compute_dtype)
        with keras.StatelessScope([(self.layer.kernel, kernel), (self.layer.bias, bias)]):
            return self.layer.call(x)

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return self.layer.compute_output_shape(shape)

    def merge(self) -> None:
        """Move the changes into the layer's own weights."""
        kernel, bias = self._weights("float32")
        self.layer.kernel.assign(kernel)
        self.layer.bias.assign(bias)
        for change in (self.change, self.bias_change):
            change.assign(np.zeros(change.shape))


def _can_whiten(layer: keras.Operation) -> bool:
    is_plain = type(layer) is layers.Conv2D and layer.use_bias and layer.groups == 1
    return is_plain or isinstance(layer, Projection)


def twin(model: keras.Model) -> keras.Model:
    """A model for training, which shares all its layers with `model`."""

    def wrapped(layer: keras.Operation) -> keras.Operation:
        return Whitened(layer) if _can_whiten(layer) else layer

    return keras.models.clone_model(model, clone_function=wrapped)


def layers_of(model: keras.Model) -> list[Whitened]:
    return [layer for layer in model.layers if isinstance(layer, Whitened)]


def trained_for(model: keras.Model, weights: Sequence[keras.Variable]) -> list[keras.Variable]:
    """Some of the plain model's weights, with the changes that its twin trains in their place."""
    ids = set(map(id, weights))
    own = [layer for layer in layers_of(model) if id(layer.layer.kernel) in ids]
    return [*weights, *(change for layer in own for change in layer.trainable_weights)]


def adapt(model: keras.Model, inputs: Mapping[str, KerasTensor]) -> None:
    """Take every layer's basis from a sample of the twin's inputs."""
    whitened = layers_of(model)
    if whitened:
        probe = keras.Model(model.input, [[layer.input, layer.output] for layer in whitened])
        for layer, pair in zip(whitened, probe(inputs, training=False), strict=True):
            layer.adapt(*(np.asarray(x, np.float32) for x in pair))
