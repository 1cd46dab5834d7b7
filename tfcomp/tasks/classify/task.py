"""What the workflow sees of this task."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from tfcomp.runs.run import Run
from tfcomp.tasks.classify.settings import (
    ClassifyEnsembleSettings,
    ClassifyPredictSettings,
    ClassifySettings,
    ShardSettings,
)
from tfcomp.workflow.task import Job, Task

if TYPE_CHECKING:
    from tfcomp.reporting.exhibits import Exhibit
    from tfcomp.tasks.classify.ensembling import ClassBlender
    from tfcomp.tasks.classify.model import ClassModel


class Classification(Task[ClassifySettings, ClassifyPredictSettings, ClassifyEnsembleSettings]):
    name = "classify"
    train_settings = ClassifySettings
    predict_settings = ClassifyPredictSettings
    ensemble_settings = ClassifyEnsembleSettings
    shard_settings = ShardSettings
    blends_tables = True

    def accepts(self, flags: Mapping[str, object]) -> bool:
        return bool(flags.get("images") or flags.get("teacher"))

    def prepare(self, settings: ClassifySettings) -> Job:
        from tfcomp.tasks.classify import job, pacing, preparation, trials

        flags, inputs = preparation.read_inputs(settings)
        if trials.are_wanted(flags):
            return trials.TrialsJob(flags, inputs)
        if flags.time_limit:
            return pacing.TimedJob(flags, inputs)
        return job.ClassifyJob(flags, inputs)

    def open(self, run: Run) -> ClassModel:
        from tfcomp.tasks.classify.model import ClassModel

        return ClassModel(run)

    def blender(self, settings: ClassifyEnsembleSettings) -> ClassBlender:
        from tfcomp.tasks.classify.ensembling import METHODS, ClassBlender
        from tfcomp.workflow.ensembling import methods_to_try

        return ClassBlender(settings, methods_to_try(settings.method, METHODS))

    def explain(self, run: Run) -> list[Exhibit]:
        from tfcomp.tasks.classify import explaining

        return explaining.explain(run)

    def shard(self, settings: ShardSettings) -> Path:
        from tfcomp.tasks.classify import preparation

        return preparation.shard(settings)
