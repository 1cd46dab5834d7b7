"""Writing a run as a SavedModel."""

from collections.abc import Callable, Iterable
from pathlib import Path

import keras
import tensorflow as tf


def save_signatures(
    folder: Path,
    variables: Iterable["keras.Variable"],
    **functions: tuple[Callable[..., object], list["tf.TensorSpec"]],
) -> None:
    """Each function comes with its inputs' specs. `serve` becomes the default signature."""
    module = tf.Module()
    module.weights = [variable.value for variable in variables]
    signatures = {}
    for name, (function, specs) in functions.items():
        setattr(module, name, tf.function(function, specs, autograph=False))
        signatures["serving_default" if name == "serve" else name] = getattr(module, name)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(folder), signatures, options)
