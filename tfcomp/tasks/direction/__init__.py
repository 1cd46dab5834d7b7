"""The direction that a particle came from, given the pulses of light that a detector saw."""

from typing import TYPE_CHECKING, Any

from tfcomp.core.budget import Budget
from tfcomp.core.exhibits import Exhibit
from tfcomp.core.run import Run
from tfcomp.core.settings import EnsembleSettings, ExportSettings, PredictSettings
from tfcomp.tasks.direction.settings import DirectionSettings as Settings

if TYPE_CHECKING:
    from tfcomp.tasks.direction.prediction import Prediction

__all__ = ["Settings", "accepts", "ensemble", "explain", "export", "predict", "train"]


def accepts(flags: dict[str, Any]) -> bool:
    return bool(flags.get("events"))


def train(settings: Settings, budget: Budget) -> Run:
    from tfcomp.tasks.direction import training

    return training.train(settings, budget)


def predict(run: Run, settings: PredictSettings) -> "Prediction":
    from tfcomp.tasks.direction import prediction

    return prediction.predict(run, settings)


def export(run: Run, settings: ExportSettings) -> None:
    from tfcomp.tasks.direction import prediction

    prediction.export(run, settings)


def ensemble(settings: EnsembleSettings) -> Run:
    from tfcomp.tasks.direction import ensembling

    return ensembling.ensemble(settings)


def explain(run: Run) -> list[Exhibit]:
    from tfcomp.tasks.direction import explaining

    return explaining.explain(run)
