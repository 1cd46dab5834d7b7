"""A run as one SavedModel, from image files' bytes or pixels to labels or numbers."""

from collections.abc import Callable
from pathlib import Path

import tensorflow as tf
from keras import ops

from tfcomp.images import in_graph
from tfcomp.nets import exporting
from tfcomp.tasks.classify.model import ClassModel
from tfcomp.tasks.classify.predictor import Predictor
from tfcomp.tasks.classify.submission import list_separator


def save(model: ClassModel, precision: str, folder: Path) -> None:
    predictors = {trained: Predictor(trained, precision) for trained in model.trained_models()}
    sizes = sorted({predictor.frame for predictor in predictors.values()})

    def answer(items: tf.Tensor, read: Callable[[tf.Tensor], tf.Tensor]) -> dict[str, tf.Tensor]:
        def prepare(item: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
            """An image's own height and width, and its pixels in each size that a network takes."""
            pixels = read(item)
            original_size = tf.cast(tf.shape(pixels)[:2], tf.float32)
            return original_size, [in_graph.resize(pixels, *size) for size in sizes]

        specs = (tf.TensorSpec((2,)), [tf.TensorSpec((h, w, None), tf.uint8) for h, w, _ in sizes])
        original_sizes, resized = tf.map_fn(prepare, items, fn_output_signature=specs)
        outputs = {
            trained: predictor.forward(resized[sizes.index(predictor.frame)], original_sizes)
            for trained, predictor in predictors.items()
        }
        return _answers(model, model.probabilities(outputs, ops))

    variables = [variable for predictor in predictors.values() for variable in predictor.variables]
    bands = [predictor.bands for predictor in predictors.values()]
    exporting.save_signatures(folder, variables, **in_graph.signatures(answer, bands))


def _answers(model: ClassModel, probabilities: tf.Tensor) -> dict[str, tf.Tensor]:
    schema = model.schema
    names = tf.broadcast_to(schema.classes, tf.shape(probabilities))
    if schema.scale:
        return {"values": schema.to_units(probabilities, ops), "targets": names}
    chosen = model.choose(probabilities, ops)
    if model.metric.top_k:
        likeliest = tf.math.top_k(probabilities, min(model.metric.top_k, len(schema.classes)))
        labels = tf.gather(schema.classes, likeliest.indices)
    else:
        labels = tf.ragged.boolean_mask(names, chosen)
    return {
        "probabilities": probabilities,
        "chosen": chosen,
        "labels": tf.strings.reduce_join(labels, 1, separator=list_separator(schema)),
        "classes": names,
    }
