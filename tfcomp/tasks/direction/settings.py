"""The flags of the direction task. Those left at None follow from data, machine and time limit."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypedDict

import numpy as np

from tfcomp.core.errors import InputError
from tfcomp.core.options import option, place
from tfcomp.core.settings import PredictSettings
from tfcomp.nets.hardware import Hardware
from tfcomp.nets.settings import NetworkSettings

HEAD_WIDTH = 32
MAX_PULSES = 4096


class Encoding(TypedDict):
    """What prediction must know of the training."""

    align: bool
    smoothing: float
    direct: bool  # whether the vector head was trained


@dataclass(frozen=True, kw_only=True)
class DirectionSettings(NetworkSettings):
    common = ("events",)
    title = "directions"
    events: Path | None = place(
        "A folder with train_meta.parquet, train/batch_N.parquet and sensor_geometry.csv."
    )
    ice: Path | None = place(
        "A table of depth, scattering and absorption length; by default the folder's own."
    )
    width: int | None = option(
        None, f"Width of the transformer, a multiple of {HEAD_WIDTH}.", least=HEAD_WIDTH
    )
    depth: int | None = option(None, "Layers of the transformer.", least=1)
    max_pulses: int = option(
        256, "Pulses of an event that the transformer sees.", least=8, below=MAX_PULSES + 1
    )
    long_pulses: int | None = option(
        None,
        "The same for the last fine-tune, on long events; 0 leaves it out.",
        least=0,
        below=MAX_PULSES + 1,
    )
    smoothing: float = option(
        2.0, "Deviation of the kernel that smooths the targets, in bins.", least=0.1, below=16
    )
    vector_weight: float = option(
        4.0, "Weight of a direct loss on the angle, beside the two heads'.", least=0
    )
    align: bool = option(
        True,
        "Turn each event about the vertical so that it faces its line fit, add features of that "
        "fit, and average the mirror views.",
    )
    pulse_dropout: float = option(
        0.1, "The share of pulses hidden in training.", least=0, below=0.9
    )
    held_out: int | None = option(
        None,
        "Hold out whole files with at least this many events, in place of folds. With over a "
        "million events, that is the default.",
        least=1,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width and self.width % HEAD_WIDTH:
            raise InputError(f"--width={self.width}: expected a multiple of {HEAD_WIDTH}.")

    @property
    def encoding(self) -> Encoding:
        return {"align": self.align, "smoothing": self.smoothing, "direct": self.vector_weight > 0}


def resolve(settings: DirectionSettings, events: int, hardware: Hardware) -> DirectionSettings:
    """The settings with nothing left open."""
    # About the seconds that two cores would need for what this machine does within the limit.
    speed = 50 * hardware.gpus if hardware.gpus else 1
    work = (settings.time_limit or np.inf) * speed
    width, depth = _model_size(events, work, hardware)
    # With a time limit, the clock ends the schedule sooner if need be.
    epochs_at_40_000 = 50 if settings.time_limit else 20
    epochs = float(np.clip(round(epochs_at_40_000 * (40_000 / events) ** 0.4), 2, 50))
    if hardware.gpus:
        batch_size = 256 * hardware.gpus
    elif work < 400 or events < 20_000:
        batch_size = 64
    else:
        batch_size = 128
    learning_rate = 2e-3 * 64 / (settings.width or width)
    if settings.optimizer == "sgd":
        learning_rate *= 10
    usual = {
        "width": width,
        "depth": depth,
        "long_pulses": 3072 if hardware.gpus else 512,
        "passes": epochs,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "held_out": 100_000 if events > 1_000_000 else None,
    }
    settings = settings.filled(hardware, usual)
    if settings.held_out and (settings.groups or (settings.finish and any(settings.only_folds))):
        raise InputError(
            "With --held_out, which a million events imply, there is one fold and no --groups."
        )
    if settings.held_out and not settings.only_folds:
        return replace(settings, only_folds=(0,))
    return settings


def _model_size(events: int, work: float, hardware: Hardware) -> tuple[int, int]:
    """Width and depth. The model grows with the data only where there is time to train it."""
    if hardware.gpus and events >= 5_000_000 and work >= 1_000_000:
        return 256, 8
    if events >= 200_000 and work >= 10_000:
        return 128, 6
    if work >= 400:
        return 64, 4
    return 64, 2


@dataclass(frozen=True, kw_only=True)
class DirectionPredictSettings(PredictSettings):
    title = "directions"
    events: Path | None = place("The folder with test_meta.parquet and test/batch_N.parquet.")
