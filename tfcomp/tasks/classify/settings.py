"""The flags of image classification. Those left at None or "auto" follow from the data and the machine."""

import re
from dataclasses import dataclass
from pathlib import Path

from tfcomp.core.errors import InputError
from tfcomp.core.settings import PRECISIONS, LabelSettings, ScoreSettings, TrainSettings, option, place
from tfcomp.images.views import ORIENTATIONS
from tfcomp.nets.catalogue import DEFAULT
from tfcomp.nets.schedules import SCHEDULES

MAX_SIDE = 4096


def parse_size(flag: str, text: str) -> tuple[int, int]:
    """Height and width from "128" or "64x256"."""
    match = re.fullmatch(r"(\d+)(?:x(\d+))?", text.lower())
    size = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
    if not 8 <= min(size) <= max(size) <= MAX_SIDE:
        raise InputError(
            f"--{flag}={text}: expected a side such as 128, or height x width such as 64x256, from 8 to {MAX_SIDE}."
        )
    return size


def spell_size(size: tuple[int, int]) -> str:
    return str(size[0]) if size[0] == size[1] else f"{size[0]}x{size[1]}"


@dataclass(frozen=True, kw_only=True)
class ShardSettings(LabelSettings):
    images: Path | None = place("The folder of training images; without --labels, one folder a class.")
    records: Path = option("tfrecords", "Where to keep the TFRecords.", shapes_result=False)
    image_size: str | None = option(None, "What images are resized to: 128, or height x width as 64x256.")
    orientations: int | None = option(
        None, "Views of each image: 8 (flips and turns), 4 (flips), 2 (mirrored; for upright images) or 1."
    )
    store_views: bool = option(
        True, "Store every view. With --nostore_views they are turned on reading.", shapes_result=False
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.orientations not in (None, *ORIENTATIONS):
            raise InputError(f"--orientations={self.orientations}: expected 1, 2, 4 or 8.")
        if self.image_size:
            object.__setattr__(self, "image_size", spell_size(self.size))
            if self.orientations == 8 and self.size[0] != self.size[1]:
                raise InputError("Quarter turns need a square --image_size. Pass --orientations=4 for the flips alone.")

    @property
    def size(self) -> tuple[int, int]:
        return parse_size("image_size", self.image_size or "")


@dataclass(frozen=True, kw_only=True)
class ClassifySettings(ShardSettings, ScoreSettings, TrainSettings):
    test_images: Path | None = place("A folder of images to predict and write a submission for.")
    recipe: str = option(
        "auto",
        "probe: ridge on a frozen backbone. fast: small networks on a frozen backbone's maps. full: every layer "
        "trained. auto is fast on a CPU, and full on a GPU or with random weights.",
        choices=("auto", "probe", "fast", "full"),
    )
    backbone: str = option(DEFAULT, "A Keras Application's name, hf://OWNER/MODEL, a hub model's folder, or vgg_like.")
    weights: str = option("auto", "imagenet (the published weights), random, or a local file or folder.")
    head: str = option(
        "pool",
        "pool: a new layer on the pooled map. imagenet: one on the 1000-way layer.",
        choices=("pool", "imagenet"),
    )
    pool_size: int = option(1, "Pool the last map to this many cells a side.", least=1, below=8)
    trained_stages: int | None = option(None, "fast: also fine-tune this many of the backbone's last stages.", least=0)
    size_input: bool = option(False, "Let the model see each image's original height and width.")
    crop_size: str | None = option(None, "full: train on random crops of this size, and predict on the centre.")
    dropout: float | None = option(None, "Dropout before the output layer.", least=0, below=1)

    passes: float | None = option(
        None, "Passes over every view of every training image; may be a fraction.", least=0.001
    )
    batch_size: int | None = option(None, "Images a step, over all devices.", least=1)
    learning_rate: float | None = option(None, "The peak rate.", least=0)
    schedule: str = option("cosine", "two_pass divides the rate by 50 for the last pass.", choices=tuple(SCHEDULES))
    optimizer: str = option("adam", "Adam, or SGD with Nesterov momentum 0.9.", choices=("adam", "sgd"))
    weight_decay: float = option(0.01, "Decoupled weight decay, as a multiple of the rate.", least=0)
    model_seed: int | None = option(
        None, "Seed of the training alone, for several models on the same folds.", least=0, below=2**31
    )
    calibrate: bool = option(True, "Weigh the model's outputs and set their temperature on out-of-fold predictions.")

    convolutions: int = option(6, "vgg_like: convolutions, in four blocks.", least=4, below=9)
    filters: int = option(32, "vgg_like: filters of the first block; each block doubles them.", least=1)
    hidden_layers: int = option(2, "vgg_like: dense layers before the output layer.", least=1)
    hidden_width: int = option(2048, "vgg_like: their width.", least=1)
    activation: str = option("relu", "vgg_like: the activation.", choices=("relu", "leaky_relu", "prelu"))
    convolution_dropout: float = option(0.0, "vgg_like: dropout after each block.", least=0, below=1)

    precision: str = option("auto", "Arithmetic of the networks.", choices=PRECISIONS, shapes_result=False)
    xla: str = option(
        "auto",
        "Compile the training step; auto does on GPUs.",
        choices=("auto", "on", "off"),
        shapes_result=False,
    )
    cache_limit: float = option(64.0, "GB of disk for the frozen stages' outputs.", least=0, shapes_result=False)
    code_limit: float = option(1.0, "GB for code vectors in the run; past it none are kept.", least=0)
    checkpoint_seconds: float = option(60.0, "Time between checkpoints within a fold.", least=0, shapes_result=False)

    @property
    def network_size(self) -> tuple[int, int]:
        return parse_size("crop_size", self.crop_size) if self.crop_size else self.size
