"""The settings of a job as resolved: every value is known. `defaults.py` makes them from flags."""

import math
from dataclasses import dataclass
from pathlib import Path

from tfcomp.nets.backbones import Backbone
from tfcomp.nets.config import TrainingConfig
from tfcomp.nets.hardware import Hardware
from tfcomp.scoring.classification import ClassMetric

# The stages that are pooled into a frozen backbone's code vector, and into a second backbone's.
CODE_STAGES = slice(-4, None)
SECOND_STAGES = slice(-3, None, 2)


@dataclass(frozen=True)
class RecordsConfig:
    home: Path
    image_size: tuple[int, int]
    views: int
    store_views: bool


@dataclass(frozen=True, kw_only=True)
class NetworkConfig:
    backbone: Backbone
    recipe: str  # "probe", "fast", "middle" or "full"
    image_size: tuple[int, int]
    crop_size: tuple[int, int]  # what the backbone sees: the whole image, without `random_crops`
    random_crops: bool = False
    trained_stages: int = 0
    dropped_stages: float = 0
    # With Muon: BatchNorm is folded away, and the output layer starts from a probe.
    folded: bool = False
    shifts: bool = False  # whether the middle recipe shifts the frozen stages' map at random
    second: Backbone | None = None
    second_size: tuple[int, int] | None = None  # if not `image_size`
    variances: int = 0  # directions a stage, for the least-squares branches; 0 leaves those out
    second_variances: int = 0
    with_top: bool = False  # whether the backbone keeps its 1000-way layer
    pool_size: int = 1
    size_input: bool = False
    dropout: float = 0.0
    precision: str = "float32"
    channels: int = 3

    @property
    def band_groups(self) -> int:
        """The backbone takes three channels, so it runs this many times for each image."""
        return math.ceil(self.channels / 3)


@dataclass(frozen=True)
class LossConfig:
    name: str = "cross_entropy"  # as `ClassMetric.loss`
    label_smoothing: float = 0.0
    focal_gamma: float = 0.0


@dataclass(frozen=True, kw_only=True)
class LearningConfig:
    """What the tail learns from, and by which loss."""

    loss: LossConfig = LossConfig()
    balance_classes: bool = False
    class_weights: tuple[float, ...] = ()  # one a class, if they were given
    augment: tuple[str, ...] = ()
    pseudo_labels: bool = False


@dataclass(frozen=True)
class ScoringConfig:
    metric: ClassMetric
    decision: str  # one of `settings.DECISIONS`
    restarts: int


@dataclass(frozen=True, kw_only=True)
class Config:
    records: RecordsConfig
    network: NetworkConfig
    training: TrainingConfig  # its `epochs` are passes: each shows every image in all its views
    learning: LearningConfig
    scoring: ScoringConfig
    hardware: Hardware
    predicted_views: int  # a student learns from all the views, and predicts from one
    calibrate: bool
    planned_folds: tuple[int, ...]  # those that this job, and any beside it, are to train
    cache_limit: float  # bytes
    code_limit: float  # bytes
