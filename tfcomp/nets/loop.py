"""The one training loop. A task brings a model, a loss for each row, and batches."""

import logging
import time
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfcomp.core import files
from tfcomp.core.errors import InputError
from tfcomp.core.progress import progress
from tfcomp.images.pipeline import plain
from tfcomp.nets.hardware import Hardware

Batch = dict[str, tf.Tensor]
_REPORT_EVERY = 20  # steps; reading the loss waits for the device
log = logging.getLogger(__name__)


def make_optimizer(
    name: str, weight_decay: float, slow: Sequence[keras.Variable] = (), slow_share: float = 1.0
) -> keras.Optimizer:
    """The `slow` variables, such as pretrained ones beside new ones, get `slow_share` of the rate."""
    kind: Any = keras.optimizers.SGD if name == "sgd" else keras.optimizers.Adam

    class TwoRates(kind):
        def update_step(self, gradient: tf.Tensor, variable: keras.Variable, learning_rate: tf.Tensor) -> None:
            share = slow_share if self._var_key(variable) in slow_keys else 1.0
            super().update_step(gradient, variable, learning_rate * share)

    momentum = {"momentum": 0.9, "nesterov": True} if name == "sgd" else {}
    optimizer = TwoRates(weight_decay=weight_decay or None, **momentum)
    slow_keys = set(map(optimizer._var_key, slow))
    optimizer.exclude_from_weight_decay(var_names=["bias", "beta", "gamma"])
    return optimizer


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
            self.optimizer.apply(gradients, self.model.trainable_variables)  # sums over the replicas
            return loss

        self.optimizer.learning_rate = rate
        return self.strategy.reduce("SUM", self.strategy.run(replica_step, (batch,)), axis=None)

    def fit(
        self,
        batches: tf.data.Dataset,
        batch_size: int,
        rates: Sequence[float],
        checkpoint: Path,
        checkpoint_seconds: float,
        title: str,
        report: Callable[[int, dict[str, float]], None],
    ) -> None:
        """Take one step for each of `rates`, going on from `checkpoint` if there is one.

        The batches must come in the same order each time. Then a resumed fit ends exactly where an
        unbroken one would.
        """
        first = self._restore(checkpoint)
        replicas = self.strategy.num_replicas_in_sync
        size = -(-batch_size // replicas) * replicas
        batches = batches.skip(first).map(plain(lambda batch: _fill(batch, size)))
        saved, losses = time.monotonic(), []
        with progress(title, len(rates), "step", first) as bar:
            parts = self.strategy.experimental_distribute_dataset(batches)
            for step, batch in zip(range(first + 1, len(rates) + 1), parts, strict=True):
                losses.append(self._step(batch, tf.constant(rates[step - 1], tf.float32)))
                bar.update()
                save = time.monotonic() - saved >= checkpoint_seconds
                if save or len(losses) == _REPORT_EVERY or step == len(rates):
                    loss, losses = float(np.mean(losses)), []
                    if not np.isfinite(loss):
                        raise InputError(
                            f"The loss is {loss} at step {step}. Lower --learning_rate, or pass --precision=float32."
                        )
                    bar.set_postfix(loss=f"{loss:.4f}", refresh=False)
                    report(step, {"loss": loss, "learning_rate": rates[step - 1]})
                if save:
                    files.write_arrays(
                        checkpoint, {"step": step} | {str(i): v.numpy() for i, v in enumerate(self._state)}
                    )
                    saved = time.monotonic()

    def _restore(self, checkpoint: Path) -> int:
        if not checkpoint.exists():
            return 0
        try:
            stored = files.read_arrays(checkpoint)
        except (zipfile.BadZipFile, ValueError, EOFError):
            log.warning("%s is damaged, so this fold starts again.", checkpoint)
            return 0
        step = int(stored.pop("step"))
        self._assign(list(stored.values()))
        log.info("Resuming at step %d.", step)
        return step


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
