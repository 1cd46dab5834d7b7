"""A model on disk is its architecture as JSON and its weights as plain arrays. Neither runs code."""

import importlib
from collections.abc import Iterator
from pathlib import Path

import keras
from keras.src.applications import convnext, inception_resnet_v2

from tfcomp.core import files
from tfcomp.nets import layers  # noqa: F401  (registers tfcomp's layers)

# Keras Applications do not register these.
_UNREGISTERED = {
    layer.__name__: layer
    for layer in (convnext.LayerScale, convnext.StochasticDepth, inception_resnet_v2.CustomScaleLayer)
}


def feature_dtype(precision: str) -> str:
    return precision.removeprefix("mixed_")


def set_precision(model: keras.Model, precision: str) -> keras.Model:
    """Choose the arithmetic of a model's layers. Its weights stay float32."""
    for layer in model._flatten_layers(include_self=False):
        layer.dtype_policy = precision
    return model


def _weights(model: keras.Model) -> Iterator[tuple[str, keras.Variable]]:
    for layer in model.layers:
        for number, weight in enumerate(layer.weights):
            yield f"{layer.name}.{number}", weight


def save_architecture(model: keras.Model, path: Path) -> None:
    files.write_text(path, model.to_json())


def save_weights(model: keras.Model, path: Path) -> None:
    files.write_arrays(path, {name: weight.numpy() for name, weight in _weights(model)})


def load(architecture: Path, weights: Path, precision: str) -> keras.Model:
    """A stored model, in any precision. Inputs named `features_*` come from another model, in that precision."""
    config = files.read_json(architecture)
    for layer in config["config"]["layers"]:
        if layer["class_name"] == "InputLayer" and layer["name"].startswith("features_"):
            layer["config"]["dtype"] = feature_dtype(precision)
        if layer["module"].startswith("keras_hub"):
            importlib.import_module("keras_hub")
        for key in layer["config"].keys() & {"kernel_initializer", "depthwise_initializer"}:
            layer["config"][key] = "zeros"  # no time spent on random numbers
    model = keras.saving.deserialize_keras_object(config, _UNREGISTERED, safe_mode=True)
    arrays = files.read_arrays(weights)
    for name, weight in _weights(model):
        weight.assign(arrays[name])
    for layer in model._flatten_layers():
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()
    return set_precision(model, precision)
