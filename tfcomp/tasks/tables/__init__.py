"""AutoML on temporal relational tables, with Polars and LightGBM. It never loads TensorFlow."""

from typing import Any

from tfcomp.tasks import functions
from tfcomp.tasks.tables.settings import TableSettings as Settings

__all__ = ["Settings", "accepts", "check", "ensemble", "explain", "export", "predict", "train"]


def accepts(flags: dict[str, Any]) -> bool:
    return bool(flags.get("tables"))


check, train, predict, export, ensemble, explain = functions(__name__)
