"""A run as one SavedModel, from image files' bytes or pixels to labels or numbers."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path

import tensorflow as tf
from keras import ops

from tfcomp.core.errors import InputError
from tfcomp.images import in_graph
from tfcomp.nets import exporting
from tfcomp.tasks.classify.columns import Columns, RowInputs
from tfcomp.tasks.classify.model import ClassModel
from tfcomp.tasks.classify.predictor import Predictor
from tfcomp.tasks.classify.submission import list_separator


def save(model: ClassModel, precision: str, folder: Path) -> None:
    cell_specs = column_specs(model.needed_columns())
    predictors = {trained: Predictor(trained, precision) for trained in model.trained_models()}
    sizes = sorted({predictor.frame for predictor in predictors.values()})
    # As functions, so that the signatures share one copy of each graph.
    forwards = {
        trained: tf.function(predictor.forward, predictor.specs, autograph=False)
        for trained, predictor in predictors.items()
    }

    def answer(
        cells: Mapping[str, tf.Tensor], items: tf.Tensor, read: Callable[[tf.Tensor], tf.Tensor]
    ) -> dict[str, tf.Tensor]:
        def prepare(item: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
            """An image's own height and width, and its pixels in each size that a network takes."""
            pixels = read(item)
            original_size = tf.cast(tf.shape(pixels)[:2], tf.float32)
            return original_size, [in_graph.resize(pixels, *size) for size in sizes]

        specs = (tf.TensorSpec((2,)), [tf.TensorSpec((h, w, None), tf.uint8) for h, w, _ in sizes])
        original_sizes, resized = tf.map_fn(prepare, items, fn_output_signature=specs)
        outputs = {
            trained: forwards[trained](resized[sizes.index(predictor.frame)], original_sizes)
            for trained, predictor in predictors.items()
        }
        of_images = model.of_images(outputs, ops)
        inputs = {one: _row_inputs(one.columns, cells, p) for one, p in of_images.items()}
        return _answers(model, model.probabilities(of_images, inputs, ops))

    networks = [network for predictor in predictors.values() for network in predictor.models]
    bands = [predictor.bands for predictor in predictors.values()]
    plain = in_graph.signatures(partial(answer, {}), bands)

    def with_columns(name: str) -> Callable[..., dict[str, tf.Tensor]]:
        def serve(items: tf.Tensor, *columns: tf.Tensor) -> dict[str, tf.Tensor]:
            cells = dict(zip(cell_specs, columns, strict=True))
            function, _ = in_graph.signatures(partial(answer, cells), bands)[name]
            return function(items)

        return serve

    functions = {
        name: (with_columns(name) if cell_specs else function, [*specs, *cell_specs.values()])
        for name, (function, specs) in plain.items()
    }
    exporting.save_signatures(folder, networks, **functions)


def _input_name(kind: str, column: str) -> str:
    return re.sub(r"[^a-z0-9]", "_", f"{kind}_{column}".lower())


def column_specs(of_models: Iterable[Columns]) -> dict[str, tf.TensorSpec]:
    """The inputs beside the images, by name. Each has a value for each image."""
    found: dict[str, tuple[str, tf.DType]] = {}
    for columns in of_models:
        wanted = [
            ("feature", feature.name, tf.float32 if feature.knots else tf.string)
            for feature in columns.features
        ]
        if columns.key:
            wanted.append(("key", columns.key, tf.string))
        for kind, column, dtype in wanted:
            name = _input_name(kind, column)
            if found.setdefault(name, (column, dtype)) != (column, dtype):
                raise InputError(
                    f"The columns {found[name][0]!r} and {column!r} would both be the input "
                    f"{name}. Rename one, and train again."
                )
    return {name: tf.TensorSpec((None,), dtype, name) for name, (_, dtype) in found.items()}


def _row_inputs(
    columns: Columns, cells: Mapping[str, tf.Tensor], probabilities: tf.Tensor
) -> RowInputs:
    """`Columns.read`, from the inputs of `column_specs`."""
    values = [cells[_input_name("feature", feature.name)] for feature in columns.features]
    pools = tf.range(tf.shape(probabilities)[0])
    if columns.key:
        keys = cells[_input_name("key", columns.key)]
        pools = tf.unique(tf.where(keys == "", "\n" + tf.as_string(pools), keys)).idx
    return RowInputs(columns.encode(values, probabilities[:, :0], ops), pools)


def numbers(model: ClassModel, probabilities: tf.Tensor) -> dict[str, tf.Tensor]:
    """The outputs that are not text."""
    if model.schema.scale:
        return {"values": model.schema.to_units(probabilities, ops)}
    return {"probabilities": probabilities, "chosen": model.choose(probabilities, ops)}


def _answers(model: ClassModel, probabilities: tf.Tensor) -> dict[str, tf.Tensor]:
    schema = model.schema
    names = tf.broadcast_to(schema.classes, tf.shape(probabilities))
    answers = numbers(model, probabilities)
    if schema.scale:
        return answers | {"targets": names}
    if model.metric.top_k:
        likeliest = tf.math.top_k(probabilities, min(model.metric.top_k, len(schema.classes)))
        labels = tf.gather(schema.classes, likeliest.indices)
    else:
        labels = tf.ragged.boolean_mask(names, answers["chosen"])
    return answers | {
        "labels": tf.strings.reduce_join(labels, 1, separator=list_separator(schema)),
        "classes": names,
    }
