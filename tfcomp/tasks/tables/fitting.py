"""Spending the budget: features, the folds, and the final bag."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from tfcomp.core import files
from tfcomp.inputs.writing import write_table
from tfcomp.runs.run import Run
from tfcomp.tasks.tables import selection, submission
from tfcomp.tasks.tables.boosting import Learner
from tfcomp.tasks.tables.builder import Builder
from tfcomp.tasks.tables.data import spare_bytes
from tfcomp.tasks.tables.features import Feature
from tfcomp.tasks.tables.model import record
from tfcomp.tasks.tables.rows import TrainingRows
from tfcomp.tasks.tables.selection import Plan
from tfcomp.tasks.tables.settings import TableSettings
from tfcomp.workflow.planning import Budget

_MOST_ROWS = 4_000_000  # the latest are learnt from; all are history
_FOLD_MODELS = 5
log = logging.getLogger(__name__)


class Job:
    """Features and recipes are chosen twice: before the first fold, for honest scores, and on all rows, for use."""

    def __init__(
        self, run: Run, settings: TableSettings, data: TrainingRows, budget: Budget
    ) -> None:
        self.run, self.settings, self.data, self.budget = run, settings, data, budget
        self.spent: defaultdict[str, float] = defaultdict(float)

    @property
    def left(self) -> float:
        """Seconds, without those for scoring and writing."""
        return self.budget.left - 0.5 - 4e-6 * len(self.data.labels.values)

    @contextmanager
    def _clocked(self, name: str) -> Iterator[None]:
        started = self.budget.spent
        yield
        self.spent[name] += self.budget.spent - started

    def _limits(self) -> tuple[selection.Limits, np.ndarray]:
        """What fits in memory, and the rows to learn from."""
        longest = max(map(len, self.data.database.frames.values()))
        spare = max(
            spare_bytes(self.settings.memory_limit)
            - 200 * longest
            - 100 * len(self.data.labels.values),
            5e7,
        )
        cells = spare / 8  # floats, their bins, and a model's copy of those
        count = int(
            min(len(self.data.y), _MOST_ROWS, max(cells / 20 - len(self.data.test_places), 10_000))
        )
        features = int(
            np.clip(cells / (count + len(self.data.test_places)), 5, self.settings.max_features)
        )
        sample = int(np.clip(min(500 * self.left, cells / 1000), 5000, 200_000))
        candidates = int(np.clip(min(cells / 2, 2e6 * self.left) / min(sample, count), 50, 2000))
        return selection.Limits(features, candidates, sample), np.linspace(
            max(0, len(self.data.y) - _MOST_ROWS), len(self.data.y) - 1, count
        ).round().astype(int)

    def _plan(self, name: str, rows: np.ndarray, limits: selection.Limits, share: float) -> Plan:
        path, settings = self.run.path / name, self.settings
        if not path.exists():
            with self._clocked("choosing features and tuning"):
                log.info("Choosing features on %d rows.", len(rows))
                plan = selection.choose(
                    self.data.database,
                    self.data.labels,
                    rows,
                    self.data.target,
                    settings.look_ahead,
                    limits,
                    settings.model_seed or 0,
                    share * self.left,
                )
            files.write_json(path, plan.as_json())
        return Plan.from_json(files.read_json(path))

    def _learner(self, plan: Plan, rows: np.ndarray, share: float) -> tuple[list[Feature], Learner]:
        with self._clocked("building features"):
            stop = self.left * (1 - share) if self.settings.time_limit else -np.inf
            builder = Builder(
                self.data.database, self.data.labels, np.append(rows, self.data.test_places)
            )
            features, x = builder.matrix(plan.features, lambda: self.left > stop)
            return features, Learner(
                features, x, self.data.y[rows], self.data.target, self.settings.model_seed or 0
            )

    def work(self, missing: list[int]) -> dict[str, Any]:
        run, timeline, most = self.run, self.data.timeline, self.settings.max_models
        self.spent["reading"] = self.budget.spent
        limits, rows = self._limits()
        plan = self._plan(
            "validation_plan.json", timeline.training_rows(0)[-_MOST_ROWS:], limits, 0.25
        )
        features, learner = self._learner(plan, rows, 0.35)
        folds, allowed = timeline.folds[rows], 0.3 * self.left
        deadline = self.budget.spent + allowed

        def fit_fold(fold: int) -> dict[str, Any] | None:
            train, held_out = (
                np.flatnonzero(rows < len(timeline.training_rows(fold))),
                np.flatnonzero(folds == fold),
            )
            seconds = (deadline - self.budget.spent) / (missing.index(fold) + 1)
            if run.done_folds() and (seconds <= 0 or len(train) < len(held_out) / 10):
                return None
            return {
                "rows": rows[held_out],
                "predictions": learner.bag(
                    train, plan.recipes, min(most, _FOLD_MODELS), seconds, held_out
                )[1],
            }

        with self._clocked("validating"):
            run.cross_validate(missing[::-1], fit_fold)  # the latest fold matters most

        again = self.spent["choosing features and tuning"] + self.spent["building features"]
        if self.left > 2 * again:
            del learner
            plan = self._plan("final_plan.json", rows, limits, 0.35)
            features, learner = self._learner(plan, rows, 0.4)
        with self._clocked("bagging"):
            wanted = len(rows) + np.arange(len(self.data.test_places))
            boosters, test = learner.bag(
                np.arange(len(rows)), plan.recipes, most, self.left, wanted
            )
        self._save(replace(plan, features=features), boosters)
        if self.data.layout:
            submission.save_test(run, self.data.layout, test)
        return self._score() | {
            "features": len(features),
            "models": len(boosters),
            "feature_stages": plan.stages,
            "seconds_by_step": {name: round(seconds, 2) for name, seconds in self.spent.items()},
        }

    def _score(self) -> dict[str, Any]:
        timeline, target = self.data.timeline, self.data.target
        results = list(map(self.run.fold_result, self.run.done_folds()))
        rows, predictions = (
            np.concatenate([result[name] for result in results]) for name in ("rows", "predictions")
        )
        priors = np.array(
            [
                target.wide(self.data.y[timeline.training_rows(k)]).mean(0)
                for k in range(self.settings.folds)
            ]
        )
        folds = timeline.folds[rows]
        held_out = {
            "id": self.data.order[rows],
            "fold": folds,
            "time": timeline.times[rows],
            "y": self.data.y[rows],
        }
        return record(
            self.run, target, held_out | {"predictions": predictions, "prior": priors[folds]}
        )

    def _save(self, plan: Plan, boosters: list) -> None:
        """`model/` is all that prediction needs, and what `export` copies."""
        files.remove(self.run.path / "model")
        with files.atomic(self.run.path / "model") as folder:
            files.write_json(folder / "schema.json", self.data.database.schema.as_json())
            files.write_json(folder / "plan.json", plan.as_json())
            self.data.history.write_parquet(folder / "history.parquet", compression="lz4")
            for number, booster in enumerate(boosters):
                files.write_text(folder / f"lightgbm_{number:02d}.txt", booster.model_to_string())
            checksums = {path.name: files.checksum(path) for path in sorted(folder.iterdir())}
        files.write_json(
            self.run.path / "model.json",
            {
                "target": asdict(self.data.target),
                "dates": self.settings.dates,
                "decimal_mark": self.settings.decimal_mark,
                "key_matches": self.data.key_matches,
                "crc32c": checksums,
            },
        )
        gains = np.sum([booster.feature_importance("gain") for booster in boosters], axis=0)
        lines = (
            (str(plan.features[n]), f"{gains[n] / (gains.sum() or 1):.6f}")
            for n in np.argsort(-gains, kind="stable")
        )
        write_table(self.run.path / "importance.csv", ("feature", "share_of_gain"), lines)
