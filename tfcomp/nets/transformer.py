"""DINOv2's blocks, arranged so that a CPU runs them twice as fast as KerasHub's."""

import math

import keras
import numpy as np
from keras import ops

from tfcomp.core.arrays import Array
from tfcomp.nets.layers import register


@register
class TransformerBlock(keras.Layer):
    """Attention and a GELU layer, each after a LayerNorm and before a LayerScale.

    Every product is of two matrices and is followed by its bias and activation, which is the form
    that oneDNN runs as one kernel. So the norms' and scales' weights are applied to the matrices.
    """

    def __init__(self, heads: int, hidden_width: int, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.heads = heads
        self.hidden_width = hidden_width

    def build(self, shape: tuple[int, ...]) -> None:
        width = shape[-1]

        def weight(name: str, *shape: int) -> keras.Variable:
            return self.add_weight(shape, "zeros", name=name, autocast=False)

        def dense(name: str, inputs: int, outputs: int) -> list[keras.Variable]:
            return [weight(f"{name}_kernel", inputs, outputs), weight(f"{name}_bias", outputs)]

        self.attention_in = dense("attention_in", width, 3 * width)
        self.attention_out = dense("attention_out", width, width)
        self.hidden_in = dense("hidden_in", width, self.hidden_width)
        self.hidden_out = dense("hidden_out", self.hidden_width, width)

    def call(self, tokens: Array) -> Array:
        _, count, width = tokens.shape
        x = ops.reshape(tokens, (-1, width))

        both = _dense(_normalised(x), *self.attention_in)
        by_head = ops.reshape(both, (-1, count, 3, self.heads, width // self.heads))
        queries, keys, values = ops.unstack(ops.transpose(by_head, (2, 0, 3, 1, 4)))
        attention = ops.softmax(ops.matmul(queries, ops.swapaxes(keys, 2, 3)))
        attended = ops.swapaxes(ops.matmul(attention, values), 1, 2)
        x += _dense(ops.reshape(attended, (-1, width)), *self.attention_out)

        hidden = _dense(_normalised(x), *self.hidden_in)
        # TensorFlow and LiteRT know GELU only if it is spelt so. Unfused, it takes a third of the
        # time, and LiteRT has no erf.
        hidden = (hidden * 0.5) * (ops.erf(hidden * math.sqrt(0.5)) + 1.0)
        x += _dense(hidden, *self.hidden_out)
        return ops.reshape(x, (-1, count, width))

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape


def _normalised(x: Array) -> Array:
    centred = ops.cast(x, "float32")
    centred -= ops.mean(centred, axis=1, keepdims=True)
    variance = ops.mean(ops.square(centred), axis=1, keepdims=True)
    return ops.cast(centred * ops.rsqrt(variance + 1e-6), x.dtype)


def _dense(x: Array, kernel: Array, bias: Array) -> Array:
    return ops.add(ops.matmul(x, ops.cast(kernel, x.dtype)), ops.cast(bias, x.dtype))


def with_fused_blocks(dinov2: keras.Model) -> keras.Model:
    """The same function as KerasHub's `DINOV2Backbone`."""
    images = keras.Input(dinov2.image_shape)
    x = dinov2.embeddings(images)
    for number, original in enumerate(dinov2.encoder.layers):
        block = TransformerBlock(dinov2.num_heads, dinov2.intermediate_dim, name=f"block_{number}")
        x = block(x)
        block.set_weights(_folded_weights(original))
    return keras.Model(images, dinov2.layernorm(x))


def _folded_weights(block: keras.Layer) -> list[np.ndarray]:
    attention = block.attention.attention
    width = block.hidden_dim

    def matrix(dense: keras.Layer, factor: float = 1.0) -> list[np.ndarray]:
        kernel, bias = dense.get_weights()
        return [factor * kernel.reshape(-1, bias.size), factor * bias.ravel()]

    def after(norm: keras.Layer, kernel: np.ndarray, bias: np.ndarray) -> list[np.ndarray]:
        gamma, beta = norm.get_weights()
        return [gamma[:, None] * kernel, bias + beta @ kernel]

    def before(scale: keras.Layer, dense: keras.Layer) -> list[np.ndarray]:
        return [weight * scale.get_weights()[0] for weight in matrix(dense)]

    queries = matrix(attention.query_dense, math.sqrt(block.num_heads / width))
    parts = zip(queries, matrix(attention.key_dense), matrix(attention.value_dense), strict=True)
    return [
        *after(block.norm1, *map(np.hstack, parts)),
        *before(block.layer_scale1, attention.output_dense),
        *after(block.norm2, *matrix(block.mlp.fc1)),
        *before(block.layer_scale2, block.mlp.fc2),
    ]
