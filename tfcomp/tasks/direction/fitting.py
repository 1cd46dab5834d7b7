"""Fitting one fold: the transformer, its fine-tune, the stack, and the stages after them."""

import time
from dataclasses import replace
from functools import partial

import keras
import numpy as np
import tensorflow as tf

from tfcomp.nets import storage
from tfcomp.nets.config import OptimizerConfig
from tfcomp.nets.hardware import Hardware
from tfcomp.nets.loop import Batch, FitConfig, Trainer, from_steps
from tfcomp.nets.schedules import Schedule
from tfcomp.runs.run import Run
from tfcomp.tasks.direction import angles, features, network, predictor, stages
from tfcomp.tasks.direction.data import TrainingEvents
from tfcomp.tasks.direction.predictor import Encoded
from tfcomp.workflow.planning import Budget

_BATCHES = {
    "pulses": predictor.PULSES,
    "truth": tf.TensorSpec((None, 3)),
    "share": tf.TensorSpec((None,)),
}
_STACK_BATCH = 256
_STACK_OPTIMIZER = OptimizerConfig("adam", weight_decay=0.1)
_STACK_SCHEDULE = Schedule("cosine", peak_rate=2e-3, epochs=1)
# The fine-tune on long events.
_LONG_SHARE = 0.03  # of the transformer's steps and time
_LONG_RATE_FACTOR = 0.03


class FoldFitter:
    """Builds the networks once, and fits them to one fold after another."""

    def __init__(
        self, run: Run, data: TrainingEvents, hardware: Hardware, budget: Budget, test_events: int
    ) -> None:
        self.run = run
        self.data = data
        self.budget = budget
        self.test_events = test_events
        self.settings = settings = data.settings
        self.config = settings.training_config()
        strategy = hardware.strategy()
        keras.utils.set_random_seed(self.config.seed)
        with strategy.scope():
            self.transformer = network.build_transformer(settings)
        optimizer = replace(self.config.optimizer, clip_norm=5.0)
        self.trainer = Trainer(self.transformer, self._row_losses, optimizer, hardware, strategy)
        self.stack = network.build_stack(self.transformer.output["embedding"].shape[1])
        one_device = Hardware(gpus=0, precision="float32", xla=False)
        self.stack_trainer = Trainer(
            self.stack,
            self._stack_losses,
            _STACK_OPTIMIZER,
            one_device,
            tf.distribute.get_strategy(),
        )
        self._encode = predictor.traced(
            partial(predictor.encode, self.transformer, **settings.encoding)
        )

    def _row_losses(self, batch: Batch) -> tf.Tensor:
        seen = features.describe(batch["pulses"], self.settings.align)
        outputs = network.run_transformer(self.transformer, seen, training=True)
        truth = network.into(seen.frame, batch["truth"])
        return network.transformer_losses(
            outputs, truth, self.settings.smoothing, self.settings.vector_weight
        )

    def _stack_losses(self, batch: Batch) -> tf.Tensor:
        outputs = network.run_stack(self.stack, batch["embedding"], batch["start"], training=True)
        return network.von_mises_fisher_losses(*outputs, batch["truth"])

    def _training_seconds(self, fold: int, held_out: int) -> float | None:
        """What the time limit leaves for training, or None if another fold would not fit."""
        if not self.settings.time_limit:
            return np.inf
        events, rows = next(self.data.held_out(fold))
        for _ in range(2):  # the first call sets the kernels up
            started = time.perf_counter()
            predictor.over_events(self._encode, events, rows[:256], self.settings.max_pulses)
        per_event = 1.3 * (time.perf_counter() - started) / len(rows[:256])
        done = len(self.run.done_folds())
        testing = 3 + self.test_events * 2 * per_event if self.test_events else 0
        later = 10 + held_out * (3 * per_event + 5e-4) + (done + 1) * testing
        if done and self.budget.left < self.run.fold_seconds() / done + later:
            return None
        return self.budget.left - later

    def __call__(self, fold: int) -> dict[str, object] | None:
        settings = self.settings
        data = self.data
        held_out = [
            (events.meta[rows], events.line_fit[rows]) for events, rows in data.held_out(fold)
        ]
        meta, line_fit = map(np.concatenate, zip(*held_out, strict=True))
        truth = angles.to_vectors(meta["azimuth"], meta["zenith"])
        parts = data.parts(meta)
        seconds = self._training_seconds(fold, len(meta))
        if seconds is None:
            return None

        steps = max(1, round(self.config.epochs * data.steps_in_a_pass(fold, long=False)))
        long_pulses = settings.long_pulses or 0
        long_steps = (
            data.steps_in_a_pass(fold, long=True) if long_pulses > settings.max_pulses else 0
        )
        self.trainer.reset()
        self._fit(
            fold, "transformer", steps, seconds * (1 - _LONG_SHARE) if long_steps else seconds
        )
        limit = settings.max_pulses
        encoded = self._encode_held_out(fold, limit)
        errors = {
            "line_fit": angles.between(line_fit, truth),
            "transformer": angles.between(encoded.base, truth),
        }
        if long_steps:
            weights = self.transformer.get_weights()
            self.trainer.reset()  # for a fresh optimizer
            self.transformer.set_weights(weights)
            long_steps = max(1, min(2 * long_steps, round(_LONG_SHARE * steps)))
            self._fit(fold, "long", long_steps, seconds * _LONG_SHARE, _LONG_RATE_FACTOR)
            tuned = self._encode_held_out(fold, long_pulses)
            errors["long_events"] = angles.between(tuned.base, truth)
            if stages.helps(errors["transformer"], errors["long_events"]):
                limit = long_pulses
                encoded = tuned
            else:
                self.transformer.set_weights(weights)

        answers = self._cross_fit_stack(fold, encoded, truth, parts)
        chain, later, directions = stages.fit_chain(answers, truth, parts)
        folder = self.run.fold_path(fold)
        storage.save(self.transformer, folder / "transformer.npz")
        storage.save(self.stack, folder / "stack.npz")
        chain.save(folder / "chain.npz")
        errors = errors | later | {"transformer": errors["transformer"]}
        return {
            "row": meta["row"],
            "id": meta["id"],
            "count": meta["count"],
            "group": data.groups(meta),
            "part": parts,
            "truth": truth,
            "directions": directions,
            "clues": answers.clues,
            "stages": list(errors),
            "errors": np.array(list(errors.values()), np.float32),
            "limit": limit,
            "kept": [*chain.kept, "long_events"] if limit > settings.max_pulses else chain.kept,
        }

    def _fit(
        self, fold: int, stage: str, steps: int, seconds: float, rate_factor: float = 1
    ) -> None:
        replicas = self.trainer.strategy.num_replicas_in_sync

        def batches(first: int) -> tf.data.Dataset:
            stream = self.data.batches(fold, stage == "long", replicas, first)
            return from_steps(lambda _: next(stream), _BATCHES, first)

        fit = FitConfig.for_fold(self.config, self.run, fold, steps, seconds, stage, rate_factor)
        self.trainer.fit(batches, fit)

    def _encode_held_out(self, fold: int, limit: int) -> Encoded:
        parts = [
            predictor.over_events(self._encode, events, rows, limit)
            for events, rows in self.data.held_out(fold)
        ]
        return Encoded(*map(np.concatenate, zip(*parts, strict=True)))

    def _cross_fit_stack(
        self, fold: int, encoded: Encoded, truth: np.ndarray, parts: np.ndarray
    ) -> stages.Answers:
        """Each event's answers from a stack that did not see it. The last fit is to all."""
        local = np.einsum("evij,ej->evi", encoded.frame, truth)
        found = []
        for part in (*range(stages.PARTS), None):
            rows = parts != part
            table = {
                "embedding": encoded.embedding[rows],
                "start": encoded.start[rows],
                "truth": local[rows],
            }
            self._fit_stack(fold, {name: x.reshape(-1, x.shape[2]) for name, x in table.items()})
            if part is not None:
                unseen = Encoded(*(tf.constant(x[~rows]) for x in encoded))
                found.append(predictor.answer(self.stack, unseen))
        order = np.argsort(np.argsort(parts, kind="stable"))
        return stages.Answers(
            *(np.concatenate(arrays)[order] for arrays in zip(*found, strict=True))
        )

    def _fit_stack(self, fold: int, table: dict[str, np.ndarray]) -> None:
        count = len(table["truth"])
        steps = int(np.clip(6 * count // _STACK_BATCH, 100, 2000))
        random = np.random.default_rng([self.config.seed, fold])
        picks = random.integers(count, size=(steps, _STACK_BATCH))
        tensors = {name: tf.constant(x, tf.float32) for name, x in table.items()}

        @tf.autograph.experimental.do_not_convert
        def gather(rows: tf.Tensor) -> Batch:
            return {name: tf.gather(x, rows) for name, x in tensors.items()}

        batches = tf.data.Dataset.from_tensor_slices(picks).map(gather)
        batches = self.stack_trainer.filled(batches, _STACK_BATCH)
        self.stack_trainer.reset()
        self.stack.get_layer("standard").adapt(table["embedding"][:10_000])
        self.stack_trainer.fit(
            batches.skip, FitConfig(f"Fold {fold}, stack", steps, _STACK_SCHEDULE)
        )
