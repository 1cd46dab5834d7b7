"""SE-ResNeXt-50 (32 x 4d), which neither Keras Applications nor KerasHub has. Layers are named as timm's weights."""

from pathlib import Path

import keras
from keras import KerasTensor, layers
from safetensors.numpy import load_file


def _convolve(
    x: KerasTensor, names: tuple[str, str], filters: int, size: int, stride: int = 1, groups: int = 1
) -> KerasTensor:
    x = layers.ZeroPadding2D(size // 2)(x) if size > 1 else x
    x = layers.Conv2D(
        filters, size, stride, groups=groups, use_bias=False, kernel_initializer="he_normal", name=names[0]
    )(x)
    return layers.BatchNormalization(epsilon=1e-5, name=names[1])(x)


def _block(x: KerasTensor, name: str, width: int, stride: int) -> KerasTensor:
    y = layers.ReLU()(_convolve(x, (f"{name}.conv1", f"{name}.bn1"), width, 1))
    y = layers.ReLU()(_convolve(y, (f"{name}.conv2", f"{name}.bn2"), width, 3, stride, groups=32))
    y = _convolve(y, (f"{name}.conv3", f"{name}.bn3"), 2 * width, 1)
    squeezed = layers.GlobalAveragePooling2D(keepdims=True)(y)
    squeezed = layers.Conv2D(width // 8, 1, activation="relu", name=f"{name}.se.fc1")(squeezed)
    y = layers.Multiply()([y, layers.Conv2D(2 * width, 1, activation="sigmoid", name=f"{name}.se.fc2")(squeezed)])
    if x.shape[3] != y.shape[3]:
        x = _convolve(x, (f"{name}.downsample.0", f"{name}.downsample.1"), 2 * width, 1, stride)
    return layers.ReLU()(layers.Add()([x, y]))


def build(shape: tuple[int, int, int], weights: Path | None) -> keras.Model:
    """`weights` is timm's `model.safetensors` of `seresnext50_32x4d`."""
    images = keras.Input(shape)
    x = layers.ReLU()(_convolve(images, ("conv1", "bn1"), 64, 7, 2))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    for stage, blocks in enumerate((3, 4, 6, 3)):
        for block in range(blocks):
            x = _block(x, f"layer{stage + 1}.{block}", 128 << stage, 2 if stage and not block else 1)
    model = keras.Model(images, x)
    if weights:
        stored = load_file(weights)
        for layer in model.layers:
            parts = ("weight", "bias", "running_mean", "running_var")[: len(layer.weights)]
            arrays = (stored[f"{layer.name}.{part}"] for part in parts)
            layer.set_weights([array.transpose(2, 3, 1, 0) if array.ndim == 4 else array for array in arrays])
    return model
