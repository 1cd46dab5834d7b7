"""Fitting one fold: the transformer, its fine-tune, the stack, and the stages after them."""

import time
from dataclasses import replace
from functools import partial
from tempfile import TemporaryFile

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfcomp.nets import hardware, inference, storage
from tfcomp.nets.config import OptimizerConfig
from tfcomp.nets.hardware import Hardware
from tfcomp.nets.loop import Batch, FitConfig, Trainer
from tfcomp.nets.schedules import Schedule
from tfcomp.runs.run import Run
from tfcomp.tasks.direction import angles, features, network, predictor, stages
from tfcomp.tasks.direction.data import TrainingEvents
from tfcomp.tasks.direction.events import true_directions
from tfcomp.tasks.direction.pipeline import training_batches
from tfcomp.tasks.direction.predictor import Encoded
from tfcomp.tasks.direction.scoring import HeldOut
from tfcomp.workflow.planning import FoldCosts
from tfcomp.workflow.task import FoldFitter

_STACK_BATCH_SIZE = 256
_ENCODED_AT_ONCE = 2**14  # events
_STACKED_AT_ONCE = 2**12
_TIMED_EVENTS = 256
_STACK_OPTIMIZER = OptimizerConfig("adam", weight_decay=0.1)
_STACK_SCHEDULE = Schedule("cosine", peak_rate=2e-3, epochs=1)
# The fine-tune on long events.
_LONG_SHARE = 0.03  # of the transformer's steps and time
_LONG_RATE_FACTOR = 0.03


class DirectionFitter(FoldFitter):
    def __init__(self, run: Run, data: TrainingEvents) -> None:
        self.run = run
        self.data = data
        self.config = config = data.config

        strategy = hardware.strategy()
        keras.utils.set_random_seed(config.training.seed)
        with strategy.scope():
            self.transformer = network.build_transformer(
                config.width, config.depth, config.align, config.hardware.precision
            )
        optimizer = replace(config.training.optimizer, clip_norm=5.0)
        self.trainer = Trainer(
            self.transformer, self._transformer_losses, optimizer, config.hardware, strategy
        )

        self.stack = network.build_stack(self.transformer.output["embedding"].shape[1])
        self.stack_trainer = Trainer(
            self.stack,
            self._stack_losses,
            _STACK_OPTIMIZER,
            Hardware(gpus=0, precision="float32", xla=False),
            tf.distribute.get_strategy(),
        )
        self.encode = predictor.traced(partial(predictor.encode, self.transformer, config.encoding))

    def _transformer_losses(self, batch: Batch) -> tf.Tensor:
        view = features.extract(batch["pulses"], self.config.align)
        outputs = network.run_transformer(self.transformer, view, training=True)
        truth = network.to_frame(view.frame, batch["truth"])
        return network.transformer_losses(
            outputs, truth, self.config.smoothing, self.config.vector_weight
        )

    def _stack_losses(self, batch: Batch) -> tf.Tensor:
        directions, log_concentration = network.run_stack(
            self.stack, batch["embedding"], batch["start"], training=True
        )
        return network.von_mises_fisher_losses(directions, log_concentration, batch["truth"])

    def measure_costs(self, test_events: int) -> FoldCosts:
        """What a fold needs beside the transformer's training, from the time of a few batches."""
        config = self.config
        events, rows = next(self.data.held_out(0))
        sample = rows[: inference.sized_to_device(_TIMED_EVENTS)]
        for _ in range(2):  # the first call sets the kernels up
            started = time.perf_counter()
            predictor.in_batches(self.encode, events, sample, config.max_pulses)
        seconds = time.perf_counter() - started
        per_work = 1.3 * seconds / predictor.work(events, sample, config.max_pulses)
        # Held-out events are encoded again after the fine-tune, with more pulses.
        limits = {config.max_pulses, max(config.max_pulses, config.long_pulses)}
        per_event = [per_work * predictor.work(events, rows, limit) / len(rows) for limit in limits]
        # The stack and the trees take the other seconds.
        held_out = 10 + int(self.data.fold_sizes.max()) * (sum(per_event) + 5e-4)
        # However few they are, the test events fill about as many batches as the sample did.
        test = 3 + seconds + test_events * max(per_event) if test_events else 0
        # One well-trained transformer is better than several that are each trained briefly.
        return FoldCosts(held_out=held_out, test=test, first_come=True)

    def fit(self, fold: int, seconds: float) -> dict[str, ArrayLike]:
        config = self.config
        steps = max(1, round(config.training.epochs * self.data.steps_per_epoch(fold, long=False)))
        long_steps = self._long_steps(fold, steps)
        long_seconds = seconds * _LONG_SHARE

        self.trainer.reset()
        self._train(fold, False, steps, seconds * (1 - _LONG_SHARE) if long_steps else seconds)
        limit = config.max_pulses
        meta, line_fit, encoded = self._encode_held_out(fold, limit)
        truth = true_directions(meta)
        errors = {
            "line_fit": angles.between(line_fit, truth),
            "transformer": angles.between(encoded.direction, truth),
        }

        kept = []
        if long_steps:
            weights = self.transformer.get_weights()
            self.trainer.reset()  # for a fresh optimizer
            self.transformer.set_weights(weights)
            self._train(fold, True, long_steps, long_seconds)
            _, _, tuned = self._encode_held_out(fold, config.long_pulses)
            errors["long_events"] = angles.between(tuned.direction, truth)
            if stages.helps(errors["transformer"], errors["long_events"]):
                kept.append("long_events")
                limit = config.long_pulses
                encoded = tuned
            else:
                self.transformer.set_weights(weights)
            del tuned

        inner_folds = self.data.inner_folds(meta)
        estimates = self._cross_fit_stack(fold, encoded, truth, inner_folds)
        post_processor, later_errors, directions = stages.fit_post_processor(
            estimates, truth, inner_folds
        )
        del later_errors["transformer"]  # that stage is reported as it was before the fine-tune

        folder = self.run.fold_path(fold)
        storage.save(self.transformer, folder / "transformer.npz")
        storage.save(self.stack, folder / "stack.npz")
        post_processor.save(folder / "chain.npz")
        held_out = HeldOut(
            ids=meta["id"],
            pulse_counts=meta["count"],
            groups=self.data.groups(meta),
            folds=np.full(len(meta), fold),
            inner_folds=inner_folds,
            truth=truth,
            directions=directions,
            meta_features=estimates.meta_features,
            errors=errors | later_errors,
        )
        return {
            **held_out.as_arrays(),
            "row": meta["row"],
            "limit": limit,
            "kept": post_processor.kept + kept,
        }

    def _long_steps(self, fold: int, steps: int) -> int:
        """The steps of the fine-tune: two epochs at most, and 0 if there is none."""
        if self.config.long_pulses <= self.config.max_pulses:
            return 0
        two_epochs = 2 * self.data.steps_per_epoch(fold, long=True)
        return min(two_epochs, max(1, round(_LONG_SHARE * steps)))

    def _train(self, fold: int, long: bool, steps: int, seconds: float) -> None:
        """Train the transformer or, if `long`, fine-tune it on long events."""
        stage = "long" if long else "transformer"
        rate_factor = _LONG_RATE_FACTOR if long else 1
        replicas = self.trainer.strategy.num_replicas_in_sync
        self.trainer.fit(
            partial(training_batches, self.data, fold, long, replicas),
            FitConfig.for_fold(
                self.config.training, self.run, fold, steps, seconds, stage, rate_factor
            ),
        )

    def _encode_held_out(self, fold: int, limit: int) -> tuple[np.ndarray, np.ndarray, Encoded]:
        """The held-out events' records, their plain line fits, and the transformer's outputs.

        The embeddings can take gigabytes, so they go to a file, and are mapped from there.
        """
        meta = []
        line_fits = []
        parts = []
        with TemporaryFile(dir=self.run.path) as file:
            for events, held_out in self.data.held_out(fold):
                meta.append(events.meta[held_out])
                line_fits.append(events.line_fit[held_out])
                for start in range(0, len(held_out), _ENCODED_AT_ONCE):
                    rows = held_out[start : start + _ENCODED_AT_ONCE]
                    part = predictor.in_batches(self.encode, events, rows, limit)
                    file.write(np.ascontiguousarray(part.embedding))
                    parts.append(part._replace(embedding=np.empty(len(rows))))
            file.flush()
            shape = (int(self.data.fold_sizes[fold]), *part.embedding.shape[1:])
            embedding = np.memmap(file, np.float32, "r", shape=shape)
        encoded = predictor.concatenate(parts)._replace(embedding=embedding)
        return np.concatenate(meta), np.concatenate(line_fits), encoded

    def _cross_fit_stack(
        self, fold: int, encoded: Encoded, truth: np.ndarray, inner_folds: np.ndarray
    ) -> stages.Estimates:
        """Each event's estimates from a stack that did not see it. Then it is fitted to all."""
        in_frames = np.einsum("evij,ej->evi", encoded.frame, truth)
        examples = {"embedding": encoded.embedding, "start": encoded.start, "truth": in_frames}
        estimates = []
        for inner_fold in range(stages.INNER_FOLDS):
            self._fit_stack(fold, examples, np.flatnonzero(inner_folds != inner_fold))
            held_out = np.flatnonzero(inner_folds == inner_fold)
            for start in range(0, len(held_out), _STACKED_AT_ONCE):
                rows = held_out[start : start + _STACKED_AT_ONCE]
                unseen = Encoded._make(tf.constant(x[rows]) for x in encoded)
                estimates.append(predictor.estimate(self.stack, unseen))
        self._fit_stack(fold, examples, np.arange(len(truth)))
        order = np.argsort(np.argsort(inner_folds, kind="stable"))
        return predictor.concatenate(estimates, order)

    def _fit_stack(self, fold: int, examples: dict[str, np.ndarray], events: np.ndarray) -> None:
        """The arrays are `(events, views, ...)`, and each view is an example of its own.

        Only a batch of them is copied at a time, since TensorFlow never gives memory back.
        """
        views = examples["truth"].shape[1]
        count = len(events) * views
        steps = int(np.clip(6 * count // _STACK_BATCH_SIZE, 100, 2000))
        random = np.random.default_rng([self.config.training.seed, fold])
        numbers_by_step = random.integers(count, size=(steps, _STACK_BATCH_SIZE))

        def take(numbers: np.ndarray) -> list[np.ndarray]:
            places = (events[numbers // views], numbers % views)
            return [x[places].astype(np.float32) for x in examples.values()]

        @tf.autograph.experimental.do_not_convert
        def gather(numbers: tf.Tensor) -> Batch:
            arrays = tf.numpy_function(take, [numbers], [tf.float32] * len(examples))
            return {
                name: tf.ensure_shape(array, (_STACK_BATCH_SIZE, x.shape[2]))
                for (name, x), array in zip(examples.items(), arrays, strict=True)
            }

        batches = tf.data.Dataset.from_tensor_slices(numbers_by_step).map(gather)
        batches = self.stack_trainer.filled(batches, _STACK_BATCH_SIZE)
        self.stack_trainer.reset()
        self.stack.get_layer("standard").adapt(take(np.arange(min(count, 10_000)))[0])
        self.stack_trainer.fit(
            batches.skip, FitConfig(f"Fold {fold}, stack", steps, _STACK_SCHEDULE)
        )
