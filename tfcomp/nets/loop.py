"""The one training loop. A task brings a model, a loss for each row, and batches."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from time import monotonic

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

type Batch = dict[str, tf.Tensor]
_REPORT_EVERY = 20  # steps; reading the loss waits for the device
# The most that one step can advance a time-limited schedule, so that a stall skips little of it.
_MAX_CLOCK_STEP = 0.02
_MOST_PARTS = 16  # that a batch is cut into when memory runs out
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
    cut_short: Callable[[int, int], None] | None = None  # is told the steps taken, and planned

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
    ) -> FitConfig:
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
            cut_short=partial(run.note_cut_short, fold, stage),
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
        self._xla = hardware.xla
        self._parts = 1
        self._traces: dict[tuple[int, str], Callable[[Batch, tf.Tensor], tf.Tensor]] = {}
        self._compiled: set[object] = set()
        self._assign_seeds()

    def reset(self) -> None:
        """Put the model and the optimizer back as they were built."""
        self._assign(self._initial)

    def _assign(self, values: Sequence[np.ndarray]) -> None:
        for variable, value in zip(self._state, values, strict=True):
            variable.assign(value)
        self._assign_seeds()

    def _assign_seeds(self) -> None:
        """Give each replica its own dropout masks and crops. The first keeps the stored seeds."""
        weights = set(map(id, self.model.weights))
        for seeds in (one for one in self.model.variables if id(one) not in weights):
            first, *others = self.strategy.experimental_local_results(seeds.value)
            for number, copy in enumerate(others, 1):
                copy.assign(tf.add(first, [number, 0]))  # a seed, and a count of its uses

    def _replica_gradients(self, batch: Batch) -> tuple[tf.Tensor, list[tf.Tensor]]:
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(self.row_losses(batch) * batch["share"])
            scaled = self.optimizer.scale_loss(loss)
        variables = self.model.trainable_variables
        return loss, tape.gradient(scaled, variables, unconnected_gradients="zero")

    def _gradients_in_parts(self, batch: Batch) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """The sums over the parts of a batch, of which only one at a time is in memory."""
        parts = self._parts
        if parts == 1:
            return self._gradients(batch)
        total = self._gradients({name: x[::parts] for name, x in batch.items()})
        for first in range(1, parts):
            with tf.control_dependencies(tf.nest.flatten(total)):
                part = {name: x[first::parts] for name, x in batch.items()}
            total = tf.nest.map_structure(tf.add, total, self._gradients(part))
        return total

    def _distributed_step(self, batch: Batch, rate: tf.Tensor) -> tf.Tensor:
        def replica_step(own: Batch) -> tf.Tensor:
            loss, gradients = self._gradients_in_parts(own)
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
        spec = iterator.element_spec
        self._traced_step(spec)  # before the clock starts
        clock = _Clock(config.seconds, done)
        last_saved = monotonic()
        losses = []
        with progress(config.title, config.steps, "step", step) as bar:
            while done < 1:
                rate = config.schedule.rate_at(max((step + 0.5) / config.steps, clock.done))
                compiled = len(self._compiled)
                losses.append(self._take_step(_next(iterator), spec, rate))
                step += 1
                clock.tick(compiling=len(self._compiled) > compiled)
                done = max(step / config.steps, clock.done)
                bar.update(round(done * config.steps) - bar.n)  # the clock may be ahead
                if self._average and done > self._average_from:
                    self._average.update()
                    if done >= 1:
                        self._average.apply()

                save = done >= 1 or monotonic() - last_saved >= config.checkpoint_seconds
                if save or len(losses) == _REPORT_EVERY:
                    loss = float(np.mean(losses))
                    losses.clear()
                    if not np.isfinite(loss):
                        raise InputError(f"The loss is {loss} at step {step}. {NAN_CURE}")
                    bar.set_postfix(loss=f"{loss:.4f}", refresh=False)
                    if config.board:
                        config.board.scalars(step, {"loss": loss, "learning_rate": rate})
                if done >= 1 and step < config.steps and config.cut_short:
                    config.cut_short(step, config.steps)
                if save and config.checkpoint:
                    self._save(config.checkpoint, step, done)
                    last_saved = monotonic()

    def _traced_step(self, spec: object) -> Callable[[Batch, tf.Tensor], tf.Tensor]:
        """One trace serves all shapes.

        Traces for particular shapes round differently, and a resumed fit would not meet the same.
        """
        key = (self._parts, repr(spec))
        if key not in self._traces:
            step = tf.function(self._distributed_step, autograph=False)
            self._traces[key] = step.get_concrete_function(spec, tf.TensorSpec((), tf.float32))
        return self._traces[key]

    def _take_step(self, batch: Batch, spec: object, rate: float) -> tf.Tensor:
        """Returns the loss. When memory runs out, steps go on in parts of half the size."""
        own = self.strategy.experimental_local_results(batch)[0]  # the first replica's
        shapes = tuple(tuple(x.shape) for x in own.values())
        while True:
            step = self._traced_step(spec)
            self._compiled.add((step, shapes if self._xla else None))  # XLA compiles each shape
            try:
                return step(batch, tf.constant(rate, tf.float32))
            except tf.errors.ResourceExhaustedError:
                rows = shapes[0][0] // (2 * self._parts)
                if rows < 2 or self._parts == _MOST_PARTS:  # BatchNorm needs two
                    raise
            self._parts *= 2
            log.warning("Memory ran out, so each step now adds up parts of %d rows a device.", rows)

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
    """How much of a fit, from 0 to 1, should be done by now for it to end within `seconds`.

    Compiling can take half of the seconds. Beyond that it moves the deadline, since a fit without
    steps would be worth nothing.
    """

    def __init__(self, seconds: float, done: float) -> None:
        self.done = done
        self._last_tick = monotonic()
        self._deadline = self._last_tick + seconds
        self._for_compiling = max(seconds / 2, 0)

    def tick(self, compiling: bool) -> None:
        """After a step: advance by the fraction of the remaining time that it took."""
        now = monotonic()
        took = now - self._last_tick
        if compiling:
            self._deadline += max(took - self._for_compiling, 0)
            self._for_compiling = max(self._for_compiling - took, 0)
        elif now < self._deadline:
            used = took / (self._deadline - self._last_tick)
            self.done += (1 - self.done) * min(used, _MAX_CLOCK_STEP)
        if now >= self._deadline:
            self.done = 1.0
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
