"""The runtimes of ONNX and LiteRT. This file needs neither TensorFlow nor the rest of tfcomp.

As a program, it takes a model and `.npz` files, and replaces each file's inputs by the outputs.
"""

import importlib.util
import os
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

FILES = {"onnx": "model.onnx", "litert": "model.tflite"}
_MODULES = {"onnx": ("tf2onnx", "onnxruntime"), "litert": ("ai_edge_litert",)}
type Arrays = dict[str, np.ndarray]


def require(kind: str) -> None:
    """Raise as an import would, before any long work."""
    for name in _MODULES[kind]:
        if not importlib.util.find_spec(name):
            raise ModuleNotFoundError(name=name)


def load(path: Path) -> Callable[[Arrays], Arrays]:
    return _load_onnx(path) if path.name == FILES["onnx"] else _load_litert(path)


def _load_onnx(path: Path) -> Callable[[Arrays], Arrays]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


def _load_litert(path: Path) -> Callable[[Arrays], Arrays]:
    from ai_edge_litert.interpreter import Interpreter

    runner = Interpreter(str(path), num_threads=os.cpu_count()).get_signature_runner()
    return lambda inputs: runner(**inputs)


if __name__ == "__main__":
    model = load(Path(sys.argv[1]))
    for name in sys.argv[2:]:
        np.savez(name, allow_pickle=False, **model(dict(np.load(name))))
