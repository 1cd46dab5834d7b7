"""Fitting one fold's gate and U-Net, and storing the maps of its held-out images."""

import math
import time
from collections.abc import Callable
from functools import partial

import keras
import numpy as np
import tensorflow as tf

from tfcomp.core.progress import counted
from tfcomp.nets import hardware, storage
from tfcomp.nets.layers import Projection
from tfcomp.nets.loop import Batch, FitConfig, Trainer
from tfcomp.runs.run import Run
from tfcomp.tasks.segment import losses, maps, network, whitening
from tfcomp.tasks.segment.config import Config
from tfcomp.tasks.segment.crops import CropBatches, ImageReader
from tfcomp.tasks.segment.predictor import Predictor
from tfcomp.tasks.segment.preparation import working_size
from tfcomp.workflow.planning import Budget, FoldCosts
from tfcomp.workflow.task import FoldFitter

_LEAST_SECONDS = 20  # of training, for a fold to be worth starting
_SAMPLE_PIXELS = 2**18  # to time the prediction on
_WHITENING_CROPS = 32
_WHITENING_PIXELS = 2**19  # fewer crops will do if they are large
_SAMPLE_STEP = 2**40  # a step that training never reaches
type Loss = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]  # from logits and masks


class SegmentFitter(FoldFitter):
    """Builds the networks once, and fits them to one fold after another."""

    def __init__(
        self,
        run: Run,
        config: Config,
        reader: ImageReader,
        folds: np.ndarray,
        test_sizes: np.ndarray,
        budget: Budget,
    ) -> None:
        self.run = run
        self.config = config
        self.reader = reader
        self.folds = folds
        self.strategy = hardware.strategy()
        keras.utils.set_random_seed(config.training.seed)
        with self.strategy.scope():
            self.network = network.build(config.network, len(reader.data.classes))
        if self.network.trunk:
            storage.save(self.network.trunk, run.path / "trunk.npz")

        weights = np.array(config.class_weights, np.float32)
        weights /= weights.mean()
        unet_losses = losses.pooled_losses if config.pooled_loss else losses.unet_losses
        loss = partial(unet_losses, class_weights=weights, dice_weight=config.dice_weight)
        self.models = {"unet": self.network.unet.model}
        self.trainers = {"unet": self._trainer(self.network.unet, loss)}
        gates = []
        if self.network.gate:
            loss = partial(losses.gate_losses, class_weights=weights)
            self.trainers["gate"] = self._trainer(self.network.gate, loss)
            self.models["gate"] = self.network.gate.model
            gates = [self.network.gate.model]
        unets = [self.network.unet.model]
        self._predict = Predictor(self.network.trunk, gates, unets, config.inference).compile()
        if math.isfinite(budget.left):
            self.costs = self._measure_costs(test_sizes)

    def _trainer(self, branch: network.Branch, loss: Loss) -> Trainer:
        model = branch.model
        if self.config.network.whiten:
            with self.strategy.scope():
                model = whitening.twin(model)

        def row_losses(batch: Batch) -> tf.Tensor:
            logits = network.logits_of(model, self._with_features(batch), training=True)
            masks = tf.cast(batch["mask"], tf.float32) / 255
            if self.reader.data.has_unsure:
                logits, masks = losses.without_unsure(logits, masks)
            return loss(logits, masks)

        optimizer = self.config.training.optimizer
        encoder = whitening.trained_for(model, branch.encoder)
        return Trainer(model, row_losses, optimizer, self.config.hardware, self.strategy, encoder)

    def _with_features(self, batch: Batch) -> Batch:
        if self.network.trunk is None:
            return batch
        features = self.network.trunk(batch["image"], training=False)
        return batch | {name: tf.stop_gradient(x) for name, x in features.items()}

    def _measure_costs(self, test_sizes: np.ndarray) -> FoldCosts:
        """Time the prediction of a typical image, to know what a time limit leaves for training."""
        config = self.config
        pixels = self.reader.sizes.prod(1)
        typical = int(np.argsort(pixels)[len(pixels) // 2])
        sample = [self.reader.pixels(typical)] * math.ceil(_SAMPLE_PIXELS / pixels[typical])
        list(self._predict(sample))  # the first call is slower
        started = time.perf_counter()
        list(self._predict(sample))
        seconds_per_pixel = (time.perf_counter() - started) / (len(sample) * pixels[typical])

        # A step of training costs about three forward passes, shared here by the networks.
        crops = sum(self._crops(name, fold=0) for name in self.trainers) / len(self.trainers)
        passes = 3 * config.least_share * crops / config.inference.test_views
        training = seconds_per_pixel * passes * math.prod(config.crops.size)

        # The search for rules and making the masks come on top, and so does each new shape.
        seconds_per_pixel *= 2 if np.ptp(pixels) else 1.4
        held_out = 2 + seconds_per_pixel * pixels.sum() / config.training.folds
        test_pixels = working_size(test_sizes, config.inference.scale).prod(1).sum()
        test = seconds_per_pixel * test_pixels
        least_training = max(_LEAST_SECONDS, training, held_out + test)
        if test_pixels:
            test += 2  # for loading the fold's networks
        return FoldCosts(held_out=held_out, test=test, least_training=least_training)

    def fit(self, fold: int, seconds: float) -> dict[str, np.ndarray]:
        started = time.perf_counter()
        for trainer in self.trainers.values():
            trainer.reset()
        if self.network.gate:
            self._fit_gate(fold, seconds / 3)
            if self.config.start_from_gate:
                pairs = zip(self.network.unet.encoder, self.network.gate.encoder, strict=True)
                for unet_weight, gate_weight in pairs:
                    unet_weight.assign(gate_weight)
        self._fit_unet(fold, seconds - (time.perf_counter() - started))
        self._predict_held_out(fold)
        return {}  # the maps are too large to hold, and have a file of their own

    def _crops(self, name: str, fold: int) -> float:
        """How many crops a network trains on.

        An epoch of the U-Net is one for each image with a defect. The clean crops come on top.
        """
        has_defect = self.reader.data.has_defect[self.folds != fold]
        if name == "gate":
            return self.config.gate_epochs * len(has_defect)
        return self.config.training.epochs * has_defect.sum() / (1 - self.config.clean_share)

    def _fit_gate(self, fold: int, seconds: float) -> None:
        has_defect = self.reader.data.has_defect[self.folds != fold]
        clean_share = 0.5 if self.config.crops.on_defects else 1 - has_defect.mean()
        self._fit_branch("gate", fold, clean_share, network.GATE_STRIDE, seconds)

    def _fit_unet(self, fold: int, seconds: float) -> None:
        stride = self.config.network.output_stride
        self._fit_branch("unet", fold, self.config.clean_share, stride, seconds)

    def _fit_branch(
        self, name: str, fold: int, clean_share: float, stride: int, seconds: float
    ) -> None:
        trainer = self.trainers[name]
        training = self.config.training
        batches = CropBatches(
            self.reader,
            self.config.crops,
            train=self.folds != fold,
            batch_size=training.batch_size,
            clean_share=clean_share,
            stride=stride,
            seed=(training.seed, fold, stride),
        )
        if self.config.network.recipe == "fast":  # the full recipe has BatchNorm for this
            self._adapt(name, batches)
        steps = max(1, round(self._crops(name, fold) / training.batch_size))
        trainer.fit(
            lambda first_step: trainer.filled(batches.dataset(first_step), training.batch_size),
            FitConfig.for_fold(training, self.run, fold, steps, seconds, name),
        )
        for layer in whitening.layers_of(trainer.model):
            layer.merge()
        storage.save(self.models[name], self.run.fold_path(fold) / f"{name}.npz")

    def _adapt(self, name: str, batches: CropBatches) -> None:
        """Standardise the encoder's features, and whiten, by the statistics of some crops."""
        model = self.models[name]
        crops = min(_WHITENING_CROPS, _WHITENING_PIXELS / math.prod(self.config.crops.size))
        steps = math.ceil(crops / batches.batch_size) if self.config.network.whiten else 1
        images = [batches.cut(batches.plan(_SAMPLE_STEP + step))[0] for step in range(steps)]
        batch = self._with_features({"image": tf.constant(np.concatenate(images))})
        inputs = {key: batch[key] for key in model.input}
        projections = [layer for layer in model.layers if isinstance(layer, Projection)]
        encoder = keras.Model(model.input, {layer.name: layer.input for layer in projections})
        features = encoder(inputs, training=False)
        for layer in projections:
            layer.adapt(np.asarray(features[layer.name]))
        whitening.adapt(self.trainers[name].model, inputs)

    def _predict_held_out(self, fold: int) -> None:
        rows = np.flatnonzero(self.folds == fold).tolist()
        # In order of size, since the kernels are set up again whenever the shape changes.
        rows.sort(key=lambda row: self.reader.data.sizes[row].tolist())
        predicted = self._predict(map(self.reader.pixels, rows))
        predicted = counted(f"Fold {fold}, held out", predicted, len(rows))
        maps.write(self.run.fold_path(fold) / "maps.npz", zip(rows, predicted, strict=True))
