"""LightGBM under a clock: one model, the tuning, and the bag."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import lightgbm
import numpy as np

from tfcomp.core.machine import CORES
from tfcomp.tasks.tables.features import Feature
from tfcomp.tasks.tables.target import Target

_IMBALANCE = 3  # rows of the majority for one of the minority
_MOST_ROUNDS = 1000
_SETTLED = 0.002  # the bag's noise, as a share of its predictions' variance
_BINNED_ROWS = 20_000  # 300 for each bin; finding the edges on more costs as much as the training
_BINS = {"max_bin": 63, "feature_pre_filter": False, "verbose": -1}


@dataclass(frozen=True)
class Recipe:
    leaves: int = 8
    rate: float = 0.05
    rounds: int = 200
    random_splits: bool = False
    recency: float = 0.0  # the newest row weighs 2 ** recency times the oldest
    work: float = 0.0  # measured seconds for one row, feature and round


@dataclass(frozen=True)
class Fitted:
    booster: lightgbm.Booster
    loss: float  # on the rows that it was stopped on
    work: float


def _threads(x: np.ndarray) -> int:
    """On little data, threads gain nothing and, on a busy machine, spend their time waiting for each other."""
    return CORES if x.size > 1_000_000 else 1


class Learner:
    """Features `(rows, features)` in the order of time, binned once for all models. The first `len(y)` have labels."""

    def __init__(
        self, features: Sequence[Feature], x: np.ndarray, y: np.ndarray, target: Target, seed: int
    ) -> None:
        self.x, self.y, self.target, self.seed = x, y, target, seed
        categories = [number for number, feature in enumerate(features) if feature.op == "category"]
        how: dict[str, Any] = {
            "categorical_feature": categories,
            "params": _BINS | {"num_threads": _threads(x)},
        }
        # The bins come from labelled rows alone. The others are in no subset; cutting them off would copy the matrix.
        bins = lightgbm.Dataset(
            np.ascontiguousarray(x[: len(y) : 1 + len(y) // _BINNED_ROWS]), **how
        )
        self.data = lightgbm.Dataset(
            x, np.append(y, np.zeros(len(x) - len(y))), reference=bins, **how
        ).construct()

    def _draw(
        self, rows: np.ndarray, most: float, random: np.random.Generator
    ) -> tuple[np.ndarray, float]:
        """Fresh rows for one model, and the logarithm of how much the sampling lowered the odds."""
        chances = np.ones(2)
        if self.target.problem == "binary":
            counts = np.maximum(np.bincount(self.y[rows].astype(int), minlength=2), 1)
            chances = np.minimum(1, max(_IMBALANCE * counts.min(), 200) / counts)
        each = (
            chances[self.y[rows].astype(int)]
            if self.target.problem == "binary"
            else np.ones(len(rows))
        )
        drawn = rows[random.random(len(rows)) < each * min(1, most / each.sum())]
        return drawn, float(np.log(chances[0] / chances[1]))

    def _parameters(self, recipe: Recipe, rows: int, random: np.random.Generator) -> dict[str, Any]:
        return _BINS | {
            "num_threads": _threads(self.x),
            "objective": self.target.problem,
            "num_class": len(self.target.outputs),
            "num_leaves": recipe.leaves,
            "learning_rate": recipe.rate,
            "extra_trees": recipe.random_splits,
            "min_data_in_leaf": int(np.clip(rows / 100, 3, 100)),
            "feature_fraction": float(np.clip(3 / self.x.shape[1] ** 0.5, 0.15, 0.8)),
            "bagging_fraction": 0.7,
            "bagging_freq": 1 if rows < 200_000 else 0,
            **{"lambda_l2": 10, "cat_smooth": 30, "cat_l2": 30, "max_cat_threshold": 8},
            **{"seed": int(random.integers(2**31)), "deterministic": True, "force_col_wise": True},
        }

    def fit(
        self,
        rows: np.ndarray,
        recipe: Recipe,
        number: int,
        seconds: float,
        check: np.ndarray | None = None,
    ) -> Fitted:
        """One model. With rows to `check` on, it stops at its best round."""
        deadline, random = time.perf_counter() + seconds, np.random.default_rng([self.seed, number])
        # In rows times rounds.
        affordable = (
            0.6 * max(seconds, 0) / (recipe.work * self.x.shape[1]) if recipe.work else np.inf
        )
        drawn, shift = self._draw(rows, np.inf, random)
        if (
            check is None and affordable < len(drawn) * recipe.rounds
        ):  # first fewer, larger steps, then fewer rows
            rounds = max(affordable / len(drawn), recipe.rounds * min(1, recipe.rate / 0.2), 5)
            recipe = replace(
                recipe, rate=recipe.rate * max(1, recipe.rounds / rounds), rounds=round(rounds)
            )
            drawn, shift = self._draw(rows, max(affordable / rounds, 2000), random)
        data = self.data.subset(drawn).construct()  # type: ignore[arg-type]
        if recipe.recency:
            weights = 2 ** (recipe.recency * (drawn - rows[0]) / (rows[-1] - rows[0] + 1))
            data.set_weight(weights / weights.mean())
        booster, started = (
            lightgbm.Booster(self._parameters(recipe, len(drawn), random), data),
            time.perf_counter(),
        )
        checked = None if check is None else np.ascontiguousarray(self.x[check])
        best, raw, step = (np.inf, 0), np.zeros(1), 10
        for done in range(0, recipe.rounds, step):
            for _ in range(min(step, recipe.rounds - done)):
                booster.update()
            if not done and shift:  # so that the model itself gives the odds of the whole data
                for leaf in range(booster.dump_model(1)["tree_info"][0]["num_leaves"]):
                    booster.set_leaf_output(0, leaf, booster.get_leaf_output(0, leaf) + shift)
            if check is not None and checked is not None and booster.current_iteration() > done:
                raw = raw + _outputs(booster, checked, start_iteration=done, raw_score=True)
                best = min(
                    best,
                    (float(self.target.losses(self.y[check], self._link(raw)).mean()), done + step),
                )
            if time.perf_counter() > deadline or (check is not None and done >= 1.3 * best[1] + 30):
                break
        work = (time.perf_counter() - started) / (len(drawn) * self.x.shape[1] * (done + step))
        return Fitted(
            lightgbm.Booster(model_str=booster.model_to_string(best[1] or None)), best[0], work
        )

    def _link(self, raw: np.ndarray) -> np.ndarray:
        if self.target.problem == "multiclass":
            return (odds := np.exp(raw - raw.max(1, keepdims=True))) / odds.sum(1, keepdims=True)
        return 1 / (1 + np.exp(-raw)) if self.target.problem == "binary" else raw

    def tune(self, rows: np.ndarray, check: np.ndarray, seconds: float) -> list[Recipe]:
        """The best few recipes, by changing one thing at a time. A bag of several is safer than the luckiest."""
        deadline, tried = time.perf_counter() + seconds, dict[Recipe, tuple[float, Recipe]]()
        best = Recipe(leaves=8 if len(rows) < 30_000 else 31, rounds=_MOST_ROUNDS)
        changes = [
            {},
            {"recency": 4},
            {"random_splits": True},
            {"leaves": best.leaves // 2},
            {"leaves": best.leaves * 3},
            {"recency": 8},
            {"rate": 0.02},
        ]
        for change in changes:
            recipe, started = replace(best, **change), time.perf_counter()  # type: ignore[arg-type]
            fitted = self.fit(rows, recipe, 0, deadline - started, check)
            # The final models have more rows than these, which bear more rounds.
            rounds = max(round(1.25 * fitted.booster.current_iteration()), round(2 / recipe.rate))
            tried[recipe] = fitted.loss, replace(recipe, rounds=rounds, work=fitted.work)
            best = min(tried, key=lambda one: tried[one][0])
            if 2 * time.perf_counter() - started > deadline:
                break
        return [
            recipe
            for _, recipe in sorted(tried.values(), key=lambda item: item[0])[: 1 + len(tried) // 3]
        ]

    def bag(
        self,
        rows: np.ndarray,
        recipes: Sequence[Recipe],
        most: int,
        seconds: float,
        wanted: np.ndarray,
    ) -> tuple[list[lightgbm.Booster], np.ndarray]:
        """Models are added while their mean still moves and time remains. Returns it for the `wanted` rows too."""
        deadline, probe = time.perf_counter() + seconds, self.x[rows[-2000:]]
        boosters, probes, total = (
            list[lightgbm.Booster](),
            [],
            np.zeros((len(wanted), len(self.target.outputs))),
        )
        share = len(rows) / (len(rows) + len(wanted))  # predicting takes its time too
        while len(boosters) < most:
            started = time.perf_counter()
            recipe = recipes[len(boosters) % len(recipes)]
            booster = self.fit(rows, recipe, len(boosters), share * (deadline - started)).booster
            boosters.append(booster)
            total += predict([booster], self.x, wanted)
            probes.append(predict([booster], probe))
            settled = (
                len(probes) >= 3
                and np.var(probes, 0, ddof=1).mean() / len(probes)
                <= _SETTLED * np.mean(probes, 0).var(0).mean()
            )
            if settled or time.perf_counter() + 1.2 * (time.perf_counter() - started) > deadline:
                break
        return boosters, total / len(boosters)


def _outputs(booster: lightgbm.Booster, x: np.ndarray, **how: Any) -> np.ndarray:
    return np.reshape(booster.predict(x, num_threads=_threads(x), **how), (len(x), -1))


def predict(
    boosters: Sequence[lightgbm.Booster], x: np.ndarray, rows: np.ndarray | None = None
) -> np.ndarray:
    """The models' mean, `(rows, outputs)`."""
    rows = np.arange(len(x)) if rows is None else rows
    mean = np.zeros((len(rows), boosters[0].num_model_per_iteration()))
    for start in range(0, len(rows), 2**16):
        some = np.ascontiguousarray(x[rows[start : start + 2**16]])
        for booster in boosters:
            mean[start : start + 2**16] += _outputs(booster, some)
    return mean / len(boosters)
