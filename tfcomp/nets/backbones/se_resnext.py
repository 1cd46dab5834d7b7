"""SE-ResNeXt-50 (32 x 4d), which neither Keras Applications nor KerasHub has.

Layers are named after the weights in timm's `model.safetensors` of `seresnext50_32x4d`.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tfcomp.nets.backbones import timm_weights
from tfcomp.nets.backbones.base import IMAGENET_MEAN, IMAGENET_STD, Backbone, Scaling

if TYPE_CHECKING:
    import keras
    from keras import KerasTensor

_PUBLISHED = "hf://timm/seresnext50_32x4d.racm_in1k"
_BLOCKS = (3, 4, 6, 3)


@dataclass(frozen=True)
class SEResNeXt50(Backbone):
    name: str = "SEResNeXt50"

    takes_hub_weights = True

    def fetch(self) -> Path | None:
        if self.local or not self.pretrained:
            return self.local
        return timm_weights.download(_PUBLISHED if self.weights == "imagenet" else self.weights)

    def scaling(self) -> Scaling:
        return Scaling.standardising(IMAGENET_MEAN, IMAGENET_STD)

    def model(self, size: tuple[int, int], with_top: bool) -> keras.Model:
        import keras
        from keras import layers

        images = keras.Input((*size, 3))
        x = layers.ReLU()(_conv_bn(images, "conv1", "bn1", 64, 7, stride=2))
        x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
        for stage, blocks in enumerate(_BLOCKS):
            for block in range(blocks):
                stride = 2 if stage > 0 and block == 0 else 1
                x = _block(x, f"layer{stage + 1}.{block}", 128 * 2**stage, stride)
        model = keras.Model(images, x)

        if path := self.fetch():
            timm_weights.load(self, model, path)
        return model


def _conv_bn(
    x: KerasTensor,
    conv_name: str,
    norm_name: str,
    filters: int,
    size: int,
    stride: int = 1,
    groups: int = 1,
) -> KerasTensor:
    from keras import layers

    if size > 1:  # PyTorch pads both sides alike, which "same" does not do at a stride of 2
        x = layers.ZeroPadding2D(size // 2)(x)
    x = layers.Conv2D(
        filters,
        size,
        stride,
        groups=groups,
        use_bias=False,
        kernel_initializer="he_normal",
        name=conv_name,
    )(x)
    return layers.BatchNormalization(epsilon=1e-5, name=norm_name)(x)


def _block(x: KerasTensor, name: str, width: int, stride: int) -> KerasTensor:
    from keras import layers

    y = layers.ReLU()(_conv_bn(x, f"{name}.conv1", f"{name}.bn1", width, 1))
    y = layers.ReLU()(_conv_bn(y, f"{name}.conv2", f"{name}.bn2", width, 3, stride, groups=32))
    y = _conv_bn(y, f"{name}.conv3", f"{name}.bn3", 2 * width, 1)

    squeezed = layers.GlobalAveragePooling2D(keepdims=True)(y)
    squeezed = layers.Conv2D(width // 8, 1, activation="relu", name=f"{name}.se.fc1")(squeezed)
    excited = layers.Conv2D(2 * width, 1, activation="sigmoid", name=f"{name}.se.fc2")(squeezed)
    y = layers.Multiply()([y, excited])

    if x.shape[3] != y.shape[3]:
        x = _conv_bn(x, f"{name}.downsample.0", f"{name}.downsample.1", 2 * width, 1, stride)
    return layers.ReLU()(layers.Add()([x, y]))
