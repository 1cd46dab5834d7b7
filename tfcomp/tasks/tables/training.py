"""The training job, from a folder of tables to a finished run."""

import logging
from dataclasses import replace

import numpy as np

from tfcomp.core import files
from tfcomp.core.board import Board
from tfcomp.core.budget import Budget
from tfcomp.core.run import Run
from tfcomp.tasks.tables.data import read_inputs
from tfcomp.tasks.tables.rows import TrainingRows
from tfcomp.tasks.tables.schema import MAIN
from tfcomp.tasks.tables.settings import TableSettings

log = logging.getLogger(__name__)


def train(settings: TableSettings, budget: Budget) -> Run:
    run, inputs = Run(settings.required("run")), read_inputs(settings)
    time_column = inputs.schema.tables[MAIN].time
    settings = replace(
        settings,
        target=inputs.target.name,
        time_column=time_column,
        problem=inputs.target.problem,
        time_limit=settings.time_limit or inputs.time_budget,  # type: ignore[arg-type]
        model_seed=settings.seed if settings.model_seed is None else settings.model_seed,
    )
    budget.limit = settings.time_limit or np.inf
    data = TrainingRows(settings, inputs)
    settings, missing = run.resume(settings, data.fingerprints)
    if run.finished and not missing:
        return run
    log.info(
        "%s\n%d rows; %s is %s. To change the schema, edit a copy of the run's schema.json and pass it as --schema.",
        inputs.schema,
        len(data.y),
        inputs.target.name,
        inputs.target.problem,
    )
    from tfcomp.tasks.tables.fitting import Job  # LightGBM is slow to load

    earlier_seconds = run.fold_seconds()
    with run.claim("tables", settings, data.fingerprints):
        files.remove(run.path / "metrics.json")  # from when it had fewer folds
        files.write_json(run.path / "schema.json", inputs.schema.as_json())
        metrics = Job(run, settings, data, budget).work(missing)
        Board.summary(run, metrics)
        run.finish(metrics, earlier_seconds + budget.spent)
    return run
