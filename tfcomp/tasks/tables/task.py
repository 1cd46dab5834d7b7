"""What the workflow sees of this task."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from tfcomp.core.errors import InputError
from tfcomp.core.settings import EnsembleSettings, JobSettings
from tfcomp.runs.run import Run
from tfcomp.tasks.tables.settings import TablePredictSettings, TableSettings
from tfcomp.workflow.task import Job, Task

if TYPE_CHECKING:
    from tfcomp.reporting.exhibits import Exhibit
    from tfcomp.tasks.tables.model import TableModel
    from tfcomp.workflow.ensembling import Blender


class Tables(Task[TableSettings, TablePredictSettings, EnsembleSettings]):
    name = "tables"
    train_settings = TableSettings
    predict_settings = TablePredictSettings
    ensemble_settings = EnsembleSettings

    def accepts(self, flags: Mapping[str, object]) -> bool:
        """Labels without images or events are one table."""
        given = {name for name, value in flags.items() if value}
        is_one_table = "labels" in given and given <= TableSettings.names() | JobSettings.names()
        return "tables" in given or "horizon" in given or is_one_table

    def prepare(self, settings: TableSettings) -> Job:
        from tfcomp.tasks.tables import job

        return job.prepare(settings)

    def open(self, run: Run) -> TableModel:
        from tfcomp.tasks.tables.model import TableModel

        return TableModel(run)

    def blender(self, settings: EnsembleSettings) -> Blender:
        from tfcomp.tasks.tables.model import require_same_target
        from tfcomp.workflow.averaging import AverageBlender

        models = [self.open(Run.open(path)) for path in settings.members]
        require_same_target(models)
        metric = models[0].target.metric
        if metric.is_custom and settings.metric != metric.name:  # opening a run runs no code
            raise InputError(
                f"{models[0].run.path} was scored by the function {metric.name}. "
                f"To run that function here, pass --metric={metric.name}."
            )
        return AverageBlender(settings, models, forward=models[0].target.timed)

    def explain(self, run: Run) -> list[Exhibit]:
        from tfcomp.tasks.tables import explaining

        return explaining.explain(run)
