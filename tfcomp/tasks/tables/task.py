"""What the workflow sees of this task."""

from collections.abc import Mapping

from tfcomp.core.settings import EnsembleSettings
from tfcomp.tasks.tables.settings import TablePredictSettings, TableSettings
from tfcomp.workflow.task import Task


class Tables(Task[TableSettings, TablePredictSettings, EnsembleSettings]):
    name = "tables"
    train_settings = TableSettings
    predict_settings = TablePredictSettings
    ensemble_settings = EnsembleSettings

    def accepts(self, flags: Mapping[str, object]) -> bool:
        return bool(flags.get("tables"))

    prepare = open = blender = None  # PORT
