"""The transformer's tokens."""

import numpy as np
import tensorflow as tf

from tfcomp.tasks.direction import features
from tfcomp.tasks.direction.events import read_events
from tfcomp.tasks.direction.meta import read_meta
from tfcomp.tasks.direction.sensors import find_geometry, find_ice, read_sensors


def padded_pulses(detector, part, count):
    meta = read_meta(detector, part)
    sensors = read_sensors(find_geometry(detector), find_ice(detector))
    return read_events(meta, meta.windows()[0], sensors, 64).padded(np.arange(count), 64)


def test_the_mirror_view_is_what_mirrored_pulses_give(detector):
    pulses = padded_pulses(detector, "test", 20)
    ours = features.mirrored(features.extract(tf.constant(pulses), align=True))
    mirror = np.float32([1, -1, 1])
    pulses[..., :3] *= mirror
    theirs = features.extract(tf.constant(pulses), align=True)
    np.testing.assert_allclose(ours.tokens, theirs.tokens, atol=1e-4)
    np.testing.assert_allclose(ours.frame, theirs.frame * mirror, atol=1e-6)


def test_features_bear_the_rounding_of_a_gpus_matrix_products(detector, monkeypatch):
    def to_tensor_float_32(x):
        return tf.bitcast((tf.bitcast(x, tf.int32) + 0x1000) & ~0x1FFF, tf.float32)

    def rounding_matmul(first, second):
        return to_tensor_float_32(first) @ to_tensor_float_32(second)

    pulses = tf.constant(padded_pulses(detector, "train", 300))
    exact = features.extract(pulses, align=True)
    monkeypatch.setattr(features.ops, "matmul", rounding_matmul)
    rounded = features.extract(pulses, align=True)
    np.testing.assert_allclose(rounded.tokens, exact.tokens, atol=0.05)
