"""One fold's networks: from padded pulses to the answers that the later stages choose between."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from tfcomp.core.arrays import Array
from tfcomp.nets import inference, storage
from tfcomp.tasks.direction import angles, features, network
from tfcomp.tasks.direction.events import COLUMNS, Events, by_length
from tfcomp.tasks.direction.model import Model
from tfcomp.tasks.direction.settings import Encoding
from tfcomp.tasks.direction.stages import Answers

PULSES = tf.TensorSpec((None, None, len(COLUMNS)), tf.float32)
_BATCH = 64


class Encoded(NamedTuple):
    """The transformer's outputs. The first three are `(events, views, ...)`, in a view's frame."""

    embedding: Array
    start: Array  # the direction that the stack corrects
    frame: Array
    base: Array  # (events, 3)
    fit: Array
    clues: Array


Outputs = TypeVar("Outputs", Encoded, Answers)


def encode(
    transformer: keras.Model, pulses: Array, align: bool, smoothing: float, direct: bool
) -> Encoded:
    """`direct` says whether the vector head was trained."""
    event = features.describe(pulses, align)
    views = []
    bases = []
    confidences = []
    for seen in (event, features.mirrored(event)) if align else (event,):
        outputs = network.run_transformer(transformer, seen)
        base, confidence = network.from_bins(outputs, smoothing)
        start = angles.unit(outputs["vector"], ops) if direct else base
        views.append((ops.cast(outputs["embedding"], "float32"), start, seen.frame))
        bases.append(network.out_of(seen.frame, base))
        confidences.append(confidence)
    disagreement = angles.between(bases[0], bases[-1], ops)[:, None]
    clues = [event.clues, ops.mean(ops.stack(confidences), axis=0), disagreement]
    embedding, start, frame = (ops.stack(parts, axis=1) for parts in zip(*views, strict=True))
    return Encoded(
        embedding,
        start,
        frame,
        angles.unit(sum(bases), ops),
        event.fit,
        ops.concatenate(clues, axis=1),
    )


def answer(stack: keras.Model, encoded: Encoded) -> Answers:
    views = range(encoded.start.shape[1])
    found = [
        network.run_stack(stack, encoded.embedding[:, view], encoded.start[:, view])
        for view in views
    ]
    stacked = angles.unit(
        sum(network.out_of(encoded.frame[:, view], found[view][0]) for view in views), ops
    )
    log_concentration = ops.mean(ops.stack([one for _, one in found]), axis=0)
    clues = ops.concatenate([log_concentration[:, None], encoded.clues], axis=1)
    return Answers(encoded.base, stacked, encoded.fit, clues)


def over_events(
    function: Callable[[tf.Tensor], Outputs], events: Events, rows: np.ndarray, limit: int
) -> Outputs:
    """A traced function's outputs for the `rows`, computed in batches of similar length."""
    batches = list(by_length(events.meta["count"][rows], np.arange(len(rows)), limit, _BATCH))

    def one(batch: tuple[np.ndarray, int, int]) -> Outputs:
        places, length, full = batch
        # Padded to one of two sizes, since the kernels keep memory for every shape they have seen.
        filled = np.resize(rows[places], full if len(places) > 8 else min(full, 8))
        outputs = function(tf.constant(events.padded(filled, limit, length)))
        return type(outputs)(*(np.asarray(x)[: len(places)] for x in outputs))

    parts = list(inference.overlapped(one, batches))
    order = np.argsort(np.concatenate([places for places, _, _ in batches]))
    outputs = [np.concatenate(arrays)[order] for arrays in zip(*parts, strict=True)]
    inference.require_finite(*outputs)
    return type(parts[0])(*outputs)


def traced(function: Callable[[tf.Tensor], Outputs]) -> Callable[[tf.Tensor], Outputs]:
    """One trace serves every shape."""
    return tf.function(function, autograph=False).get_concrete_function(PULSES)


def load(
    model: Model, precision: str
) -> tuple[list[Callable[[tf.Tensor], Answers]], list[keras.Variable]]:
    """For each fold of a trained run, a function of padded pulses; and all their variables."""
    functions: list[Callable[[tf.Tensor], Answers]] = []
    variables = []
    for fold in model.folds:
        folder = model.run.fold_path(fold)
        transformer = storage.load(folder / "transformer.npz", precision)
        stack = storage.load(folder / "stack.npz", "float32")
        functions.append(partial(_run_fold, transformer, stack, model.description["encode"]))
        variables += [*transformer.variables, *stack.variables]
    return functions, variables


def _run_fold(
    transformer: keras.Model, stack: keras.Model, encoding: Encoding, pulses: tf.Tensor
) -> Answers:
    return answer(stack, encode(transformer, pulses, **encoding))
