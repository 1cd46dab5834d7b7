"""The flags for training a network, as given. Those left at None follow from data and machine."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from tfcomp.core.options import option
from tfcomp.core.settings import PRECISIONS, TrainSettings
from tfcomp.nets.catalogue import DEFAULT
from tfcomp.nets.config import OptimizerConfig, TrainingConfig
from tfcomp.nets.hardware import Hardware
from tfcomp.nets.schedules import SCHEDULES, Schedule


@dataclass(frozen=True, kw_only=True)
class NetworkSettings(TrainSettings):
    epochs: float | None = option(
        None,
        "How many times each training example is shown; may be a fraction. It outranks --passes.",
        least=0.001,
    )
    passes: float | None = option(
        None,
        "Like --epochs; but where views are stored, a pass shows each example in all of them.",
        least=0.001,
    )
    batch_size: int | None = option(None, "Images or events a step, over all devices.", least=1)
    learning_rate: float | None = option(None, "The peak rate.", least=0)
    schedule: str = option(
        "cosine", "two_pass divides the rate by 50 for the last pass.", choices=tuple(SCHEDULES)
    )
    optimizer: str = option(
        "auto",
        "Adam; SGD with Nesterov momentum 0.9; or Muon for a backbone's kernels and Adam for the "
        "rest. auto is Muon for fine-tuning a pretrained classifier, and otherwise Adam.",
        choices=("auto", "adam", "muon", "sgd"),
    )
    weight_decay: float = option(
        0.01, "Decoupled weight decay, as a multiple of the rate.", least=0
    )
    model_seed: int | None = option(
        None,
        "Seed of the training alone, for several models on the same folds.",
        least=0,
        below=2**31,
    )
    precision: str = option(
        "auto", "Arithmetic of the networks.", choices=PRECISIONS, shapes_result=False
    )
    xla: str = option(
        "auto",
        "Compile the training step; auto does on GPUs.",
        choices=("auto", "on", "off"),
        shapes_result=False,
    )
    checkpoint_seconds: float = option(
        60.0, "Time between checkpoints within a fold.", least=0, shapes_result=False
    )

    def epochs_as_passes(self, views: int = 1) -> Self:
        """The flags with `--epochs` spelt as `--passes`, which is what a run records."""
        if self.epochs is None:
            return self
        return replace(self, epochs=None, passes=self.epochs / views)

    def filled(
        self,
        hardware: Hardware,
        usual: Mapping[str, float | None],
        examples: float,
        **settled: object,
    ) -> Self:
        """The flags with the machine's arithmetic, the `settled` values, and `usual` for None.

        The usual batch, rate and passes are for one device. A pass shows so many `examples`.
        """
        defaults = {"model_seed": self.seed, **usual, **self._spread(hardware, usual, examples)}
        changes: dict = {
            name: value for name, value in defaults.items() if getattr(self, name) is None
        }
        if self.optimizer == "auto":
            changes["optimizer"] = "adam"
        changes["precision"] = hardware.precision
        changes["xla"] = "on" if hardware.xla else "off"
        changes.update(settled)
        return replace(self, **changes)

    def _spread(
        self, hardware: Hardware, usual: Mapping[str, float | None], examples: float
    ) -> dict[str, float]:
        """The usual values that change with several GPUs. A given batch changes none."""
        if self.batch_size or hardware.gpus < 2:
            return {}
        batch, rate, passes = (
            usual[name] or 0 for name in ("batch_size", "learning_rate", "passes")
        )
        grown, longer = hardware.spread(int(batch), examples * (self.passes or passes))
        # Plain gradients allow a rate in proportion to the batch, and Adam's its square root.
        power = 1 if self.optimizer == "sgd" or self.schedule == "two_pass" else 0.5
        return {
            "batch_size": grown,
            "learning_rate": rate * (grown / batch) ** power,
            "passes": round(passes * longer, 3),
        }

    def training_config(self) -> TrainingConfig:
        """What the training loop takes, from flags that have been `filled`."""
        if (
            self.passes is None
            or self.batch_size is None
            or self.learning_rate is None
            or self.model_seed is None
        ):
            raise ValueError("Expected filled settings, but some of the training flags are None.")
        return TrainingConfig(
            epochs=self.passes,
            batch_size=self.batch_size,
            seed=self.model_seed,
            schedule=Schedule(self.schedule, self.learning_rate, self.passes),
            optimizer=OptimizerConfig(self.optimizer, self.weight_decay),
            folds=self.folds,
            checkpoint_seconds=self.checkpoint_seconds,
        )


@dataclass(frozen=True, kw_only=True)
class BackboneSettings(NetworkSettings):
    backbone: str = option(
        DEFAULT,
        "A Keras Application, SEResNeXt50, hf://OWNER/MODEL, a hub model's folder, vgg_like, or "
        "your own keras.Model as MODULE:NAME, FILE.py:NAME or FILE.keras.",
    )
    weights: str = option(
        "auto",
        "imagenet (the published weights), random, or a local file or folder. A DenseNet also "
        "takes timm's, as in hf://timm/densenet121.ra_in1k.",
    )
    recipe: str = option(
        "auto",
        "probe (classes only): ridge on a frozen backbone. fast: the backbone is mostly frozen. "
        "middle (classes only): its middle stages are trained. full: every layer is trained. auto "
        "is full on a GPU or with random weights; otherwise fast or, if a pilot says so, middle.",
        choices=("auto", "probe", "fast", "middle", "full"),
    )
    trained_stages: int | None = option(
        None, "fast and middle: fine-tune this many of the backbone's last stages.", least=0
    )
