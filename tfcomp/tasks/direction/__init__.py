"""The direction that a particle came from, given the pulses of light that a detector saw."""

from typing import Any

from tfcomp.tasks import deferred
from tfcomp.tasks.direction.settings import DirectionSettings as Settings

__all__ = ["Settings", "accepts", "ensemble", "explain", "export", "predict", "train"]


def accepts(flags: dict[str, Any]) -> bool:
    return bool(flags.get("events"))


train = deferred(__name__, "training", "train")
predict = deferred(__name__, "prediction", "predict")
export = deferred(__name__, "prediction", "export")
ensemble = deferred(__name__, "ensembling", "ensemble")
explain = deferred(__name__, "explaining", "explain")
