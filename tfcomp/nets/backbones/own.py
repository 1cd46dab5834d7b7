"""The user's own `keras.Model`: from an import path, a `.keras` file, or a Python call."""

import random
import re
import tempfile
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tfcomp import nets
from tfcomp.core import files, functions
from tfcomp.core.errors import InputError
from tfcomp.nets.backbones.base import Backbone, Scaling

if TYPE_CHECKING:
    import keras

_SUFFIX = ".keras"


@dataclass(frozen=True)
class OwnModel(Backbone):
    """Its name is `MODULE:NAME`, `FILE.py:NAME` or `FILE.keras`. It takes pixels from 0 to 255.

    Unlike other backbones, it needs TensorFlow to say anything about itself.
    """

    @classmethod
    def named(cls, name: str) -> OwnModel | None:
        if name.endswith(_SUFFIX) or re.fullmatch(r".+\.py:\w+", name):
            return cls(str(Path(name).expanduser().absolute()))
        return cls(name) if re.fullmatch(r"[\w.]+:[\w.]+", name) else None

    @cached_property
    def _given(self) -> keras.Model:
        nets.start()
        import keras

        try:
            with _same_seeds():
                if self.name.endswith(_SUFFIX):
                    found = keras.saving.load_model(self.name, compile=False)
                else:
                    found = functions.load("backbone", self.name)
                return _checked(found, self.name)
        except InputError:
            raise
        except Exception as error:  # the user's code can raise anything
            raise InputError(f"Cannot load --backbone={self.name}: {_brief(error)}") from None

    @property
    def pretrained(self) -> bool:
        if self.local or not super().pretrained:
            return super().pretrained
        # In a new model, each bias, scale and moving statistic is the same number throughout.
        vectors = [weight.numpy() for weight in self._given.weights if weight.ndim == 1]
        return not vectors or any(np.ptp(vector) > 0 for vector in vectors)

    @property
    def has_batch_norm(self) -> bool:
        operations = _operations(self._given)
        return any(type(one).__name__ == "BatchNormalization" for one in operations)

    def fingerprint(self) -> str:
        return files.digest(super().fingerprint(), _digest(self._given))

    def scaling(self) -> Scaling:
        return Scaling([1.0] * 3, [0.0] * 3)

    def model(self, size: tuple[int, int], with_top: bool) -> keras.Model:
        """A copy, since training must leave the user's object alone."""
        import keras

        if self.weights == "random":
            model = keras.models.model_from_json(self._given.to_json())
        else:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, f"model{_SUFFIX}")
                self._given.save(path)
                model = keras.saving.load_model(path, compile=False)
        if self.local:
            try:
                model.load_weights(self.local)
            except (OSError, ValueError) as error:
                raise self.load_error(error) from None
        # Its layers join those of its inner models and of the tail, and all need different names.
        for number, operation in enumerate(_operations(model)):
            operation.name = f"own{number}_{operation.name}"
        return keras.Model(model.inputs[0], model.outputs[0])


def saved(given: object) -> Path:
    """A file for a model from a Python call, so that `run.flags` can name it.

    It is named after its contents, so a run notices another model as it does any other flag.
    """
    nets.start()
    with _same_seeds():
        model = _checked(given, "the given model")
    path = files.cache_home() / "backbones" / f"{_digest(model)}{_SUFFIX}"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            model.save(Path(folder, path.name))
            Path(folder, path.name).replace(path)
    return path


@contextmanager
def _same_seeds() -> Iterator[None]:
    """A model that its code leaves random must come out the same each time, for a run to resume.

    Keras seeds new layers from `random`.
    """
    state = random.getstate()
    random.seed(0)
    try:
        yield
    finally:
        random.setstate(state)


def _checked(found: object, name: str) -> keras.Model:
    """The model that was given, or that a given function makes, if a run can store it."""
    import keras

    model = found() if callable(found) and not isinstance(found, keras.Layer) else found
    if not isinstance(model, keras.Model) or not getattr(model, "inputs", None):
        raise InputError(
            "--backbone: expected a functional keras.Model or a Sequential that starts with a "
            f"keras.Input, and {name} is a {type(model).__name__} without one."
        )
    inputs = [tuple(x.shape) for x in model.inputs]
    outputs = [tuple(x.shape) for x in model.outputs]
    takes_images = len(inputs) == 1 and inputs[0][3:] == (3,)
    if not takes_images or len(outputs) != 1 or len(outputs[0]) not in (2, 3, 4):
        raise InputError(
            "--backbone: expected a model from (images, height, width, 3) to one feature map, "
            f"sequence of tokens or vector, and {name} goes from {inputs} to {outputs}."
        )
    try:
        keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(model))
    except (TypeError, ValueError, NotImplementedError) as error:
        raise InputError(
            f"--backbone: a run cannot store {name}. Use no Lambda layers, and give your own "
            f"layers get_config and @keras.saving.register_keras_serializable().\n{_brief(error)}"
        ) from None
    return model


def _operations(model: keras.Model) -> list[keras.Operation]:
    """Each once, with those of the models inside it."""
    import keras

    found = []
    for operation in getattr(model, "operations", model.layers):
        found += _operations(operation) if isinstance(operation, keras.Model) else [operation]
    return list({id(operation): operation for operation in found}.values())


def _digest(model: keras.Model) -> str:
    """Of the layers and weights. Names are left out: Keras numbers them anew in each model."""
    layers = []
    for operation in _operations(model):
        options = {
            key: value
            for key, value in operation.get_config().items()
            if key != "name" and not isinstance(value, dict)
        }
        layers.append((type(operation).__name__, options))
    return files.digest(layers, *model.get_weights())


def _brief(error: Exception) -> str:
    return textwrap.shorten(f"{type(error).__name__}: {error}", 300, placeholder=" ...")
