"""Writing a function as a SavedModel, and holding any export to its run's answers."""

from collections.abc import Callable, Iterable
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from tfcomp.core.errors import InputError

_NAMES = {"savedmodel": "a SavedModel", "onnx": "an ONNX model", "litert": "a LiteRT model"}


def save_signatures(
    folder: Path,
    models: Iterable[keras.Model],
    **functions: tuple[Callable[..., object], list[tf.TensorSpec]],
) -> None:
    """Each function comes with its inputs' specs. `serve` becomes the default signature."""
    module = tf.Module()
    module.weights = [variable.value for model in models for variable in model.variables]
    signatures = {}
    for name, (function, specs) in functions.items():
        setattr(module, name, tf.function(function, specs, autograph=False))
        signatures["serving_default" if name == "serve" else name] = getattr(module, name)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(folder), signatures, options)


def checked(kind: str, precision: str, served: np.ndarray, predicted: np.ndarray) -> str:
    """What an export is, if its answers, from -1 to 1, are the run's but for rounding."""
    difference = float(np.abs(served - predicted).max())
    if not difference <= (0.01 if precision == "float32" else 0.1):
        raise mismatch(f"up to {difference:.2g}")
    return f"{_NAMES[kind]} in {precision}, which agrees with the run to {difference:.1g},"


def mismatch(extent: str) -> InputError:
    return InputError(
        f"The export's answers differ from the run's, by {extent}, so nothing was written. "
        "Try a SavedModel with --precision=float32."
    )
