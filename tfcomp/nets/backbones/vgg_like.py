"""A small VGG-like network, trained from scratch."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tfcomp.core.errors import InputError
from tfcomp.nets.backbones.base import Backbone, Scaling

if TYPE_CHECKING:
    import keras

_BLOCKS = 4


@dataclass(frozen=True)
class VggLike(Backbone):
    """Four blocks of one or two 3 x 3 convolutions and a max-pool, then dense layers.

    Each block doubles the filters, and the later blocks get their second convolution first. The
    output is the last hidden layer: the code vector.
    """

    name: str = "vgg_like"
    weights: str = "random"
    convolutions: int = 6
    filters: int = 32
    hidden_layers: int = 2
    hidden_width: int = 2048
    activation: str = "relu"
    convolution_dropout: float = 0.0
    dropout: float = 0.5  # between the dense layers

    default_dropout = 0.5

    @property
    def has_batch_norm(self) -> bool:
        return False

    @property
    def min_side(self) -> int:
        return 2**_BLOCKS

    @property
    def tracing_side(self) -> int:
        return 2 * self.min_side  # the first dense layer, which masks never use, grows with it

    def check_weights(self) -> None:
        if self.pretrained:
            raise InputError(f"{self.name} is trained from scratch. Leave out --weights.")

    def scaling(self) -> Scaling:
        return Scaling([1 / 127.5] * 3, [-1.0] * 3)

    def model(self, size: tuple[int, int], with_top: bool) -> keras.Model:
        import keras
        from keras import layers

        def activate(x: keras.KerasTensor) -> keras.KerasTensor:
            if self.activation == "prelu":
                spatial_axes = list(range(1, x.ndim - 1))
                return layers.PReLU(keras.initializers.Constant(0.25), shared_axes=spatial_axes)(x)
            if self.activation == "leaky_relu":
                return layers.LeakyReLU(0.1)(x)
            return layers.Activation("relu")(x)

        images = keras.Input((*size, 3))
        x = images
        for block in range(_BLOCKS):
            filters = self.filters * 2**block
            for _ in range((self.convolutions + block) // _BLOCKS):
                x = layers.Conv2D(filters, 3, padding="same", kernel_initializer="he_normal")(x)
                x = activate(x)
            x = layers.MaxPooling2D()(x)
            if self.convolution_dropout:
                x = layers.Dropout(self.convolution_dropout)(x)
        x = layers.Flatten()(x)
        for number in range(self.hidden_layers):
            # Dense is made before its Dropout: layers draw their seeds in the order they are made.
            dense = layers.Dense(self.hidden_width)
            if number > 0 and self.dropout:
                x = layers.Dropout(self.dropout)(x)
            x = activate(dense(x))
        return keras.Model(images, x)
