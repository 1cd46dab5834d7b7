"""LightGBM under a time limit: fitting one model, tuning hyperparameters, and predicting."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from tfcomp.core.machine import CORES, passive_waiting
from tfcomp.tasks.tables import linear_leaves, objectives
from tfcomp.tasks.tables.features import Feature
from tfcomp.tasks.tables.objectives import LINEAR
from tfcomp.tasks.tables.target import Target

with passive_waiting():
    from lightgbm import Booster, Dataset

_MAX_IMBALANCE = 3  # rows of the majority class for each row of the minority
_MAX_ROUNDS = 1000
_ROUNDS_PER_STEP = 10  # between checks of the validation loss and of the time
_LOG_LOSS_NOISE = 1e-4  # where classes can be parted, the loss falls by less than this for ever
_ROWS_FOR_BINS = 20_000  # 300 a bin; finding the edges on more rows costs as much as the training
_ROWS_PER_BATCH = 2**16


@dataclass(frozen=True)
class Hyperparameters:
    leaves: int = 8
    rate: float = 0.05
    rounds: int = 200
    random_splits: bool = False
    recency: float = 0.0  # the newest row weighs 2 ** recency times as much as the oldest
    work: float = 0.0  # measured seconds for one row, feature and round
    objective: str = ""  # by default the first that suits the target
    light: bool = False  # smaller leaves and less shrinkage, for data with little noise


@dataclass(frozen=True)
class Fitted:
    booster: Booster
    loss: float  # on the validation rows; infinite if there were none
    rounds: int  # at which it had that loss
    work: float
    was_learning: bool = False  # its last rounds still lowered the loss


def _threads(x: np.ndarray, most: int = CORES) -> int:
    """On little data, threads gain nothing, and on a busy machine they wait for each other."""
    return most if x.size > 1_000_000 else 1


class Learner:
    """Fits models on subsets of one matrix `(rows, features)`, which is binned only once.

    The first `len(y)` rows have labels, and are in the order of time if they have one.
    """

    def __init__(
        self, features: Sequence[Feature], x: np.ndarray, y: np.ndarray, target: Target, seed: int
    ) -> None:
        self.x = x
        self.y = y
        self.target = target
        self.seed = seed
        self.objectives = objectives.to_try(target)
        self._has_long_tail = target.long_tailed and "tweedie" in self.objectives
        self._categories = [number for number, one in enumerate(features) if one.op == "category"]
        self._rows_for_bins = slice(0, len(y), 1 + len(y) // _ROWS_FOR_BINS)
        self._scales = np.ones(x.shape[1], np.float32)  # for linear leaves
        self._binned: dict[bool, Dataset] = {}
        self._binning = threading.Lock()
        self._data(self.objectives[0])

    def _data_parameters(self, objective: str) -> dict[str, object]:
        return {
            # A number's error is mostly in the tails, which few bins would lump together.
            "max_bin": 63 if self.target.classes else 255,
            "linear_tree": objective == LINEAR,
            "feature_pre_filter": False,
            "verbose": -1,
        }

    def _data(self, objective: str) -> Dataset:
        """The bins come from labelled rows only.

        The unlabelled rows stay in the data set, since cutting them off would copy the matrix, but
        no subset includes them.
        """
        is_linear = objective == LINEAR
        with self._binning:
            if is_linear not in self._binned:
                x = self.x
                if is_linear:
                    self._scales = linear_leaves.scales(x[self._rows_for_bins], self._categories)
                    x = x / self._scales
                count = len(self.y)
                parameters = self._data_parameters(objective)
                parameters["num_threads"] = 1 if is_linear else _threads(x)
                sample = np.ascontiguousarray(x[self._rows_for_bins])
                dataset = partial(Dataset, categorical_feature=self._categories, params=parameters)
                labels = np.append(objectives.labels(self.target, self.y), np.zeros(len(x) - count))
                self._binned[is_linear] = dataset(x, labels, reference=dataset(sample)).construct()
            return self._binned[is_linear]

    def fit(
        self,
        rows: np.ndarray,
        hyper: Hyperparameters,
        number: int,
        seconds: float,
        validation: np.ndarray | None = None,
        max_threads: int = CORES,
    ) -> Fitted:
        """One model, whose `number` varies the seed. With validation rows, it stops early."""
        deadline = time.perf_counter() + seconds
        hyper = replace(hyper, objective=hyper.objective or self.objectives[0])
        is_linear = hyper.objective == LINEAR
        random = np.random.default_rng([self.seed, number])
        sample, log_odds = self._sample(rows, math.inf, random)
        if validation is None and hyper.work:
            row_rounds = 0.6 * max(seconds, 0) / (hyper.work * self.x.shape[1])
            if row_rounds < len(sample) * hyper.rounds:
                # To save time, take fewer and larger steps first, and only then use fewer rows.
                fewest_rounds = max(hyper.rounds * min(1, hyper.rate / 0.2), 5)
                rounds = max(row_rounds / len(sample), fewest_rounds)
                rate = hyper.rate * max(1, hyper.rounds / rounds)
                hyper = replace(hyper, rate=rate, rounds=round(rounds))
                sample, log_odds = self._sample(rows, max(row_rounds / rounds, 2000), random)

        # The sums for linear leaves would depend on the number of threads.
        threads = 1 if is_linear else _threads(self.x, max_threads)
        parameters = self._data_parameters(hyper.objective) | {"num_threads": threads}
        data = self._data(hyper.objective).subset(sample, parameters)  # type: ignore[arg-type]
        data.construct()
        if hyper.recency and self.target.timed:
            weights = 2 ** (hyper.recency * (sample - rows[0]) / (rows[-1] - rows[0] + 1))
            data.set_weight(weights / weights.mean())
        booster = Booster(self._parameters(hyper, sample, random) | parameters, data)
        stopping = None
        if validation is not None:
            target = self.target.bounded_by(self.y[rows])
            x = self.x[validation] / (self._scales if is_linear else 1)
            stopping = _EarlyStopping(x, self.y[validation], target, hyper.objective)
        started = time.perf_counter()
        rounds_done = _boost(booster, hyper.rounds, log_odds, deadline, stopping)
        work = (time.perf_counter() - started) / (len(sample) * self.x.shape[1] * rounds_done)
        if stopping:
            was_learning = stopping.best_round == rounds_done
            return Fitted(booster, stopping.best_loss, stopping.best_round, work, was_learning)
        if is_linear:
            text = linear_leaves.in_original_units(booster.model_to_string(), self._scales)
            booster = Booster(model_str=text)
        return Fitted(booster, math.inf, rounds_done, work)

    def _sample(
        self, rows: np.ndarray, max_rows: float, random: np.random.Generator
    ) -> tuple[np.ndarray, float]:
        """Rows for one model, and the log odds to add to undo the under-sampling of a class."""
        chances = np.ones(len(rows))
        log_odds = 0.0
        if self.target.problem == "binary":
            classes = self.y[rows].astype(int)
            counts = np.maximum(np.bincount(classes, minlength=2), 1)
            by_class = np.minimum(1, max(_MAX_IMBALANCE * int(counts.min()), 200) / counts)
            chances = by_class[classes]
            log_odds = float(np.log(by_class[0] / by_class[1]))
        chances = chances * min(1, max_rows / chances.sum())
        return rows[random.random(len(rows)) < chances], log_odds

    def _parameters(
        self, hyper: Hyperparameters, sample: np.ndarray, random: np.random.Generator
    ) -> dict[str, object]:
        rows = len(sample)
        # The few large labels of a long tail need leaves of their own.
        small_leaves = hyper.light or (self._has_long_tail and hyper.objective != LINEAR)
        least_rows = np.clip(rows / (10 if hyper.objective == LINEAR else 100), 3, 100)
        penalty = 0.1 if hyper.light else 10
        return {
            **objectives.parameters(hyper.objective, self.target, self.y[sample], penalty),
            "num_class": len(self.target.outputs),
            "num_leaves": hyper.leaves,
            "learning_rate": hyper.rate,
            "extra_trees": hyper.random_splits,
            "min_data_in_leaf": int(min(least_rows, 10) if small_leaves else least_rows),
            "feature_fraction": float(np.clip(3 / self.x.shape[1] ** 0.5, 0.15, 0.8)),
            "bagging_fraction": 0.7,
            "bagging_freq": 1 if rows < 200_000 else 0,
            "cat_smooth": 30,
            "cat_l2": 30,
            "max_cat_threshold": 8,
            "seed": int(random.integers(2**31)),
            "deterministic": True,
            "force_col_wise": True,
        }

    def tune(
        self, rows: np.ndarray, validation: np.ndarray, seconds: float
    ) -> list[Hyperparameters]:
        """The best few sets of hyperparameters for each objective.

        A bag of several good sets is safer than the one that was luckiest.
        """
        deadline = time.perf_counter() + seconds
        found: list[Hyperparameters] = []
        for number, objective in enumerate(self.objectives):
            allowed = (deadline - time.perf_counter()) / (len(self.objectives) - number)
            if allowed > 0 or not found:
                found += self._tune(objective, rows, validation, allowed)
        return found

    def _tune(
        self, objective: str, rows: np.ndarray, validation: np.ndarray, seconds: float
    ) -> list[Hyperparameters]:
        """Change one hyperparameter at a time, and keep each change that lowers the loss."""
        deadline = time.perf_counter() + seconds
        best = Hyperparameters(leaves=8 if len(rows) < 30_000 else 31, rounds=_MAX_ROUNDS)
        best = replace(best, objective=objective)
        if objective == LINEAR:
            best = replace(best, leaves=3, rate=0.1, rounds=_MAX_ROUNDS // 5)
        losses: dict[Hyperparameters, float] = {}
        measured = {}
        for change in self._changes(best):
            hyper = change(best)
            started = time.perf_counter()
            fitted = self.fit(rows, hyper, 0, deadline - started, validation)
            # The final models train on more rows than this one, and so can take more rounds.
            # A fit that the deadline stopped does not show how many rounds are enough.
            fewest_rounds = (10 if fitted.was_learning else 2) / hyper.rate
            rounds = round(max(1.25 * fitted.rounds, fewest_rounds))
            measured[hyper] = replace(hyper, rounds=rounds, work=fitted.work)
            losses[hyper] = fitted.loss
            best = min(losses, key=losses.__getitem__)
            now = time.perf_counter()
            if now + (now - started) > deadline:
                break
        ranked = sorted(losses, key=losses.__getitem__)
        return [measured[hyper] for hyper in ranked[: 1 + len(ranked) // 3]]

    def _changes(
        self, start: Hyperparameters
    ) -> list[Callable[[Hyperparameters], Hyperparameters]]:
        timed = self.target.timed
        # Random splits seldom fall in a long tail, and leaves are small there anyway.
        changes: list[tuple[bool, Callable[[Hyperparameters], Hyperparameters]]] = [
            (True, lambda best: best),
            (timed, lambda best: replace(best, recency=4)),
            (not self._has_long_tail, lambda best: replace(best, random_splits=True)),
            (True, lambda best: replace(best, leaves=start.leaves // 2)),
            (True, lambda best: replace(best, leaves=start.leaves * 3)),
            (timed, lambda best: replace(best, recency=8)),
            (not (timed or self._has_long_tail), lambda best: replace(best, light=True)),
            (True, lambda best: replace(best, rate=0.02)),
        ]
        if start.objective == LINEAR:  # with more leaves, its forecasts for usual rows are noisy
            del changes[1:]
        return [change for applies, change in changes if applies]


class _EarlyStopping:
    """Follows the loss on validation rows, adding up the outputs of each new batch of trees."""

    def __init__(self, x: np.ndarray, y: np.ndarray, target: Target, objective: str) -> None:
        self.x = np.ascontiguousarray(x)
        self.loss = partial(objectives.loss, objective, target, y)
        self.target = target
        self.raw_outputs = np.zeros(1)
        self.best_loss = math.inf
        self.best_round = 0

    def should_stop(self, booster: Booster, first_new_round: int) -> bool:
        if booster.current_iteration() > first_new_round:  # LightGBM may have found no split
            new = booster.predict(
                self.x, first_new_round, raw_score=True, num_threads=_threads(self.x)
            )
            self.raw_outputs = self.raw_outputs + np.reshape(new, (len(self.x), -1))
            loss = self.loss(_outputs(booster, self.target, self.raw_outputs))
            if loss < self.best_loss - (_LOG_LOSS_NOISE if self.target.classes else 0):
                self.best_loss = loss
                self.best_round = first_new_round + _ROUNDS_PER_STEP
        return first_new_round >= 1.3 * self.best_round + 30


def _boost(
    booster: Booster, rounds: int, log_odds: float, deadline: float, stopping: _EarlyStopping | None
) -> int:
    """Add trees until the rounds or the time are used up. Returns the number of rounds tried."""
    for done in range(0, rounds, _ROUNDS_PER_STEP):
        for _ in range(min(_ROUNDS_PER_STEP, rounds - done)):
            booster.update()
        if done == 0 and log_odds:
            # The correction goes into the first tree, so that an exported model has it too.
            for leaf in range(booster.dump_model(1)["tree_info"][0]["num_leaves"]):
                booster.set_leaf_output(0, leaf, booster.get_leaf_output(0, leaf) + log_odds)
        if (stopping and stopping.should_stop(booster, done)) or time.perf_counter() > deadline:
            break
    return done + _ROUNDS_PER_STEP


def _outputs(booster: Booster, target: Target, raw: np.ndarray) -> np.ndarray:
    outputs = objectives.link(booster.params["objective"], target)(raw)
    return outputs.clip(min(target.bounds), max(target.bounds)) if target.bounds else outputs


def load(path: Path) -> Booster:
    return Booster(model_file=path)


def predict(
    boosters: Sequence[Booster],
    target: Target,
    x: np.ndarray,
    rows: np.ndarray | None = None,
    max_threads: int = CORES,
) -> np.ndarray:
    """The models' mean, `(rows, outputs)`, for some or all rows of `x`."""
    if rows is None:
        rows = np.arange(len(x))
    total = np.zeros((len(rows), boosters[0].num_model_per_iteration()))
    for start in range(0, len(rows), _ROWS_PER_BATCH):
        batch = slice(start, start + _ROWS_PER_BATCH)
        inputs = np.ascontiguousarray(x[rows[batch]])
        for booster in boosters:
            raw = booster.predict(inputs, raw_score=True, num_threads=_threads(inputs, max_threads))
            total[batch] += _outputs(booster, target, np.reshape(raw, (len(inputs), -1)))
    return total / len(boosters)


def contributions(booster: Booster, x: np.ndarray) -> np.ndarray:
    """Shapley values of the raw outputs, laid out as LightGBM's `pred_contrib`."""
    if not booster.params.get("linear_tree"):
        return np.asarray(booster.predict(x, pred_contrib=True, num_threads=CORES))
    text = booster.model_to_string()
    found = contributions(Booster(model_str=linear_leaves.with_constant_leaves(text)), x)
    leaves = np.reshape(booster.predict(x, pred_leaf=True, num_threads=CORES), (len(x), -1))
    found[:, :-1] += linear_leaves.slope_contributions(text, x, leaves)
    return found
