"""A finished run as a model. It was trained itself, or it is an ensemble of members."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Protocol, Self

import numpy as np

from tfcomp.core import files
from tfcomp.core.errors import InputError
from tfcomp.core.settings import ExportSettings, PredictSettings
from tfcomp.runs.run import Run


class Prediction[Predict: PredictSettings](Protocol):
    """What `api.predict` returns. Each task has its own attributes."""

    def __len__(self) -> int:
        """The number of rows that were predicted."""

    def write(self, settings: Predict) -> None:
        """Write the outputs that the settings name."""


class Model[Predict: PredictSettings](ABC):
    # Patterns of the task's own files that prediction does not need. An ensemble leaves them out.
    training_only: ClassVar[tuple[str, ...]] = ()

    def __init__(self, run: Run) -> None:
        self.run = run
        self.description = files.read_json(run.path / "model.json")

    @property
    def folds(self) -> list[int]:
        return self.description["folds"]

    @property
    def is_ensemble(self) -> bool:
        return "members" in self.description

    @cached_property
    def members(self) -> list[Self]:
        entries = self.description.get("members", [])
        if tables := [entry["name"] for entry in entries if entry["folder"] is None]:
            raise InputError(
                f"{self.run.path} holds the predictions of {', '.join(tables)}, and no model for "
                "them, so it cannot take new data. Its submission.csv comes from their test files."
            )
        return [type(self)(Run(self.run.path / entry["folder"])) for entry in entries]

    def trained_models(self) -> Iterator[Self]:
        """This model if it was trained, or else its members' at any depth."""
        if not self.members:
            yield self
        for member in self.members:
            yield from member.trained_models()

    @abstractmethod
    def test_ids(self) -> np.ndarray | None:
        """Of the test rows whose predictions the run holds, if it does."""

    @abstractmethod
    def predict(self, settings: Predict) -> Prediction[Predict]:
        """Read and check the new data, and only then load the networks. Nothing is written."""

    @abstractmethod
    def export(self, folder: Path, settings: ExportSettings) -> str:
        """Write the model to a folder that does not exist yet. Returns what it is, for the log."""
