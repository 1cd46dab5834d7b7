"""What every backbone can say about itself. Only `Backbone.model` needs TensorFlow."""

import textwrap
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from tfcomp.core import files
from tfcomp.core.errors import InputError

if TYPE_CHECKING:
    import keras

    from tfcomp.nets.graph import Step

HUB = "hf://"
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
USUAL_RATE = 1e-3
GENTLE_RATE = 5e-5  # without BatchNorm, Adam at the usual rate wipes out the pretrained features


@dataclass(frozen=True)
class Scaling:
    """From pixels, 0 to 255, to a network's input: `pixels * scale + offset` in each channel."""

    scale: Sequence[float]
    offset: Sequence[float]
    bgr: bool = False  # whether the channels are reversed first

    @classmethod
    def standardising(cls, mean: Sequence[float], std: Sequence[float]) -> Scaling:
        """To `(pixels / 255 - mean) / std`."""
        scale = [1 / (255 * s) for s in std]
        offset = [-m / s for m, s in zip(mean, std, strict=True)]
        return cls(scale, offset)


@dataclass(frozen=True)
class Backbone(ABC):
    """An architecture with its weights. A subclass gives `model` and `scaling`."""

    name: str
    weights: str = "imagenet"  # "imagenet" for the published ones, "random", a path, or on the hub

    has_top: ClassVar[bool] = False  # whether it can keep its 1000-way ImageNet layer
    takes_hub_weights: ClassVar[bool] = False  # whether `weights` can be timm's on the hub
    default_dropout: ClassVar[float | None] = None  # if it has one of its own

    @abstractmethod
    def model(self, size: tuple[int, int], with_top: bool) -> keras.Model:
        """A functional model from scaled RGB images to the last feature map, with its weights.

        `with_top` is only ever true where `has_top` is. The output is then the ImageNet logits.
        """

    @abstractmethod
    def scaling(self) -> Scaling:
        """The input scaling that the weights were trained with."""

    def stage_ends(self, steps: Sequence[Step]) -> list[int]:
        """How many of the model's steps lie before the end of each stage."""
        from tfcomp.nets import graph

        return graph.find_stage_ends(steps)

    @property
    def pretrained(self) -> bool:
        return self.weights != "random"

    @property
    def local(self) -> Path | None:
        """The user's own weights, if any."""
        is_local = self.weights not in ("imagenet", "random") and not self.weights.startswith(HUB)
        return Path(self.weights) if is_local else None

    @property
    def has_batch_norm(self) -> bool:
        return True

    @property
    def fine_tuning_rate(self) -> float:
        """The peak learning rate for training all of it with Adam."""
        return GENTLE_RATE if self.pretrained and not self.has_batch_norm else USUAL_RATE

    @property
    def min_side(self) -> int:
        return 1

    @property
    def tracing_side(self) -> int:
        """The side to build it at for use at any size: large enough for all its stages."""
        return 256

    def nearest_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """A size that it takes whole, with about as many pixels."""
        return max(size[0], self.min_side), max(size[1], self.min_side)

    def check_size(self, size: tuple[int, int], with_top: bool = False) -> None:
        """Refuse images that it cannot take."""
        if min(size) < self.min_side:
            raise self.size_error(size, f"It needs at least {self.min_side} x {self.min_side}.")

    def check_weights(self) -> None:
        """Refuse weights of the wrong kind, without reading or downloading them."""
        if self.local and not self.local.is_file():
            raise InputError(
                f"--weights={self.local}: expected imagenet, random or a weights file."
            )

    def fetch(self) -> Path | None:
        """Where its weights are, after any download that needs no TensorFlow.

        Jobs call this early, so that a wrong name or a lost connection shows before the long work.
        """
        return self.local

    def fingerprint(self) -> str:
        """Of what the user brings, so that a run does not resume with other weights."""
        return files.digest_files(self.local)

    def size_error(self, size: tuple[int, int], reason: str) -> InputError:
        problem = f"{self.name} cannot take {size[0]} x {size[1]} pixels."
        return InputError(f"{problem} Change --image_size.\n{reason}")

    def load_error(self, error: Exception, advice: str = "") -> InputError:
        reason = textwrap.shorten(str(error), 240, placeholder=" ...")
        return InputError(
            f"Cannot load {self.name} with --weights={self.weights}: {reason}\n"
            "Check the name and the connection, give --weights a local copy, "
            f"or pass --weights=random.{advice}"
        )
