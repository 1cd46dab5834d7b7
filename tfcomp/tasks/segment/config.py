"""The settings as resolved: every value is known. `defaults.py` builds them from the flags."""

from dataclasses import dataclass

from tfcomp.nets.backbones import Backbone
from tfcomp.nets.config import TrainingConfig
from tfcomp.nets.hardware import Hardware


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


@dataclass(frozen=True)
class Config:
    hardware: Hardware
    network: NetworkConfig
    crops: CropConfig
    inference: InferenceConfig
    training: TrainingConfig  # its epochs are the U-Net's
    gate_epochs: float
    start_from_gate: bool
    clean_share: float  # of the U-Net's crops
    class_weights: tuple[float, ...]
    dice_weight: float
    gate_thresholds: tuple[float, ...]  # those that the search tries
    search_total_area: bool
