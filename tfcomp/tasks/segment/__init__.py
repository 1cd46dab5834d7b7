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


has_masks = deferred(__name__, "mask_table", "has_masks")


def accepts(flags: dict[str, Any]) -> bool:
    labels = flags.get("labels")
    if flags.get("masks") or flags.get("mask_column"):
        return True
    if flags.get("label_column"):  # classes, in a table that also has outlines
        return False
    return bool(flags.get("images") and labels and has_masks(Path(labels).expanduser()))


shard = deferred(__name__, "training", "shard")
check, train, predict, export, ensemble, explain = functions(__name__)
