"""The direction that a particle came from, given the pulses of light that a detector saw."""

from typing import Any

from tfcomp.tasks import functions
from tfcomp.tasks.direction.settings import DirectionSettings as Settings

__all__ = ["Settings", "accepts", "check", "ensemble", "explain", "export", "predict", "train"]


def accepts(flags: dict[str, Any]) -> bool:
    return bool(flags.get("events"))


check, train, predict, export, ensemble, explain = functions(__name__)
