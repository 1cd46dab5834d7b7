"""A run as one SavedModel, from raw pulses to angles, with the arbiter and every other stage inside."""

from pathlib import Path

import tensorflow as tf
from keras import ops

from tfcomp.nets import exporting
from tfcomp.tasks.direction import angles, predictor
from tfcomp.tasks.direction.events import SCATTER
from tfcomp.tasks.direction.model import Model
from tfcomp.tasks.direction.sensors import Sensors
from tfcomp.tasks.direction.stages import Answers


def _prepare(
    sensors: Sensors,
    limit: int,
    ids: tf.Tensor,
    time: tf.Tensor,
    charge: tf.Tensor,
    auxiliary: tf.Tensor,
) -> tf.Tensor:
    """One event's `(pulses, COLUMNS)`, ranked as `events.read_events` ranks them."""
    order = tf.argsort(time, stable=True)
    ids, time, charge, auxiliary = (tf.gather(x, order) for x in (ids, time, charge, auxiliary))
    rows = tf.minimum(tf.searchsorted(sensors.ids, ids), len(sensors.ids) - 1)
    unknown = ids[tf.gather(sensors.ids, rows) != ids]
    with tf.control_dependencies(
        [tf.Assert(tf.size(unknown) == 0, ["These sensors are unknown:", unknown])]
    ):
        place = tf.range(tf.size(ids, tf.int64))
    first = tf.gather(tf.math.unsorted_segment_min(place, rows, len(sensors.ids)), rows) == place
    rank = (
        2 * tf.cast(auxiliary, tf.int64) + tf.cast(~first, tf.int64)
    ) * 2**16 + place * SCATTER % 2**16
    columns = (time - time[0], charge, auxiliary, first, tf.fill(tf.shape(ids), tf.size(ids)))
    pulses = tf.concat(
        [tf.gather(sensors.table, rows), tf.stack([tf.cast(x, tf.float32) for x in columns], 1)], 1
    )
    return tf.gather(pulses, tf.argsort(rank, stable=True)[:limit])


def save(model: Model, precision: str, folder: Path) -> None:
    loaded = {one: predictor.load(one, precision) for one in model.trained_models()}

    def serve(
        counts: tf.Tensor,
        sensor_id: tf.Tensor,
        time: tf.Tensor,
        charge: tf.Tensor,
        auxiliary: tf.Tensor,
    ) -> dict[str, tf.Tensor]:
        columns = (sensor_id, time, charge, auxiliary)
        fits = tf.reduce_all(counts > 0) & tf.reduce_all(
            [tf.reduce_sum(counts) == tf.size(x, tf.int64) for x in columns]
        )
        with tf.control_dependencies(
            [tf.Assert(fits, ["Counts must be above 0, and add up to the number of pulses."])]
        ):
            ends = tf.cumsum(counts)

        def event(span: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
            def answers(one: Model) -> list[Answers]:
                limits = one.description["limits"]
                pulses = _prepare(
                    one.sensors, max(limits), *(x[span[0] : span[1]] for x in columns)
                )
                return [
                    network(pulses[None, :limit])
                    for network, limit in zip(loaded[one][0], limits, strict=True)
                ]

            return model.find(answers, ops)[0][0]

        # One event at a time needs no padding, whatever their lengths.
        directions = tf.map_fn(event, (ends - counts, ends), fn_output_signature=tf.float32)
        azimuth, zenith = angles.to_angles(directions, ops)
        return {"azimuth": azimuth, "zenith": zenith, "direction": directions}

    kinds = {
        "counts": tf.int64,
        "sensor_id": tf.int64,
        "time": tf.float64,
        "charge": tf.float32,
        "auxiliary": tf.bool,
    }
    specs = [tf.TensorSpec((None,), kind, name) for name, kind in kinds.items()]
    exporting.save_signatures(
        folder, (one for _, variables in loaded.values() for one in variables), serve=(serve, specs)
    )
