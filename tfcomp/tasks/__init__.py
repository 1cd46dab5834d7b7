"""The tasks, behind one protocol. A new task is one package and one entry in `TASKS`."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol, cast

from tfcomp.core.budget import Budget
from tfcomp.core.errors import InputError
from tfcomp.core.exhibits import Exhibit
from tfcomp.core.findings import Finding
from tfcomp.core.run import Run
from tfcomp.core.settings import EnsembleSettings, ExportSettings, PredictSettings, TrainSettings

TASKS = ("tables", "direction", "segment", "classify")  # the first that accepts an input gets it


class Task(Protocol):
    """A package under `tfcomp.tasks`. Importing it must be quick: it leaves TensorFlow to its functions."""

    Settings: type[TrainSettings]

    def accepts(self, flags: dict[str, Any]) -> bool:
        """Whether the flags given to `train` describe this task's input."""

    def check(self, settings: Any) -> list[Finding]:
        """How the input is read, and what `train` would do with it. Nothing is written."""

    def train(self, settings: Any, budget: Budget) -> Run: ...

    def predict(self, run: Run, settings: PredictSettings) -> Any: ...

    def export(self, run: Run, settings: ExportSettings) -> None: ...

    def ensemble(self, settings: EnsembleSettings) -> Run: ...

    def explain(self, run: Run) -> list[Exhibit]:
        """What a report shows of one run."""


def deferred(package: str, module: str, name: str) -> Callable[..., Any]:
    """A task's function, whose module is imported only when it is called."""
    return lambda *arguments: getattr(importlib.import_module(f"{package}.{module}"), name)(*arguments)


def functions(package: str) -> list[Callable[..., Any]]:
    """`check`, `train`, `predict`, `export`, `ensemble` and `explain`, from the modules that every task has them in."""
    modules = ("training", "training", "prediction", "prediction", "ensembling", "explaining")
    return list(
        map(partial(deferred, package), modules, ("check", "train", "predict", "export", "ensemble", "explain"))
    )


def load(name: str) -> Task:
    if name not in TASKS:
        raise InputError(f"This tfcomp has no task {name!r}. Upgrade it to use that run.")
    return cast(Task, importlib.import_module(f"{__name__}.{name}"))


def for_input(flags: dict[str, Any]) -> Task:
    for task in map(load, TASKS):
        if task.accepts(flags):
            return task
    raise InputError("There is nothing to train on. Pass --images=DIR, --events=DIR or --tables=DIR.")
