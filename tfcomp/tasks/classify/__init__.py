"""Image classification: one class an image, or any number of tags."""

from typing import Any

from tfcomp.tasks import deferred
from tfcomp.tasks.classify.settings import ClassifySettings as Settings
from tfcomp.tasks.classify.settings import ShardSettings

__all__ = ["Settings", "ShardSettings", "accepts", "ensemble", "explain", "export", "predict", "shard", "train"]


def accepts(flags: dict[str, Any]) -> bool:
    return bool(flags.get("images"))


shard = deferred(__name__, "training", "shard")
train = deferred(__name__, "training", "train")
predict = deferred(__name__, "prediction", "predict")
export = deferred(__name__, "prediction", "export")
ensemble = deferred(__name__, "ensembling", "ensemble")
explain = deferred(__name__, "explaining", "explain")
