"""LightGBM under a time limit: fitting one model, tuning hyperparameters, and bagging."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tfcomp.core.machine import CORES, passive_waiting
from tfcomp.tasks.tables.features import Feature
from tfcomp.tasks.tables.target import Target

with passive_waiting():
    from lightgbm import Booster, Dataset

_MAX_IMBALANCE = 3  # rows of the majority class for each row of the minority
_MAX_ROUNDS = 1000
_ROUNDS_PER_STEP = 10  # between checks of the validation loss and of the time
_BAG_NOISE = 0.002  # the variance of a bag's mean that is small enough, relative to its signal
_ROWS_FOR_BINS = 20_000  # 300 a bin; finding the edges on more rows costs as much as the training
_ROWS_PER_BATCH = 2**16
_DATASET_PARAMETERS = {"max_bin": 63, "feature_pre_filter": False, "verbose": -1}


@dataclass(frozen=True)
class Hyperparameters:
    leaves: int = 8
    rate: float = 0.05
    rounds: int = 200
    random_splits: bool = False
    recency: float = 0.0  # the newest row weighs 2 ** recency times as much as the oldest
    work: float = 0.0  # measured seconds for one row, feature and round


@dataclass(frozen=True)
class Fitted:
    booster: Booster
    loss: float  # on the validation rows; infinite if there were none
    work: float


@dataclass(frozen=True)
class Bag:
    boosters: list[Booster]
    predictions: np.ndarray  # the models' mean, (rows, outputs)


def _threads(x: np.ndarray) -> int:
    """On little data, threads gain nothing, and on a busy machine they wait for each other."""
    return CORES if x.size > 1_000_000 else 1


class Learner:
    """Fits models on subsets of one matrix `(rows, features)`, which is binned only once.

    The first `len(y)` rows have labels, and are in the order of time.
    """

    def __init__(
        self, features: Sequence[Feature], x: np.ndarray, y: np.ndarray, target: Target, seed: int
    ) -> None:
        self.x = x
        self.y = y
        self.target = target
        self.seed = seed
        categories = [number for number, one in enumerate(features) if one.op == "category"]
        parameters = _DATASET_PARAMETERS | {"num_threads": _threads(x)}
        # The bins come from labelled rows only. The unlabelled rows stay in the data set, since
        # cutting them off would copy the matrix, but no subset includes them.
        sample = np.ascontiguousarray(x[: len(y) : 1 + len(y) // _ROWS_FOR_BINS])
        bins = Dataset(sample, categorical_feature=categories, params=parameters)
        labels = np.append(y, np.zeros(len(x) - len(y)))
        self.data = Dataset(
            x, labels, reference=bins, categorical_feature=categories, params=parameters
        ).construct()

    def fit(
        self,
        rows: np.ndarray,
        hyper: Hyperparameters,
        number: int,
        seconds: float,
        validation: np.ndarray | None = None,
    ) -> Fitted:
        """One model, whose `number` varies the seed. With validation rows, it stops early."""
        deadline = time.perf_counter() + seconds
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

        data = self.data.subset(sample).construct()  # type: ignore[arg-type]
        if hyper.recency:
            weights = 2 ** (hyper.recency * (sample - rows[0]) / (rows[-1] - rows[0] + 1))
            data.set_weight(weights / weights.mean())
        booster = Booster(self._parameters(hyper, len(sample), random), data)
        stopping = None
        if validation is not None:
            stopping = _EarlyStopping(self.x[validation], self.y[validation], self.target)
        started = time.perf_counter()
        rounds_done = _boost(booster, hyper.rounds, log_odds, deadline, stopping)
        work = (time.perf_counter() - started) / (len(sample) * self.x.shape[1] * rounds_done)
        # A model that is loaded from its text no longer holds the training data in memory.
        text = booster.model_to_string(stopping.best_round if stopping else None)
        return Fitted(Booster(model_str=text), stopping.best_loss if stopping else math.inf, work)

    def _sample(
        self, rows: np.ndarray, max_rows: float, random: np.random.Generator
    ) -> tuple[np.ndarray, float]:
        """Rows for one model, and the log odds to add to undo the under-sampling of a class."""
        chances = np.ones(len(rows))
        log_odds = 0.0
        if self.target.problem == "binary":
            classes = self.y[rows].astype(int)
            counts = np.maximum(np.bincount(classes, minlength=2), 1)
            by_class = np.minimum(1, max(_MAX_IMBALANCE * counts.min(), 200) / counts)
            chances = by_class[classes]
            log_odds = float(np.log(by_class[0] / by_class[1]))
        chances = chances * min(1, max_rows / chances.sum())
        return rows[random.random(len(rows)) < chances], log_odds

    def _parameters(
        self, hyper: Hyperparameters, rows: int, random: np.random.Generator
    ) -> dict[str, object]:
        return {
            **_DATASET_PARAMETERS,
            "num_threads": _threads(self.x),
            "objective": self.target.problem,
            "num_class": len(self.target.outputs),
            "num_leaves": hyper.leaves,
            "learning_rate": hyper.rate,
            "extra_trees": hyper.random_splits,
            "min_data_in_leaf": int(np.clip(rows / 100, 3, 100)),
            "feature_fraction": float(np.clip(3 / self.x.shape[1] ** 0.5, 0.15, 0.8)),
            "bagging_fraction": 0.7,
            "bagging_freq": 1 if rows < 200_000 else 0,
            "lambda_l2": 10,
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
        """Change one hyperparameter at a time, and return the best few sets.

        A bag of several good sets is safer than the one that was luckiest.
        """
        deadline = time.perf_counter() + seconds
        leaves = 8 if len(rows) < 30_000 else 31
        changes: list[Callable[[Hyperparameters], Hyperparameters]] = [
            lambda best: best,
            lambda best: replace(best, recency=4),
            lambda best: replace(best, random_splits=True),
            lambda best: replace(best, leaves=leaves // 2),
            lambda best: replace(best, leaves=leaves * 3),
            lambda best: replace(best, recency=8),
            lambda best: replace(best, rate=0.02),
        ]
        best = Hyperparameters(leaves=leaves, rounds=_MAX_ROUNDS)
        losses: dict[Hyperparameters, float] = {}
        measured = {}
        for change in changes:
            hyper = change(best)
            started = time.perf_counter()
            fitted = self.fit(rows, hyper, 0, deadline - started, validation)
            # The final models train on more rows than this one, and so can take more rounds.
            rounds = max(round(1.25 * fitted.booster.current_iteration()), round(2 / hyper.rate))
            measured[hyper] = replace(hyper, rounds=rounds, work=fitted.work)
            losses[hyper] = fitted.loss
            best = min(losses, key=losses.__getitem__)
            now = time.perf_counter()
            if now + (now - started) > deadline:
                break
        ranked = sorted(losses, key=losses.__getitem__)
        return [measured[hyper] for hyper in ranked[: 1 + len(ranked) // 3]]

    def bag(
        self,
        rows: np.ndarray,
        hyperparameters: Sequence[Hyperparameters],
        max_models: int,
        seconds: float,
        to_predict: np.ndarray,
    ) -> Bag:
        """Add models, with each set of hyperparameters in turn, until their mean is stable."""
        deadline = time.perf_counter() + seconds
        training_share = len(rows) / (len(rows) + len(to_predict))  # predicting takes time too
        latest_rows = self.x[rows[-2000:]]
        boosters = []
        on_latest_rows = []
        total = np.zeros((len(to_predict), len(self.target.outputs)))
        for number in range(max_models):
            started = time.perf_counter()
            hyper = hyperparameters[number % len(hyperparameters)]
            booster = self.fit(rows, hyper, number, training_share * (deadline - started)).booster
            boosters.append(booster)
            total += predict([booster], self.x, to_predict)
            on_latest_rows.append(predict([booster], latest_rows))
            now = time.perf_counter()
            if _is_stable(on_latest_rows) or now + 1.2 * (now - started) > deadline:
                break
        return Bag(boosters, total / len(boosters))


class _EarlyStopping:
    """Follows the loss on validation rows, adding up the outputs of each new batch of trees."""

    def __init__(self, x: np.ndarray, y: np.ndarray, target: Target) -> None:
        self.x = np.ascontiguousarray(x)
        self.truth = target.truth(y)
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
            loss = self.target.loss.score(self.truth, self._activation(self.raw_outputs))
            if loss < self.best_loss:
                self.best_loss = loss
                self.best_round = first_new_round + _ROUNDS_PER_STEP
        return first_new_round >= 1.3 * self.best_round + 30

    def _activation(self, raw: np.ndarray) -> np.ndarray:
        if self.target.problem == "multiclass":
            odds = np.exp(raw - raw.max(1, keepdims=True))
            return odds / odds.sum(1, keepdims=True)
        if self.target.problem == "binary":
            return 1 / (1 + np.exp(-raw))
        return raw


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


def _is_stable(predictions: Sequence[np.ndarray]) -> bool:
    """Whether the mean of some models' `(rows, outputs)` would hardly change with more models."""
    if len(predictions) < 3:
        return False
    noise = np.var(predictions, 0, ddof=1).mean() / len(predictions)
    signal = np.mean(predictions, 0).var(0).mean()
    return noise <= _BAG_NOISE * signal


def load(path: Path) -> Booster:
    return Booster(model_file=path)


def predict(
    boosters: Sequence[Booster], x: np.ndarray, rows: np.ndarray | None = None
) -> np.ndarray:
    """The models' mean, `(rows, outputs)`, for some or all rows of `x`."""
    if rows is None:
        rows = np.arange(len(x))
    total = np.zeros((len(rows), boosters[0].num_model_per_iteration()))
    for start in range(0, len(rows), _ROWS_PER_BATCH):
        batch = slice(start, start + _ROWS_PER_BATCH)
        inputs = np.ascontiguousarray(x[rows[batch]])
        for booster in boosters:
            outputs = booster.predict(inputs, num_threads=_threads(inputs))
            total[batch] += np.reshape(outputs, (len(inputs), -1))
    return total / len(boosters)
