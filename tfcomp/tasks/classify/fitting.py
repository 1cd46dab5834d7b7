"""Fitting one fold's tail, and predicting its held-out rows."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import keras
import numpy as np
import tensorflow as tf

from tfcomp.blend import RidgeSoftmax
from tfcomp.core import files
from tfcomp.core.errors import InputError
from tfcomp.images import pipeline
from tfcomp.images.records import Records
from tfcomp.nets import cache, inference, storage
from tfcomp.nets.hardware import Hardware
from tfcomp.nets.layers import Logits, Standardise
from tfcomp.nets.loop import Batch, FitConfig, Trainer
from tfcomp.runs.run import Run
from tfcomp.tasks.classify import defaults, network
from tfcomp.tasks.classify.data import LabelledImages
from tfcomp.tasks.classify.model import compact
from tfcomp.tasks.classify.settings import ClassifySettings
from tfcomp.workflow.planning import FoldClock

_SAMPLE_VALUES = 2**23  # for the statistics that standardise the frozen features


class FoldFitter:
    """Builds the network once, and fits it to one fold after another."""

    def __init__(
        self, settings: ClassifySettings, data: LabelledImages, hardware: Hardware
    ) -> None:
        self.settings = settings
        self.config = settings.training_config()
        self.data = data
        self.strategy = hardware.strategy()
        keras.utils.set_random_seed(self.config.seed)
        with self.strategy.scope():
            self.network = network.build(settings, len(data.schema.classes))
        self.tail = self.network.tail
        self._truth = tf.constant(data.truth)
        self._log_sizes = tf.constant(np.log(data.sizes))
        self._forward = tf.function(self._outputs, autograph=False, reduce_retracing=True)
        if settings.recipe != "probe":
            factor = defaults.backbone_rate_factor(defaults.backbone_of(settings))
            optimizer = replace(self.config.optimizer, backbone_rate_factor=factor)
            self.trainer = Trainer(
                self.tail,
                self._row_losses,
                optimizer,
                hardware,
                self.strategy,
                self.network.fine_tuned,
            )

    @contextmanager
    def working_on(
        self, run: Run, records: Records, folds: np.ndarray, test_rows: int, clock: FoldClock
    ) -> Iterator[None]:
        """Store what the folds share, and cache the trunk's outputs where that pays."""
        self.run = run
        self.records = records
        self.folds = folds
        self.clock = clock
        trained = self.settings.folds
        if self.settings.finish and self.settings.only_folds:
            trained = len(self.settings.only_folds)
        code_bytes = 2 * self.tail.output["code"].shape[1] * (len(folds) + test_rows) * trained
        self.keep_codes = code_bytes <= self.settings.code_limit * 1e9
        scratch = run.scratch_path
        try:
            if trunk := self.network.trunk:
                storage.save(trunk, run.path / "trunk.npz")
                if trained * self.config.epochs > 1:  # otherwise no view is seen twice
                    dtype = storage.feature_dtype(self.settings.precision)
                    folder = scratch / f"{records.folder.name}-{dtype}"
                    limit = self.settings.cache_limit * 1e9
                    self.records = (
                        cache.cache_outputs(trunk, records, folder, dtype, limit) or records
                    )
            yield
        except (tf.errors.DataLossError, tf.errors.FailedPreconditionError) as error:
            files.remove(scratch)
            message = "A shard was damaged while in use. Give the same command again."
            raise InputError(f"{message}\n{error.message[:300]}") from None

    def _inputs(self, batch: Batch) -> Batch:
        if self.network.trunk and "image" in batch:
            features = self.network.trunk(batch["image"], training=False)
            batch = batch | {name: tf.stop_gradient(x) for name, x in features.items()}
        return batch | {"size": tf.gather(self._log_sizes, batch["row"])}

    def _row_losses(self, batch: Batch) -> tf.Tensor:
        logits = network.run_tail(self.tail, self._inputs(batch), training=True)["logits"]
        return network.row_losses(
            logits, tf.gather(self._truth, batch["row"]), self.data.schema.multilabel
        )

    def _outputs(self, batch: Batch) -> tuple[tf.Tensor, tf.Tensor]:
        outputs = network.run_tail(self.tail, self._inputs(batch))
        probabilities = network.to_probabilities(outputs["logits"], self.data.schema.multilabel)
        return probabilities, tf.cast(outputs["code"], tf.float32)

    def __call__(self, fold: int) -> dict[str, np.ndarray] | None:
        """Branch probabilities `(views, branches, held-out rows, classes)`, and code vectors."""
        seconds = self.clock.training_seconds(fold, len(self.run.done_folds()))
        if seconds is None:
            return None
        train = self.folds != fold
        views = range(self.records.views)
        if self.settings.recipe == "probe":
            self._fit_ridge(train)
        else:
            self._fit_steps(fold, train, seconds)
        storage.save(self.tail, self.run.fold_path(fold) / "tail.npz")

        branches, held_out_codes = self._predict(~train, views)
        inference.require_finite(branches)
        result = {"branches": branches, "sample_codes": held_out_codes[:1000]}
        if self.keep_codes:
            codes = np.empty((len(train), held_out_codes.shape[1]), np.float16)
            codes[train] = compact(self._predict(train, views[:1])[1])
            codes[~train] = compact(held_out_codes)
            files.write_arrays(self.run.fold_path(fold) / "codes.npz", {"codes": codes})
        return result

    def _predict(self, keep: np.ndarray, views: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Branch probabilities for each view, and the mean code vector over the views."""
        position = np.cumsum(keep) - 1
        _, count, classes = self.tail.output["logits"].shape
        branches = np.empty((len(views), count, keep.sum(), classes), np.float32)
        codes = np.zeros((keep.sum(), self.tail.output["code"].shape[1]), np.float32)
        batch_size = inference.batch_size(*self.settings.size)
        for batch in pipeline.ordered_batches(self.records, keep, views, batch_size):
            probabilities, code = (np.asarray(x) for x in self._forward(batch))
            rows = position[batch["row"]]
            view = batch["view"].numpy()
            branches[view, :, rows] = probabilities
            for one in np.unique(view):  # within one view, no row comes twice
                codes[rows[view == one]] += code[view == one] / len(views)
        return branches, codes

    def _standardise(self, train: np.ndarray) -> None:
        """Take the feature statistics from the fold's own training rows."""
        standardisers = [layer for layer in self.tail.layers if isinstance(layer, Standardise)]
        if not standardisers:
            return
        # An image input leaves its number of channels open.
        width = sum(math.prod(filter(None, x.shape[1:])) for x in self.tail.input.values())
        size = int(np.clip(_SAMPLE_VALUES // width, 32, 512))
        batches = pipeline.training_batches(self.records, train, 1, size, self.config.seed)
        sample = self._inputs(next(iter(batches.take(1))))
        for layer in standardisers:
            layer.adapt(np.asarray(sample[layer.name.removeprefix("standard_")]))

    def _output_layers(self) -> list[Logits]:
        outputs = [layer for layer in self.tail.layers if isinstance(layer, Logits)]
        return sorted(outputs, key=lambda layer: layer.name)

    def _fit_ridge(self, train: np.ndarray) -> None:
        self._standardise(train)
        _, codes = self._predict(train, range(self.records.views))
        truth = self.data.truth[train]
        labels = truth if self.data.schema.multilabel else truth.argmax(1)
        penalties = [penalty / len(codes) for penalty in network.PROBE_PENALTIES]
        fits = RidgeSoftmax(tolerance=1e-3).sweep(
            codes, labels, "penalty", penalties, truth.shape[1]
        )
        for layer, fit in zip(self._output_layers(), fits, strict=True):
            layer.set_weights([fit.coef_[0], fit.intercept_[0] - fit.mean_ @ fit.coef_[0]])

    def _fit_steps(self, fold: int, train: np.ndarray, seconds: float) -> None:
        config = self.config
        self.trainer.reset()
        self._standardise(train)
        prior = (self.data.truth[train].sum(0) + 0.5) / (train.sum() + 1)
        for layer in self._output_layers():
            layer.bias.assign(np.log(prior / (1 - prior) if self.data.schema.multilabel else prior))

        rounds = max(1, round(config.epochs * self.records.views))  # a round shows each row once
        steps = math.ceil(rounds * int(train.sum()) / config.batch_size)
        seed = config.seed * 1000 + fold
        batches = pipeline.training_batches(self.records, train, rounds, config.batch_size, seed)
        batches = self.trainer.filled(batches, config.batch_size)
        self.trainer.fit(batches.skip, FitConfig.for_fold(config, self.run, fold, steps, seconds))
