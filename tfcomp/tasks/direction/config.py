"""The settings as resolved, with defaults that follow from data, machine and time limit."""

import math
from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np

from tfcomp.nets.config import TrainingConfig
from tfcomp.nets.hardware import Hardware
from tfcomp.tasks.direction.settings import DirectionSettings


class Encoding(TypedDict):
    """What prediction must know of the training. It is stored in model.json."""

    align: bool
    smoothing: float
    direct: bool  # whether the vector head was trained


@dataclass(frozen=True, kw_only=True)
class Config:
    """The flags of the same names explain the fields."""

    training: TrainingConfig
    hardware: Hardware
    fold_seed: int
    held_out: int  # 0 for cross-validation
    width: int
    depth: int
    max_pulses: int
    long_pulses: int
    smoothing: float
    vector_weight: float
    align: bool
    pulse_dropout: float

    @property
    def encoding(self) -> Encoding:
        return {"align": self.align, "smoothing": self.smoothing, "direct": self.vector_weight > 0}


def resolve(
    given: DirectionSettings, events: int, hardware: Hardware
) -> tuple[DirectionSettings, Config]:
    """The flags for the run to record, with nothing left open, and the same values as a config."""
    # About the seconds that two cores would need for what this machine does within the limit.
    speed = 50 * hardware.gpus if hardware.gpus else 1
    work = given.time_limit * speed if given.time_limit else math.inf

    width, depth = _model_size(events, work, hardware)
    width = _or_default(given.width, width)
    depth = _or_default(given.depth, depth)
    long_pulses = _or_default(given.long_pulses, 3072 if hardware.gpus else 512)
    held_out = _or_default(given.held_out, 100_000 if events > 1_000_000 else 0)
    learning_rate = 2e-3 * 64 / width
    if given.optimizer == "sgd":
        learning_rate *= 10
    defaults = {
        "width": width,
        "depth": depth,
        "long_pulses": long_pulses,
        "passes": _epochs(events, timed=given.time_limit is not None),
        "batch_size": _batch_size(events, work, hardware),
        "learning_rate": learning_rate,
        "held_out": held_out or None,
    }
    recorded = given.epochs_as_passes().filled(hardware, defaults, examples=events)

    training = recorded.training_config()
    config = Config(
        training=replace(training, folds=1) if held_out else training,
        hardware=hardware,
        fold_seed=given.seed,
        held_out=held_out,
        width=width,
        depth=depth,
        max_pulses=given.max_pulses,
        long_pulses=long_pulses,
        smoothing=given.smoothing,
        vector_weight=given.vector_weight,
        align=given.align,
        pulse_dropout=given.pulse_dropout,
    )
    return recorded, config


def _or_default(given: int | None, default: int) -> int:
    return default if given is None else given


def _model_size(events: int, work: float, hardware: Hardware) -> tuple[int, int]:
    """Width and depth. The model grows with the data only where there is time to train it."""
    if hardware.gpus and events >= 5_000_000 and work >= 1_000_000:
        return 256, 8
    if events >= 200_000 and work >= 10_000:
        return 128, 6
    if work >= 400:
        return 64, 4
    return 64, 2


def _epochs(events: int, timed: bool) -> float:
    """With a time limit there can be more, since the clock shortens the schedule if need be."""
    epochs_at_40_000 = 50 if timed else 20
    return float(np.clip(round(epochs_at_40_000 * (40_000 / events) ** 0.4), 2, 50))


def _batch_size(events: int, work: float, hardware: Hardware) -> int:
    if hardware.gpus:
        return 256
    if work < 400 or events < 20_000:
        return 64
    return 128
