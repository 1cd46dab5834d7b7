"""The one training loop. A task brings a model, a loss for each row, and batches."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfcomp.core import files
from tfcomp.core.board import Board
from tfcomp.core.errors import InputError
from tfcomp.core.progress import progress
from tfcomp.core.run import Run
from tfcomp.nets.hardware import Hardware
from tfcomp.nets.inference import NAN_CURE
from tfcomp.nets.settings import NetworkSettings

Batch = dict[str, tf.Tensor]
_REPORT_EVERY = 20  # steps; reading the loss waits for the device
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Course:
    """What one fit goes through. If time runs short, the schedule is hurried so that it still ends."""

    title: str
    steps: int
    rate: Callable[[float], float]  # the learning rate at a point of the training, from 0 to 1
    seconds: float = math.inf
    checkpoint: Path | None = None
    checkpoint_seconds: float = math.inf
    board: Board | None = None

    @classmethod
    def of_fold(
        cls, settings: NetworkSettings, fold: int, stage: str, steps: int, seconds: float, rate_share: float = 1
    ) -> "Course":
        """One stage of a run's fold. Its last checkpoint stays until the fold is done, so it is never trained twice."""
        run, name = Run(settings.required("run")), f"fold_{fold}_{stage}".rstrip("_")
        return cls(
            f"Fold {fold} (of 0 to {settings.folds - 1}){stage and ', '}{stage}",
            steps,
            lambda done: rate_share * settings.rate_at(done),
            seconds,
            run.checkpoint_path(fold, stage),
            settings.checkpoint_seconds,
            Board(run.path / "tensorboard" / name),
        )


def make_optimizer(
    name: str,
    weight_decay: float,
    slow: Sequence[keras.Variable] = (),
    slow_share: float = 1.0,
    clip: float | None = None,
) -> keras.Optimizer:
    """The `slow` variables, such as pretrained ones beside new ones, get `slow_share` of the rate.

    `clip` bounds the norm of each replica's whole gradient.
    """
    kind: Any = keras.optimizers.SGD if name == "sgd" else keras.optimizers.Adam

    class TwoRates(kind):
        def update_step(self, gradient: tf.Tensor, variable: keras.Variable, learning_rate: tf.Tensor) -> None:
            share = slow_share if self._var_key(variable) in slow_keys else 1.0
            super().update_step(gradient, variable, learning_rate * share)

    momentum = {"momentum": 0.9, "nesterov": True} if name == "sgd" else {}
    optimizer = TwoRates(weight_decay=weight_decay or None, global_clipnorm=clip, **momentum)
    slow_keys = set(map(optimizer._var_key, slow))
    optimizer.exclude_from_weight_decay(var_names=["bias", "beta", "gamma"])
    return optimizer


def from_steps(
    make: Callable[[int], dict[str, np.ndarray]], specs: dict[str, tf.TensorSpec], first: int
) -> tf.data.Dataset:
    """Endless batches from NumPy, made in order and a few steps ahead.

    `Dataset.from_generator` would do, but it retunes the whole process's allocator, which slows every step.
    """

    def arrays(step: np.int64) -> list[np.ndarray]:
        batch = make(int(step))
        return [batch[name] for name in specs]

    @tf.autograph.experimental.do_not_convert
    def tensors(step: tf.Tensor) -> Batch:
        made = tf.numpy_function(arrays, [step], [spec.dtype for spec in specs.values()])
        return {name: tf.ensure_shape(x, spec.shape) for (name, spec), x in zip(specs.items(), made, strict=True)}

    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return tf.data.Dataset.counter(first).map(tensors).prefetch(3).with_options(options)


class Trainer:
    """Trains one model many times over. The step is traced once; `reset` starts the next fold.

    The model must have been built in the strategy's scope.
    """

    def __init__(
        self,
        model: keras.Model,
        row_losses: Callable[[Batch], tf.Tensor],
        optimizer: Callable[[], keras.Optimizer],
        hardware: Hardware,
        strategy: tf.distribute.Strategy,
    ) -> None:
        self.model, self.row_losses, self.strategy = model, row_losses, strategy
        with strategy.scope():
            self.optimizer = optimizer()
            if hardware.precision == "mixed_float16":
                self.optimizer = keras.optimizers.LossScaleOptimizer(self.optimizer)
            self.optimizer.build(model.trainable_variables)
        # Unlike `weights`, `variables` has the state of the dropout seeds, which an exact resume needs.
        self._state = [*model.variables, *self.optimizer.variables]
        self._initial = [variable.numpy() for variable in self._state]
        self._gradients = (
            tf.function(self._replica_gradients, jit_compile=True) if hardware.xla else self._replica_gradients
        )
        self._step = tf.function(self._distributed_step, autograph=False, reduce_retracing=True)

    def reset(self) -> None:
        """Put the model and the optimizer back as they were built."""
        self._assign(self._initial)

    def _assign(self, values: Sequence[np.ndarray]) -> None:
        for variable, value in zip(self._state, values, strict=True):
            variable.assign(value)

    def _replica_gradients(self, batch: Batch) -> tuple[tf.Tensor, list[tf.Tensor]]:
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(self.row_losses(batch) * batch["share"])
            scaled = self.optimizer.scale_loss(loss)
        return loss, tape.gradient(scaled, self.model.trainable_variables, unconnected_gradients="zero")

    def _distributed_step(self, batch: Batch, rate: tf.Tensor) -> tf.Tensor:
        def replica_step(part: Batch) -> tf.Tensor:
            loss, gradients = self._gradients(part)
            if isinstance(self.optimizer, keras.optimizers.LossScaleOptimizer):
                # Keras skips a step that overflowed by the first replica's gradients alone. So tell it of the others'.
                overflow = tf.where(self.optimizer.check_finite(gradients), 0.0, np.nan)
                gradients[0] += tf.distribute.get_replica_context().all_reduce("SUM", overflow)
            self.optimizer.apply(gradients, self.model.trainable_variables)  # sums over the replicas
            return loss

        self.optimizer.learning_rate = rate
        return self.strategy.reduce("SUM", self.strategy.run(replica_step, (batch,)), axis=None)

    def fit(self, batches: Callable[[int], tf.data.Dataset], course: Course) -> None:
        """Train, going on from the course's checkpoint if there is one.

        `batches(first)` gives the batches from that step on, each with its rows' `share` in the loss.
        They must be the same each time. Then a resumed fit ends exactly where an unbroken one would.
        """
        step, done = self._restore(course.checkpoint)
        if done >= 1:
            return
        parts = iter(self.strategy.experimental_distribute_dataset(batches(step)))
        # One trace for all shapes. Traces for particular ones round differently, and a resumed fit would meet others.
        take_step = self._step.get_concrete_function(parts.element_spec, tf.TensorSpec((), tf.float32))
        now = saved = time.monotonic()
        deadline, timed, losses = now + course.seconds, done, []
        with progress(course.title, course.steps, "step", step) as bar:
            while done < 1:
                rate = course.rate(max((step + 0.5) / course.steps, timed))
                losses.append(take_step(_next(parts), tf.constant(rate, tf.float32)))
                step, before, now = step + 1, now, time.monotonic()
                # A step's share of the time that is left. The cap keeps tracing from eating the warm-up.
                timed += (1 - timed) * min((now - before) / (deadline - before), 0.02) if now < deadline else 1
                done = max(step / course.steps, timed)
                bar.update()
                save = now - saved >= course.checkpoint_seconds or done >= 1
                if save or len(losses) == _REPORT_EVERY:
                    loss, losses = float(np.mean(losses)), []
                    if not np.isfinite(loss):
                        raise InputError(f"The loss is {loss} at step {step}. {NAN_CURE}")
                    bar.set_postfix(loss=f"{loss:.4f}", refresh=False)
                    if course.board:
                        course.board.scalars(step, {"loss": loss, "learning_rate": rate})
                if save and course.checkpoint:
                    state = {str(i): v.numpy() for i, v in enumerate(self._state)}
                    files.write_arrays(course.checkpoint, {"step": step, "done": done} | state)
                    saved = time.monotonic()

    def filled(self, batches: tf.data.Dataset, batch_size: int) -> tf.data.Dataset:
        """Batches of one shape that the replicas can share, for `fit`."""
        replicas = self.strategy.num_replicas_in_sync
        size = -(-batch_size // replicas) * replicas
        return batches.map(tf.autograph.experimental.do_not_convert(lambda batch: _fill(batch, size)))

    def _restore(self, checkpoint: Path | None) -> tuple[int, float]:
        if not (checkpoint and checkpoint.exists()):
            return 0, 0.0
        try:
            stored = files.read_arrays(checkpoint)
        except InputError:
            log.warning("%s is damaged, so its training starts again.", checkpoint)
            return 0, 0.0
        step, done = int(stored.pop("step")), float(stored.pop("done"))
        if len(stored) != len(self._state):  # only float16 has a loss scale
            log.warning("%s was written in another --precision, so its training starts again.", checkpoint)
            return 0, 0.0
        self._assign(list(stored.values()))
        log.info("Resuming at step %d.", step)
        return step, done


def _next(batches: Iterator[Batch]) -> Batch:
    try:
        return next(batches)
    except tf.errors.OpError as error:  # tf.data wraps what a damaged file raised in `from_steps`
        if "InputError: " not in error.message:
            raise
        raise InputError(error.message.split("InputError: ")[1].split("\nTraceback")[0]) from None


def _fill(batch: Batch, size: int) -> Batch:
    """Repeat a short batch's rows up to `size`, with no `share` in the loss.

    Every step then has one shape and every replica has rows. Each real row counts the same as in a
    full batch, so a last batch of two rows does not get a full step's say.
    """
    count = tf.shape(next(iter(batch.values())))[0]
    rows = tf.range(size)
    full = tf.cond(count == size, lambda: batch, lambda: {k: tf.gather(v, rows % count) for k, v in batch.items()})
    filled = {name: tf.ensure_shape(value, (size, *batch[name].shape[1:])) for name, value in full.items()}
    return filled | {"share": tf.cast(rows < count, tf.float32) / size}
