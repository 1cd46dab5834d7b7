"""Writing a function as an ONNX or LiteRT model, and running it where TensorFlow is absent."""

import contextlib
import io
import logging
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import tensorflow as tf

from tfcomp.core import files
from tfcomp.core.errors import InputError
from tfcomp.nets import exporting, runtimes

_ONNX_OPSET = 17


def save(
    folder: Path,
    kind: str,
    models: Sequence[keras.Model],
    function: Callable[..., Mapping[str, tf.Tensor]],
    specs: list[tf.TensorSpec],
    description: Mapping[str, object],
) -> Path:
    """The model's file, beside the `description` as model.json. Inputs have their specs' names."""
    path = folder / runtimes.FILES[kind]
    files.write_json(folder / "model.json", description)
    if kind == "onnx":
        _save_onnx(path, function, specs)
    else:
        _save_litert(path, models, function, specs)
    return path


def _save_onnx(path: Path, function: Callable[..., object], specs: list[tf.TensorSpec]) -> None:
    import tf2onnx.optimizer

    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)  # the runtime names what is missing
    traced = tf.function(function, autograph=False)
    # Each round of each optimiser leaves a copy of the weights in memory, and a runtime does the
    # others' work when it loads the model. `from_function` has no argument for choosing them.
    optimizers = tf2onnx.optimizer._optimizers
    needed = {name: optimizers[name] for name in ("optimize_transpose", "fold_constants")}
    with mock.patch.dict(optimizers, needed, clear=True):
        tf2onnx.convert.from_function(traced, specs, opset=_ONNX_OPSET, output_path=str(path))


def _save_litert(
    path: Path,
    models: Sequence[keras.Model],
    function: Callable[..., object],
    specs: list[tf.TensorSpec],
) -> None:
    from tensorflow.lite.python.convert_phase import ConverterError

    for layer in (layer for model in models for layer in model.layers):
        if isinstance(layer, keras.layers.Resizing) and layer.interpolation == "bicubic":
            layer.call = _as_products(layer)
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
        exporting.save_signatures(Path(scratch), models, serve=(function, specs))
        try:
            path.write_bytes(tf.lite.TFLiteConverter.from_saved_model(scratch).convert())
        except ConverterError as error:
            lacking = sorted(set(re.findall(r"'tf\.(\w+)' op is neither", str(error))))
            raise _unsupported(f"It lacks {', '.join(lacking) or 'some operation'}.") from None


def _as_products(layer: keras.layers.Resizing) -> Callable[..., tf.Tensor]:
    """Bicubic resizing, which LiteRT lacks, as a matrix for the lines and one for the columns."""

    def matrix(before: int, after: int) -> np.ndarray:
        return tf.image.resize(tf.eye(before)[..., None], (before, after), "bicubic").numpy()[
            ..., 0
        ]

    _, height, width, _ = layer.input.shape
    matrices = (matrix(height, layer.height), matrix(width, layer.width))

    def resize(images: tf.Tensor, training: bool = False) -> tf.Tensor:
        x = tf.transpose(tf.cast(images, tf.float32), (0, 3, 2, 1))
        x = tf.matmul(tf.transpose(tf.matmul(x, matrices[0]), (0, 1, 3, 2)), matrices[1])
        return tf.transpose(x, (0, 2, 3, 1))

    return resize


def run(path: Path, batches: list[dict[str, np.ndarray]]) -> list[dict[str, np.ndarray]]:
    """The model's outputs, from its own runtime in a process of its own."""
    with tempfile.TemporaryDirectory() as scratch:
        names = [Path(scratch, f"{number}.npz") for number in range(len(batches))]
        for name, batch in zip(names, batches, strict=True):
            files.write_arrays(name, batch)
        command = [sys.executable, "-P", runtimes.__file__, *map(str, [path, *names])]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise _unsupported(done.stderr)
        return [files.read_arrays(name) for name in names]


def _unsupported(reason: str) -> InputError:
    return InputError(
        "This run does not work in that --format, so nothing was written. Export it as a "
        f"SavedModel.\n{reason.strip()[-500:]}"
    )
