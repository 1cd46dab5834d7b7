"""The flags of image classification, as given. `defaults.py` resolves those that are left open."""

from dataclasses import dataclass

from tfcomp.core.errors import InputError
from tfcomp.core.fold_settings import FoldSettings
from tfcomp.core.options import Settings, option
from tfcomp.core.settings import EnsembleSettings, ProbabilitySettings
from tfcomp.images.settings import (
    NewImageSettings,
    TrainingImageSettings,
    WholeImageSettings,
    parse_size,
    spell_size,
)
from tfcomp.inputs.row_settings import FeatureSettings, ImageColumnSettings, NewRowSettings
from tfcomp.inputs.settings import BinarySettings, LabelSettings
from tfcomp.nets.settings import BackboneSettings
from tfcomp.scoring.catalogue import METRICS
from tfcomp.tasks.classify.learning_settings import LearningSettings

DECISIONS = ("cautious", "greedy", "greedy_mean", "count", "expected", "flat")
VGG_FLAGS = (
    "convolutions",
    "filters",
    "hidden_layers",
    "hidden_width",
    "activation",
    "convolution_dropout",
)


@dataclass(frozen=True, kw_only=True)
class AnswerSettings(BinarySettings):
    answers: str = option(
        "auto",
        "Whether a submission holds labels or probabilities. auto follows the sample submission "
        "if there is one, and otherwise the metric.",
        choices=("auto", "labels", "probabilities"),
    )


@dataclass(frozen=True, kw_only=True)
class DecisionSettings(Settings):
    decision: str = option(
        "cautious", "The rule that turns probabilities into tags.", choices=DECISIONS
    )
    restarts: int = option(0, "Random restarts of the greedy threshold search.", least=0)

    def refuse_unused_decision(self, multilabel: bool) -> None:
        if not multilabel:
            self.refuse(["decision", "restarts"], "is for tags, and these rows have one class each")
        if self.decision not in ("greedy", "greedy_mean"):
            self.refuse(["restarts"], "needs --decision=greedy or --decision=greedy_mean")


@dataclass(frozen=True, kw_only=True)
class ShardSettings(ImageColumnSettings, LabelSettings, WholeImageSettings):
    title = "classes"
    image_size: str | None = option(
        None,
        "The size that images are resized to: a side, as in 128, or height x width, as in 64x256.",
    )
    class_level: int | None = option(
        None,
        "Without --labels: which level of folders names the classes, counted from 1.",
        least=1,
        shapes_result=False,
    )
    store_views: bool = option(
        True,
        "Store every view in the records. With --nostore_views one is stored, and the others are "
        "computed from it while reading.",
        shapes_result=False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.image_size:
            height, width = parse_size("image_size", self.image_size)
            object.__setattr__(self, "image_size", spell_size((height, width)))
            if self.orientations == 8 and height != width:
                raise InputError(
                    "Quarter turns need a square --image_size. "
                    "Pass --orientations=4 for the flips alone."
                )


@dataclass(frozen=True, kw_only=True)
class ClassifySettings(
    FeatureSettings,
    ShardSettings,
    AnswerSettings,
    DecisionSettings,
    TrainingImageSettings,
    LearningSettings,
    BackboneSettings,
):
    common = ("run", "images", "labels", "test_images", "sample_submission", "groups", "metric")
    metric: str = option(
        "auto",
        f"The score to optimise: {', '.join(kind.spelling for kind in METRICS)}. "
        "auto is f2 for tags, log_loss for classes, and rmse for numbers.",
    )
    dropped_stages: float | None = option(
        None,
        "Leave out this many of the backbone's last stages. The middle recipe leaves out 1.5.",
        least=0,
    )
    second_backbone: str = option(
        "auto",
        "A frozen backbone whose features get ridge classifiers of their own, or none. auto is "
        "DINOv2 if a pilot finds that it helps.",
    )
    second_size: str | None = option(
        None, "The second backbone sees the images resized again, to about this size."
    )
    variances: int | None = option(
        None,
        "Least-squares branches read how a frozen backbone's patches vary, along this many "
        "directions in each of three stages. 0 leaves out those branches.",
        least=0,
        below=4097,
    )
    head: str = option(
        "pool",
        "What the new output layer reads: the pooled last feature map (pool), or the backbone's "
        "own 1000-way layer (imagenet).",
        choices=("pool", "imagenet"),
    )
    pool_size: int = option(
        1, "Pool the last feature map to a grid with this many cells a side.", least=1, below=8
    )
    size_input: bool = option(False, "Let the model see each image's original height and width.")
    dropout: float | None = option(None, "Dropout before the output layer.", least=0, below=1)
    calibrate: bool = option(
        True, "Fit the weights and temperature of the model's branches to out-of-fold predictions."
    )

    convolutions: int = option(
        6,
        "vgg_like: the number of convolutions, which are spread over four blocks.",
        least=4,
        below=9,
    )
    filters: int = option(
        32, "vgg_like: filters of the first block; each block doubles them.", least=1
    )
    hidden_layers: int = option(
        2, "vgg_like: the number of dense layers before the output layer.", least=1
    )
    hidden_width: int = option(2048, "vgg_like: the width of those dense layers.", least=1)
    activation: str = option(
        "relu", "vgg_like: the activation function.", choices=("relu", "leaky_relu", "prelu")
    )
    convolution_dropout: float = option(
        0.0, "vgg_like: dropout after each block.", least=0, below=1
    )

    cache_limit: float = option(
        64.0,
        "The most disk space, in GB, for caching the outputs of the frozen backbone.",
        least=0,
        shapes_result=False,
    )
    code_limit: float = option(
        1.0,
        "The most disk space, in GB, for code vectors. If they need more, none are kept.",
        least=0,
    )


class DistilSettings(ClassifySettings):
    common = ("teacher", "run", "test_images", "pseudo_labels", "backbone", "recipe", "image_size")


@dataclass(frozen=True, kw_only=True)
class ClassifyPredictSettings(
    NewRowSettings, AnswerSettings, NewImageSettings, ProbabilitySettings
):
    title = "classes"


@dataclass(frozen=True, kw_only=True)
class ClassifyEnsembleSettings(
    AnswerSettings, DecisionSettings, LabelSettings, FoldSettings, EnsembleSettings
):
    title = "classes"
    components: int = option(768, "pca: the number of principal components.", least=1)
    penalty: float | None = option(
        None, "The L2 penalty of the stack or code-vector classifier that --method names.", least=0
    )
    classifiers: int = option(100, "randomized_ridge: the number of classifiers.", least=1)
