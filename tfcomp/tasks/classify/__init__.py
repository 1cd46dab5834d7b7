"""Image classification: one class an image, or any number of tags."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfcomp.core.budget import Budget
from tfcomp.core.exhibits import Exhibit
from tfcomp.core.run import Run
from tfcomp.core.settings import EnsembleSettings, ExportSettings, PredictSettings
from tfcomp.tasks.classify.settings import ClassifySettings as Settings
from tfcomp.tasks.classify.settings import ShardSettings

if TYPE_CHECKING:
    from tfcomp.tasks.classify.prediction import Prediction

__all__ = ["Settings", "ShardSettings", "accepts", "ensemble", "explain", "export", "predict", "shard", "train"]


def accepts(flags: dict[str, Any]) -> bool:
    return bool(flags.get("images"))


def shard(settings: ShardSettings) -> Path:
    from tfcomp.tasks.classify import training

    return training.shard(settings)


def train(settings: Settings, budget: Budget) -> Run:
    from tfcomp.tasks.classify import training

    return training.train(settings, budget)


def predict(run: Run, settings: PredictSettings) -> "Prediction":
    from tfcomp.tasks.classify import prediction

    return prediction.predict(run, settings)


def export(run: Run, settings: ExportSettings) -> None:
    from tfcomp.tasks.classify import prediction

    prediction.export(run, settings)


def ensemble(settings: EnsembleSettings) -> Run:
    from tfcomp.tasks.classify import ensembling

    return ensembling.ensemble(settings)


def explain(run: Run) -> list[Exhibit]:
    from tfcomp.tasks.classify import explaining

    return explaining.explain(run)
