"""The training job, from a folder of tables to a finished run."""

from dataclasses import replace

import numpy as np

from tfcomp.core import files
from tfcomp.core.options import Seconds
from tfcomp.inputs import findings
from tfcomp.inputs.findings import Finding
from tfcomp.runs.board import Board
from tfcomp.runs.run import Run
from tfcomp.tasks.tables import checking, label_delay
from tfcomp.tasks.tables.data import Inputs, read_inputs
from tfcomp.tasks.tables.rows import TrainingRows
from tfcomp.tasks.tables.schema import MAIN
from tfcomp.tasks.tables.settings import TableSettings
from tfcomp.workflow.planning import Budget


def prepare(settings: TableSettings) -> tuple[TableSettings, TrainingRows, list[Finding]]:
    """Read the input and ask what it leaves open. Returns the settings as they are resolved."""
    inputs = read_inputs(settings)
    settings = replace(
        settings,
        target=inputs.target.name,
        time_column=inputs.schema.tables[MAIN].time,
        problem=inputs.target.problem,
        label_delay=_label_delay(settings, inputs),
        time_limit=settings.time_limit or inputs.time_budget,  # type: ignore[arg-type]
        model_seed=settings.seed if settings.model_seed is None else settings.model_seed,
    )
    data = TrainingRows(settings, inputs)
    return settings, data, checking.describe(settings, inputs, data)


def _label_delay(settings: TableSettings, inputs: Inputs) -> Seconds:
    if settings.label_delay is not None:
        return settings.label_delay
    target, main = inputs.target, inputs.schema.tables[MAIN]
    time = main.time or ""
    counted = main.formats[time].spelling == "count"
    if not counted and (named := label_delay.in_name(target.name)):
        return named
    if settings.labels:  # the KDD Cup's rules say that labels are known at once
        label_delay.ask_if_labels_overlap(
            settings.labels, target.name, inputs.rows, time, inputs.y, bool(target.classes), counted
        )
    return Seconds(0)


def check(settings: TableSettings) -> list[Finding]:
    return prepare(settings)[2]


def train(settings: TableSettings, budget: Budget) -> Run:
    run = Run(settings.required("run"))
    settings, data, found = prepare(settings)
    budget.limit = settings.time_limit or np.inf
    settings, missing = run.resume(settings, data.fingerprints)
    if run.finished and not missing:
        return run
    findings.show(found)
    from tfcomp.tasks.tables.fitting import Job  # LightGBM is slow to load

    earlier_seconds = run.fold_seconds()
    with run.claim("tables", settings, data.fingerprints):
        files.remove(run.path / "metrics.json")  # from when it had fewer folds
        files.write_json(run.path / "schema.json", data.database.schema.as_json())
        findings.save(run.path, found)
        metrics = Job(run, settings, data, budget).work(missing)
        Board.summary(run, metrics)
        run.finish(metrics, earlier_seconds + budget.spent)
    return run
