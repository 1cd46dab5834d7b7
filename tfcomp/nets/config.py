"""Training settings as resolved: every value is known. `nets.settings` builds them from flags."""

import math
from dataclasses import dataclass

from tfcomp.nets.schedules import Schedule


@dataclass(frozen=True)
class OptimizerConfig:
    name: str  # "adam", "muon" or "sgd"
    weight_decay: float
    clip_norm: float = math.inf  # of the whole gradient, summed over the replicas
    backbone_rate_factor: float = 1.0  # on the learning rate, for the backbone's own variables
    first_layer_share: float = 1.0  # of that rate; it rises from there to the backbone's last layer
    averaged_share: float = 0.0  # the last part of a fit, over whose steps the weights are averaged


@dataclass(frozen=True)
class TrainingConfig:
    epochs: float
    batch_size: int  # over all devices
    seed: int
    schedule: Schedule
    optimizer: OptimizerConfig
    folds: int
    checkpoint_seconds: float
