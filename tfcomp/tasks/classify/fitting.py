"""Fitting one fold's tail, and predicting its held-out rows."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import keras
import numpy as np
import tensorflow as tf

from tfcomp.core import files
from tfcomp.core.arrays import Array
from tfcomp.core.errors import InputError
from tfcomp.images import pipeline
from tfcomp.images.records import Records
from tfcomp.nets import augmentation, cache, hardware, inference, storage
from tfcomp.nets.loop import Batch, FitConfig, Trainer
from tfcomp.runs.run import Run
from tfcomp.scoring.classification import class_priors
from tfcomp.tasks.classify import losses, network, teacher, weighting
from tfcomp.tasks.classify.config import Config
from tfcomp.tasks.classify.data import LabelledImages
from tfcomp.tasks.classify.model import compact
from tfcomp.tasks.classify.preparation import Inputs, write_records
from tfcomp.tasks.classify.solved import Solver
from tfcomp.workflow.planning import FoldCosts
from tfcomp.workflow.task import FoldFitter

_SAMPLE_VALUES = 2**23  # for the statistics that standardise the frozen features
_START_ROWS = 4096  # for the probe that a fine-tune's output layer starts from
_START_PENALTY = 200.0
_PROJECTED_ROWS = 1000  # for TensorBoard's projector


class ClassFitter(FoldFitter):
    """Builds the network once, and fits it to one fold after another.

    With pseudo-labels, the test images follow the labelled rows in the records.
    """

    def __init__(
        self,
        config: Config,
        data: LabelledImages,
        folds: np.ndarray,
        records: Records,
        inputs: Inputs,
        run: Run,
        costs: FoldCosts,
    ) -> None:
        self.config = config
        self.data = data
        self.folds = folds
        self.records = records
        self.run = run
        self.costs = costs
        self.sample_weights = inputs.sample_weights
        sizes = data.sizes
        images = list(data.images)
        if config.learning.pseudo_labels and inputs.test:
            images += inputs.test.images
            self.records, _ = write_records(config.records, data, inputs.test.images)
            test_sizes = [(image.height, image.width) for image in inputs.test.images]
            sizes = np.concatenate([sizes, test_sizes], dtype=np.float32)
        self._answers = None  # the teacher's, by fold
        if inputs.teacher:
            self._answers = inputs.teacher.answers(images, data.schema, config.network.precision)
        strategy = hardware.strategy()
        keras.utils.set_random_seed(config.training.seed)
        with strategy.scope():
            self.network = network.build(config.network, len(data.schema.classes))
        self.tail = self.network.tail
        self._log_sizes = tf.constant(np.log(sizes))
        self._second_features = self._run_second(self.network.second)
        if config.network.recipe != "probe":
            self.trainer = Trainer(
                self.tail,
                self._row_losses,
                config.training.optimizer,
                config.hardware,
                strategy,
                self.network.fine_tuned,
            )

        fold_count = len({*config.planned_folds, *run.done_folds()})
        all_rows = len(folds) + inputs.test_rows
        code_values = self.tail.output["code"].shape[1] * all_rows * fold_count
        self.keep_codes = 2 * code_values <= config.code_limit  # they are float16
        if trunk := self.network.trunk:
            storage.save(trunk, run.path / "trunk.npz")
            seen_again = fold_count * config.training.epochs > 1 or config.learning.pseudo_labels
            if seen_again and not config.learning.augment:
                self._cache_outputs(trunk)
        if config.network.folded:
            # No label is needed for these code vectors, so they serve every fold.
            order = np.random.default_rng(0).permutation(len(folds))
            self._start_rows = order < _START_ROWS
            with self._damaged_shards_explained():
                _, self._start_codes = self._predict(self._start_rows, views=range(1))

    def _run_second(self, second: keras.Model | None) -> tf.Tensor | None:
        """The second backbone's features of each row in the records."""
        if second is None:
            return None
        storage.save(second, self.run.path / "second.npz")
        with self._damaged_shards_explained():
            return cache.outputs_by_row(second, self.records)

    def _cache_outputs(self, trunk: keras.Model) -> None:
        """Read the trunk's outputs from here on, in place of the images, if they fit on disk."""
        dtype = storage.feature_dtype(self.config.network.precision)
        folder = self.run.scratch_path / f"{self.records.folder.name}-{dtype}"
        limit = self.config.cache_limit
        with self._damaged_shards_explained():
            cached = cache.cache_outputs(trunk, self.records, folder, dtype, limit)
        self.records = cached or self.records

    @contextmanager
    def _damaged_shards_explained(self) -> Iterator[None]:
        try:
            yield
        except (tf.errors.DataLossError, tf.errors.FailedPreconditionError) as error:
            files.remove(self.run.scratch_path)
            message = "A shard was damaged while in use. Give the same command again."
            raise InputError(f"{message}\n{error.message[:300]}") from None

    def fit(self, fold: int, seconds: float) -> dict[str, np.ndarray]:
        train = self.folds != fold
        with self._damaged_shards_explained():
            if self.config.network.recipe == "probe":
                self._fit_probe(train)
            elif self._answers:
                truth = teacher.lesson(self.data.truth, self._answers[fold])
                with_tests = np.pad(train, (0, len(truth) - len(train)), constant_values=True)
                self._fit_steps(fold, with_tests, truth, seconds)
            elif self.config.learning.pseudo_labels:
                self._fit_with_pseudo_labels(fold, train, seconds)
            else:
                self._fit_steps(fold, train, self.data.truth, seconds)
            storage.save(self.tail, self.run.fold_path(fold) / "tail.npz")
            return self._predict_fold(fold, train)

    def _predict_fold(self, fold: int, train: np.ndarray) -> dict[str, np.ndarray]:
        """Branch probabilities `(views, branches, held-out rows, classes)`, and code vectors."""
        branches, held_out_codes = self._predict(~train, range(self.config.predicted_views))
        inference.require_finite(branches)
        if self.keep_codes:
            _, training_codes = self._predict(train, views=range(1))
            codes = np.empty((len(train), held_out_codes.shape[1]), np.float16)
            codes[train] = compact(training_codes)
            codes[~train] = compact(held_out_codes)
            files.write_arrays(self.run.fold_path(fold) / "codes.npz", {"codes": codes})
        return {"branches": branches, "sample_codes": held_out_codes[:_PROJECTED_ROWS]}

    def _inputs(self, batch: Batch) -> Batch:
        if self.network.trunk and "image" in batch:
            features = self.network.trunk(batch["image"], training=False)
            batch = batch | {name: tf.stop_gradient(x) for name, x in features.items()}
        if self._second_features is not None:
            batch = batch | {"features_second": tf.gather(self._second_features, batch["row"])}
        return batch | {"size": tf.gather(self._log_sizes, batch["row"])}

    def _row_losses(self, batch: Batch) -> tf.Tensor:
        logits = network.run_tail(self.tail, self._inputs(batch), training=True)["logits"]
        multilabel = self.data.schema.multilabel
        loss = self.config.learning.loss
        own = losses.row_losses(logits, batch["truth"], multilabel, loss, batch.get("weights"))
        if "own_share" not in batch:
            return own
        # The losses are mixed, and not the labels, so that each keeps its weight and its gaps.
        weights = batch.get("partner_weights")
        partners = losses.row_losses(logits, batch["partner_truth"], multilabel, loss, weights)
        return batch["own_share"] * own + (1 - batch["own_share"]) * partners

    def _among_records(self, keep: np.ndarray) -> np.ndarray:
        """A choice of labelled rows, as one of the rows in the records."""
        return np.pad(keep, (0, self.records.rows - len(keep)))

    @cached_property
    def _forward(self) -> inference.Forward[Batch, tuple[Array, ...]]:
        """From a batch of the records to its rows, views, branch probabilities and code vectors."""

        def run(batch: Batch) -> tuple[Array, ...]:
            outputs = network.run_tail(self.tail, self._inputs(batch))
            probabilities = network.to_probabilities(outputs["logits"], self.data.schema.multilabel)
            return batch["row"], batch["view"], probabilities, tf.cast(outputs["code"], tf.float32)

        return inference.Forward(run, pipeline.batch_spec(self.records))

    def _predict(self, keep: np.ndarray, views: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Branch probabilities for each view, and the mean code vector over the views."""
        keep = self._among_records(keep)
        position = np.cumsum(keep) - 1
        _, count, classes = self.tail.output["logits"].shape
        branches = np.empty((len(views), count, keep.sum(), classes), np.float32)
        codes = np.zeros((keep.sum(), self.tail.output["code"].shape[1]), np.float32)
        batch_size = inference.batch_size(*self.config.network.image_size)
        batches = pipeline.ordered_batches(self.records, keep, views, batch_size)
        for row, view, probabilities, code in self._forward.map(batches):
            rows = position[row]
            branches[view, :, rows] = probabilities
            for one in np.unique(view):  # within one view, no row comes twice
                codes[rows[view == one]] += code[view == one] / len(views)
        return branches, codes

    def _standardise(self, train: np.ndarray) -> None:
        """Take the feature statistics from the fold's own training rows."""
        standardisers = network.layers_named(self.tail, "standard_")
        if not standardisers:
            return
        # An image input leaves its number of channels open.
        width = sum(math.prod(filter(None, x.shape[1:])) for x in self.tail.input.values())
        size = int(np.clip(_SAMPLE_VALUES // width, 32, 512))
        keep = self._among_records(train)
        batches = pipeline.training_batches(self.records, keep, 1, size, self.config.training.seed)
        sample = self._inputs(next(iter(batches.take(1))))
        for layer in standardisers:
            layer.adapt(np.asarray(sample[layer.name.removeprefix("standard_")]))

    def _solver(self, rows: np.ndarray) -> Solver:
        return Solver(self.tail, self.data.truth[rows], self.data.schema.multilabel)

    def _fit_probe(self, train: np.ndarray) -> None:
        self._standardise(train)
        _, codes = self._predict(train, range(self.records.views))
        self._solver(train).ridge("logits_", network.PROBE_PENALTIES, codes)
        self._fit_solved(train)

    def _fit_solved(self, train: np.ndarray) -> None:
        """The branches beside the recipe's own."""
        solver = self._solver(train)
        if "features_variances" in self.tail.input:
            solver.first_backbone(self._frozen_vectors[train])
        if self._second_features is not None:
            features = tf.gather(self._second_features, np.flatnonzero(train))
            solver.second_backbone(np.asarray(features))

    @cached_property
    def _frozen_vectors(self) -> np.ndarray:
        """What the least-squares branches read of each labelled row: the mean over its views."""

        def run(batch: Batch) -> tuple[Array, Array]:
            inputs = self._inputs(batch)
            vectors = tf.concat([inputs[name] for name in network.SQUARES_INPUTS], axis=1)
            return batch["row"], tf.cast(vectors, tf.float32)

        records = self.records
        width = self.tail.get_layer("first_standard").output.shape[1]
        sums = np.zeros((len(self.folds), width), np.float32)
        labelled = self._among_records(np.ones(len(sums), bool))
        batch_size = inference.batch_size(*self.config.network.image_size)
        batches = pipeline.ordered_batches(records, labelled, range(records.views), batch_size)
        for rows, vectors in inference.Forward(run, pipeline.batch_spec(records)).map(batches):
            np.add.at(sums, rows, vectors)
        return sums / records.views

    def _start_from_probe(self, train: np.ndarray) -> None:
        """An output layer that already fits gives the backbone useful gradients from the start."""
        if self.sample_weights is not None:
            train = train & (self.sample_weights > 0)
        norm = self.tail.get_layer("norm")
        codes = self._start_codes[train[self._start_rows], : norm.moving_mean.shape[0]]
        norm.set_weights([codes.mean(0), codes.var(0)])
        codes = (codes - codes.mean(0)) / np.sqrt(codes.var(0) + norm.epsilon)
        self._solver(train & self._start_rows).ridge("logits_", [_START_PENALTY], codes)

    def _fit_with_pseudo_labels(self, fold: int, train: np.ndarray, seconds: float) -> None:
        """Fit, predict the test images, and fit anew with those predictions as their labels.

        Only this fold's model makes them. The other folds' models have learnt its held-out labels,
        and would pass them on through any test image that resembles a held-out one.
        """
        test = np.arange(self.records.rows) >= len(train)
        both = self._among_records(train) | test
        first_share = train.sum() / (train.sum() + both.sum())
        self._fit_steps(fold, train, self.data.truth, seconds * first_share)
        branches, _ = self._predict(test, range(self.records.views))
        inference.require_finite(branches)
        truth = np.concatenate([self.data.truth, branches.mean((0, 1))], dtype=np.float32)
        self._fit_steps(fold, both, truth, seconds * (1 - first_share), stage="pseudo")

    def _fit_steps(
        self, fold: int, train: np.ndarray, truth: np.ndarray, seconds: float, stage: str = ""
    ) -> None:
        config = self.config.training
        self.trainer.reset()
        self._standardise(train)
        self._fit_solved(train[: len(self.folds)])
        prior = np.array([class_priors(column[~np.isnan(column)]) for column in truth[train].T])
        for layer in network.layers_named(self.tail, "logits_"):
            layer.bias.assign(np.log(prior / (1 - prior) if self.data.schema.multilabel else prior))
        if self.config.network.folded:
            self._start_from_probe(train[: len(self.folds)])

        rounds = max(1, round(config.epochs * self.records.views))  # a round shows each row once
        steps = math.ceil(rounds * int(train.sum()) / config.batch_size)
        seed = config.seed * 1000 + fold
        keep = self._among_records(train)
        plain = pipeline.training_batches(self.records, keep, rounds, config.batch_size, seed)
        targets = self._targets(train, truth)

        def batches(first_step: int) -> tf.data.Dataset:
            rest = plain.skip(first_step)
            if names := self.config.learning.augment:
                rest = augmentation.augmented(rest, names, seed, first_step)
            labelled = rest.map(pipeline.plain(lambda batch: _with_targets(batch, targets)))
            return self.trainer.filled(labelled, config.batch_size)

        self.trainer.fit(batches, FitConfig.for_fold(config, self.run, fold, steps, seconds, stage))

    def _targets(self, train: np.ndarray, truth: np.ndarray) -> Batch:
        """What the loss needs of each row: its `truth`, and its `weights` if there are any."""
        learning = self.config.learning
        targets = {"truth": tf.constant(truth.astype(np.float32))}
        given = self.sample_weights
        if given is not None or learning.balance_classes or learning.class_weights:
            by_row = np.ones(len(truth))
            if given is not None:
                by_row[: len(given)] = given
                by_row[len(given) :] = given[train[: len(given)]].mean()  # pseudo-labelled rows
            multilabel = self.data.schema.multilabel
            weights = weighting.loss_weights(learning, truth, by_row, train, multilabel)
            targets["weights"] = tf.constant(weights)
        return targets


def _with_targets(batch: Batch, targets: Batch) -> Batch:
    batch = batch | {name: tf.gather(x, batch["row"]) for name, x in targets.items()}
    if "partner" in batch:
        batch |= {f"partner_{name}": tf.gather(batch[name], batch["partner"]) for name in targets}
    return batch
