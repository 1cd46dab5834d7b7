"""Writing a run as a SavedModel."""

import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from tfcomp import nets
from tfcomp.core import files
from tfcomp.core.settings import ExportSettings
from tfcomp.nets import hardware

log = logging.getLogger(__name__)


def export(model: Any, settings: ExportSettings, save: Callable[[Any, str, Path], None]) -> None:
    """`save(model, precision, folder)` is called once the output is known to be free and TensorFlow has loaded."""
    output, precision = settings.empty_output(), hardware.detect(settings.precision).precision
    nets.start()
    with files.atomic(output) as partial:
        save(model, precision, partial)
    log.info("Wrote the SavedModel %s, which computes in %s.", output, precision)


def save_signatures(folder: Path, variables: Iterable[Any], **functions: tuple[Callable[..., Any], list[Any]]) -> None:
    """Each function comes with its inputs' specs. The one named `serve` is the default signature."""
    import tensorflow as tf

    module, signatures = tf.Module(), {}
    module.weights = [variable.value for variable in variables]
    for name, (function, specs) in functions.items():
        setattr(module, name, tf.function(function, specs, autograph=False))
        signatures["serving_default" if name == "serve" else name] = getattr(module, name)
    tf.saved_model.save(
        module, str(folder), signatures, tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    )
