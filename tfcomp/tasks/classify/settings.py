"""The flags of image classification. Those left at None or "auto" follow from the data and the machine."""

from dataclasses import dataclass

from tfcomp.core.errors import InputError
from tfcomp.core.fold_settings import FoldSettings
from tfcomp.core.options import Settings, option
from tfcomp.core.settings import EnsembleSettings, ProbabilitySettings
from tfcomp.images.settings import (
    ImageSettings,
    NewImageSettings,
    TrainingImageSettings,
    parse_size,
    spell_size,
)
from tfcomp.inputs.settings import BinarySettings, LabelSettings
from tfcomp.nets.settings import BackboneSettings

DECISIONS = ("cautious", "greedy", "greedy_mean", "count", "expected", "flat")


@dataclass(frozen=True, kw_only=True)
class AnswerSettings(BinarySettings):
    answers: str = option(
        "auto",
        "What a submission holds. auto follows the sample submission, or else the metric.",
        choices=("auto", "labels", "probabilities"),
    )


@dataclass(frozen=True, kw_only=True)
class DecisionSettings(Settings):
    decision: str = option("cautious", "How probabilities become tags.", choices=DECISIONS)
    restarts: int = option(0, "Random restarts of the greedy threshold search.", least=0)


@dataclass(frozen=True, kw_only=True)
class ShardSettings(LabelSettings, ImageSettings):
    title = "classes"
    image_size: str | None = option(
        None, "What images are resized to: 128, or height x width as 64x256."
    )
    class_level: int | None = option(
        None,
        "Without --labels: which level of folders names the classes, counted from 1.",
        least=1,
        shapes_result=False,
    )
    store_views: bool = option(
        True,
        "Store every view. With --nostore_views they are turned on reading.",
        shapes_result=False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.image_size:
            object.__setattr__(self, "image_size", spell_size(self.size))
            if self.orientations == 8 and self.size[0] != self.size[1]:
                raise InputError(
                    "Quarter turns need a square --image_size. Pass --orientations=4 for the flips alone."
                )

    @property
    def size(self) -> tuple[int, int]:
        return parse_size("image_size", self.image_size or "")


@dataclass(frozen=True, kw_only=True)
class ClassifySettings(
    ShardSettings, AnswerSettings, DecisionSettings, TrainingImageSettings, BackboneSettings
):
    common = ("run", "images", "labels", "test_images", "sample_submission", "groups", "metric")
    metric: str = option(
        "auto",
        "For tags: f2 (the default), f1 or any f<beta>, or log_loss. For classes: log_loss (the "
        "default) or accuracy.",
    )
    head: str = option(
        "pool",
        "pool: a new layer on the pooled map. imagenet: one on the 1000-way layer.",
        choices=("pool", "imagenet"),
    )
    pool_size: int = option(1, "Pool the last map to this many cells a side.", least=1, below=8)
    size_input: bool = option(False, "Let the model see each image's original height and width.")
    dropout: float | None = option(None, "Dropout before the output layer.", least=0, below=1)
    calibrate: bool = option(
        True, "Weigh the model's outputs and set their temperature on out-of-fold predictions."
    )

    convolutions: int = option(6, "vgg_like: convolutions, in four blocks.", least=4, below=9)
    filters: int = option(
        32, "vgg_like: filters of the first block; each block doubles them.", least=1
    )
    hidden_layers: int = option(2, "vgg_like: dense layers before the output layer.", least=1)
    hidden_width: int = option(2048, "vgg_like: their width.", least=1)
    activation: str = option(
        "relu", "vgg_like: the activation.", choices=("relu", "leaky_relu", "prelu")
    )
    convolution_dropout: float = option(
        0.0, "vgg_like: dropout after each block.", least=0, below=1
    )

    cache_limit: float = option(
        64.0, "GB of disk for the frozen stages' outputs.", least=0, shapes_result=False
    )
    code_limit: float = option(
        1.0, "GB for code vectors in the run; past it none are kept.", least=0
    )

    @property
    def network_size(self) -> tuple[int, int]:
        return parse_size("crop_size", self.crop_size) if self.crop_size else self.size


@dataclass(frozen=True, kw_only=True)
class ClassifyPredictSettings(AnswerSettings, NewImageSettings, ProbabilitySettings):
    title = "classes"


@dataclass(frozen=True, kw_only=True)
class ClassifyEnsembleSettings(
    AnswerSettings, DecisionSettings, LabelSettings, FoldSettings, EnsembleSettings
):
    title = "classes"
    components: int = option(768, "pca: the number of components.", least=1)
    penalty: float | None = option(
        None, "The L2 penalty of the stack or code-vector classifier that --method names.", least=0
    )
    classifiers: int = option(100, "randomized_ridge: the number of classifiers.", least=1)
