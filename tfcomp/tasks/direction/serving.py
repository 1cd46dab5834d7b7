"""A run as one SavedModel, from raw pulses to angles, with every stage inside."""

from pathlib import Path
from typing import NamedTuple

import tensorflow as tf
from keras import ops

from tfcomp.nets import exporting
from tfcomp.tasks.direction import angles
from tfcomp.tasks.direction.events import GOLDEN_STEP
from tfcomp.tasks.direction.model import DirectionModel
from tfcomp.tasks.direction.sensors import Sensors
from tfcomp.tasks.direction.stages import Estimates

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

    variables = [one for folds in networks.values() for fold in folds for one in fold.variables]
    exporting.save_signatures(folder, variables, serve=(serve, _INPUTS))
