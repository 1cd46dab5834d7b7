"""A table run as a model: a feature plan with a bag of LightGBM models, or weighted members."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tfcomp.core import files
from tfcomp.core.metrics import summarise
from tfcomp.core.run import Run
from tfcomp.inputs.table import Table
from tfcomp.tasks.tables.builder import Builder
from tfcomp.tasks.tables.data import read_sides
from tfcomp.tasks.tables.database import typed_rows
from tfcomp.tasks.tables.features import Feature
from tfcomp.tasks.tables.schema import read_schema
from tfcomp.tasks.tables.target import Target
from tfcomp.tasks.tables.timeline import assemble


class Model:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.description = files.read_json(run.path / "model.json")
        self.target = Target(**self.description["target"])
        self.members = [(Model(Run(run.path / m["folder"])), m["weight"]) for m in self.description.get("members", [])]

    @cached_property
    def home(self) -> Path:
        """A trained model's folder, checked: a model that is lost would change the mean without a word."""
        home = self.run.path / "model"
        for name, checksum in self.description["crc32c"].items():
            if files.checksum(home / name) != checksum:
                raise files.damaged(home / name)
        return home

    def features(self, tables: Path, rows: Table, dates: str = "auto") -> tuple[list[Feature], np.ndarray]:
        """A trained model's features of some rows, `(rows, features)`, in the order that its LightGBM models take."""
        home, dates = self.home, self.description["dates"] if dates == "auto" else dates
        schema, plan = read_schema(home / "schema.json"), files.read_json(home / "plan.json")
        typed, history = typed_rows(rows, schema, dates), pl.read_parquet(home / "history.parquet", glob=False)
        builder = Builder(*assemble(schema, read_sides(tables, schema, dates), history, typed))
        return builder.matrix(list(map(Feature.from_json, plan["features"])))

    def predict(self, tables: Path, rows: Table, dates: str) -> np.ndarray:
        if self.members:
            return np.sum([weight * member.predict(tables, rows, dates) for member, weight in self.members], axis=0)
        _, x = self.features(tables, rows, dates)
        import lightgbm

        from tfcomp.tasks.tables import boosting

        paths = [self.home / name for name in self.description["crc32c"] if name.startswith("lightgbm_")]
        return boosting.predict([lightgbm.Booster(model_file=path) for path in paths], x)


def record(run: Run, target: Target, rows: dict[str, np.ndarray]) -> dict[str, Any]:
    """Write the held-out rows with their predictions. Returns what `metrics.json` says of them."""
    order = np.argsort(rows["id"])
    rows = {name: values[order] for name, values in rows.items()}
    files.write_arrays(run.path / "rows.npz", rows)
    y, predictions, folds = rows["y"], rows["predictions"], rows["fold"]
    run.write_frame("oof.parquet", {"id": rows["id"], "fold": folds}, target.outputs, predictions)
    return summarise(run, target.metric, rows["id"], target.row_scores(y, predictions, folds), folds, rows["id"], y) | {
        "baseline": float(target.row_scores(y, rows["prior"], folds).mean()),
        "scores": target.other_scores(y, predictions),
    }
