"""Writing a run as a SavedModel."""

import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from tfcomp import nets
from tfcomp.core import files
from tfcomp.core.settings import ExportSettings
from tfcomp.nets import hardware

if TYPE_CHECKING:
    import keras
    import tensorflow as tf

Model = TypeVar("Model")
log = logging.getLogger(__name__)


def export(model: Model, settings: ExportSettings, save: Callable[[Model, str, Path], None]) -> None:
    """Check the output folder and load TensorFlow, then call `save(model, precision, folder)`."""
    output = settings.empty_output()
    precision = hardware.detect(settings.precision).precision
    nets.start()
    with files.atomic(output) as partial:
        save(model, precision, partial)
    log.info("Wrote the SavedModel %s, which computes in %s.", output, precision)


def save_signatures(
    folder: Path,
    variables: Iterable["keras.Variable"],
    **functions: tuple[Callable[..., object], list["tf.TensorSpec"]],
) -> None:
    """Each function comes with its inputs' specs. `serve` becomes the default signature."""
    import tensorflow as tf

    module = tf.Module()
    module.weights = [variable.value for variable in variables]
    signatures = {}
    for name, (function, specs) in functions.items():
        setattr(module, name, tf.function(function, specs, autograph=False))
        signatures["serving_default" if name == "serve" else name] = getattr(module, name)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(folder), signatures, options)
