"""The settings as resolved: every value is known. `defaults.py` builds them from the flags."""

from dataclasses import dataclass

from tfcomp.nets.backbones import Backbone
from tfcomp.nets.config import TrainingConfig
from tfcomp.nets.hardware import Hardware
from tfcomp.tasks.segment.metrics import DICE, MaskMetric


@dataclass(frozen=True)
class NetworkConfig:
    backbone: Backbone
    recipe: str  # "fast" or "full"
    precision: str
    gate: str  # "cells", "any" or "none"
    encoder_stages: int  # at most; the backbone may have fewer
    trained_stages: int  # with the fast recipe
    decoder_width: int
    output_stride: int
    whiten: bool = False


@dataclass(frozen=True)
class CropConfig:
    size: tuple[int, int]
    orientations: int
    augment: str  # a key of `augmentation.AUGMENTATIONS`
    standardise: bool
    on_defects: bool  # whether crops are placed on defects, and rare classes oversampled


@dataclass(frozen=True)
class InferenceConfig:
    """What prediction needs beside the networks. model.json stores it under these names."""

    scale: float
    test_views: int
    standardise: bool
    output_stride: int
    rival_classes: bool
    # Runs from before these were stored have the defaults.
    exclusive_classes: bool = False
    joint_gate: bool = False
    tile_size: int = 0  # 0: images are never cut
    least_side: int = 0  # that the backbone takes; smaller images are padded


@dataclass(frozen=True)
class SearchConfig:
    gate_thresholds: tuple[float, ...]  # those to try, rising
    total_area: bool = True
    metric: MaskMetric = DICE
    min_recall: float | None = None
    max_false_alarms: float | None = None

    @property
    def by_defect(self) -> bool:
        return self.metric.by_defect or self.min_recall is not None


@dataclass(frozen=True)
class Config:
    hardware: Hardware
    network: NetworkConfig
    crops: CropConfig
    inference: InferenceConfig
    training: TrainingConfig  # its epochs are the U-Net's
    gate_epochs: float
    least_share: float  # of the epochs: under a time limit, a fold that gets less is not started
    start_from_gate: bool
    clean_share: float  # of the U-Net's crops
    class_weights: tuple[float, ...]
    dice_weight: float
    pooled_loss: bool  # whether the Dice loss is over the batch, and not over each crop
    search: SearchConfig
