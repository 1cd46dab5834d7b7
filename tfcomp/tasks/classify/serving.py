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
    column_specs = _column_specs(model.needed_columns())
    predictors = {trained: Predictor(trained, precision) for trained in model.trained_models()}
    sizes = sorted({predictor.frame for predictor in predictors.values()})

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
            trained: predictor.forward(resized[sizes.index(predictor.frame)], original_sizes)
            for trained, predictor in predictors.items()
        }
        of_images = model.of_images(outputs, ops)
        inputs = {one: _row_inputs(one.columns, cells, p) for one, p in of_images.items()}
        return _answers(model, model.probabilities(of_images, inputs, ops))

    variables = [variable for predictor in predictors.values() for variable in predictor.variables]
    bands = [predictor.bands for predictor in predictors.values()]
    plain = in_graph.signatures(partial(answer, {}), bands)

    def with_columns(name: str) -> Callable[..., dict[str, tf.Tensor]]:
        def serve(items: tf.Tensor, *columns: tf.Tensor) -> dict[str, tf.Tensor]:
            cells = dict(zip(column_specs, columns, strict=True))
            function, _ = in_graph.signatures(partial(answer, cells), bands)[name]
            return function(items)

        return serve

    functions = {
        name: (with_columns(name) if column_specs else function, [*specs, *column_specs.values()])
        for name, (function, specs) in plain.items()
    }
    exporting.save_signatures(folder, variables, **functions)


def _input_name(kind: str, column: str) -> str:
    return re.sub(r"[^a-z0-9]", "_", f"{kind}_{column}".lower())


def _column_specs(of_models: Iterable[Columns]) -> dict[str, tf.TensorSpec]:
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
    """`Columns.read`, from the inputs of `_column_specs`."""
    values = [cells[_input_name("feature", feature.name)] for feature in columns.features]
    pools = tf.range(tf.shape(probabilities)[0])
    if columns.key:
        keys = cells[_input_name("key", columns.key)]
        pools = tf.unique(tf.where(keys == "", "\n" + tf.as_string(pools), keys)).idx
    return RowInputs(columns.encode(values, probabilities[:, :0], ops), pools)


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
