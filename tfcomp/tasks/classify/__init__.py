"""Image classification: one class an image, or any number of tags."""

from typing import TYPE_CHECKING, Any

from tfcomp.core.run import Run
from tfcomp.core.settings import EnsembleSettings, ExportSettings, PredictSettings
from tfcomp.tasks.classify.settings import ClassifySettings as Settings
from tfcomp.tasks.classify.settings import ShardSettings

if TYPE_CHECKING:
    from tfcomp.images.records import Records
    from tfcomp.tasks.classify.prediction import Prediction

__all__ = ["Settings", "ShardSettings", "accepts", "ensemble", "export", "predict", "shard", "train"]


def accepts(flags: dict[str, Any]) -> bool:
    return bool(flags.get("images"))


def shard(settings: ShardSettings) -> "Records":
    from tfcomp.tasks.classify import training

    return training.shard(settings)


def train(settings: Settings) -> Run:
    from tfcomp.tasks.classify import training

    return training.train(settings)


def predict(run: Run, settings: PredictSettings) -> "Prediction":
    from tfcomp.tasks.classify import prediction

    return prediction.predict(run, settings)


def export(run: Run, settings: ExportSettings) -> None:
    from tfcomp.tasks.classify import prediction

    prediction.export(run, settings)


def ensemble(settings: EnsembleSettings) -> Run:
    from tfcomp.tasks.classify import ensembling

    return ensembling.ensemble(settings)
