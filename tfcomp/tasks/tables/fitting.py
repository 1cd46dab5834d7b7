"""Training within the limits of time and memory: features, the folds, and the final models."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from tfcomp.core import files
from tfcomp.runs.run import Run
from tfcomp.tasks.tables import bagging, memory, selection, untimed
from tfcomp.tasks.tables.bagging import Bag
from tfcomp.tasks.tables.boosting import Learner
from tfcomp.tasks.tables.builder import Builder
from tfcomp.tasks.tables.rows import TrainingRows
from tfcomp.tasks.tables.selection import Limits, Plan
from tfcomp.tasks.tables.settings import Config
from tfcomp.workflow.planning import Budget, FoldCosts
from tfcomp.workflow.task import FoldFitter

_MAX_ROWS = 4_000_000  # models train on the latest of the rows, but features read all of them
_MAX_SAMPLE_PER_FOLD = 40_000
_MODELS_PER_FOLD = 6
_ROWS_FOR_TWO_MODELS = 30_000  # on more rows, further models hardly change a fold's score
_FOLDS_SHARE = 0.3  # of the time that is left once the features are built
_CHOOSING = "choosing features and tuning"
_BUILDING = "building features"
log = logging.getLogger(__name__)


class Trainer(FoldFitter):
    """Features and hyperparameters are chosen twice.

    For the folds, they are chosen on the rows before the first fold, so that the score is honest.
    For the final models, they are chosen again on all rows, if there is time. Without a time, every
    row is held out once, so each fold makes its own choice.
    """

    def __init__(self, run: Run, config: Config, data: TrainingRows, budget: Budget) -> None:
        self.run = run
        self.config = config
        self.data = data
        self.budget = budget
        self.spent = defaultdict(float, reading=budget.spent)  # seconds, by step
        self.rows, self.limits = self._fit_into_memory()
        self.timed = data.target.timed
        if self.timed:
            before_folds = data.split.training_rows(0)[-_MAX_ROWS:]
            plan = self._choose("validation_plan.json", before_folds, 0.25 * self._seconds_left)
            self._build(plan, self.rows, data.test_positions, 0.35 * self._seconds_left)
        if math.isfinite(budget.left):
            share = _FOLDS_SHARE if self.timed else 2 * _FOLDS_SHARE
            closing = budget.left - share * self._seconds_left
            self.costs = FoldCosts(closing=closing, least_training=0 if self.timed else 2)

    def fit(self, fold: int, seconds: float) -> dict[str, np.ndarray] | None:
        deadline = self.budget.spent + seconds
        split = self.data.split
        train = np.flatnonzero(np.isin(self.rows, split.training_rows(fold)))
        held_out = np.flatnonzero(split.folds[self.rows] == fold)
        rows = self.rows[held_out]
        if not self.timed:
            name = f"fold_{fold}/plan.json"
            plan = self._choose(name, self.rows[train], 0.5 * seconds, _MAX_SAMPLE_PER_FOLD)
            self._build(plan, self.rows[train], rows, 0.2 * seconds)
            train, held_out = np.split(np.arange(len(self.rows)), [len(train)])
            seconds = deadline - self.budget.spent
        elif self.run.done_folds() and len(train) < len(held_out) / 10:
            return None
        is_large = len(train) > _ROWS_FOR_TWO_MODELS
        max_models = min(self.config.max_models, 2 if is_large else _MODELS_PER_FOLD)
        with self._timing("validating"):
            bag = bagging.fit(
                self.learner, train, self.plan.hyperparameters, max_models, seconds, held_out
            )
        # With two objectives, the predictions are an even mix, which the gaps can shift later.
        each = list(bag.by_objective.values())
        return {
            "rows": rows,
            "predictions": np.mean(each, axis=0),
            "gaps": each[0] - each[-1],
        }

    def fit_all_rows(self, first_share: float) -> tuple[Plan, Bag]:
        """The final plan and models, with their predictions for the test rows."""
        has_time = self._seconds_left > 2 * (self.spent[_CHOOSING] + self.spent[_BUILDING])
        if not self.timed or (has_time and selection.may_find_more(self.data)):
            plan = self._choose("final_plan.json", self.rows, 0.35 * self._seconds_left)
            self._build(plan, self.rows, self.data.test_positions, 0.4 * self._seconds_left)
        train = np.arange(len(self.rows))
        test = len(self.rows) + np.arange(len(self.data.test_positions))
        with self._timing("bagging"):
            bag = bagging.fit(
                self.learner,
                train,
                self.plan.hyperparameters,
                self.config.max_models,
                self._seconds_left,
                test,
                first_share,
            )
        return self.plan, bag

    @property
    def _seconds_left(self) -> float:
        """Without the time that scoring and writing will need."""
        return self.budget.left - 0.5 - 4e-6 * len(self.data.labels.values)

    @contextmanager
    def _timing(self, step: str) -> Iterator[None]:
        started = self.budget.spent
        yield
        self.spent[step] += self.budget.spent - started

    def _fit_into_memory(self) -> tuple[np.ndarray, Limits]:
        """The rows to train on, and how many features can be tried and kept."""
        data = self.data
        longest_table = max(map(len, data.database.frames.values()))
        working_bytes = 200 * longest_table + 100 * len(data.labels.values)
        spare = max(memory.spare_bytes(self.config.memory_limit) - working_bytes, 5e7)
        cells = spare / 8  # each has a float, its bin, and a model's copy of the bin
        labelled = len(data.y)
        test = len(data.test_positions)
        count = int(min(labelled, _MAX_ROWS, max(cells / 20 - test, 10_000)))
        rows = np.linspace(max(0, labelled - _MAX_ROWS), labelled - 1, count).round().astype(int)

        seconds = self._seconds_left
        sample = int(np.clip(min(500 * seconds, cells / 1000), 5000, 200_000))
        candidate_cells = min(cells / 2, 2e6 * seconds)
        limits = Limits(
            features=int(np.clip(cells / (count + test), 5, self.config.max_features)),
            candidates=int(np.clip(candidate_cells / min(sample, count), 50, 2000)),
            sample=sample,
        )
        return rows, limits

    def _choose(self, name: str, rows: np.ndarray, seconds: float, sample: int = _MAX_ROWS) -> Plan:
        """The plan is stored under `name`, so that a resumed job has the same features."""
        vars(self).pop("learner", None)  # there may be no room for two matrices of features
        path = self.run.path / name
        if not path.exists():
            log.info("Choosing features on %d rows.", len(rows))
            limits = replace(self.limits, sample=min(sample, self.limits.sample))
            with self._timing(_CHOOSING):
                plan = selection.choose(self.data, rows, self.config, limits, seconds)
            files.write_json(path, plan.as_json())
        return Plan.from_json(files.read_json(path))

    def _build(self, plan: Plan, train: np.ndarray, others: np.ndarray, seconds: float) -> None:
        """Set the learner, and the plan without the features that there was no time to build."""
        data = self.data
        wanted = plan.features
        if not self.timed:
            encodings = untimed.target_encodings(data.history[train], len(data.target.classes))
            wanted = [*encodings[: self.limits.features // 2], *wanted][: self.limits.features]
        with self._timing(_BUILDING):
            builder = Builder(data.database, data.labels, np.append(train, others))
            features, x = builder.matrix(wanted, seconds)
            for number, feature in enumerate(features):
                if feature.op == "target" and not self.timed:
                    x[:, number] = untimed.encode_out_of_fold(data, feature, train, others)
            self.learner = Learner(features, x, data.y[train], data.target, self.config.seed)
        self.plan = replace(plan, features=features)
