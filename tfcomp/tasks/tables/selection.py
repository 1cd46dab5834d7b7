"""Choosing features in stages, and hyperparameters for them, on a sample of the rows."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, TypedDict

import numpy as np

from tfcomp.core import files
from tfcomp.tasks.tables import objectives
from tfcomp.tasks.tables.boosting import Booster, Hyperparameters, Learner, predict
from tfcomp.tasks.tables.builder import Builder
from tfcomp.tasks.tables.candidates import Candidates
from tfcomp.tasks.tables.features import Feature
from tfcomp.tasks.tables.rows import TrainingRows
from tfcomp.tasks.tables.schema import MAIN
from tfcomp.tasks.tables.settings import Config

_TRAINING_SHARE = 0.8  # of the sample; its latest rows are for validation
_ENOUGH_CELLS = 25_000_000  # rows times candidates, unless that is under a quarter of the rows
_MIN_SAMPLE = 20_000
_TRUSTED_STAGES = 2  # they are kept unless they harm; the later ones mostly add noise
_VALIDATION_PARTS = 40
_STANDARD_ERRORS = 1.5
_KEPT_GAIN = 0.99
_MIN_FEATURES = 10
type Columns = dict[Feature, np.ndarray]  # each feature's values on the sample
log = logging.getLogger(__name__)


class StageRecord(TypedDict):
    stage: str
    tried: int
    kept: int


@dataclass(frozen=True)
class Plan:
    features: list[Feature]
    hyperparameters: list[Hyperparameters]
    stages: list[StageRecord]

    def as_json(self) -> dict[str, object]:
        return {
            "features": [{"name": str(one), **one.as_json()} for one in self.features],
            "recipes": [asdict(one) for one in self.hyperparameters],
            "stages": self.stages,
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Plan:
        features = [Feature.from_json(one) for one in stored["features"]]
        hyperparameters = [Hyperparameters(**one) for one in stored["recipes"]]
        return cls(features, hyperparameters, stored["stages"])


@dataclass(frozen=True)
class Limits:
    features: int  # to keep
    candidates: int  # to try in one stage
    sample: int  # rows


def choose(
    data: TrainingRows, rows: np.ndarray, config: Config, limits: Limits, seconds: float
) -> Plan:
    """A plan that depends only on the labels of `rows`. Its most important features come first."""
    deadline = time.perf_counter() + seconds
    until = int(data.database.times[MAIN][rows].max()) + 1
    candidates = Candidates(data.database, until, config.look_ahead)
    basic = list(filter(data.can_use, candidates.basic()))
    size = min(limits.sample, max(_ENOUGH_CELLS // (len(basic) + 100), _MIN_SAMPLE, len(rows) // 4))
    rows = np.sort(np.random.default_rng(config.seed).permutation(rows)[:size])
    sample = _Sample(data, rows, config.seed)
    classes = len(data.target.classes)
    # Each stage has a share of the time that is left, and proposes features given those so far.
    stages: list[tuple[str, float, Callable[[list[Feature]], list[Feature]]]] = [
        ("joins, counts and calendar", 0.45, lambda _: basic),
        ("products, filters and recent means", 0.3, candidates.refinements),
        ("keys crossed with columns", 0.2, candidates.key_crosses),
        ("pairs and time bins", 0.2, candidates.pairs),
        ("target encodings", 0.25, lambda best: candidates.target_encodings(best, classes)),
    ]
    kept: Columns = {}
    losses = np.empty(0)
    records = []
    for number, (name, time_share, propose) in enumerate(stages):
        started = time.perf_counter()
        allowed = time_share * (deadline - started)
        if kept and allowed < 0.1:
            break
        proposed = list(filter(data.can_use, propose(list(kept))))[: limits.candidates]
        extended = sample.extend(kept, proposed, deadline=started + 0.65 * allowed)
        if len(extended) == len(kept):
            continue
        record = StageRecord(stage=name, tried=len(extended) - len(kept), kept=0)
        needs_proof = bool(kept) and number >= _TRUSTED_STAGES
        if not needs_proof or _is_lower(sample.losses(extended, 0.1 * allowed), losses):
            pruned = sample.prune(extended, limits.features, 0.2 * allowed)
            new_losses = sample.losses(pruned, 0.1 * allowed)
            if not (kept and _is_lower(losses, new_losses)):
                record["kept"] = len(pruned.keys() - kept.keys())
                kept = pruned
                losses = new_losses
        records.append(record)
        log.info("  %s: kept %d of %d features", name, record["kept"], record["tried"])
    if not kept:  # no feature varies, but LightGBM needs one
        kept = {Feature("weekday"): sample.builder.build(Feature("weekday"))}
    learner = sample.learner(kept)
    tuned = learner.tune(sample.training, sample.validation, deadline - time.perf_counter())
    return Plan(list(kept), tuned, records)


def may_find_more(data: TrainingRows) -> bool:
    """Whether choosing on all rows is worth its time, after a choice on those before the folds."""
    rows = data.split.training_rows(0)
    if len(rows) < _MIN_SAMPLE:
        return True
    times = data.database.times
    end_of_choice = times[MAIN][rows[-1]]
    end_of_labels = times[MAIN][len(data.y) - 1]
    # A table that began late has had no fair trial.
    return any(
        np.sum(one <= end_of_choice) < np.sum(one <= end_of_labels) / 3 for one in times.values()
    )


class _Sample:
    """The rows on which features are tried, in the order of time."""

    def __init__(self, data: TrainingRows, rows: np.ndarray, seed: int) -> None:
        self.builder = Builder(data.database, data.labels, rows)
        self.y = data.labels.values[rows]
        self.target = data.target
        self.seed = seed
        # Rows with the same time stay on one side, unless that would leave none for training.
        cut = int(_TRAINING_SHARE * len(rows))
        times = self.builder.times
        cut = int(np.searchsorted(times, times[cut])) or cut
        self.training = np.arange(cut)
        self.validation = np.arange(cut, len(rows))

    def learner(self, columns: Columns) -> Learner:
        x = np.array(list(columns.values())).T
        return Learner(list(columns), x, self.y, self.target, self.seed)

    def extend(self, columns: Columns, proposed: Sequence[Feature], deadline: float) -> Columns:
        """Add the proposed features that are neither constant nor copies, while there is time."""
        extended = dict(columns)
        digests = {files.digest(values) for values in columns.values()}
        for feature, values in self.builder.each(
            proposed, deadline, at_least=max(30 - len(columns), 1)
        ):
            digest = files.digest(values)
            bits = values.view(np.int32)  # as bits, NaN equals NaN
            if digest not in digests and (bits != bits[0]).any():
                extended[feature] = values
                digests.add(digest)
        return extended

    def prune(self, columns: Columns, max_features: int, seconds: float) -> Columns:
        """The features that give nearly all of one model's gain, in the order of their gain."""
        hyper = Hyperparameters(
            leaves=15, rate=0.08, rounds=120, random_splits=len(self.y) < 30_000, recency=3
        )
        fitted = self.learner(columns).fit(np.arange(len(self.y)), hyper, 0, seconds)
        gains = fitted.booster.feature_importance("gain")
        order = np.argsort(-gains, kind="stable")
        needed = int(np.searchsorted(np.cumsum(gains[order]), _KEPT_GAIN * gains.sum())) + 1
        count = min(max(needed, _MIN_FEATURES), max_features)
        features = list(columns)
        return {features[number]: columns[features[number]] for number in order[:count]}

    def losses(self, columns: Columns, seconds: float) -> np.ndarray:
        """One model's loss on each of several parts of the validation rows."""
        learner = self.learner(columns)
        hyper = Hyperparameters(rate=0.1, recency=3)
        fitted = learner.fit(self.training, hyper, 0, seconds, self.validation)
        best = Booster(model_str=fitted.booster.model_to_string(fitted.rounds))
        outputs = predict([best], self.target, learner.x, self.validation)
        y = self.y[self.validation]
        count = min(_VALIDATION_PARTS, len(y))
        loss = partial(objectives.loss, learner.objectives[0], self.target)
        return np.array([loss(y[part::count], outputs[part::count]) for part in range(count)])


def _is_lower(losses: np.ndarray, others: np.ndarray) -> bool:
    """By more than chance. On a few thousand rows, another seed changes a loss by a percent."""
    gains = others - losses
    return bool(gains.mean() > _STANDARD_ERRORS * gains.std() / np.sqrt(len(gains)))
