"""Fitting one fold's gate and U-Net, and storing the maps of its held-out images."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfcomp.core.progress import counted
from tfcomp.nets import storage
from tfcomp.nets.hardware import Hardware
from tfcomp.nets.layers import Projection
from tfcomp.nets.loop import Batch, FitConfig, Trainer
from tfcomp.runs.run import Run
from tfcomp.tasks.segment import defaults, maps, network
from tfcomp.tasks.segment.crops import Crops
from tfcomp.tasks.segment.predictor import Predictor
from tfcomp.tasks.segment.preparation import working_size
from tfcomp.tasks.segment.settings import LOOKS, SegmentSettings
from tfcomp.workflow.planning import Budget, FoldClock

_LEAST_SECONDS = 20  # of training, for a fold to be worth starting


class FoldFitter:
    """Builds the networks once, and fits them to one fold after another."""

    def __init__(
        self,
        run: Run,
        settings: SegmentSettings,
        crops: Crops,
        folds: np.ndarray,
        hardware: Hardware,
    ) -> None:
        self.run, self.settings, self.crops, self.folds = run, settings, crops, folds
        strategy, classes = hardware.strategy(), len(crops.data.classes)
        self.config = settings.training_config()
        keras.utils.set_random_seed(self.config.seed)
        with strategy.scope():
            self.network = network.build(settings, classes)
        trunk, gate, unet = self.network.trunk, self.network.gate, self.network.unet
        weights = np.array(settings.class_weights or np.ones(classes), np.float32)
        weights /= weights.mean()

        def trainer(part: network.Part, losses: Callable[[Any, Any], Any]) -> Trainer:
            def row_losses(batch: Batch) -> tf.Tensor:
                logits = network.run_part(part.model, self._inputs(batch), training=True)
                masks = tf.cast(batch["mask"], tf.float32) / 255
                if crops.has_unsure:
                    logits, masks = network.without_unsure(logits, masks)
                return losses(logits, masks)

            share = defaults.encoder_share(settings)
            optimizer = replace(self.config.optimizer, clip_norm=1.0, backbone_rate_factor=share)
            return Trainer(part.model, row_losses, optimizer, hardware, strategy, part.encoder)

        self.trainers = {
            "unet": trainer(
                unet,
                partial(network.unet_losses, weights=weights, dice_weight=settings.dice_weight),
            )
        }
        if gate:
            self.trainers["gate"] = trainer(gate, partial(network.gate_losses, weights=weights))
        gates = [gate.model] if gate else []
        looks = {name: getattr(settings, name) for name in LOOKS}
        self._predict = Predictor(trunk, gates, [unet.model], **looks).runner()

    def _inputs(self, batch: Batch) -> Batch:
        features = self.network.trunk(batch["image"], training=False) if self.network.trunk else {}
        return batch | {name: tf.stop_gradient(x) for name, x in features.items()}

    def plan(self, budget: Budget, folds: list[int], test_sizes: np.ndarray) -> None:
        """Measure how long predictions take, to know what the time limit leaves for training."""
        self.clock = FoldClock(budget, folds)
        if self.settings.time_limit:
            pixels, test_pixels = (
                working_size(s, self.settings.scale or 1).prod(1)
                for s in (self.crops.data.sizes, test_sizes)
            )
            sample = [self.crops.read(int(np.argsort(pixels)[len(pixels) // 2]))[0]]
            list(self._predict(sample))
            started = time.perf_counter()
            list(self._predict(sample * 4))
            # Twice as long, for new shapes, the search and the masks.
            speed = 2 * (time.perf_counter() - started) / (4 * sample[0][..., 0].size)
            each, later = 2 + speed * pixels.sum() / self.settings.folds, speed * test_pixels.sum()
            self.clock = FoldClock(
                budget,
                folds,
                each,
                later + 2 * bool(later),
                least=max(_LEAST_SECONDS, each + later),
            )

    def __call__(self, fold: int) -> dict[str, Any] | None:
        seconds, started = (
            self.clock.training_seconds(fold, len(self.run.done_folds())),
            time.perf_counter(),
        )
        if seconds is None:
            return None
        settings, gate, unet = self.settings, self.network.gate, self.network.unet
        assert settings.output_stride and settings.gate_passes
        if self.network.trunk and fold == self.clock.waiting[0]:
            storage.save(self.network.trunk, self.run.path / "trunk.npz")
        for trainer in self.trainers.values():
            trainer.reset()
        train = self.folds != fold
        defective = self.crops.data.areas.sum(1) > 0
        if gate:
            clean_share = 0.5 if settings.defect_crops else 1 - defective[train].mean()
            self._fit(
                "gate",
                fold,
                settings.gate_passes * train.sum(),
                clean_share,
                network.GATE_STRIDE,
                seconds / 3,
            )
            if settings.start_from_gate:
                for ours, theirs in zip(unet.encoder, gate.encoder, strict=True):
                    ours.assign(theirs)
        crops = self.config.epochs * (train & defective).sum() / (1 - settings.clean_share)
        seconds -= time.perf_counter() - started
        self._fit("unet", fold, crops, settings.clean_share, settings.output_stride, seconds)

        # By size, since the kernels are set up anew for each shape.
        rows = sorted(
            np.flatnonzero(~train).tolist(), key=lambda row: self.crops.data.sizes[row].tolist()
        )
        found = counted(
            f"Fold {fold}, held out",
            self._predict(self.crops.read(row)[0] for row in rows),
            len(rows),
        )
        maps.write(self.run.fold_path(fold) / "maps.npz", zip(rows, found, strict=True))
        return {}

    def _fit(
        self, name: str, fold: int, crops: float, clean_share: float, stride: int, seconds: float
    ) -> None:
        trainer = self.trainers[name]
        seed = (self.config.seed, fold, stride)
        batches = self.crops.batches(self.folds != fold, clean_share, stride, seed)
        self._standardise(trainer.model, next(iter(batches(2**40))))
        steps = max(1, round(crops / self.config.batch_size))
        fit = FitConfig.for_fold(self.config, self.run, fold, steps, seconds, name)
        trainer.fit(lambda first: trainer.filled(batches(first), self.config.batch_size), fit)
        storage.save(trainer.model, self.run.fold_path(fold) / f"{name}.npz")

    def _standardise(self, model: keras.Model, sample: Batch) -> None:
        """Take the feature statistics from the fold's own training crops. Live BatchNorm needs none."""
        if self.settings.recipe == "full":
            return
        projections = [layer for layer in model.layers if isinstance(layer, Projection)]
        features = keras.Model(model.input, {layer.name: layer.input for layer in projections})
        inputs = self._inputs(sample)
        found = features({name: inputs[name] for name in model.input}, training=False)
        for layer in projections:
            layer.adapt(np.asarray(found[layer.name]))
