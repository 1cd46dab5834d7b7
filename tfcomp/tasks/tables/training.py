"""The training job, from a folder of tables to a finished run."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import polars as pl

from tfcomp.core import files
from tfcomp.core.board import Board
from tfcomp.core.budget import Budget
from tfcomp.core.errors import InputError
from tfcomp.core.run import Run
from tfcomp.core.table import write_table
from tfcomp.tasks.tables import prediction, reading, selection
from tfcomp.tasks.tables.boosting import Learner
from tfcomp.tasks.tables.builder import Builder
from tfcomp.tasks.tables.data import Inputs, read_inputs, spare_bytes
from tfcomp.tasks.tables.database import typed_rows
from tfcomp.tasks.tables.features import Feature
from tfcomp.tasks.tables.model import record
from tfcomp.tasks.tables.schema import MAIN
from tfcomp.tasks.tables.selection import Plan
from tfcomp.tasks.tables.settings import TableSettings
from tfcomp.tasks.tables.timeline import KNOWN, LABEL, Timeline, assemble

_MOST_ROWS = 4_000_000  # the latest are learnt from; all are history
_FOLD_MODELS = 5
log = logging.getLogger(__name__)


def train(settings: TableSettings, budget: Budget) -> Run:
    run, inputs = Run(settings.required("run")), read_inputs(settings)
    time_column = inputs.schema.tables[MAIN].time
    settings = replace(
        settings,
        target=inputs.target.name,
        time_column=time_column,
        problem=inputs.target.problem,
        time_limit=settings.time_limit or inputs.time_budget,  # type: ignore[arg-type]
        model_seed=settings.seed if settings.model_seed is None else settings.model_seed,
    )
    budget.limit = settings.time_limit or np.inf
    if settings.sample_submission and not inputs.test:
        raise InputError("--sample_submission needs --test_rows.")
    job = Job(run, settings, inputs, budget)
    fingerprints = {
        "rows": reading.digest([job.history.drop(KNOWN)]),
        "labels": files.digest(job.order, job.timeline.times, job.y, job.timeline.starts),
        "tables": files.digest(inputs.schema.as_json(), reading.digest(list(inputs.sides.values()))),
        "test rows": reading.digest([] if job.test is None else [job.test]),
        "submission's rows or columns": files.digest(
            job.layout and job.layout.rows, job.layout and job.layout.headings
        ),
    }
    settings, missing = run.resume(settings, fingerprints)
    if run.finished and not missing:
        return run
    log.info(
        "%s\n%d rows; %s is %s. To change the schema, edit a copy of the run's schema.json and pass it as --schema.",
        inputs.schema,
        len(job.y),
        inputs.target.name,
        inputs.target.problem,
    )
    earlier_seconds = run.fold_seconds()
    with run.claim("tables", settings, fingerprints):
        files.remove(run.path / "metrics.json")  # from when it had fewer folds
        files.write_json(run.path / "schema.json", inputs.schema.as_json())
        metrics = job.work(missing)
        Board.summary(run, metrics)
        run.finish(metrics, earlier_seconds + budget.spent)
    return run


class Job:
    """Features and recipes are chosen twice: before the first fold, for honest scores, and on all rows, for use."""

    def __init__(self, run: Run, settings: TableSettings, inputs: Inputs, budget: Budget) -> None:
        self.run, self.settings, self.inputs, self.budget = run, settings, inputs, budget
        times = inputs.rows[settings.time_column or ""].to_numpy()
        self.order = np.argsort(times, kind="stable")
        self.timeline = Timeline.of(times[self.order], settings.folds, settings.label_delay)
        self.y = inputs.y[self.order]
        self.history = inputs.rows[self.order].with_columns(
            pl.Series(LABEL, self.y), pl.Series(KNOWN, self.timeline.known)
        )
        self.test = typed_rows(inputs.test, inputs.schema, settings.dates) if inputs.test else None
        self.layout = inputs.test and prediction.Layout.plan(inputs.test, inputs.target, settings.sample_submission)
        self.database, self.labels, self.test_places = assemble(inputs.schema, inputs.sides, self.history, self.test)
        if np.ptp(self.y[self.timeline.training_rows(0)]) == 0:
            raise InputError(
                f"All rows before the first fold have one value of {inputs.target.name!r}. Is --time_column right?"
            )
        self.spent: defaultdict[str, float] = defaultdict(float)

    @property
    def left(self) -> float:
        """Seconds, without those for scoring and writing."""
        return self.budget.left - 0.5 - 4e-6 * len(self.labels.values)

    @contextmanager
    def _clocked(self, name: str) -> Iterator[None]:
        started = self.budget.spent
        yield
        self.spent[name] += self.budget.spent - started

    def _limits(self) -> tuple[selection.Limits, np.ndarray]:
        """What fits in memory, and the rows to learn from."""
        longest = max(map(len, self.database.frames.values()))
        spare = max(spare_bytes(self.settings.memory_limit) - 200 * longest - 100 * len(self.labels.values), 5e7)
        cells = spare / 8  # floats, their bins, and a model's copy of those
        count = int(min(len(self.y), _MOST_ROWS, max(cells / 20 - len(self.test_places), 10_000)))
        features = int(np.clip(cells / (count + len(self.test_places)), 5, self.settings.max_features))
        sample = int(np.clip(min(500 * self.left, cells / 1000), 5000, 200_000))
        candidates = int(np.clip(min(cells / 2, 2e6 * self.left) / min(sample, count), 50, 2000))
        return selection.Limits(features, candidates, sample), np.linspace(
            max(0, len(self.y) - _MOST_ROWS), len(self.y) - 1, count
        ).round().astype(int)

    def _plan(self, name: str, rows: np.ndarray, limits: selection.Limits, share: float) -> Plan:
        path, settings = self.run.path / name, self.settings
        if not path.exists():
            with self._clocked("choosing features and tuning"):
                log.info("Choosing features on %d rows.", len(rows))
                plan = selection.choose(
                    self.database,
                    self.labels,
                    rows,
                    self.inputs.target,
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
            builder = Builder(self.database, self.labels, np.append(rows, self.test_places))
            features, x = builder.matrix(plan.features, lambda: self.left > stop)
            return features, Learner(features, x, self.y[rows], self.inputs.target, self.settings.model_seed or 0)

    def work(self, missing: list[int]) -> dict[str, Any]:
        run, timeline, most = self.run, self.timeline, self.settings.max_models
        self.spent["reading"] = self.budget.spent
        limits, rows = self._limits()
        plan = self._plan("validation_plan.json", timeline.training_rows(0)[-_MOST_ROWS:], limits, 0.25)
        features, learner = self._learner(plan, rows, 0.35)
        folds, allowed = timeline.folds[rows], 0.3 * self.left
        deadline = self.budget.spent + allowed

        def fit_fold(fold: int) -> dict[str, Any] | None:
            train, held_out = np.flatnonzero(rows < len(timeline.training_rows(fold))), np.flatnonzero(folds == fold)
            seconds = (deadline - self.budget.spent) / (missing.index(fold) + 1)
            if run.done_folds() and (seconds <= 0 or len(train) < len(held_out) / 10):
                return None
            return {
                "rows": rows[held_out],
                "predictions": learner.bag(train, plan.recipes, min(most, _FOLD_MODELS), seconds, held_out)[1],
            }

        with self._clocked("validating"):
            run.cross_validate(missing[::-1], fit_fold)  # the latest fold matters most

        again = self.spent["choosing features and tuning"] + self.spent["building features"]
        if self.left > 2 * again:
            del learner
            plan = self._plan("final_plan.json", rows, limits, 0.35)
            features, learner = self._learner(plan, rows, 0.4)
        with self._clocked("bagging"):
            wanted = len(rows) + np.arange(len(self.test_places))
            boosters, test = learner.bag(np.arange(len(rows)), plan.recipes, most, self.left, wanted)
        self._save(replace(plan, features=features), boosters)
        if self.layout:
            prediction.save_test(run, self.layout, test)
        return self._score() | {
            "features": len(features),
            "models": len(boosters),
            "feature_stages": plan.stages,
            "seconds_by_step": {name: round(seconds, 2) for name, seconds in self.spent.items()},
        }

    def _score(self) -> dict[str, Any]:
        timeline, target = self.timeline, self.inputs.target
        results = list(map(self.run.fold_result, self.run.done_folds()))
        rows, predictions = (np.concatenate([result[name] for result in results]) for name in ("rows", "predictions"))
        priors = np.array([target.wide(self.y[timeline.training_rows(k)]).mean(0) for k in range(self.settings.folds)])
        folds = timeline.folds[rows]
        held_out = {"id": self.order[rows], "fold": folds, "time": timeline.times[rows], "y": self.y[rows]}
        return record(self.run, target, held_out | {"predictions": predictions, "prior": priors[folds]})

    def _save(self, plan: Plan, boosters: list) -> None:
        """`model/` is all that prediction needs, and what `export` copies."""
        files.remove(self.run.path / "model")
        with files.atomic(self.run.path / "model") as folder:
            files.write_json(folder / "schema.json", self.inputs.schema.as_json())
            files.write_json(folder / "plan.json", plan.as_json())
            self.history.write_parquet(folder / "history.parquet", compression="lz4")
            for number, booster in enumerate(boosters):
                files.write_text(folder / f"lightgbm_{number:02d}.txt", booster.model_to_string())
            checksums = {path.name: files.checksum(path) for path in sorted(folder.iterdir())}
        files.write_json(
            self.run.path / "model.json",
            {"target": asdict(self.inputs.target), "dates": self.settings.dates, "crc32c": checksums},
        )
        gains = np.sum([booster.feature_importance("gain") for booster in boosters], axis=0)
        lines = (
            (str(plan.features[n]), f"{gains[n] / (gains.sum() or 1):.6f}") for n in np.argsort(-gains, kind="stable")
        )
        write_table(self.run.path / "importance.csv", ("feature", "share_of_gain"), lines)
