"""The Python interface. Each function is a command, and takes its flags as keywords.

Bad input raises `InputError`. To see notes and progress bars, set the `tfcomp` logger to INFO.
"""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from tfcomp import tasks
from tfcomp.core import findings, outputs
from tfcomp.core.budget import Budget
from tfcomp.core.errors import InputError, plain_errors
from tfcomp.core.options import Settings
from tfcomp.core.run import Run
from tfcomp.core.settings import EnsembleSettings, ExportSettings, JobSettings, PredictSettings, ReportSettings
from tfcomp.inputs import frames
from tfcomp.tasks import classify, segment
from tfcomp.workflow.members import is_run

__all__ = ["InputError", "Run", "check", "ensemble", "export", "predict", "report", "shard", "sweep", "train"]
_JOB_FLAGS = {field.name for field in dataclasses.fields(JobSettings)}
P = ParamSpec("P")
S = TypeVar("S", bound=Settings)
T = TypeVar("T")


def _command(function: Callable[P, T]) -> Callable[P, T]:
    """What every command does around its work: it takes DataFrames, and explains a lack of disk or memory."""

    @functools.wraps(function)
    def command(*arguments: P.args, **flags: P.kwargs) -> T:
        with plain_errors(), frames.as_files(flags) as saved:
            return function(*arguments, **saved)  # type: ignore[arg-type]

    return command


def _settings(kind: type[S], flags: dict[str, Any]) -> S:
    if unknown := flags.keys() - {field.name for field in dataclasses.fields(kind)}:
        raise InputError(f"These flags do not apply here: {', '.join(sorted(unknown))}.")
    return kind(**flags)


@_command
def train(**flags: Any) -> Run:
    """Cross-validate a model, and predict the test set if there is one. The task follows from the input."""
    if flags.get("sweep") or flags.get("vary"):
        raise InputError("Several runs come from `api.sweep`, which takes the same flags.")
    if flags.get("cluster"):
        return sweep(**flags)[0]
    task = tasks.for_input(flags)
    settings = _settings(task.Settings, {name: value for name, value in flags.items() if name not in _JOB_FLAGS})
    Run(settings.required("run")).check_free(shared=not settings.finish)
    settings.check_inputs()
    return task.train(settings, Budget(settings.time_limit))


@_command
def check(**flags: Any) -> str:
    """Show how the input of `train` is read, what is left out, and the plan. Nothing is trained or written."""
    task = tasks.for_input(flags)
    settings = _settings(task.Settings, {name: value for name, value in flags.items() if name not in _JOB_FLAGS})
    settings.check_inputs()
    return findings.as_text(task.check(settings), details=True)


@_command
def sweep(**flags: Any) -> list[Run]:
    """One run for each flagfile in `sweep` and each combination in `vary`, here or on a `cluster`."""
    from tfcomp import sweeps

    jobs = _settings(JobSettings, {name: flags.pop(name) for name in _JOB_FLAGS & flags.keys()})
    variants = sweeps.variants(flags, jobs)
    return sweeps.train_all([_settings(tasks.for_input(one).Settings, one) for one in variants], jobs.cluster)


@_command
def report(**flags: Any) -> str:
    """A leaderboard of runs as text, and a page that explains them."""
    from tfcomp import reporting

    return reporting.report(_settings(ReportSettings, flags), lambda run: tasks.load(run.identity["task"]).explain(run))


@_command
def predict(**flags: Any) -> Any:
    """Predict new data with a run, and write a submission."""
    settings = _settings(PredictSettings, flags)
    run = Run.open(settings.required("run"))
    prediction = tasks.load(run.identity["task"]).predict(run, settings)
    outputs.remember(filter(None, (settings.output, settings.probabilities)))
    return prediction


@_command
def export(**flags: Any) -> None:
    """Write a run as one SavedModel."""
    settings = _settings(ExportSettings, flags)
    run = Run.open(settings.required("run"))
    tasks.load(run.identity["task"]).export(run, settings)


@_command
def ensemble(**flags: Any) -> Run:
    """Combine runs, or other tools' out-of-fold predictions, into a new run."""
    settings = _settings(EnsembleSettings, flags)
    if len(set(settings.members)) < max(2, len(settings.members)):
        raise InputError("--members needs two or more different runs or CSVs, with commas between.")
    Run(settings.required("run")).check_free()
    settings.check_inputs()
    kinds = {Run.open(member).identity["task"] if is_run(member) else "classify" for member in settings.members}
    if len(kinds) > 1:
        raise InputError(f"The members are of different tasks: {', '.join(sorted(kinds))}. A CSV counts as classify.")
    return tasks.load(kinds.pop()).ensemble(settings)


@_command
def shard(**flags: Any) -> Path:
    """Write images and labels to TFRecords, ahead of training."""
    task: Any = segment if segment.accepts(flags) else classify
    return task.shard(_settings(task.ShardSettings, flags))
