"""The Python interface. Each function is a command, and takes its flags as keywords.

Bad input raises `InputError`. To see notes and progress bars, set the `tfcomp` logger to INFO.
"""

import dataclasses
from pathlib import Path
from typing import Any, TypeVar

from tfcomp import tasks
from tfcomp.core.errors import InputError
from tfcomp.core.run import Run
from tfcomp.core.settings import EnsembleSettings, ExportSettings, PredictSettings, Settings
from tfcomp.tasks import classify

__all__ = ["InputError", "Run", "ensemble", "export", "predict", "shard", "train"]
S = TypeVar("S", bound=Settings)


def _settings(kind: type[S], flags: dict[str, Any]) -> S:
    if unknown := flags.keys() - {field.name for field in dataclasses.fields(kind)}:
        raise InputError(f"These flags do not apply here: {', '.join(sorted(unknown))}.")
    return kind(**flags)


def train(**flags: Any) -> Run:
    """Cross-validate a model, and predict the test set if there is one. The task follows from the input."""
    task = tasks.for_input(flags)
    return task.train(_settings(task.Settings, flags))


def predict(**flags: Any) -> Any:
    """Predict new data with a run, and write a submission."""
    settings = _settings(PredictSettings, flags)
    run = Run.open(settings.required("run"))
    return tasks.load(run.identity["task"]).predict(run, settings)


def export(**flags: Any) -> None:
    """Write a run as one SavedModel."""
    settings = _settings(ExportSettings, flags)
    run = Run.open(settings.required("run"))
    tasks.load(run.identity["task"]).export(run, settings)


def ensemble(**flags: Any) -> Run:
    """Combine runs, or other tools' out-of-fold predictions, into a new run."""
    settings = _settings(EnsembleSettings, flags)
    runs = [Run.open(member) for member in settings.members if member.is_dir()]
    return tasks.load(runs[0].identity["task"] if runs else "classify").ensemble(settings)


def shard(**flags: Any) -> Path:
    """Write images and labels to TFRecords, ahead of training."""
    return classify.shard(_settings(classify.ShardSettings, flags)).folder
