"""Choosing features in stages, and recipes for them, on a sample of the rows."""

import logging
import time
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from tfcomp.core import files
from tfcomp.tasks.tables.boosting import Learner, Recipe
from tfcomp.tasks.tables.builder import Builder, Labels, in_cheap_order
from tfcomp.tasks.tables.candidates import Candidates
from tfcomp.tasks.tables.database import Database
from tfcomp.tasks.tables.features import Feature
from tfcomp.tasks.tables.target import Target

_STAGE_SHARES = (0.45, 0.2, 0.2, 0.25)  # of the time that is left when each starts
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    features: list[Feature]  # the most important first
    recipes: list[Recipe]
    stages: list[dict[str, Any]]

    def as_json(self) -> dict[str, Any]:
        features = [{"name": str(feature)} | feature.as_json() for feature in self.features]
        return {
            "features": features,
            "recipes": list(map(asdict, self.recipes)),
            "stages": self.stages,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Plan":
        return cls(
            list(map(Feature.from_json, stored["features"])),
            [Recipe(**r) for r in stored["recipes"]],
            stored["stages"],
        )


@dataclass(frozen=True)
class Limits:
    features: int
    candidates: int
    sample: int


def choose(
    database: Database,
    labels: Labels,
    rows: np.ndarray,
    target: Target,
    look_ahead: bool,
    limits: Limits,
    seed: int,
    seconds: float,
) -> Plan:
    """A plan from the labels of `rows` alone. Their last fifth judges what was learnt from the others."""
    deadline = time.perf_counter() + seconds
    rows = np.sort(np.random.default_rng(seed).permutation(rows)[: limits.sample])
    builder, y = Builder(database, labels, rows), labels.values[rows]
    cut = int(np.searchsorted(builder.times, builder.times[int(0.8 * len(rows))])) or int(
        0.8 * len(rows)
    )
    early, late, everything = np.arange(cut), np.arange(cut, len(rows)), np.arange(len(rows))
    candidates = Candidates(database, int(builder.times[-1]) + 1, look_ahead)
    proposals = {
        "joins, counts and calendar": lambda _: candidates.first(),
        "keys crossed with columns": candidates.second,
        "pairs and time bins": candidates.third,
        "target encodings": lambda best: candidates.fourth(best, len(target.classes)),
    }
    kept: dict[Feature, np.ndarray] = {}
    loss, stages = np.inf, []

    def learner(columns: dict[Feature, np.ndarray]) -> Learner:
        return Learner(list(columns), np.array(list(columns.values())).T, y, target, seed)

    for (stage, propose), share in zip(proposals.items(), _STAGE_SHARES, strict=True):
        started = time.perf_counter()
        allowed = share * (deadline - started)
        if kept and allowed < 0.1:
            break
        trial = dict(kept)
        seen = {files.digest(values) for values in kept.values()}
        for feature in in_cheap_order(propose(list(kept))[: limits.candidates]):
            if len(trial) > max(len(kept), 8) and time.perf_counter() > started + 0.7 * allowed:
                break
            values = builder.build(feature)
            mark, bits = files.digest(values), values.view(np.int32)
            if mark not in seen and (bits != bits[0]).any():  # no copy, and not constant
                trial[feature] = values
                seen.add(mark)
        builder.forget()
        tried = len(trial) - len(kept)
        if not tried:
            continue
        ranker = Recipe(
            leaves=15, rate=0.08, rounds=120, random_splits=len(rows) < 30_000, recency=3
        )
        gains = (
            learner(trial)
            .fit(everything, ranker, 0, 0.2 * allowed)
            .booster.feature_importance("gain")
        )
        order = np.argsort(-gains, kind="stable")
        count = int(
            np.clip(np.searchsorted(np.cumsum(gains[order]), 0.99 * gains.sum()) + 1, 10, None)
        )
        ranked = list(trial)
        trial = {
            ranked[number]: trial[ranked[number]] for number in order[: min(count, limits.features)]
        }
        after = learner(trial).fit(early, Recipe(rate=0.1, recency=3), 0, 0.1 * allowed, late).loss
        if helps := after < loss or not kept:
            kept, loss, before = trial, after, kept
        stages.append(
            {
                "stage": stage,
                "tried": tried,
                "kept": len(kept.keys() - before.keys()) if helps else 0,
            }
        )
        log.info("  %(stage)s: kept %(kept)d of %(tried)d features", stages[-1])
    kept = kept or {Feature("weekday"): builder.build(Feature("weekday"))}
    return Plan(list(kept), learner(kept).tune(early, late, deadline - time.perf_counter()), stages)
