"""What the workflow sees of this task."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from tfcomp.core.settings import EnsembleSettings
from tfcomp.runs.run import Run
from tfcomp.tasks.direction.settings import DirectionPredictSettings, DirectionSettings
from tfcomp.workflow.task import Job, Task

if TYPE_CHECKING:
    from tfcomp.reporting.exhibits import Exhibit
    from tfcomp.workflow.ensembling import Blender
    from tfcomp.workflow.model import Model


class Direction(Task[DirectionSettings, DirectionPredictSettings, EnsembleSettings]):
    name = "direction"
    train_settings = DirectionSettings
    predict_settings = DirectionPredictSettings
    ensemble_settings = EnsembleSettings

    def accepts(self, flags: Mapping[str, object]) -> bool:
        return bool(flags.get("events"))

    def prepare(self, settings: DirectionSettings) -> Job:
        from tfcomp.tasks.direction.training import DirectionJob

        return DirectionJob(settings)

    def open(self, run: Run) -> Model[DirectionPredictSettings]:
        from tfcomp.tasks.direction.model import DirectionModel

        return DirectionModel(run)

    def blender(self, settings: EnsembleSettings) -> Blender:
        from tfcomp.tasks.direction.ensembling import DirectionBlender

        return DirectionBlender(settings)

    def explain(self, run: Run) -> list[Exhibit]:
        from tfcomp.tasks.direction.explaining import explain

        return explain(run)
