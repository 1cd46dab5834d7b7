"""The transformer with its heads, the stack on its embeddings, and their losses."""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from tfcomp.nets import storage
from tfcomp.nets.layers import Logits, Standardise, register
from tfcomp.tasks.direction import angles, features
from tfcomp.tasks.direction.settings import HEAD_WIDTH, DirectionSettings


def _normalised(x: Any) -> Any:
    wide = ops.cast(x, "float32")  # float16 squares overflow
    return x * ops.cast(ops.rsqrt(ops.mean(wide * wide, axis=-1, keepdims=True) + 1e-5), x.dtype)


@register
class EncoderBlock(keras.Layer):
    """Attention, then an MLP, each on normalised tokens `(events, pulses, width)` and added to them."""

    def build(self, tokens_shape: tuple[int, ...]) -> None:
        width = tokens_shape[-1]
        sizes = {"query": (width, width), "key": (width, width), "value": (width, width), "mixed": (width, width)}
        sizes |= {"hidden": (width, 2 * width), "out": (2 * width, width)}
        # What is added starts at zero, so a deep model starts as a shallow one.
        self.kernels = {
            name: self.add_weight(
                name=name, shape=size, initializer="zeros" if name in ("mixed", "out") else "lecun_normal"
            )
            for name, size in sizes.items()
        }
        self.bias = self.add_weight(name="bias", shape=(2 * width,), initializer="zeros")

    def call(self, tokens: Any, real: Any) -> Any:
        (events, pulses), width = ops.shape(tokens)[:2], tokens.shape[-1]
        x = ops.reshape(tokens, (-1, width))
        normal = _normalised(x)

        def by_head(kernel: Any) -> Any:
            return ops.swapaxes(
                ops.reshape(ops.matmul(normal, kernel), (events, pulses, width // HEAD_WIDTH, HEAD_WIDTH)), 1, 2
            )

        query = by_head(self.kernels["query"] * HEAD_WIDTH**-0.5)
        scores = ops.matmul(query, ops.swapaxes(by_head(self.kernels["key"]), 2, 3))
        weights = ops.softmax(scores + (real[:, None, None] - 1) * 1e4)
        mixed = ops.reshape(ops.swapaxes(ops.matmul(weights, by_head(self.kernels["value"])), 1, 2), (-1, width))
        x += ops.matmul(mixed, self.kernels["mixed"])
        hidden = ops.relu(ops.add(ops.matmul(_normalised(x), self.kernels["hidden"]), self.bias))
        return ops.reshape(x + ops.matmul(hidden, self.kernels["out"]), (events, pulses, width))

    def compute_output_spec(self, tokens: keras.KerasTensor, real: keras.KerasTensor) -> keras.KerasTensor:
        return keras.KerasTensor(tokens.shape, self.compute_dtype)


@register
class MeanPool(keras.Layer):
    """The normalised mean of the real tokens."""

    def call(self, tokens: Any, real: Any) -> Any:
        shares = real / ops.maximum(ops.sum(real, axis=1, keepdims=True), 1)
        return _normalised(ops.matmul(shares[:, None], tokens)[:, 0])


def build_transformer(settings: DirectionSettings) -> keras.Model:
    """Tokens and their mask to an `embedding`, logits of `azimuth` and `zenith`, and a direct `vector`."""
    assert settings.width and settings.depth
    inputs = {
        "tokens": keras.Input((None, features.WIDTH[settings.align]), name="tokens"),
        "real": keras.Input((None,), name="real"),
    }
    x = layers.Dense(settings.width)(layers.Dense(2 * settings.width, "relu")(inputs["tokens"]))
    for _ in range(settings.depth):
        x = EncoderBlock()(x, inputs["real"])
    embedding = layers.Dense(4 * settings.width, "gelu")(MeanPool()(x, inputs["real"]))
    outputs = {
        name: Logits(size, name=name)(embedding)
        for name, size in (("azimuth", angles.BINS), ("zenith", angles.BINS), ("vector", 3))
    }
    return storage.set_precision(keras.Model(inputs, outputs | {"embedding": embedding}), settings.precision)


def run_transformer(model: keras.Model, described: features.Described, training: bool = False) -> dict[str, Any]:
    outputs = model({"tokens": described.tokens, "real": described.mask}, training=training)
    # The direct head starts out at the line fit.
    return outputs | {"vector": outputs["vector"] + 0.5 * into(described.frame, described.fit)}


def into(frame: Any, vectors: Any) -> Any:
    return ops.sum(frame * vectors[:, None], axis=2)


def out_of(frame: Any, vectors: Any) -> Any:
    return ops.sum(frame * vectors[:, :, None], axis=1)


def smoothed_targets(truth: Any, smoothing: float) -> tuple[Any, Any]:
    """Gaussians over the bins of azimuth, wrapped around, and of zenith."""
    azimuth, zenith = angles.to_angles(truth, ops)
    centres = angles.zenith_centres(smoothing)
    around = ops.abs(azimuth[:, None] - angles.AZIMUTH_CENTRES)
    distances = (
        ops.minimum(around, 2 * np.pi - around) * angles.BINS / (2 * np.pi),
        (zenith[:, None] - centres) / (centres[1] - centres[0]),
    )
    first, second = (ops.softmax(-0.5 * (distance / smoothing) ** 2) for distance in distances)
    return first, second


def transformer_losses(outputs: dict[str, Any], truth: Any, smoothing: float, vector_weight: float) -> Any:
    """Each event's loss. `truth` is in the network's frame."""
    targets = zip(("azimuth", "zenith"), smoothed_targets(truth, smoothing), strict=True)
    losses = -sum(ops.sum(target * ops.log_softmax(outputs[name]), axis=1) for name, target in targets)
    return losses + vector_weight * angles.between(angles.unit(outputs["vector"], ops), truth, ops)


def from_bins(outputs: dict[str, Any], smoothing: float) -> tuple[Any, Any]:
    """The heads' direction, and how sure they are: each one's resultant length and largest probability.

    The azimuth is a circular mean and the zenith a median, which is best for an absolute error.
    """
    azimuth, zenith = ops.softmax(outputs["azimuth"]), ops.softmax(outputs["zenith"])
    centres = angles.zenith_centres(smoothing)
    level, upright = (
        ops.matmul(p, np.column_stack([np.cos(c), np.sin(c), 0 * c]))
        for p, c in ((azimuth, angles.AZIMUTH_CENTRES), (zenith, centres))
    )
    bins_below = ops.sum(
        ops.clip((0.5 - ops.cumsum(zenith, axis=1)) / (zenith + 1e-9) + 1, 0, 1), axis=1, keepdims=True
    )
    median = ops.clip(centres[0] + (bins_below - 0.5) * (centres[1] - centres[0]), 0, np.pi)
    sure = angles.length(level, ops)
    # An unsure azimuth pulls the best answer towards the nearer pole.
    vector = angles.unit(level, ops) * ops.sin(median) * ops.minimum(1.2 * sure, 1)[:, None] + ops.cos(
        median
    ) * np.array([0, 0, 1], np.float32)
    return angles.unit(vector, ops), ops.stack(
        [sure, angles.length(upright, ops), ops.max(azimuth, axis=1), ops.max(zenith, axis=1)], 1
    )


def build_stack(width: int) -> keras.Model:
    """An MLP from an embedding to a correction of the direction, and the logarithm of the concentration."""
    embedding = keras.Input((width,))
    hidden = layers.Dense(128, "gelu")(layers.Dropout(0.1)(Standardise(name="standard")(embedding)))
    return keras.Model(embedding, Logits(4)(hidden))


def run_stack(stack: keras.Model, embedding: Any, start: Any, training: bool = False) -> tuple[Any, Any]:
    """Directions, corrected from `start`, and the logarithms of their concentrations."""
    outputs = stack(embedding, training=training)
    return angles.unit(start + 0.05 * outputs[:, :3], ops), 1 + outputs[:, 3]


def von_mises_fisher_losses(directions: Any, log_concentration: Any, truth: Any) -> Any:
    """Minus the log density on the sphere, finite with its gradient at any concentration k.

    The density is k exp(k (cos - 1)) / (2 pi (1 - exp(-2k))), which has no sinh to overflow. And 1 - cos is
    half the squared chord, which keeps its digits at small angles.
    """
    log_k = ops.clip(log_concentration, -30, 30)
    k = ops.exp(log_k)
    chord = ops.sum((directions - truth) ** 2, axis=-1)
    return k * chord / 2 - log_k + ops.log(-ops.expm1(-2 * k)) + np.log(2 * np.pi)
