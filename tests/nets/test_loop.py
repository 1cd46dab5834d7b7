import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfcomp.core.errors import InputError
from tfcomp.nets.config import OptimizerConfig
from tfcomp.nets.hardware import Hardware
from tfcomp.nets.loop import FitConfig, Trainer
from tfcomp.nets.schedules import Schedule

CPU = Hardware(0, "float32", False)


def ones(step):
    return np.ones((2, 1), np.float32)


def batches_of(make):
    def batch(step):
        x = tf.ensure_shape(tf.numpy_function(make, [step], tf.float32), (2, 1))
        return {"x": x, "share": tf.fill([2], 0.5)}

    return tf.data.Dataset.counter().map(batch)


def one_step(make_batch):
    """The kernel and the bias after a step in which both have the gradient 1."""
    strategy = CPU.strategy()
    with strategy.scope():
        dense = keras.layers.Dense(1, kernel_initializer="zeros")
        model = keras.Sequential([keras.Input((1,)), dense])
    optimizer = OptimizerConfig("adam", weight_decay=0, backbone_rate_factor=0.1)
    trainer = Trainer(
        model, lambda batch: model(batch["x"])[:, 0], optimizer, CPU, strategy, [dense.kernel]
    )
    fit = FitConfig("Test", 1, Schedule("constant", 0.5, 1))
    trainer.fit(lambda first: batches_of(make_batch), fit)
    return [weight.item() for weight in model.get_weights()]


def test_the_backbone_learns_at_its_own_rate():
    assert one_step(ones) == pytest.approx([-0.05, -0.5], rel=1e-3)


def test_the_backbone_learns_at_its_own_rate_on_two_devices():
    subprocess.run([sys.executable, __file__], check=True)


def test_the_weights_are_averaged_over_the_last_steps():
    strategy = CPU.strategy()
    with strategy.scope():
        dense = keras.layers.Dense(1, kernel_initializer="zeros")
        model = keras.Sequential([keras.Input((1,)), dense])
    optimizer = OptimizerConfig("adam", weight_decay=0, averaged_share=0.5)
    trainer = Trainer(model, lambda batch: model(batch["x"])[:, 0], optimizer, CPU, strategy)
    for _ in range(2):  # the next fold starts a new average
        trainer.reset()
        fit = FitConfig("Test", 8, Schedule("constant", 1, 1))
        trainer.fit(lambda first: batches_of(ones), fit)
        # With a constant gradient, each of Adam's steps is as long as the rate.
        assert dense.bias.numpy() == pytest.approx(-np.mean([5, 6, 7, 8]), rel=1e-3)


def test_an_input_error_in_the_pipeline_keeps_its_message():
    def damaged(step):
        raise InputError("A file is damaged.\nRestore it.")

    with pytest.raises(InputError) as raised:
        one_step(damaged)
    assert str(raised.value) == "A file is damaged.\nRestore it."


def test_the_second_pass_is_fifty_times_slower():
    schedule = Schedule("two_pass", peak_rate=1, epochs=2)
    assert [schedule.rate_at(done) for done in (0, 0.49, 0.51, 1)] == [1, 1, 0.02, 0.02]


if __name__ == "__main__":  # logical devices can only be set up in a fresh process
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    assert CPU.strategy().num_replicas_in_sync == 2
    test_the_backbone_learns_at_its_own_rate()
    test_the_weights_are_averaged_over_the_last_steps()
