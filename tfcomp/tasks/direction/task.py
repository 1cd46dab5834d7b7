"""What the workflow sees of this task."""

from collections.abc import Mapping

from tfcomp.core.settings import EnsembleSettings
from tfcomp.tasks.direction.settings import DirectionPredictSettings, DirectionSettings
from tfcomp.workflow.task import Task


class Direction(Task[DirectionSettings, DirectionPredictSettings, EnsembleSettings]):
    name = "direction"
    train_settings = DirectionSettings
    predict_settings = DirectionPredictSettings
    ensemble_settings = EnsembleSettings

    def accepts(self, flags: Mapping[str, object]) -> bool:
        return bool(flags.get("events"))

    prepare = open = blender = None  # PORT
