"""The one training loop. A task brings a model, a loss for each row, and batches."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from tfcomp.core import files
from tfcomp.core.errors import InputError
from tfcomp.core.progress import progress
from tfcomp.nets.config import OptimizerConfig, TrainingConfig
from tfcomp.nets.hardware import Hardware
from tfcomp.nets.inference import NAN_CURE
from tfcomp.nets.optimizers import WeightAverage, make_optimizer
from tfcomp.nets.schedules import Schedule
from tfcomp.runs.board import Board
from tfcomp.runs.run import Run

Batch = dict[str, tf.Tensor]
_REPORT_EVERY = 20  # steps; reading the loss waits for the device
# The most that one step can advance a time-limited schedule. Without it, the slow first steps,
# which trace and compile, would skip the warm-up.
_MAX_CLOCK_STEP = 0.02
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FitConfig:
    """One call of `Trainer.fit`. If `seconds` run short, the schedule speeds up so that it ends."""

    title: str
    steps: int
    schedule: Schedule
    seconds: float = math.inf
    checkpoint: Path | None = None
    checkpoint_seconds: float = math.inf
    board: Board | None = None

    @classmethod
    def for_fold(
        cls,
        config: TrainingConfig,
        run: Run,
        fold: int,
        steps: int,
        seconds: float,
        stage: str = "",
        rate_factor: float = 1.0,
    ) -> "FitConfig":
        """A fit that keeps its checkpoint and logs in a run. `stage` names one of a fold's fits.

        The last checkpoint stays until the fold is done, so no stage is trained twice.
        """
        title = f"Fold {fold} (of 0 to {config.folds - 1})"
        board_name = f"fold_{fold}"
        if stage:
            title += f", {stage}"
            board_name += f"_{stage}"
        return cls(
            title=title,
            steps=steps,
            schedule=replace(config.schedule, peak_rate=rate_factor * config.schedule.peak_rate),
            seconds=seconds,
            checkpoint=run.checkpoint_path(fold, stage),
            checkpoint_seconds=config.checkpoint_seconds,
            board=Board(run.path / "tensorboard" / board_name),
        )


class Trainer:
    """Trains one model many times over. The step is traced once; `reset` starts the next fold.

    The model must have been built in the strategy's scope. Its `backbone_variables` learn at the
    optimizer's `backbone_rate_factor` times the scheduled rate.
    """

    def __init__(
        self,
        model: keras.Model,
        row_losses: Callable[[Batch], tf.Tensor],
        optimizer: OptimizerConfig,
        hardware: Hardware,
        strategy: tf.distribute.Strategy,
        backbone_variables: Sequence[keras.Variable] = (),
    ) -> None:
        self.model = model
        self.row_losses = row_losses
        self.strategy = strategy
        with strategy.scope():
            self.optimizer = make_optimizer(optimizer, backbone_variables, hardware.precision)
            if hardware.precision == "mixed_float16":
                self.optimizer = keras.optimizers.LossScaleOptimizer(self.optimizer)
            self.optimizer.build(model.trainable_variables)
        # Unlike `weights`, `variables` includes the dropout seeds, which an exact resume needs.
        self._state = [*model.variables, *self.optimizer.variables]
        self._average_from = 1 - optimizer.averaged_share
        self._average = WeightAverage(model) if optimizer.averaged_share else None
        if self._average:
            self._state += self._average.variables
        self._initial = [variable.numpy() for variable in self._state]
        self._gradients = self._replica_gradients
        if hardware.xla:
            self._gradients = tf.function(self._replica_gradients, jit_compile=True)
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
        variables = self.model.trainable_variables
        return loss, tape.gradient(scaled, variables, unconnected_gradients="zero")

    def _distributed_step(self, batch: Batch, rate: tf.Tensor) -> tf.Tensor:
        def replica_step(part: Batch) -> tf.Tensor:
            loss, gradients = self._gradients(part)
            if isinstance(self.optimizer, keras.optimizers.LossScaleOptimizer):
                # Keras decides whether to skip a step from the first replica's gradients alone.
                # So an overflow on any replica is passed to all of them as a NaN.
                overflow = tf.where(self.optimizer.check_finite(gradients), 0.0, np.nan)
                gradients[0] += tf.distribute.get_replica_context().all_reduce("SUM", overflow)
            # This sums the gradients over the replicas.
            self.optimizer.apply(gradients, self.model.trainable_variables)
            return loss

        self.optimizer.learning_rate = rate
        return self.strategy.reduce("SUM", self.strategy.run(replica_step, (batch,)), axis=None)

    def fit(self, batches: Callable[[int], tf.data.Dataset], config: FitConfig) -> None:
        """Train, going on from the checkpoint if there is one.

        `batches(first)` gives the batches from that step on, with each row's `share` in the loss.
        They must be the same each time. Then a resumed fit ends exactly as an unbroken one would.
        """
        step, done = self._restore(config.checkpoint)  # `done` goes from 0 to 1
        if done >= 1:
            return
        iterator = iter(self.strategy.experimental_distribute_dataset(batches(step)))
        # One trace serves all shapes. Traces for particular shapes round differently, and a resumed
        # fit would not meet the same ones.
        rate_spec = tf.TensorSpec((), tf.float32)
        take_step = self._step.get_concrete_function(iterator.element_spec, rate_spec)
        clock = _Clock(config.seconds, done)
        last_saved = time.monotonic()
        losses = []
        with progress(config.title, config.steps, "step", step) as bar:
            while done < 1:
                rate = config.schedule.rate_at(max((step + 0.5) / config.steps, clock.done))
                losses.append(take_step(_next(iterator), tf.constant(rate, tf.float32)))
                step += 1
                clock.tick()
                done = max(step / config.steps, clock.done)
                bar.update(round(done * config.steps) - bar.n)  # the clock may be ahead
                if self._average and done > self._average_from:
                    self._average.update()
                    if done >= 1:
                        self._average.apply()

                save = done >= 1 or time.monotonic() - last_saved >= config.checkpoint_seconds
                if save or len(losses) == _REPORT_EVERY:
                    loss = float(np.mean(losses))
                    losses.clear()
                    if not np.isfinite(loss):
                        raise InputError(f"The loss is {loss} at step {step}. {NAN_CURE}")
                    bar.set_postfix(loss=f"{loss:.4f}", refresh=False)
                    if config.board:
                        config.board.scalars(step, {"loss": loss, "learning_rate": rate})
                if save and config.checkpoint:
                    self._save(config.checkpoint, step, done)
                    last_saved = time.monotonic()

    def filled(self, batches: tf.data.Dataset, batch_size: int) -> tf.data.Dataset:
        """Batches of one shape that the replicas can share, for `fit`."""
        replicas = self.strategy.num_replicas_in_sync
        size = math.ceil(batch_size / replicas) * replicas
        fill = tf.autograph.experimental.do_not_convert(lambda batch: _fill(batch, size))
        return batches.map(fill)

    def _save(self, checkpoint: Path, step: int, done: float) -> None:
        state = {str(number): variable.numpy() for number, variable in enumerate(self._state)}
        files.write_arrays(checkpoint, {"step": step, "done": done} | state)

    def _restore(self, checkpoint: Path | None) -> tuple[int, float]:
        """Load the checkpoint if it can be used. Returns the step, and the fraction done."""
        if not (checkpoint and checkpoint.exists()):
            return 0, 0.0
        try:
            stored = files.read_arrays(checkpoint)
        except InputError:
            log.warning("%s is damaged, so its training starts again.", checkpoint)
            return 0, 0.0
        step = int(stored.pop("step"))
        done = float(stored.pop("done"))
        if len(stored) != len(self._state):  # only float16 has a loss scale
            log.warning(
                "%s was written in another --precision, so its training starts again.", checkpoint
            )
            return 0, 0.0
        self._assign(list(stored.values()))
        log.info("Resuming at step %d.", step)
        return step, done


class _Clock:
    """How much of a fit, from 0 to 1, should be done by now for it to end within `seconds`."""

    def __init__(self, seconds: float, done: float) -> None:
        self.done = done
        self._last_tick = time.monotonic()
        self._deadline = self._last_tick + seconds

    def tick(self) -> None:
        """After a step: advance by the fraction of the remaining time that it took."""
        now = time.monotonic()
        if now >= self._deadline:
            self.done = 1.0
        else:
            used = (now - self._last_tick) / (self._deadline - self._last_tick)
            self.done += (1 - self.done) * min(used, _MAX_CLOCK_STEP)
        self._last_tick = now


def _next(batches: Iterator[Batch]) -> Batch:
    """The next batch, or the `InputError` that Python code in the pipeline raised.

    tf.data keeps nothing of a Python exception but its text, so the message is cut out of that.
    A test covers the wording.
    """
    try:
        return next(batches)
    except tf.errors.OpError as error:
        _, found, rest = error.message.partition(f"{InputError.__name__}: ")
        if not found:
            raise
        raise InputError(rest.partition("\nTraceback")[0]) from None


def _fill(batch: Batch, size: int) -> Batch:
    """Repeat a short batch's rows up to `size`, with no `share` in the loss.

    Every step then has one shape and every replica has rows. Each real row counts the same as in a
    full batch, so a last batch of two rows moves the weights less than a full one.
    """
    count = tf.shape(next(iter(batch.values())))[0]
    rows = tf.range(size)

    def repeated() -> Batch:
        return {name: tf.gather(x, rows % count) for name, x in batch.items()}

    full = tf.cond(count == size, lambda: batch, repeated)
    filled = {name: tf.ensure_shape(x, (size, *batch[name].shape[1:])) for name, x in full.items()}
    return filled | {"share": tf.cast(rows < count, tf.float32) / size}
