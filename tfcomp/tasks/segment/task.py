"""What the workflow sees of this task."""

from collections.abc import Mapping
from pathlib import Path

from tfcomp.core.settings import EnsembleSettings
from tfcomp.tasks.segment.settings import SegmentPredictSettings, SegmentSettings, ShardSettings
from tfcomp.workflow.task import Task


class Segmentation(Task[SegmentSettings, SegmentPredictSettings, EnsembleSettings]):
    name = "segment"
    train_settings = SegmentSettings
    predict_settings = SegmentPredictSettings
    ensemble_settings = EnsembleSettings
    shard_settings = ShardSettings

    def accepts(self, flags: Mapping[str, object]) -> bool:
        if flags.get("masks"):
            return True
        if not (flags.get("images") and flags.get("labels")):
            return False
        from tfcomp.tasks.segment.mask_table import has_masks  # PORT: the old __init__.py's rule

        return has_masks(Path(str(flags["labels"])).expanduser())

    prepare = open = blender = None  # PORT
