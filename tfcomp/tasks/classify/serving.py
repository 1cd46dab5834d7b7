"""A run as one SavedModel, from image files' bytes or pixels to labels."""

from collections.abc import Callable
from pathlib import Path

import tensorflow as tf
from keras import ops

from tfcomp.images import in_graph
from tfcomp.inputs import tags
from tfcomp.nets import exporting
from tfcomp.tasks.classify.model import Model
from tfcomp.tasks.classify.predictor import Predictor


def save(model: Model, precision: str, folder: Path) -> None:
    predictors = {one: Predictor(one, precision) for one in model.trained_models()}
    sizes = sorted({predictor.size for predictor in predictors.values()})
    classes = model.schema.classes
    separator = (
        tags.free_separator(classes)
        if model.schema.separator in tags.LIST_STYLES
        else model.schema.separator
    )

    def answer(items: tf.Tensor, read: Callable[[tf.Tensor], tf.Tensor]) -> dict[str, tf.Tensor]:
        def prepare(item: tf.Tensor) -> tuple[tf.Tensor, ...]:
            pixels = read(item)
            return tf.cast(tf.shape(pixels)[:2], tf.float32), *(
                in_graph.resize(pixels, *size) for size in sizes
            )

        signature = (tf.TensorSpec((2,)), *(tf.TensorSpec((*size, 3), tf.uint8) for size in sizes))
        original, *resized = tf.map_fn(prepare, items, fn_output_signature=signature)
        outputs = {
            one: p.forward(resized[sizes.index(p.size)], original) for one, p in predictors.items()
        }
        probabilities = model.probabilities(outputs.__getitem__, ops)
        chosen = model.choose(probabilities, ops)
        names = tf.broadcast_to(classes, tf.shape(chosen))
        labels = tf.strings.reduce_join(
            tf.ragged.boolean_mask(names, chosen), 1, separator=separator
        )
        return {
            "probabilities": probabilities,
            "chosen": chosen,
            "labels": labels,
            "classes": names,
        }

    variables = [variable for predictor in predictors.values() for variable in predictor.variables]
    exporting.save_signatures(
        folder, variables, **in_graph.signatures(answer, (p.bands for p in predictors.values()))
    )
