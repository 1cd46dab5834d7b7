"""One fold's networks: from padded pulses to the answers that the later stages choose between."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from tfcomp.nets import inference, storage
from tfcomp.tasks.direction import angles, features, network
from tfcomp.tasks.direction.events import COLUMNS, Events, by_length
from tfcomp.tasks.direction.model import Model
from tfcomp.tasks.direction.stages import Answers

PULSES = tf.TensorSpec((None, None, len(COLUMNS)), tf.float32)
_BATCH = 64


class Encoded(NamedTuple):
    """The transformer's outputs. The first three are `(events, views, ...)`, in each view's own frame."""

    embedding: Any
    start: Any  # the direction that the stack corrects
    frame: Any
    base: Any  # (events, 3)
    fit: Any
    clues: Any


def encode(transformer: keras.Model, pulses: Any, align: bool, smoothing: float, direct: bool) -> Encoded:
    """`direct` says whether the vector head was trained."""
    views, bases, sureness, event = [], [], [], features.describe(pulses, align)
    for seen in (event, features.mirrored(event)) if align else (event,):
        outputs = network.run_transformer(transformer, seen)
        base, sure = network.from_bins(outputs, smoothing)
        start = angles.unit(outputs["vector"], ops) if direct else base
        views.append((ops.cast(outputs["embedding"], "float32"), start, seen.frame))
        bases.append(network.out_of(seen.frame, base))
        sureness.append(sure)
    clues = [event.clues, ops.mean(ops.stack(sureness), axis=0), angles.between(bases[0], bases[-1], ops)[:, None]]
    embedding, start, frame = (ops.stack(parts, axis=1) for parts in zip(*views, strict=True))
    return Encoded(embedding, start, frame, angles.unit(sum(bases), ops), event.fit, ops.concatenate(clues, axis=1))


def answer(stack: keras.Model, encoded: Encoded) -> Answers:
    views = range(encoded.start.shape[1])
    found = [network.run_stack(stack, encoded.embedding[:, view], encoded.start[:, view]) for view in views]
    stacked = angles.unit(sum(network.out_of(encoded.frame[:, view], found[view][0]) for view in views), ops)
    sure = ops.mean(ops.stack([log_concentration for _, log_concentration in found]), axis=0)
    return Answers(encoded.base, stacked, encoded.fit, ops.concatenate([sure[:, None], encoded.clues], axis=1))


def over_events(function: Callable[[tf.Tensor], Any], events: Events, rows: np.ndarray, limit: int) -> Any:
    """A traced function's named tuple of arrays for the `rows`, which it is shown in batches of like length."""
    batches = list(by_length(events.meta["count"][rows], np.arange(len(rows)), limit, _BATCH))

    def one(batch: tuple[np.ndarray, int, int]) -> Any:
        places, length, full = batch
        # Filled up to one of two sizes: the kernels keep memory for every shape that they have met.
        filled = np.resize(rows[places], full if len(places) > 8 else min(full, 8))
        outputs = function(tf.constant(events.padded(filled, limit, length)))
        return type(outputs)(*(x.numpy()[: len(places)] for x in outputs))

    parts = list(inference.overlapped(one, batches))
    order = np.argsort(np.concatenate([places for places, _, _ in batches]))
    outputs = [np.concatenate(arrays)[order] for arrays in zip(*parts, strict=True)]
    inference.require_finite(*outputs)
    return type(parts[0])(*outputs)


def traced(function: Callable[[tf.Tensor], Any]) -> Callable[[tf.Tensor], Any]:
    """One trace serves every shape."""
    return tf.function(function, autograph=False).get_concrete_function(PULSES)


def load(model: Model, precision: str) -> tuple[list[Callable[[tf.Tensor], Answers]], list[keras.Variable]]:
    """For each fold of a trained run, a function of padded pulses; and all their variables."""
    folders = list(map(model.run.fold_path, model.folds))
    pairs = [
        (storage.load(one / "transformer.npz", precision), storage.load(one / "stack.npz", "float32"))
        for one in folders
    ]

    def function(transformer: keras.Model, stack: keras.Model) -> Callable[[tf.Tensor], Answers]:
        return lambda pulses: answer(stack, encode(transformer, pulses, **model.description["encode"]))

    return [function(*pair) for pair in pairs], [
        variable for pair in pairs for one in pair for variable in one.variables
    ]
