"""Running one fold's networks, from padded pulses to the estimates for the later stages."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from tfcomp.core.arrays import Array
from tfcomp.nets import inference, storage
from tfcomp.tasks.direction import angles, features, network
from tfcomp.tasks.direction.config import Encoding
from tfcomp.tasks.direction.events import COLUMNS, Bucket, Events, by_length
from tfcomp.tasks.direction.stages import Estimates

_PULSES = tf.TensorSpec((None, None, len(COLUMNS)), tf.float32)
_BATCH_SIZE = 64
_SMALL_BATCH_SIZE = 8
_ATTENTION_LENGTH = 128  # about where pairs of pulses take as long as the pulses themselves


class Encoded(NamedTuple):
    """The transformer's outputs. An aligned event has two views: itself and its mirror image."""

    embedding: Array  # (events, views, width)
    start: Array  # (events, views, 3): the direction that the stack corrects, in the view's frame
    frame: Array  # (events, views, 3, 3)
    direction: Array  # (events, 3): from the binned heads, averaged over the views
    line_fit: Array  # (events, 3)
    meta_features: Array  # (events, features)


def encode(transformer: keras.Model, encoding: Encoding, pulses: Array) -> Encoded:
    event = features.extract(pulses, encoding["align"])
    views = [event, features.mirrored(event)] if encoding["align"] else [event]
    embeddings = []
    starts = []
    directions = []
    confidences = []
    for view in views:
        outputs = network.run_transformer(transformer, view)
        binned, confidence = network.from_bins(outputs, encoding["smoothing"])
        embeddings.append(ops.cast(outputs["embedding"], "float32"))
        starts.append(angles.unit(outputs["vector"], ops) if encoding["direct"] else binned)
        directions.append(network.from_frame(view.frame, binned))
        confidences.append(confidence)
    mean_confidence = ops.mean(ops.stack(confidences), axis=0)
    disagreement = angles.between(directions[0], directions[-1], ops)[:, None]
    return Encoded(
        embedding=ops.stack(embeddings, axis=1),
        start=ops.stack(starts, axis=1),
        frame=ops.stack([view.frame for view in views], axis=1),
        direction=angles.unit(sum(directions), ops),
        line_fit=event.line_fit,
        meta_features=ops.concatenate([event.summary, mean_confidence, disagreement], axis=1),
    )


def estimate(stack: keras.Model, encoded: Encoded) -> Estimates:
    """Run the stack on each view, and average the views."""
    directions = []
    log_concentrations = []
    for view in range(encoded.start.shape[1]):
        direction, log_concentration = network.run_stack(
            stack, encoded.embedding[:, view], encoded.start[:, view]
        )
        directions.append(network.from_frame(encoded.frame[:, view], direction))
        log_concentrations.append(log_concentration)
    mean_log_concentration = ops.mean(ops.stack(log_concentrations), axis=0)[:, None]
    return Estimates(
        transformer=encoded.direction,
        stack=angles.unit(sum(directions), ops),
        line_fit=encoded.line_fit,
        meta_features=ops.concatenate([mean_log_concentration, encoded.meta_features], axis=1),
    )


def traced[Outputs: (Encoded, Estimates)](
    function: Callable[[Array], Outputs],
) -> Callable[[Array], Outputs]:
    """A function of padded pulses, with one trace for every shape."""
    return inference.Forward(function, _PULSES)


def concatenate[Outputs: (Encoded, Estimates)](
    parts: list[Outputs], order: np.ndarray | slice = slice(None)
) -> Outputs:
    """The events of all the parts, as NumPy arrays."""
    return type(parts[0])._make(np.concatenate(one)[order] for one in zip(*parts, strict=True))


def in_batches[Outputs: (Encoded, Estimates)](
    function: Callable[[tf.Tensor], Outputs], events: Events, rows: np.ndarray, limit: int
) -> Outputs:
    """A traced function's outputs for the `rows`, computed in batches of similar length."""
    buckets = _buckets(events, rows, limit)

    def compute(bucket: Bucket) -> Outputs:
        count = len(bucket.rows)
        pulses = events.padded(np.resize(rows[bucket.rows], _padded_size(bucket)), bucket.length)
        outputs = function(pulses)
        return type(outputs)._make(x[:count] for x in outputs)

    order = np.argsort(np.concatenate([bucket.rows for bucket in buckets]))
    outputs = concatenate(list(inference.overlapped(compute, buckets)), order)
    inference.require_finite(*outputs)
    return outputs


def work(events: Events, rows: np.ndarray, limit: int) -> float:
    """In proportion to the time of `in_batches`, of which padding takes most on a few events."""
    return sum(
        _padded_size(bucket) * bucket.length * (1 + bucket.length / _ATTENTION_LENGTH)
        for bucket in _buckets(events, rows, limit)
    )


def _buckets(events: Events, rows: np.ndarray, limit: int) -> list[Bucket]:
    batch_size = inference.sized_to_device(_BATCH_SIZE)
    return list(by_length(events.meta["count"][rows], np.arange(len(rows)), limit, batch_size))


def _padded_size(bucket: Bucket) -> int:
    """Batches have one of two sizes, since kernels keep memory for every shape they have seen."""
    if len(bucket.rows) <= _SMALL_BATCH_SIZE:
        return min(bucket.full_size, _SMALL_BATCH_SIZE)
    return bucket.full_size


class FoldNetworks:
    """A trained fold's transformer and stack, which take at most `limit` pulses of an event."""

    def __init__(self, folder: Path, encoding: Encoding, limit: int, precision: str) -> None:
        self.transformer = storage.load(folder / "transformer.npz", precision)
        self.stack = storage.load(folder / "stack.npz", "float32")
        self.encoding = encoding
        self.limit = limit

    @property
    def models(self) -> list[keras.Model]:
        return [self.transformer, self.stack]

    def estimate(self, pulses: tf.Tensor) -> Estimates:
        return estimate(self.stack, encode(self.transformer, self.encoding, pulses))

    def predict(self, events: Events, rows: np.ndarray) -> Estimates:
        return in_batches(self._traced, events, rows, self.limit)

    @cached_property
    def _traced(self) -> Callable[[tf.Tensor], Estimates]:
        return traced(self.estimate)
