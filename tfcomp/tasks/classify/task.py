"""What the workflow sees of this task."""

from collections.abc import Mapping

from tfcomp.tasks.classify.settings import (
    ClassifyEnsembleSettings,
    ClassifyPredictSettings,
    ClassifySettings,
    ShardSettings,
)
from tfcomp.workflow.task import Task


class Classification(Task[ClassifySettings, ClassifyPredictSettings, ClassifyEnsembleSettings]):
    name = "classify"
    train_settings = ClassifySettings
    predict_settings = ClassifyPredictSettings
    ensemble_settings = ClassifyEnsembleSettings
    shard_settings = ShardSettings
    blends_tables = True

    def accepts(self, flags: Mapping[str, object]) -> bool:
        return bool(flags.get("images"))

    prepare = open = blender = None  # PORT
