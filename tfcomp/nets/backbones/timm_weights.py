"""Weights that timm publishes, loaded into a Keras model of the same architecture."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from tfcomp.nets.backbones.base import Backbone
from tfcomp.nets.backbones.hub import HubModel

if TYPE_CHECKING:
    import keras

# From the names of the layers in `keras.applications.densenet` to timm's.
_DENSENET_ENDS = {
    "conv1_conv": "features.conv0",
    "conv1_bn": "features.norm0",
    "bn": "features.norm5",
    "predictions": "classifier",
}
_DENSENET_PARTS = {
    "0_bn": "norm1",
    "1_conv": "conv1",
    "1_bn": "norm2",
    "2_conv": "conv2",
    "bn": "norm",
    "conv": "conv",
}


def download(address: str) -> Path:
    return HubModel(address).fetch() / "model.safetensors"


def densenet_name(layer: str) -> str:
    if dense := re.fullmatch(r"conv(\d)_block(\d+)_(\w+)", layer):
        stage, block, part = dense.groups()
        return f"features.denseblock{int(stage) - 1}.denselayer{block}.{_DENSENET_PARTS[part]}"
    if transition := re.fullmatch(r"pool(\d)_(\w+)", layer):
        stage, part = transition.groups()
        return f"features.transition{int(stage) - 1}.{_DENSENET_PARTS[part]}"
    return _DENSENET_ENDS[layer]


def load(
    backbone: Backbone, model: keras.Model, path: Path, name_of: Callable[[str], str] = str
) -> None:
    """`name_of` gives timm's name for a layer's."""
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        stored = load_file(path)
        for layer in model.layers:
            parts = ("weight", "bias", "running_mean", "running_var")[: len(layer.weights)]
            arrays = [stored[f"{name_of(layer.name)}.{part}"] for part in parts]
            # PyTorch's kernels are (out, in, height, width), or (out, in).
            layer.set_weights([a.transpose(2, 3, 1, 0) if a.ndim == 4 else a.T for a in arrays])
    except (SafetensorError, FileNotFoundError, KeyError, ValueError) as error:
        raise backbone.load_error(error) from None
