"""Image classification: one class an image, or any number of tags."""

from typing import Any

from tfcomp.tasks import deferred, functions
from tfcomp.tasks.classify.settings import ClassifySettings as Settings
from tfcomp.tasks.classify.settings import ShardSettings

__all__ = [
    "Settings",
    "ShardSettings",
    "accepts",
    "check",
    "ensemble",
    "explain",
    "export",
    "predict",
    "shard",
    "train",
]


def accepts(flags: dict[str, Any]) -> bool:
    return bool(flags.get("images"))


shard = deferred(__name__, "training", "shard")
check, train, predict, export, ensemble, explain = functions(__name__)
