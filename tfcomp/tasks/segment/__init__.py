"""Defect segmentation: a gate, a U-Net, and a rule for each class."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfcomp.core.budget import Budget
from tfcomp.core.exhibits import Exhibit
from tfcomp.core.run import Run
from tfcomp.core.settings import EnsembleSettings, ExportSettings, PredictSettings
from tfcomp.tasks.segment.mask_table import has_runs
from tfcomp.tasks.segment.settings import SegmentSettings as Settings
from tfcomp.tasks.segment.settings import ShardSettings

if TYPE_CHECKING:
    from tfcomp.tasks.segment.prediction import Prediction

__all__ = ["Settings", "ShardSettings", "accepts", "ensemble", "explain", "export", "predict", "shard", "train"]


def accepts(flags: dict[str, Any]) -> bool:
    labels = flags.get("labels")
    return bool(flags.get("masks") or (flags.get("images") and labels and has_runs(Path(labels).expanduser())))


def shard(settings: ShardSettings) -> Path:
    from tfcomp.tasks.segment import training

    return training.shard(settings)


def train(settings: Settings, budget: Budget) -> Run:
    from tfcomp.tasks.segment import training

    return training.train(settings, budget)


def predict(run: Run, settings: PredictSettings) -> "Prediction":
    from tfcomp.tasks.segment import prediction

    return prediction.predict(run, settings)


def export(run: Run, settings: ExportSettings) -> None:
    from tfcomp.tasks.segment import prediction

    prediction.export(run, settings)


def ensemble(settings: EnsembleSettings) -> Run:
    from tfcomp.tasks.segment import ensembling

    return ensembling.ensemble(settings)


def explain(run: Run) -> list[Exhibit]:
    from tfcomp.tasks.segment import explaining

    return explaining.explain(run)
