"""The transformer's training batches, in tf.data.

A serial stage reads a window and plans its batches. A parallel stage pads and augments each batch.
The random numbers of a batch depend only on its step, so neither the order in which threads finish
nor resuming changes it.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfcomp.nets.loop import Batch
from tfcomp.tasks.direction.data import TrainingEvents, Visit
from tfcomp.tasks.direction.events import true_directions

_PARALLEL_BATCHES = 4
_PREFETCHED_BATCHES = 3
_MIRROR = np.array([1, -1, 1], np.float32)
_no_autograph = tf.autograph.experimental.do_not_convert


class _Window(NamedTuple):
    """The tensors that all batches of a window share. Events are in the order of the batches."""

    sensors: tf.Tensor  # (pulses,)
    pulses: tf.Tensor  # (pulses, 4)
    starts: tf.Tensor  # (events,)
    counts: tf.Tensor  # (events,): of pulses, before any were cut
    truth: tf.Tensor  # (events, 3)


_WINDOW = _Window(
    sensors=tf.TensorSpec((None,), tf.int32),
    pulses=tf.TensorSpec((None, 4), tf.float32),
    starts=tf.TensorSpec((None,), tf.int64),
    counts=tf.TensorSpec((None,), tf.int64),
    truth=tf.TensorSpec((None, 3), tf.float32),
)
# A row for each batch: its step, its first event, its number of events, its size, and its length.
_PLAN = tf.TensorSpec((None, 5), tf.int64)


def training_batches(
    data: TrainingEvents, fold: int, long: bool, replicas: int, first_step: int
) -> tf.data.Dataset:
    """Endless batches of `pulses`, `truth` and each row's `share` in the loss."""
    config = data.config
    # Each new shape costs a compilation or memory, and each window would bring some. In those
    # cases, short batches are filled up with repeated rows that have no share in the loss.
    fill = config.hardware.xla or len(data.training_windows) > 1
    planned = _planned_batches(data.visits(fold, long, first_step), fill, replicas)

    share = np.float32(1) / np.float32(config.training.batch_size)
    seed = (config.training.seed, fold, long)
    draw = partial(_draw_augmentation, seed, config.pulse_dropout, config.align)

    @_no_autograph
    def make_batch(window: _Window, plan: tf.Tensor) -> Batch:
        step, first_event, events, size, length = tf.unstack(plan)
        slots = tf.range(size)
        rows = first_event + slots % events
        visible, mirrored = tf.numpy_function(
            draw, [step, size, length], [tf.bool, tf.bool], stateful=False
        )
        visible = tf.ensure_shape(visible, (None, None))
        mirrored = tf.ensure_shape(mirrored, (None, 1))
        truth = tf.gather(window.truth, rows)
        return {
            "pulses": _pad(window, data.sensors.table, rows, visible, mirrored),
            "truth": tf.where(mirrored, truth * _MIRROR, truth),
            "share": tf.where(slots < events, share, 0.0),
        }

    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    batches = planned.map(make_batch, _PARALLEL_BATCHES, deterministic=True)
    return batches.prefetch(_PREFETCHED_BATCHES).with_options(options)


def _planned_batches(visits: Iterator[Visit], fill: bool, replicas: int) -> tf.data.Dataset:
    """Each batch's row of the plan, with its window. The window is shared, and not copied.

    `Dataset.from_generator` would do, but it retunes the whole process's allocator, which slows
    every training step.
    """
    specs = [*_WINDOW, _PLAN]

    def next_arrays() -> list[np.ndarray]:
        visit = next(visits)
        return [*_window_arrays(visit), _plan(visit, fill, replicas)]

    @_no_autograph
    def next_window(_: tf.Tensor) -> tf.data.Dataset:
        tensors = tf.numpy_function(next_arrays, [], [spec.dtype for spec in specs])
        *window, plan = map(tf.ensure_shape, tensors, [spec.shape for spec in specs], strict=True)
        return tf.data.Dataset.zip(
            tf.data.Dataset.from_tensors(_Window(*window)).repeat(),
            tf.data.Dataset.from_tensor_slices(plan),
        )

    return tf.data.Dataset.counter().flat_map(next_window)


def _window_arrays(visit: Visit) -> _Window:
    events = visit.events
    rows = np.concatenate([bucket.rows for bucket in visit.buckets])
    meta = events.meta[rows]
    return _Window(
        sensors=events.sensors,
        pulses=events.pulses,
        starts=events.starts[rows],
        counts=meta["count"].astype(np.int64),
        truth=true_directions(meta),
    )


def _plan(visit: Visit, fill: bool, replicas: int) -> np.ndarray:
    plan = []
    first_event = 0
    for step, bucket in enumerate(visit.buckets, visit.first_step):
        events = len(bucket.rows)
        size = math.ceil((bucket.full_size if fill else events) / replicas) * replicas
        plan.append((step, first_event, events, size, bucket.length))
        first_event += events
    return np.array(plan, np.int64)


def _draw_augmentation(
    seed: tuple[int, ...], dropout: float, mirror: bool, step: int, size: int, length: int
) -> tuple[np.ndarray, np.ndarray]:
    """Which pulses stay visible, `(size, length)`, and which events are mirrored, `(size, 1)`.

    Each event has its own rate of dropout, up to twice the average, and keeps its first pulse.
    """
    random = np.random.default_rng([*seed, int(step) + 1])
    draws = random.random((size, length))
    visible = draws >= 2 * dropout * random.random((size, 1))
    visible[:, 0] = True
    mirrored = random.integers(2, size=(size, 1)) if mirror else np.zeros((size, 1))
    return visible, mirrored.astype(bool)


def _pad(
    window: _Window, table: np.ndarray, rows: tf.Tensor, visible: tf.Tensor, mirrored: tf.Tensor
) -> tf.Tensor:
    """As `Events.padded`, but hidden pulses are zeros too, and mirrored events have y negated."""
    counts = tf.gather(window.counts, rows)[:, None]
    places = tf.range(tf.shape(visible, tf.int64)[1])
    visible &= places < counts
    places = tf.where(visible, tf.gather(window.starts, rows)[:, None] + places, 0)

    # Looking up a mirrored sensor, or a row of zeros, is faster than changing the batch afterwards.
    mirrored_table = table.copy()
    mirrored_table[:, :3] *= _MIRROR
    lookup = np.concatenate([table, mirrored_table, np.zeros_like(table[:1])])
    sensors = tf.gather(window.sensors, places) + tf.where(mirrored, len(table), 0)
    sensors = tf.where(visible, sensors, len(lookup) - 1)
    columns = [
        tf.gather(lookup, sensors),
        tf.where(visible[..., None], tf.gather(window.pulses, places), 0.0),
        tf.where(visible, tf.cast(counts, tf.float32), 0.0)[..., None],
    ]
    return tf.concat(columns, axis=2)
