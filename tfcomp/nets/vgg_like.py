"""The VGG-like network of the plankton recipe, trained from scratch."""

from dataclasses import dataclass

import keras
from keras import layers

_BLOCKS = 4


@dataclass(frozen=True)
class Options:
    convolutions: int = 6
    filters: int = 32
    hidden_layers: int = 2
    hidden_width: int = 2048
    activation: str = "relu"
    convolution_dropout: float = 0.0
    dropout: float = 0.5  # between the dense layers


def build(shape: tuple[int, int, int], options: Options) -> keras.Model:
    """Four blocks of one or two 3 x 3 convolutions and a max-pool, then dense layers.

    Each block doubles the filters, and the later blocks get their second convolution first. The
    output is the last hidden layer: the code vector.
    """

    def activate(x: keras.KerasTensor) -> keras.KerasTensor:
        if options.activation == "prelu":
            return layers.PReLU(keras.initializers.Constant(0.25), shared_axes=list(range(1, x.ndim - 1)))(x)
        return layers.LeakyReLU(0.1)(x) if options.activation == "leaky_relu" else layers.Activation("relu")(x)

    def drop(x: keras.KerasTensor, rate: float) -> keras.KerasTensor:
        return layers.Dropout(rate)(x) if rate else x

    if min(shape[:2]) < 2**_BLOCKS:
        raise ValueError(f"Its {_BLOCKS} poolings need at least {2**_BLOCKS} x {2**_BLOCKS}.")
    x = images = keras.Input(shape)
    for block in range(_BLOCKS):
        for _ in range((options.convolutions + block) // _BLOCKS):
            x = activate(layers.Conv2D(options.filters << block, 3, padding="same", kernel_initializer="he_normal")(x))
        x = drop(layers.MaxPooling2D()(x), options.convolution_dropout)
    x = layers.Flatten()(x)
    for layer in range(options.hidden_layers):
        x = activate(layers.Dense(options.hidden_width)(drop(x, options.dropout if layer else 0)))
    return keras.Model(images, x)
