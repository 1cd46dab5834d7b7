"""Bags of LightGBM models: fitting them side by side until their mean is stable."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from tfcomp.core.machine import CORES
from tfcomp.tasks.tables.boosting import Booster, Hyperparameters, Learner, predict
from tfcomp.tasks.tables.target import Target

_NOISE = 0.004  # the variance of a bag's mean that is small enough, relative to its signal
_MAX_CELLS_SIDE_BY_SIDE = 20_000_000  # each model has a copy of its rows


@dataclass(frozen=True)
class Bag:
    boosters: list[Booster]
    predictions: np.ndarray  # the models' mean, (rows, outputs)
    by_objective: dict[str, np.ndarray]  # the same, of each objective's models alone
    counts: dict[str, int]  # of each objective's models
    target: Target  # with the bounds of the labels that they were trained on


def in_turn(recipes: Sequence[Hyperparameters], first_share: float) -> list[list[Hyperparameters]]:
    """One round of a bag: for each of its models, the recipes that it takes turns with."""
    by_objective: dict[str, list[Hyperparameters]] = {}
    for recipe in recipes:
        by_objective.setdefault(recipe.objective, []).append(recipe)
    kinds = list(by_objective.values())
    rounds = {0.5: (0, 1), 0.75: (0, 1, 0, 0), 1: (0,)}
    return [kinds[kind] for kind in rounds[first_share]] if kinds[1:] else kinds


def fit(
    learner: Learner,
    rows: np.ndarray,
    recipes: Sequence[Hyperparameters],
    max_models: int,
    seconds: float,
    to_predict: np.ndarray,
    first_share: float = 0.5,
) -> Bag:
    """Add models, with each recipe in turn. Without a time limit, the cores do not change the bag.

    Models on a thread each never wait for one another, as the threads of one model do.
    """
    deadline = time.perf_counter() + seconds
    x = learner.x
    target = learner.target.bounded_by(learner.y[rows])
    one_round = in_turn(recipes, first_share)
    if max_models > len(one_round):
        max_models -= max_models % len(one_round)
    workers = CORES if x.size <= _MAX_CELLS_SIDE_BY_SIDE else 1
    training_share = len(rows) / (len(rows) + len(to_predict))  # predicting takes time too

    def one_model(number: int) -> tuple[str, Booster, np.ndarray, np.ndarray]:
        turn, place = divmod(number, len(one_round))
        recipe = one_round[place][(turn + place // 2) % len(one_round[place])]
        threads = CORES // workers
        allowed = training_share * (deadline - time.perf_counter())
        booster = learner.fit(rows, recipe, number, allowed, max_threads=threads).booster
        # A model that is loaded from its text no longer holds the training data in memory.
        booster = Booster(model_str=booster.model_to_string())
        outputs = predict([booster], target, x, np.append(to_predict, rows[-2000:]), threads)
        objective = recipe.objective or learner.objectives[0]
        return objective, booster, outputs[: len(to_predict)], outputs[len(to_predict) :]

    growing = _Growing(target)
    with ThreadPoolExecutor(workers) as pool:
        for first in range(0, max_models, workers):
            started = time.perf_counter()
            for model in pool.map(one_model, range(first, min(first + workers, max_models))):
                growing.add(*model)
                if len(growing.boosters) % len(one_round) == 0 and growing.is_stable():
                    return growing.bag()
            now = time.perf_counter()
            if now + 1.2 * (now - started) > deadline:
                break
    return growing.bag()


class _Growing:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.boosters: list[Booster] = []
        self.totals: dict[str, np.ndarray] = {}  # by objective
        self.on_last_rows: dict[str, list[np.ndarray]] = {}

    def add(
        self, objective: str, booster: Booster, outputs: np.ndarray, on_last_rows: np.ndarray
    ) -> None:
        self.boosters.append(booster)
        self.totals[objective] = self.totals.get(objective, 0) + outputs
        self.on_last_rows.setdefault(objective, []).append(on_last_rows)

    def is_stable(self) -> bool:
        """Whether more models would hardly change the mean. Objectives differ on purpose."""
        kinds = list(self.on_last_rows.values())
        count = len(self.boosters)
        if count < len(kinds) + 2:
            return False
        squares = sum(len(kind) * np.var(kind, 0).mean() for kind in kinds)
        noise = squares / (count - len(kinds)) / count
        signal = np.concatenate(kinds).mean(0).var(0).mean()
        return bool(noise <= _NOISE * signal)

    def bag(self) -> Bag:
        counts = {name: len(models) for name, models in self.on_last_rows.items()}
        means = {name: total / counts[name] for name, total in self.totals.items()}
        mean = np.sum(list(self.totals.values()), axis=0) / len(self.boosters)
        return Bag(self.boosters, mean, means, counts, self.target)
