"""The transformer with its heads, the stack on its embeddings, and their losses."""

import keras
import numpy as np
from keras import layers, ops

from tfcomp.core.arrays import Array
from tfcomp.nets import storage
from tfcomp.nets.layers import Logits, Standardise, register
from tfcomp.tasks.direction import angles, features
from tfcomp.tasks.direction.settings import HEAD_WIDTH


def _rms_norm(x: Array) -> Array:
    wide = ops.cast(x, "float32")  # float16 squares overflow
    return x * ops.cast(ops.rsqrt(ops.mean(wide * wide, axis=-1, keepdims=True) + 1e-5), x.dtype)


@register
class EncoderBlock(keras.Layer):
    """A pre-norm transformer block, attention and then an MLP, on `(events, pulses, width)`."""

    def build(self, tokens_shape: tuple[int, ...]) -> None:
        width = tokens_shape[-1]
        sizes = {
            "query": (width, width),
            "key": (width, width),
            "value": (width, width),
            "mixed": (width, width),
            "hidden": (width, 2 * width),
            "out": (2 * width, width),
        }
        # The residual branches start at zero, so a deep model starts as a shallow one.
        self.kernels = {
            name: self.add_weight(
                name=name,
                shape=size,
                initializer="zeros" if name in ("mixed", "out") else "lecun_normal",
            )
            for name, size in sizes.items()
        }
        self.bias = self.add_weight(name="bias", shape=(2 * width,), initializer="zeros")

    def call(self, tokens: Array, real: Array) -> Array:
        events, pulses = ops.shape(tokens)[:2]
        width = tokens.shape[-1]
        x = ops.reshape(tokens, (-1, width))
        normal = _rms_norm(x)

        def by_head(kernel: Array) -> Array:
            shape = (events, pulses, width // HEAD_WIDTH, HEAD_WIDTH)
            return ops.swapaxes(ops.reshape(ops.matmul(normal, kernel), shape), 1, 2)

        query = by_head(self.kernels["query"] * HEAD_WIDTH**-0.5)
        scores = ops.matmul(query, ops.swapaxes(by_head(self.kernels["key"]), 2, 3))
        weights = ops.softmax(scores + (real[:, None, None] - 1) * 1e4)  # padding gets none
        mixed = ops.matmul(weights, by_head(self.kernels["value"]))
        mixed = ops.reshape(ops.swapaxes(mixed, 1, 2), (-1, width))
        x += ops.matmul(mixed, self.kernels["mixed"])
        hidden = ops.relu(ops.add(ops.matmul(_rms_norm(x), self.kernels["hidden"]), self.bias))
        return ops.reshape(x + ops.matmul(hidden, self.kernels["out"]), (events, pulses, width))

    def compute_output_spec(
        self, tokens: keras.KerasTensor, real: keras.KerasTensor
    ) -> keras.KerasTensor:
        return keras.KerasTensor(tokens.shape, self.compute_dtype)


@register
class MeanPool(keras.Layer):
    """The normalised mean of the real tokens."""

    def call(self, tokens: Array, real: Array) -> Array:
        shares = real / ops.maximum(ops.sum(real, axis=1, keepdims=True), 1)
        return _rms_norm(ops.matmul(shares[:, None], tokens)[:, 0])


def build_transformer(width: int, depth: int, align: bool, precision: str) -> keras.Model:
    """From masked tokens to an `embedding`, logits of `azimuth` and `zenith`, and a `vector`."""
    token_width = features.ALIGNED_WIDTH if align else features.RAW_WIDTH
    tokens = keras.Input((None, token_width), name="tokens")
    real = keras.Input((None,), name="real")
    x = layers.Dense(width)(layers.Dense(2 * width, "relu")(tokens))
    for _ in range(depth):
        x = EncoderBlock()(x, real)
    embedding = layers.Dense(4 * width, "gelu")(MeanPool()(x, real))
    outputs = {
        "azimuth": Logits(angles.BINS, name="azimuth")(embedding),
        "zenith": Logits(angles.BINS, name="zenith")(embedding),
        "vector": Logits(3, name="vector")(embedding),
        "embedding": embedding,
    }
    return storage.set_precision(keras.Model({"tokens": tokens, "real": real}, outputs), precision)


def run_transformer(
    model: keras.Model, view: features.View, training: bool = False
) -> dict[str, Array]:
    outputs = model({"tokens": view.tokens, "real": view.mask}, training=training)
    # The vector head learns a correction to the line fit.
    return outputs | {"vector": outputs["vector"] + 0.5 * to_frame(view.frame, view.line_fit)}


def to_frame(frame: Array, vectors: Array) -> Array:
    """Vectors `(events, 3)` from the detector's axes to each event's own."""
    return ops.sum(frame * vectors[:, None], axis=2)


def from_frame(frame: Array, vectors: Array) -> Array:
    return ops.sum(frame * vectors[:, :, None], axis=1)


def smoothed_targets(truth: Array, smoothing: float) -> tuple[Array, Array]:
    """Gaussians over the bins of azimuth, wrapped around, and of zenith."""
    azimuth, zenith = angles.to_angles(truth, ops)
    centres = angles.zenith_centres(smoothing)
    around = ops.abs(azimuth[:, None] - angles.AZIMUTH_CENTRES)
    azimuth_bins = ops.minimum(around, 2 * np.pi - around) * angles.BINS / (2 * np.pi)
    zenith_bins = (zenith[:, None] - centres) / (centres[1] - centres[0])

    def gaussian(bins_away: Array) -> Array:
        return ops.softmax(-0.5 * (bins_away / smoothing) ** 2)

    return gaussian(azimuth_bins), gaussian(zenith_bins)


def transformer_losses(
    outputs: dict[str, Array], truth: Array, smoothing: float, vector_weight: float
) -> Array:
    """Each event's loss. `truth` is in the network's frame."""
    targets = zip(("azimuth", "zenith"), smoothed_targets(truth, smoothing), strict=True)
    losses = -sum(
        ops.sum(target * ops.log_softmax(outputs[name]), axis=1) for name, target in targets
    )
    return losses + vector_weight * angles.between(angles.unit(outputs["vector"], ops), truth, ops)


def from_bins(outputs: dict[str, Array], smoothing: float) -> tuple[Array, Array]:
    """The heads' direction, and their confidence: each one's resultant length and top probability.

    The azimuth is a circular mean and the zenith a median, which is best for an absolute error.
    """

    def resultant(probabilities: Array, centres: np.ndarray) -> Array:
        circle = np.column_stack([np.cos(centres), np.sin(centres), np.zeros_like(centres)])
        return ops.matmul(probabilities, circle)

    azimuth = ops.softmax(outputs["azimuth"])
    zenith = ops.softmax(outputs["zenith"])
    centres = angles.zenith_centres(smoothing)
    azimuth_mean = resultant(azimuth, angles.AZIMUTH_CENTRES)
    zenith_mean = resultant(zenith, centres)

    # How much of each bin lies below the median.
    below = ops.clip((0.5 - ops.cumsum(zenith, axis=1)) / (zenith + 1e-9) + 1, 0, 1)
    bins_below = ops.sum(below, axis=1, keepdims=True)
    median = ops.clip(centres[0] + (bins_below - 0.5) * (centres[1] - centres[0]), 0, np.pi)

    # An uncertain azimuth pulls the best answer towards the nearer pole.
    certainty = angles.length(azimuth_mean, ops)
    horizontal = angles.unit(azimuth_mean, ops) * ops.sin(median)
    horizontal = horizontal * ops.minimum(1.2 * certainty, 1)[:, None]
    vertical = ops.cos(median) * np.array([0, 0, 1], np.float32)
    confidence = [
        certainty,
        angles.length(zenith_mean, ops),
        ops.max(azimuth, axis=1),
        ops.max(zenith, axis=1),
    ]
    return angles.unit(horizontal + vertical, ops), ops.stack(confidence, 1)


def build_stack(width: int) -> keras.Model:
    """An MLP from an embedding to a correction of the direction, and the log concentration."""
    embedding = keras.Input((width,))
    hidden = layers.Dense(128, "gelu")(layers.Dropout(0.1)(Standardise(name="standard")(embedding)))
    return keras.Model(embedding, Logits(4)(hidden))


def run_stack(
    stack: keras.Model, embedding: Array, start: Array, training: bool = False
) -> tuple[Array, Array]:
    """Directions, corrected from `start`, and the logarithms of their concentrations."""
    outputs = stack(embedding, training=training)
    return angles.unit(start + 0.05 * outputs[:, :3], ops), 1 + outputs[:, 3]


def von_mises_fisher_losses(directions: Array, log_concentration: Array, truth: Array) -> Array:
    """Minus the log density on the sphere, finite with its gradient at any concentration k.

    The density is k exp(k (cos - 1)) / (2 pi (1 - exp(-2k))), which has no sinh to overflow.
    And 1 - cos is half the squared chord, which keeps its precision at small angles.
    """
    log_k = ops.clip(log_concentration, -30, 30)
    k = ops.exp(log_k)
    chord = ops.sum((directions - truth) ** 2, axis=-1)
    return k * chord / 2 - log_k + ops.log(-ops.expm1(-2 * k)) + np.log(2 * np.pi)
