"""A run as one SavedModel, from raw pulses to angles, with every stage inside."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import tensorflow as tf
from keras import ops

from tfcomp.core import files
from tfcomp.nets import exporting
from tfcomp.tasks.direction import angles
from tfcomp.tasks.direction.events import GOLDEN_STEP
from tfcomp.tasks.direction.meta import PULSE_COLUMNS, read_meta
from tfcomp.tasks.direction.model import DirectionModel
from tfcomp.tasks.direction.sensors import Sensors
from tfcomp.tasks.direction.stages import Estimates

_CHECKED_EVENTS = 7
_CHECKED_PULSES = 24  # of each
_INPUTS = [
    tf.TensorSpec((None,), tf.int64, "counts"),
    tf.TensorSpec((None,), tf.int64, "sensor_id"),
    tf.TensorSpec((None,), tf.float64, "time"),
    tf.TensorSpec((None,), tf.float32, "charge"),
    tf.TensorSpec((None,), tf.bool, "auxiliary"),
]


class _Pulses(NamedTuple):
    sensor_id: tf.Tensor
    time: tf.Tensor
    charge: tf.Tensor
    auxiliary: tf.Tensor


def _best_pulses(event: _Pulses, sensors: Sensors, limit: int) -> tf.Tensor:
    """One event's `(pulses, COLUMNS)`, ranked as `events.read_events` ranks them."""
    by_time = tf.argsort(event.time, stable=True)
    ids, time, charge, auxiliary = (tf.gather(column, by_time) for column in event)
    rows = tf.minimum(tf.searchsorted(sensors.ids, ids), len(sensors.ids) - 1)
    unknown = ids[tf.gather(sensors.ids, rows) != ids]
    all_known = tf.Assert(tf.size(unknown) == 0, ["These sensors are unknown:", unknown])
    with tf.control_dependencies([all_known]):
        place = tf.range(tf.size(ids, tf.int64))

    first_of_sensor = tf.math.unsorted_segment_min(place, rows, len(sensors.ids))
    first = tf.gather(first_of_sensor, rows) == place
    tier = 2 * tf.cast(auxiliary, tf.int64) + tf.cast(~first, tf.int64)
    spread = place * GOLDEN_STEP % 2**16
    kept = tf.argsort(tier * 2**16 + spread, stable=True)[:limit]

    total = tf.fill(tf.shape(ids), tf.size(ids))
    columns = [tf.cast(x, tf.float32) for x in (time - time[0], charge, auxiliary, first, total)]
    pulses = tf.concat([tf.gather(sensors.table, rows), tf.stack(columns, axis=1)], axis=1)
    return tf.gather(pulses, kept)


def save(model: DirectionModel, precision: str, folder: Path) -> None:
    networks = {trained: trained.load_networks(precision) for trained in model.trained_models()}

    def direction_of(event: _Pulses) -> tf.Tensor:
        def estimates_of(trained: DirectionModel) -> list[Estimates]:
            pulses = _best_pulses(event, trained.sensors, max(trained.pulse_limits))
            return [fold.estimate(pulses[None, : fold.limit]) for fold in networks[trained]]

        return model.directions(estimates_of, ops).vectors[0]

    def serve(
        counts: tf.Tensor,
        sensor_id: tf.Tensor,
        time: tf.Tensor,
        charge: tf.Tensor,
        auxiliary: tf.Tensor,
    ) -> dict[str, tf.Tensor]:
        pulses = _Pulses(sensor_id, time, charge, auxiliary)
        sizes = tf.stack([tf.size(column, tf.int64) for column in pulses])
        valid = tf.reduce_all(counts > 0) & tf.reduce_all(sizes == tf.reduce_sum(counts))
        message = "Counts must be above 0, and add up to the number of pulses."
        with tf.control_dependencies([tf.Assert(valid, [message])]):
            ends = tf.cumsum(counts)

        def one_event(span: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
            start, end = span
            return direction_of(_Pulses._make(column[start:end] for column in pulses))

        # One event at a time needs no padding, whatever their lengths.
        directions = tf.map_fn(one_event, (ends - counts, ends), fn_output_signature=tf.float32)
        azimuth, zenith = angles.to_angles(directions, ops)
        return {"azimuth": azimuth, "zenith": zenith, "direction": directions}

    models = [one for folds in networks.values() for fold in folds for one in fold.models]
    exporting.save_signatures(folder, models, serve=(serve, _INPUTS))


def check(model: DirectionModel, precision: str, folder: Path) -> str:
    """Hold the export to `predict`, on made-up tracks through the run's detector."""
    sensors = next(model.trained_models()).sensors
    random = np.random.default_rng(0)
    events = [_track(sensors, random) for _ in range(_CHECKED_EVENTS)]
    pulses = {name: np.concatenate([one[name] for one in events]) for name in PULSE_COLUMNS}
    counts = np.array([len(one["time"]) for one in events])
    meta = {
        "batch_id": np.zeros_like(counts),
        "event_id": np.arange(len(counts)),
        "first_pulse_index": np.cumsum(counts) - counts,
        "last_pulse_index": np.cumsum(counts) - 1,
    }
    with tempfile.TemporaryDirectory() as scratch:
        files.write_parquet(Path(scratch, "test/batch_0.parquet"), pa.table(pulses))
        files.write_parquet(Path(scratch, "test_meta.parquet"), pa.table(meta))
        ((_, predicted),) = model.predict_chunks(read_meta(Path(scratch), "test"), precision)
    given = pulses | {"counts": counts}
    inputs = {spec.name: tf.cast(given[spec.name], spec.dtype) for spec in _INPUTS}
    exported = tf.saved_model.load(str(folder))
    served = exported.signatures["serving_default"](**inputs)["direction"].numpy()
    # Rounding can take an event down another branch of the trees, so the middle one counts.
    middle = np.argsort(np.abs(served - predicted.vectors).max(1))[len(served) // 2]
    return exporting.checked("savedmodel", precision, served[middle], predicted.vectors[middle])


def _track(sensors: Sensors, random: np.random.Generator) -> dict[str, np.ndarray]:
    """The pulses of the sensors that lie nearest to a random line."""
    along = angles.unit(random.normal(size=(1, 3)))[0]
    offsets = sensors.positions - random.choice(sensors.positions)
    nearest = np.argsort(np.linalg.norm(np.cross(offsets, along), axis=1))[:_CHECKED_PULSES]
    return {
        "sensor_id": sensors.ids[nearest],
        "time": offsets[nearest] @ along / 0.3 + random.uniform(0, 20, len(nearest)),
        "charge": random.uniform(0.5, 2, len(nearest)),
        "auxiliary": random.random(len(nearest)) < 0.2,
    }
