"""Exporting a run in any format, and checking the export against the run's own predictions."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf
from keras import ops

from tfcomp.core.errors import InputError
from tfcomp.images import decode, in_graph, originals
from tfcomp.images.decode import ImageFile
from tfcomp.nets import exporting, portable
from tfcomp.tasks.classify import serving
from tfcomp.tasks.classify.columns import RowInputs
from tfcomp.tasks.classify.model import ClassModel
from tfcomp.tasks.classify.predictor import Frame, Predictor

type Answers = list[dict[str, np.ndarray]]  # of one request after another


def export(model: ClassModel, kind: str, precision: str, folder: Path) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        images = originals.examples(next(model.trained_models()).run, Path(scratch))
        if kind == "savedmodel":
            answers = _saved_model(model, precision, folder, images)
        else:
            answers = _portable(model, kind, folder, images)
        expected = _predicted(model, images, precision)
    name = "values" if model.schema.scale else "probabilities"
    served = model.schema.to_outputs(np.concatenate([answer[name] for answer in answers]))
    return exporting.checked(kind, precision, served, expected)


def _predicted(model: ClassModel, images: Sequence[ImageFile], precision: str) -> np.ndarray:
    """As `predict` gives them, with any columns left empty."""
    slices = [model.of_images(outputs) for outputs in model.run_networks(images, precision)]
    of_images = {one: np.concatenate([part[one] for part in slices]) for one in slices[0]}
    count = len(images)
    inputs = {}
    for one in of_images:
        gaps = [np.full(count, np.nan if f.knots else "") for f in one.columns.features]
        inputs[one] = RowInputs(one.columns.encode(gaps, np.empty((count, 0))), np.arange(count))
    return model.probabilities(of_images, inputs)


def _saved_model(
    model: ClassModel, precision: str, folder: Path, images: Sequence[ImageFile]
) -> Answers:
    serving.save(model, precision, folder)
    gaps = {
        name: tf.constant(["" if spec.dtype == tf.string else np.nan])
        for name, spec in serving.column_specs(model.needed_columns()).items()
    }
    return in_graph.ask(folder, images, **gaps)


def _portable(model: ClassModel, kind: str, folder: Path, images: Sequence[ImageFile]) -> Answers:
    """Neither format decodes files or has text, so the model takes resized pixels."""
    if any(model.needed_columns()):
        raise InputError(
            f"--format={kind} takes only pixels, and this run reads columns or pools images. "
            "Export it as a SavedModel."
        )
    predictors = {trained: Predictor(trained, "float32") for trained in model.trained_models()}
    bands = in_graph.common_bands(predictor.bands for predictor in predictors.values())
    frames = sorted({predictor.frame for predictor in predictors.values()})
    names = [f"pixels_{number}" if frames[1:] else "pixels" for number in range(len(frames))]
    specs = [
        tf.TensorSpec((None, frame.height, frame.width, bands.channels), tf.uint8, name)
        for name, frame in zip(names, frames, strict=True)
    ]
    if any(predictor.reads_sizes for predictor in predictors.values()):
        specs.append(tf.TensorSpec((None, 2), tf.float32, "sizes"))

    def serve(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        sizes = inputs[-1] if len(inputs) > len(frames) else None
        outputs = {
            trained: predictor.forward(inputs[frames.index(predictor.frame)], sizes)
            for trained, predictor in predictors.items()
        }
        return serving.numbers(model, model.probabilities(model.of_images(outputs, ops), {}, ops))

    def resized(frame: Frame) -> np.ndarray:
        pictures = (image.decode() for image in images)
        return np.stack([decode.resize(one, *frame[:2], aspect=frame.aspect) for one in pictures])

    networks = [network for predictor in predictors.values() for network in predictor.models]
    description = {
        "inputs": {name: frame._asdict() for name, frame in zip(names, frames, strict=True)},
        "classes": model.schema.classes,
    }
    path = portable.save(folder, kind, networks, serve, specs, description)
    sizes = np.array([(image.height, image.width) for image in images], np.float32)
    batch = {spec.name: x for spec, x in zip(specs, [*map(resized, frames), sizes], strict=False)}
    alone = {name: x[:1] for name, x in batch.items()}
    return portable.run(path, [alone, {name: x[1:] for name, x in batch.items()}])
