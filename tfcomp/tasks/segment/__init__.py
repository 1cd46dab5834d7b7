"""Defect segmentation: a gate, a U-Net, and a rule for each class."""

from pathlib import Path
from typing import Any

from tfcomp.tasks import deferred, functions
from tfcomp.tasks.segment.settings import SegmentSettings as Settings
from tfcomp.tasks.segment.settings import ShardSettings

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


has_runs = deferred(__name__, "mask_table", "has_runs")


def accepts(flags: dict[str, Any]) -> bool:
    labels = flags.get("labels")
    return bool(flags.get("masks") or (flags.get("images") and labels and has_runs(Path(labels).expanduser())))


shard = deferred(__name__, "training", "shard")
check, train, predict, export, ensemble, explain = functions(__name__)
