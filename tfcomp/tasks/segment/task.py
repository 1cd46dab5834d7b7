"""What the workflow sees of this task."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from tfcomp.core.settings import EnsembleSettings
from tfcomp.runs.run import Run
from tfcomp.tasks.segment.file_settings import SegmentPredictSettings
from tfcomp.tasks.segment.settings import SegmentSettings, ShardSettings
from tfcomp.workflow.task import Job, Task

if TYPE_CHECKING:
    from tfcomp.reporting.exhibits import Exhibit
    from tfcomp.workflow.ensembling import Blender
    from tfcomp.workflow.model import Model


class Segmentation(Task[SegmentSettings, SegmentPredictSettings, EnsembleSettings]):
    name = "segment"
    train_settings = SegmentSettings
    predict_settings = SegmentPredictSettings
    ensemble_settings = EnsembleSettings
    shard_settings = ShardSettings

    def accepts(self, flags: Mapping[str, object]) -> bool:
        if flags.get("masks") or flags.get("mask_column"):
            return True
        if flags.get("target") or flags.get("label_column"):  # in a table that also has outlines
            return False
        if not (flags.get("images") and flags.get("labels")):
            return False
        from tfcomp.tasks.segment.mask_table import has_masks

        return has_masks(Path(str(flags["labels"])).expanduser())

    def prepare(self, settings: SegmentSettings) -> Job:
        from tfcomp.tasks.segment.training import SegmentJob

        return SegmentJob(settings)

    def open(self, run: Run) -> Model[SegmentPredictSettings]:
        from tfcomp.tasks.segment.model import SegmentModel

        return SegmentModel(run)

    def blender(self, settings: EnsembleSettings) -> Blender:
        from tfcomp.tasks.segment.ensembling import MaskBlender

        return MaskBlender(settings)

    def explain(self, run: Run) -> list[Exhibit]:
        from tfcomp.tasks.segment.explaining import explain

        return explain(run)

    def shard(self, settings: ShardSettings) -> Path:
        from tfcomp.tasks.segment.records import shard

        return shard(settings)
