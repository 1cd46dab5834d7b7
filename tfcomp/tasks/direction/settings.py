"""The flags of the direction task, as given. `config.resolve` chooses those left at None."""

from dataclasses import dataclass
from pathlib import Path

from tfcomp.core.errors import InputError
from tfcomp.core.options import option, place
from tfcomp.core.settings import PredictSettings
from tfcomp.nets.settings import NetworkSettings

HEAD_WIDTH = 32  # of each attention head
MAX_PULSES = 4096


@dataclass(frozen=True, kw_only=True)
class DirectionSettings(NetworkSettings):
    common = ("events",)
    title = "directions"
    events: Path | None = place(
        "A folder with train_meta.parquet, train/batch_N.parquet and sensor_geometry.csv."
    )
    ice: Path | None = place(
        "A table of the ice's scattering and absorption lengths by depth. The default is "
        "ice_transparency.* in --events, if there is one."
    )
    width: int | None = option(
        None, f"The width of the transformer, a multiple of {HEAD_WIDTH}.", least=HEAD_WIDTH
    )
    depth: int | None = option(None, "The number of layers in the transformer.", least=1)
    max_pulses: int = option(
        256, "How many of an event's pulses the transformer sees.", least=8, below=MAX_PULSES + 1
    )
    long_pulses: int | None = option(
        None,
        "How many pulses it sees in a final fine-tune on long events. That stage is skipped "
        "unless this is above --max_pulses.",
        least=0,
        below=MAX_PULSES + 1,
    )
    smoothing: float = option(
        2.0,
        "The standard deviation, in bins, of the Gaussian that smooths the target angles.",
        least=0.1,
        below=16,
    )
    vector_weight: float = option(
        4.0,
        "The weight of a loss on the angular error itself, which is added to the cross-entropies "
        "of the azimuth and zenith bins.",
        least=0,
    )
    align: bool = option(
        True,
        "Rotate each event about the vertical so that its line fit points one way, add features "
        "of that fit, and average the predictions for the event and its mirror image.",
    )
    pulse_dropout: float = option(
        0.1, "The average fraction of pulses that is hidden in training.", least=0, below=0.9
    )
    held_out: int | None = option(
        None,
        "Instead of cross-validating, hold out the last files, with at least this many events. "
        "With over a million events, the default is 100,000.",
        least=1,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width and self.width % HEAD_WIDTH:
            raise InputError(f"--width={self.width}: expected a multiple of {HEAD_WIDTH}.")


@dataclass(frozen=True, kw_only=True)
class DirectionPredictSettings(PredictSettings):
    title = "directions"
    events: Path | None = place("A folder with test_meta.parquet and test/batch_N.parquet.")
