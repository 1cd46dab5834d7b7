"""Exporting a run in any format, and checking the export against the run's own predictions."""

import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import tensorflow as tf
from keras import ops

from tfcomp.core.errors import InputError
from tfcomp.images import in_graph, originals
from tfcomp.images.decode import ImageFile
from tfcomp.images.originals import bands_of
from tfcomp.nets import exporting, portable
from tfcomp.tasks.segment import rle, serving
from tfcomp.tasks.segment.model import SegmentModel
from tfcomp.tasks.segment.preparation import standard_levels
from tfcomp.tasks.segment.scoring import Rows

_SAME_MASK = 0.8  # Dice. Rounding moves a few pixels, and may take one mask past its rule.


def export(model: SegmentModel, kind: str, precision: str, folder: Path) -> str:
    rows = Rows.load(model.run)
    with_defects = [str(name) for name, masks in zip(rows.ids, rows.masks, strict=True) if masks]
    # An export takes each image whole, so only an image of one tile must give the same answer.
    settings = [voter.inference for voter in model.voters]
    most_side = min((one.tile_size or np.inf) / one.scale for one in settings)
    with tempfile.TemporaryDirectory() as scratch:
        images = originals.examples(model.voters[0].run, Path(scratch), with_defects, most_side**2)
        if kind == "savedmodel":
            return _saved_model(model, precision, folder, images)
        return _portable(model, kind, folder, images)


def _saved_model(
    model: SegmentModel, precision: str, folder: Path, images: Sequence[ImageFile]
) -> str:
    voters = [
        serving.Voter(voter.load_predictor(precision), voter.rules, bands_of(voter.run))
        for voter in model.voters
    ]
    serving.save(folder, voters, model.classes, model.gates_first)
    answers = in_graph.ask(folder, images)
    by_voter = [voter.predict_maps(images, precision, gated=False) for voter in model.voters]
    gates = []
    agree = []
    for image, answer, *maps in zip(images, answers, *by_voter, strict=True):
        gates.append(np.mean([one.gate for one in maps], axis=0))
        masks = model.decide(maps, (image.height, image.width))
        for class_id, served in enumerate(np.moveaxis(answer["masks"][0] > 0, 2, 0)):
            own = rle.decode(masks.get(class_id, rle.EMPTY), image.height, image.width)
            if own.any() or served.any():
                agree.append(rle.dice((own & served).sum(), own.sum(), served.sum()) > _SAME_MASK)
    if len(agree) - sum(agree) > max(1, sum(agree)):
        raise exporting.mismatch(f"{len(agree) - sum(agree)} of {len(agree)} masks")
    served_gates = np.concatenate([answer["gates"] for answer in answers])
    return exporting.checked("savedmodel", precision, served_gates, np.array(gates))


def _portable(model: SegmentModel, kind: str, folder: Path, images: Sequence[ImageFile]) -> str:
    """The networks, up to their probabilities. Neither format can count connected pixels."""
    if len(model.voters) > 1:
        raise InputError(
            f"--format={kind} cannot hold a vote. Export each member, or a SavedModel."
        )
    (trained,) = model.voters
    predictor = trained.load_predictor("float32")
    config = trained.inference

    def serve(pixels: tf.Tensor) -> dict[str, tf.Tensor]:
        if config.standardise:
            values = tf.cast(pixels, tf.float32)
            mean, variance = tf.nn.moments(values, (1, 2, 3), keepdims=True)
            levels = standard_levels(mean, tf.sqrt(variance), ops, values)
            pixels = tf.cast(levels, tf.uint8)
        views = predictor.views(pixels, can_branch=False)
        levels, _ = predictor.pixel_probabilities(views)
        probabilities = tf.cast(levels, tf.float32) / 255
        return {"gates": predictor.gate_probabilities(views), "probabilities": probabilities}

    description = {
        "scale": config.scale,
        "classes": trained.classes,
        "rules": list(map(asdict, trained.rules)),
        "exclusive_classes": config.exclusive_classes,
    }
    specs = [tf.TensorSpec((None, None, None, 3), tf.uint8, "pixels")]
    path = portable.save(folder, kind, predictor.models, serve, specs, description)
    pictures = map(trained.working_pixels, images)
    batches = [{"pixels": np.broadcast_to(one, (1, *one.shape[:2], 3))} for one in pictures]
    served = []
    expected = []
    predicted = trained.predict_maps(images, "float32", gated=False)
    for answer, maps in zip(portable.run(path, batches), predicted, strict=True):
        planes = np.zeros_like(answer["probabilities"][0])
        if any(plane.shape != planes.shape[:2] for plane in maps.planes.values()):
            raise exporting.mismatch("their size")
        for class_id, plane in maps.planes.items():
            planes[..., class_id] = plane / 255
        # Probabilities up to a floor are stored as 0, so the faintest may differ by that much.
        served.append(np.append(answer["gates"], np.maximum(answer["probabilities"], 0.1)))
        expected.append(np.append(maps.gate, np.maximum(planes, 0.1)))
    return exporting.checked(kind, "float32", np.concatenate(served), np.concatenate(expected))
