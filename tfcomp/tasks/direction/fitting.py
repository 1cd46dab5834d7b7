"""Fitting one fold: the transformer, its fine-tune, the stack, and the stages after them."""

import time
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfcomp.core.budget import Budget
from tfcomp.core.run import Run
from tfcomp.nets import storage
from tfcomp.nets.hardware import Hardware
from tfcomp.nets.loop import Batch, Course, Trainer, from_steps, make_optimizer
from tfcomp.nets.schedules import cosine
from tfcomp.tasks.direction import angles, features, network, predictor, stages
from tfcomp.tasks.direction.data import TrainingEvents
from tfcomp.tasks.direction.predictor import Encoded

_BATCHES = {"pulses": predictor.PULSES, "truth": tf.TensorSpec((None, 3)), "share": tf.TensorSpec((None,))}
_STACK_BATCH = 256
_LONG_SHARE = 0.03  # of the transformer's steps and time


class FoldFitter:
    """Builds the networks once, and fits them to one fold after another."""

    def __init__(self, run: Run, data: TrainingEvents, hardware: Hardware, budget: Budget, test_events: int) -> None:
        self.run, self.data, self.budget, self.test_events = run, data, budget, test_events
        self.settings = settings = data.settings
        strategy = hardware.strategy()
        keras.utils.set_random_seed(settings.model_seed or 0)
        with strategy.scope():
            self.transformer = network.build_transformer(settings)
        optimizer = partial(make_optimizer, settings.optimizer, settings.weight_decay, clip=5.0)
        self.trainer = Trainer(self.transformer, self._row_losses, optimizer, hardware, strategy)
        self.stack = network.build_stack(self.transformer.output["embedding"].shape[1])
        small = Hardware(0, "float32", False)
        self.stack_trainer = Trainer(
            self.stack, self._stack_losses, partial(make_optimizer, "adam", 0.1), small, tf.distribute.get_strategy()
        )
        self._encode = predictor.traced(partial(predictor.encode, self.transformer, **settings.encoding))

    def _row_losses(self, batch: Batch) -> tf.Tensor:
        seen = features.describe(batch["pulses"], self.settings.align)
        outputs = network.run_transformer(self.transformer, seen, training=True)
        truth = network.into(seen.frame, batch["truth"])
        return network.transformer_losses(outputs, truth, self.settings.smoothing, self.settings.vector_weight)

    def _stack_losses(self, batch: Batch) -> tf.Tensor:
        return network.von_mises_fisher_losses(
            *network.run_stack(self.stack, batch["embedding"], batch["start"], True), batch["truth"]
        )

    def _training_seconds(self, fold: int, held_out: int) -> float | None:
        """What the time limit leaves for the networks. A further fold is started only if it can be as good."""
        if not self.settings.time_limit:
            return np.inf
        events, rows = next(self.data.held_out(fold))
        for _ in range(2):  # the first call sets the kernels up
            started = time.perf_counter()
            predictor.over_events(self._encode, events, rows[:256], self.settings.max_pulses)
        an_event, done = 1.3 * (time.perf_counter() - started) / len(rows[:256]), len(self.run.done_folds())
        testing = 3 * bool(self.test_events) + self.test_events * 2 * an_event
        later = 10 + held_out * (3 * an_event + 5e-4) + (done + 1) * testing
        if done and self.budget.left < self.run.fold_seconds() / done + later:
            return None
        return self.budget.left - later

    def __call__(self, fold: int) -> dict[str, Any] | None:
        settings, data = self.settings, self.data
        assert settings.passes
        meta, line_fit = map(
            np.concatenate, zip(*((e.meta[rows], e.line_fit[rows]) for e, rows in data.held_out(fold)), strict=True)
        )
        truth, parts = angles.to_vectors(meta["azimuth"], meta["zenith"]), data.parts(meta)
        seconds = self._training_seconds(fold, len(meta))
        if seconds is None:
            return None
        steps = max(1, round(settings.passes * data.steps_in_a_pass(fold, long=False)))
        long_steps = data.steps_in_a_pass(fold, long=True) if (settings.long_pulses or 0) > settings.max_pulses else 0
        self.trainer.reset()
        self._fit(fold, "transformer", steps, 1, seconds * (1 - _LONG_SHARE * bool(long_steps)))
        limit, encoded = settings.max_pulses, self._encode_held_out(fold, settings.max_pulses)
        errors = {"line_fit": angles.between(line_fit, truth), "transformer": angles.between(encoded.base, truth)}
        if long_steps and settings.long_pulses:
            weights = self.transformer.get_weights()
            self.trainer.reset()
            self.transformer.set_weights(weights)
            self._fit(
                fold, "long", max(1, min(2 * long_steps, round(_LONG_SHARE * steps))), 0.03, seconds * _LONG_SHARE
            )
            tuned = self._encode_held_out(fold, settings.long_pulses)
            errors["long_events"] = angles.between(tuned.base, truth)
            if stages.helps(errors["transformer"], errors["long_events"]):
                limit, encoded = settings.long_pulses, tuned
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
            **{name: meta[name] for name in ("row", "id", "count")},
            **{
                "group": data.groups(meta),
                "part": parts,
                "truth": truth,
                "directions": directions,
                "clues": answers.clues,
            },
            **{"stages": list(errors), "errors": np.array(list(errors.values()), np.float32), "limit": limit},
            "kept": chain.kept + ["long_events"] * (limit > settings.max_pulses),
        }

    def _fit(self, fold: int, name: str, steps: int, rate_share: float, seconds: float) -> None:
        def batches(first: int) -> tf.data.Dataset:
            stream = self.data.batches(fold, name == "long", self.trainer.strategy.num_replicas_in_sync, first)
            return from_steps(lambda _: next(stream), _BATCHES, first)

        self.trainer.fit(batches, Course.of_fold(self.settings, fold, name, steps, seconds, rate_share))

    def _encode_held_out(self, fold: int, limit: int) -> Encoded:
        parts = [predictor.over_events(self._encode, events, rows, limit) for events, rows in self.data.held_out(fold)]
        return Encoded(*map(np.concatenate, zip(*parts, strict=True)))

    def _cross_fit_stack(self, fold: int, encoded: Encoded, truth: np.ndarray, parts: np.ndarray) -> stages.Answers:
        """Each event's answers from a stack that did not see it. The stack is left fitted to all."""
        local = np.einsum("evij,ej->evi", encoded.frame, truth)
        found = []
        for part in (*range(stages.PARTS), None):
            rows = parts != part
            table = {"embedding": encoded.embedding[rows], "start": encoded.start[rows], "truth": local[rows]}
            self._fit_stack(fold, {name: x.reshape(-1, x.shape[2]) for name, x in table.items()})
            if part is not None:
                found.append(predictor.answer(self.stack, Encoded(*(tf.constant(x[~rows]) for x in encoded))))
        order = np.argsort(np.argsort(parts, kind="stable"))
        return stages.Answers(*(np.concatenate(arrays)[order] for arrays in zip(*found, strict=True)))

    def _fit_stack(self, fold: int, table: dict[str, np.ndarray]) -> None:
        count = len(table["truth"])
        steps = int(np.clip(6 * count // _STACK_BATCH, 100, 2000))
        picks = np.random.default_rng([self.settings.model_seed or 0, fold]).integers(count, size=(steps, _STACK_BATCH))
        tensors = {name: tf.constant(x, tf.float32) for name, x in table.items()}
        gather = tf.autograph.experimental.do_not_convert(
            lambda rows: {name: tf.gather(x, rows) for name, x in tensors.items()}
        )
        batches = self.stack_trainer.filled(tf.data.Dataset.from_tensor_slices(picks).map(gather), _STACK_BATCH)
        self.stack_trainer.reset()
        self.stack.get_layer("standard").adapt(table["embedding"][:10_000])
        self.stack_trainer.fit(batches.skip, Course(f"Fold {fold}, stack", steps, lambda done: 2e-3 * cosine(done, 1)))
