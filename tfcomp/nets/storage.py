"""A model on disk: one `.npz` with its weights and its architecture as JSON. No code is stored."""

import importlib
import json
from functools import partial
from pathlib import Path

import keras
from keras import ops
from keras.src.applications import convnext, inception_resnet_v2

from tfcomp.core import files
from tfcomp.core.arrays import Array
from tfcomp.core.errors import InputError
from tfcomp.nets import graph, layers, transformer  # noqa: F401  (they register their layers)
from tfcomp.runs.run import Run

# Keras Applications use these layers, but neither register nor export them. A stored model cannot
# be loaded without them, so they come from Keras's private modules. A test covers that.
_UNREGISTERED = {
    layer.__name__: layer
    for layer in (
        convnext.LayerScale,
        convnext.StochasticDepth,
        inception_resnet_v2.CustomScaleLayer,
    )
}


def feature_dtype(precision: str) -> str:
    """The dtype of the activations under a Keras dtype policy."""
    return precision.removeprefix("mixed_")


def set_precision(model: keras.Model, precision: str) -> keras.Model:
    """Choose the arithmetic of a model's layers. Its weights stay float32."""
    for layer in graph.nested_layers(model)[1:]:
        layer.dtype_policy = precision
    return model


def save(model: keras.Model, path: Path) -> None:
    weights = {}
    for layer in model.layers:
        for number, weight in enumerate(layer.weights):
            weights[f"{layer.name}.{number}"] = weight.numpy()
    files.write_arrays(path, {"architecture": model.to_json().encode(), **weights})


def load_trunk(run: Run, precision: str) -> keras.Model | None:
    """The frozen stages that a trained run's folds share. The full recipe has none."""
    if run.identity["settings"]["recipe"] == "full":
        return None
    return load(run.path / "trunk.npz", precision)


def load(path: Path, precision: str) -> keras.Model:
    """A stored model, in any precision.

    Inputs named `features_*` are a trunk's outputs, so their dtype follows the precision too.
    """
    arrays = files.read_arrays(path)
    config = json.loads(arrays["architecture"].item())
    for layer in config["config"]["layers"]:
        if layer["class_name"] == "InputLayer" and layer["name"].startswith("features_"):
            layer["config"]["dtype"] = feature_dtype(precision)
        module = layer["module"] or ""
        if module.startswith("keras_hub"):
            importlib.import_module("keras_hub")  # registers its layers
        layer["config"] = graph.readable_config(layer["class_name"], layer["config"])
        registered = layer["registered_name"] or ""
        if ">" in registered and not keras.saving.get_registered_object(registered):
            raise InputError(
                f"{path} has your own layer {layer['class_name']}, and a run stores no code. "
                "Use the run from Python, after importing the module that defines the layer."
            )
        for key in layer["config"].keys() & {"kernel_initializer", "depthwise_initializer"}:
            layer["config"][key] = "zeros"  # no time spent on random numbers
    names = {layer["name"] for layer in config["config"]["layers"]}
    model = keras.saving.deserialize_keras_object(config, _UNREGISTERED, safe_mode=True)
    for layer in model.layers:
        # Some of KerasHub's layers lengthen their name each time they are made.
        name = layer.name
        if name not in names:
            name = max(filter(name.startswith, names), key=len)
        for number, weight in enumerate(layer.weights):
            weight.assign(arrays[f"{name}.{number}"])
    for layer in graph.nested_layers(model):
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()  # it computes with copies of its weights
        if isinstance(layer, keras.layers.Conv2D) and layer.groups > 1:
            layer.convolution_op = partial(_grouped_convolution, layer)
    return set_precision(model, precision)


def _grouped_convolution(layer: keras.layers.Conv2D, x: Array, kernel: Array) -> Array:
    """In plain operations. Keras would use XLA, which TensorFlow Serving turns off by default."""
    options = {
        "strides": layer.strides,
        "padding": layer.padding,
        "dilation_rate": layer.dilation_rate,
    }
    *window, channels, _ = kernel.shape
    if channels == 1:
        return ops.depthwise_conv(x, ops.reshape(kernel, (*window, layer.groups, -1)), **options)
    groups = zip(ops.split(x, layer.groups, -1), ops.split(kernel, layer.groups, -1), strict=True)
    return ops.concatenate([ops.conv(part, own, **options) for part, own in groups], axis=-1)
