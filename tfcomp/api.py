"""The Python interface. Each function is a command, and takes its flags as keywords.

Bad input raises `InputError`. To see notes and progress bars, set the `tfcomp` logger to INFO.
"""

import functools
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from tfcomp import tasks
from tfcomp.core.errors import InputError, plain_errors
from tfcomp.core.options import Settings
from tfcomp.core.settings import (
    EnsembleSettings,
    ExportSettings,
    JobSettings,
    ReportSettings,
    TrainSettings,
)
from tfcomp.images.settings import RecordsSettings
from tfcomp.inputs import findings, frames
from tfcomp.nets.backbones import own
from tfcomp.runs.run import Run
from tfcomp.tasks import TASKS
from tfcomp.workflow import ensembling, members, training, using
from tfcomp.workflow.task import AnyTask

__all__ = [
    "InputError",
    "LoadedRun",
    "Run",
    "check",
    "distil",
    "ensemble",
    "export",
    "load",
    "predict",
    "records",
    "report",
    "shard",
    "sweep",
    "train",
]


def _command[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Every command takes DataFrames for tables, and explains a lack of disk or memory."""

    @functools.wraps(function)
    def command(*arguments: P.args, **flags: P.kwargs) -> T:
        with plain_errors(), frames.as_files(flags) as saved:
            if callable(saved.get("backbone")):  # a keras.Model, or a function that makes one
                saved["backbone"] = own.saved(saved["backbone"])
            return function(*arguments, **saved)  # type: ignore[arg-type]

    return command


def _settings[S: Settings](
    kind: type[S], flags: Mapping[str, Any], others: Iterable[type[Settings]] = ()
) -> S:
    """Flags that only the `others` have are refused, unless they are at their defaults."""
    foreign = flags.keys() - kind.names()
    for other in others:
        foreign -= {
            name for name in foreign & other.names() if not other(**{name: flags[name]}).given()
        }
    if foreign:
        listed = ", ".join(f"--{name}" for name in sorted(foreign))
        raise InputError(f"These flags do not apply here: {listed}.")
    return kind(**{name: flags[name] for name in flags.keys() & kind.names()})


def _training(flags: Mapping[str, Any]) -> tuple[AnyTask, TrainSettings]:
    task = tasks.for_input(flags)
    own = {name: value for name, value in flags.items() if name not in JobSettings.names()}
    return task, _settings(task.train_settings, own)


def _run(flags: Mapping[str, Any]) -> tuple[AnyTask, Run]:
    run = Run.open(ExportSettings(run=flags.get("run")).required("run"))
    return tasks.named(run.identity["task"]), run


@_command
def check(**flags: Any) -> str:
    """Show how `train` would read its input, what it would leave out, and its plan."""
    return findings.as_text(training.check(*_training(flags)), details=True)


@_command
def train(**flags: Any) -> Run:
    """Cross-validate a model, and predict the test set if there is one."""
    if flags.get("sweep") or flags.get("vary"):
        raise InputError("Several runs come from `api.sweep`, which takes the same flags.")
    if flags.get("cluster"):
        return sweep(**flags)[0]
    return training.train(*_training(flags))


@_command
def sweep(**flags: Any) -> list[Run]:
    """One run for each flagfile in `sweep` and each combination in `vary`."""
    from tfcomp import sweeps

    jobs = JobSettings(**{name: flags.pop(name) for name in JobSettings.names() & flags.keys()})
    runs = [_training(variant)[1] for variant in sweeps.variants(flags, jobs)]
    return sweeps.train_all(runs, jobs.cluster)


@_command
def ensemble(**flags: Any) -> Run:
    """Combine runs, or other tools' out-of-fold predictions, into a new run."""
    paths = EnsembleSettings(members=flags.get("members", ())).members
    if len(set(paths)) < max(2, len(paths)):
        raise InputError("--members needs two or more different runs or tables, with commas.")
    for_tables = next(task.name for task in TASKS if task.blends_tables)
    names = {
        Run.open(path).identity["task"] if members.is_run(path) else for_tables for path in paths
    }
    if len(names) > 1:
        EnsembleSettings(members=paths).check_inputs()  # a mistyped run would pass for a table
        raise InputError(
            f"The members are of different tasks: {', '.join(sorted(names))}. "
            f"A table of predictions counts as {for_tables}."
        )
    task = tasks.named(names.pop())
    others = [other.ensemble_settings for other in TASKS]
    return ensembling.ensemble(task, _settings(task.ensemble_settings, flags, others))


@_command
def predict(**flags: Any) -> Any:
    """Predict new data with a run. What it returns depends on the task."""
    return load(run=flags.get("run")).predict(**flags)


class LoadedRun:
    """A run that keeps its networks or trees from one prediction to the next."""

    def __init__(self, task: AnyTask, run: Run) -> None:
        self.run = run
        self._task = task
        self._model = task.open(run)

    @_command
    def predict(self, **flags: Any) -> Any:
        """As `api.predict`, without its `run`."""
        others = [other.predict_settings for other in TASKS]
        settings = _settings(self._task.predict_settings, flags | {"run": self.run.path}, others)
        return using.predict(self._model, settings)


def load(run: Path | str | None) -> LoadedRun:
    """Open a run for many predictions. The first one loads its networks."""
    with plain_errors():
        return LoadedRun(*_run({"run": run}))


@_command
def distil(**flags: Any) -> Run:
    """Train one small network on the answers of `teacher`, a finished run of images."""
    if not flags.get("teacher"):
        raise InputError("--teacher is needed: the run or ensemble to learn from.")
    return train(**flags)


@_command
def export(**flags: Any) -> None:
    """Write a run's model for serving."""
    task, run = _run(flags)
    using.export(task.open(run), _settings(ExportSettings, flags))


@_command
def report(**flags: Any) -> str:
    """A leaderboard of runs as text, and a page that explains them."""
    from tfcomp.reporting import command

    settings = _settings(ReportSettings, flags)
    return command.report(settings, lambda run: tasks.named(run.identity["task"]).explain(run))


@_command
def shard(**flags: Any) -> Path:
    """Write images to TFRecords, ahead of training."""
    task = tasks.for_input(flags)
    if task.shard_settings is None:
        raise InputError("This input is read as it is, and needs no records.")
    return task.shard(_settings(task.shard_settings, flags))


@_command
def records(**flags: Any) -> str:
    """List the sets of TFRecords in a folder, and delete those that have not been used lately."""
    from tfcomp.images import housekeeping

    settings = _settings(RecordsSettings, flags)
    return housekeeping.list_and_prune(settings.records, settings.prune)
