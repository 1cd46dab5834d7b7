"""A table run as a model: a feature plan with a bag of LightGBM models, or weighted members."""

import logging
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tfcomp.core import files
from tfcomp.inputs.table import Table
from tfcomp.runs.run import Run
from tfcomp.scoring.classification import summarise
from tfcomp.tasks.tables import keys
from tfcomp.tasks.tables.builder import Builder
from tfcomp.tasks.tables.data import read_sides
from tfcomp.tasks.tables.database import typed_rows
from tfcomp.tasks.tables.features import Feature
from tfcomp.tasks.tables.schema import MAIN, read_schema
from tfcomp.tasks.tables.target import Target
from tfcomp.tasks.tables.timeline import assemble

log = logging.getLogger(__name__)


class Model:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.description = files.read_json(run.path / "model.json")
        target = self.description["target"]
        # Runs from before --positive_class score the class that sorts last.
        last = target["classes"][1] if target["problem"] == "binary" else ""
        self.target = Target(**{"positive": last} | target)
        self.members = [
            (Model(Run(run.path / m["folder"])), m["weight"])
            for m in self.description.get("members", [])
        ]

    @cached_property
    def home(self) -> Path:
        """A trained model's folder, checked: a model that is lost would change the mean without a word."""
        home = self.run.path / "model"
        for name, checksum in self.description["crc32c"].items():
            if files.checksum(home / name) != checksum:
                raise files.damaged(home / name)
        return home

    @cached_property
    def plan(self) -> list[Feature]:
        return list(map(Feature.from_json, files.read_json(self.home / "plan.json")["features"]))

    def as_trained(self, flag: str, given: str) -> str:
        """--dates or --decimal_mark, which hold from training unless they are given again."""
        if given == "auto" and self.members:
            return self.members[0][0].as_trained(flag, given)
        return self.description.get(flag, "auto") if given == "auto" else given

    def features(
        self, tables: Path, rows: Table, dates: str = "auto", decimal_mark: str = "auto"
    ) -> tuple[list[Feature], np.ndarray]:
        """A trained model's features of some rows, `(rows, features)`, in the order that its LightGBM models take."""
        dates = self.as_trained("dates", dates)
        schema = read_schema(self.home / "schema.json")
        frames = {
            keys.ROWS: typed_rows(rows, schema, dates),
            MAIN: pl.read_parquet(self.home / "history.parquet", glob=False),
            **read_sides(tables, schema, dates, self.as_trained("decimal_mark", decimal_mark)),
        }
        frames = keys.with_zeros(schema, frames)
        history, typed = frames.pop(MAIN), frames.pop(keys.ROWS)
        matches = keys.match_rates(schema, frames | {MAIN: typed})
        for line in keys.drops(self.description.get("key_matches", {}), matches):
            log.warning("%s Are the ids spelt as they were, and the tables up to date?", line)
        return Builder(*assemble(schema, frames, history, typed)).matrix(self.plan)

    def predict(
        self, tables: Path, rows: Table, dates: str, decimal_mark: str = "auto"
    ) -> np.ndarray:
        if self.members:
            parts = [
                weight * member.predict(tables, rows, dates, decimal_mark)
                for member, weight in self.members
            ]
            return np.sum(parts, axis=0)
        _, x = self.features(tables, rows, dates, decimal_mark)
        import lightgbm

        from tfcomp.tasks.tables import boosting

        paths = [
            self.home / name for name in self.description["crc32c"] if name.startswith("lightgbm_")
        ]
        return boosting.predict([lightgbm.Booster(model_file=path) for path in paths], x)


def record(run: Run, target: Target, rows: dict[str, np.ndarray]) -> dict[str, Any]:
    """Write the held-out rows with their predictions. Returns what `metrics.json` says of them."""
    order = np.argsort(rows["id"])
    rows = {name: values[order] for name, values in rows.items()}
    files.write_arrays(run.path / "rows.npz", rows)
    y, predictions, folds = rows["y"], rows["predictions"], rows["fold"]
    run.write_frame("oof.parquet", {"id": rows["id"], "fold": folds}, target.outputs, predictions)
    return summarise(
        run,
        target.metric,
        rows["id"],
        target.row_scores(y, predictions, folds),
        folds,
        rows["id"],
        y,
    ) | {
        "baseline": float(target.row_scores(y, rows["prior"], folds).mean()),
        "scores": target.other_scores(y, predictions),
    }
