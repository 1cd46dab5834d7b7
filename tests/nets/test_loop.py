"""The training loop and inference. `test_on_two_devices` runs these tests again, mirrored."""

import subprocess
import sys
from dataclasses import replace
from itertools import count

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfcomp.core.errors import InputError
from tfcomp.nets import hardware, inference, loop
from tfcomp.nets.config import OptimizerConfig
from tfcomp.nets.hardware import Hardware
from tfcomp.nets.loop import FitConfig, Trainer
from tfcomp.nets.schedules import Schedule

CPU = Hardware(0, "float32", False)
ADAM = OptimizerConfig("adam", weight_decay=0)
SGD = OptimizerConfig("sgd", weight_decay=0)
NESTEROV = 1.9  # times the gradient, in SGD's first step
ONE_STEP = FitConfig("Test", 1, Schedule("constant", 1, 1))


def batches_of(make, shape=(2, 1)):
    def batch(step):
        x = tf.ensure_shape(tf.numpy_function(make, [step], tf.float32), shape)
        return {"x": x, "share": tf.fill(shape[:1], 1 / shape[0])}

    return lambda first: tf.data.Dataset.counter(first).map(batch)


def repeated(x):
    return batches_of(lambda step: np.float32(x), np.shape(x))


ONES = repeated([[1], [1]])


def linear(width=1, *before):
    with hardware.strategy().scope():
        dense = keras.layers.Dense(1, kernel_initializer="zeros")
        return keras.Sequential([keras.Input((width,)), *(make() for make in before), dense])


def trainer_of(model, optimizer, backbone=(), guard=lambda x: x):
    """Its loss is the output, so the gradient of the kernel is the mean input."""

    def losses(batch):
        return model(guard(batch["x"]), training=True)[:, 0]

    return Trainer(model, losses, optimizer, CPU, hardware.strategy(), backbone)


def within_memory(most_rows):
    """An operation that runs out of memory on more rows than these."""

    def check(x):
        if len(x) > most_rows:
            raise MemoryError
        return x

    return lambda x: tf.ensure_shape(tf.numpy_function(check, [x], x.dtype), x.shape)


def test_the_backbone_learns_at_its_own_rate():
    model = linear()
    trainer_of(model, replace(ADAM, backbone_rate_factor=0.1), model.weights[:1]).fit(
        ONES, ONE_STEP
    )
    assert [one.item() for one in model.get_weights()] == pytest.approx([-0.1, -1], rel=1e-3)


def test_the_weights_are_averaged_over_the_last_steps():
    model = linear()
    trainer = trainer_of(model, replace(ADAM, averaged_share=0.5))
    for _ in range(2):  # the next fold starts a new average
        trainer.reset()
        trainer.fit(ONES, replace(ONE_STEP, steps=8))
        # With a constant gradient, each of Adam's steps is as long as the rate.
        assert model.get_weights()[1] == pytest.approx(-np.mean([5, 6, 7, 8]), rel=1e-3)


def test_the_whole_batchs_gradient_is_clipped():
    model = linear()
    trainer_of(model, replace(SGD, clip_norm=0.5)).fit(repeated([[-7], [9]]), ONE_STEP)
    step = -NESTEROV * 0.5 * np.sqrt(0.5)  # both gradients are 1
    assert [one.item() for one in model.get_weights()] == pytest.approx([step, step], rel=1e-5)


def test_each_row_has_its_own_dropout_mask():
    model = linear(200, lambda: keras.layers.Dropout(0.5))
    trainer = trainer_of(model, SGD)
    for _ in range(2):
        trainer.reset()
        trainer.fit(repeated(np.ones((2, 200))), ONE_STEP)
        rows_kept = np.round(-model.get_weights()[0] / NESTEROV)
        assert np.mean(rows_kept == 1) == pytest.approx(0.5, abs=0.15)


def test_a_batch_that_does_not_fit_takes_the_same_step_in_parts():
    x = np.random.default_rng(0).normal(size=(30, 3))
    model = linear(3)
    trainer_of(model, SGD, guard=within_memory(4)).fit(repeated(x), ONE_STEP)
    np.testing.assert_allclose(model.get_weights()[0][:, 0], -NESTEROV * x.mean(0), atol=1e-6)
    with pytest.raises(tf.errors.ResourceExhaustedError):
        trainer_of(linear(3), SGD, guard=within_memory(0)).fit(repeated(x[:8]), ONE_STEP)


@pytest.mark.parametrize(
    ("first_step", "other_steps", "least", "most"), [(500, 1, 40, 40), (1, 10, 9, 11)]
)
def test_compiling_leaves_time_to_train(monkeypatch, first_step, other_steps, least, most):
    now = [0.0]
    steps = count()
    fetch = loop._next

    def slow_next(batches):
        now[0] += other_steps if next(steps) else first_step
        return fetch(batches)

    monkeypatch.setattr(loop, "_next", slow_next)
    monkeypatch.setattr(loop, "monotonic", lambda: now[0])
    told = []
    fit = replace(ONE_STEP, steps=40, seconds=100, cut_short=lambda *steps: told.append(steps))
    trainer_of(linear(), ADAM).fit(ONES, fit)
    taken = next(steps)
    assert least <= taken <= most
    assert told == [(taken, 40)] * (taken < 40)


def test_inference_halves_batches_that_do_not_fit_and_keeps_their_order():
    guard = within_memory(3)
    forward = inference.Forward(lambda x: {"twice": 2 * guard(x)}, tf.TensorSpec((None,)))
    x = np.arange(50, dtype=np.float32)
    np.testing.assert_array_equal(forward.in_batches(x, 16)["twice"], 2 * x)


def test_inference_uses_every_device_with_its_own_weights():
    model = linear()
    copies = hardware.strategy().experimental_local_results(model.weights[1].value)
    for number, bias in enumerate(copies):
        bias.assign([number])
    forward = inference.Forward(model, tf.TensorSpec((None, 1)))
    answers = forward.in_batches(np.ones((8, 1), np.float32), 1)
    assert np.unique(answers).tolist() == list(range(len(hardware.devices())))


def test_an_input_error_in_the_pipeline_keeps_its_message():
    def damaged(step):
        raise InputError("A file is damaged.\nRestore it.")

    with pytest.raises(InputError) as raised:
        trainer_of(linear(), ADAM).fit(batches_of(damaged), ONE_STEP)
    assert str(raised.value) == "A file is damaged.\nRestore it."


def test_the_second_pass_is_fifty_times_slower():
    schedule = Schedule("two_pass", peak_rate=1, epochs=2)
    assert [schedule.rate_at(done) for done in (0, 0.49, 0.51, 1)] == [1, 1, 0.02, 0.02]


def test_on_two_devices():
    subprocess.run([sys.executable, __file__], check=True)


if __name__ == "__main__":  # logical devices can only be set up in a fresh process
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_visible_devices([], "GPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    assert hardware.strategy().num_replicas_in_sync == 2
    options = ["-q", "--noconftest", "-p", "no:cacheprovider", "-k", "not two_devices"]
    sys.exit(pytest.main([__file__, *options]))
