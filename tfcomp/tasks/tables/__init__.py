"""AutoML on temporal relational tables, with Polars and LightGBM. It never loads TensorFlow."""

from typing import Any

from tfcomp.tasks import deferred
from tfcomp.tasks.tables.settings import TableSettings as Settings

__all__ = ["Settings", "accepts", "ensemble", "explain", "export", "predict", "train"]


def accepts(flags: dict[str, Any]) -> bool:
    return bool(flags.get("tables"))


train = deferred(__name__, "training", "train")
predict = deferred(__name__, "prediction", "predict")
export = deferred(__name__, "prediction", "export")
ensemble = deferred(__name__, "ensembling", "ensemble")
explain = deferred(__name__, "explaining", "explain")
