"""The stages after the networks. `xp` is NumPy or `keras.ops`.

The vote averages two directions if they agree. The arbiter is boosted trees that pick one of
several candidates. The flipper is boosted trees that reverse a direction which seems to point the
wrong way. The trees see meta-features: numbers that tell how reliable an event's directions are.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, Self

import numpy as np

from tfcomp.core import files
from tfcomp.core.arrays import Array
from tfcomp.scoring.resampling import standard_error
from tfcomp.tasks.direction import angles
from tfcomp.tasks.direction.trees import Trees

# A fold's held-out events are split again, so that each stage is scored on events it did not see.
INNER_FOLDS = 3


class Estimates(NamedTuple):
    """What a fold's networks make of some events. The first three are directions `(events, 3)`."""

    transformer: Array
    stack: Array
    line_fit: Array  # the robust one of `features.py`
    meta_features: Array  # (events, features); the first is the log of the stack's concentration

    def take(self, rows: np.ndarray) -> Estimates:
        return Estimates._make(array[rows] for array in self)


def cross_fit(
    inner_folds: np.ndarray, predict: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> np.ndarray:
    """Directions for all events, from `predict(events to fit on, events to predict)`."""
    directions = np.empty((len(inner_folds), 3), np.float32)
    for fold in np.unique(inner_folds):
        held_out = inner_folds == fold
        directions[held_out] = predict(~held_out, held_out)
    return directions


def helps(before: np.ndarray, after: np.ndarray) -> bool:
    """Whether the events' errors fall by more than one standard error."""
    return len(before) > 1 and bool((before - after).mean() > standard_error(before - after))


def _arbiter_features(candidates: Array, meta_features: Array, xp: ModuleType) -> list[Array]:
    """The features of each of the `(events, candidates, 3)`.

    They are the event's meta-features, the candidate's number, its z, and its angles to the others.
    """
    apart = angles.between(candidates[:, :, None], candidates[:, None], xp)
    zeros = xp.zeros_like(meta_features[:, :1])
    return [
        xp.concatenate(
            [meta_features, zeros + number, candidates[:, number, 2:], apart[:, number]], axis=1
        )
        for number in range(candidates.shape[1])
    ]


def fit_arbiter(candidates: np.ndarray, meta_features: np.ndarray, truth: np.ndarray) -> Trees:
    """Trees that say whether a candidate's error is below the mean of the event's candidates.

    Rows are weighted by the size of that difference, so that the choice minimises the error.
    """
    errors = angles.between(candidates, truth[:, None])
    gains = (errors.mean(1, keepdims=True) - errors).T.ravel()
    features = np.concatenate(_arbiter_features(candidates, meta_features, np))
    return Trees.fit(features, gains > 0, np.abs(gains))


def arbitrate(
    arbiter: Trees, candidates: Array, meta_features: Array, xp: ModuleType = np
) -> Array:
    features = _arbiter_features(candidates, meta_features, xp)
    log_odds = xp.stack([arbiter.apply(one, xp) for one in features], axis=1)
    best = xp.argmax(log_odds, axis=1)
    return xp.take_along_axis(candidates, best[:, None, None], axis=1)[:, 0]


def cross_fit_arbiter(
    candidates: np.ndarray, meta_features: np.ndarray, truth: np.ndarray, inner_folds: np.ndarray
) -> np.ndarray:
    def predict(train: np.ndarray, held_out: np.ndarray) -> np.ndarray:
        arbiter = fit_arbiter(candidates[train], meta_features[train], truth[train])
        return arbitrate(arbiter, candidates[held_out], meta_features[held_out])

    return cross_fit(inner_folds, predict)


def _flipper_features(estimates: Estimates, directions: Array, xp: ModuleType) -> Array:
    others = (estimates.transformer, estimates.stack, estimates.line_fit)
    apart = xp.stack([angles.between(directions, other, xp) for other in others], axis=1)
    columns = [estimates.meta_features, directions[:, 2:], estimates.line_fit[:, 2:], apart]
    return xp.concatenate(columns, axis=1)


def _fit_flipper(estimates: Estimates, directions: np.ndarray, truth: np.ndarray) -> Trees:
    gains = 2 * angles.between(directions, truth) - np.pi  # reversing makes an error e into pi - e
    return Trees.fit(_flipper_features(estimates, directions, np), gains > 0, np.abs(gains))


def _flip(flipper: Trees, estimates: Estimates, directions: Array, xp: ModuleType = np) -> Array:
    log_odds = flipper.apply(_flipper_features(estimates, directions, xp), xp)
    return xp.where(log_odds[:, None] > 0, -directions, directions)


def _candidates(estimates: Estimates, xp: ModuleType) -> dict[str, Array]:
    voted = angles.vote(xp.stack([estimates.stack, estimates.transformer], axis=1), xp)
    return {"transformer": estimates.transformer, "stack": estimates.stack, "vote": voted}


@dataclass(frozen=True)
class PostProcessor:
    """One fold's way from its networks' estimates to a direction."""

    kept: list[str]  # the stages that lowered the error, in order
    arbiter: Trees
    flipper: Trees

    def apply(self, estimates: Estimates, xp: ModuleType = np) -> Array:
        by_stage = _candidates(estimates, xp)
        last = [stage for stage in self.kept if stage != "flipper"][-1]
        if last == "arbiter":
            candidates = xp.stack(list(by_stage.values()), axis=1)
            directions = arbitrate(self.arbiter, candidates, estimates.meta_features, xp)
        else:
            directions = by_stage[last]
        if "flipper" in self.kept:
            directions = _flip(self.flipper, estimates, directions, xp)
        return directions

    def save(self, path: Path) -> None:
        trees = self.arbiter.as_arrays("arbiter") | self.flipper.as_arrays("flipper")
        files.write_arrays(path, {**trees, "kept": self.kept})

    @classmethod
    def load(cls, path: Path) -> Self:
        stored = files.read_arrays(path)
        return cls(
            kept=stored["kept"].tolist(),
            arbiter=Trees.from_arrays(stored, "arbiter"),
            flipper=Trees.from_arrays(stored, "flipper"),
        )


def fit_post_processor(
    estimates: Estimates, truth: np.ndarray, inner_folds: np.ndarray
) -> tuple[PostProcessor, dict[str, np.ndarray], np.ndarray]:
    """The post-processor, each stage's errors, and the final directions.

    The directions are cross-fitted: no event helped to fit or to choose the stages that predict it.
    """
    by_stage = _candidates(estimates, np)
    candidates = np.stack(list(by_stage.values()), axis=1)
    by_stage["arbiter"] = cross_fit_arbiter(candidates, estimates.meta_features, truth, inner_folds)
    errors = {stage: angles.between(directions, truth) for stage, directions in by_stage.items()}

    def stages_that_help(rows: np.ndarray | slice) -> list[str]:
        kept = ["transformer"]
        for stage in ("stack", "vote", "arbiter"):
            if helps(errors[kept[-1]][rows], errors[stage][rows]):
                kept.append(stage)
        return kept

    def last_that_helps(train: np.ndarray, held_out: np.ndarray) -> np.ndarray:
        return by_stage[stages_that_help(train)[-1]][held_out]

    unflipped = cross_fit(inner_folds, last_that_helps)
    unflipped_errors = angles.between(unflipped, truth)

    def flip(train: np.ndarray, held_out: np.ndarray) -> np.ndarray:
        flipper = _fit_flipper(estimates.take(train), unflipped[train], truth[train])
        return _flip(flipper, estimates.take(held_out), unflipped[held_out])

    flipped = cross_fit(inner_folds, flip)
    errors["flipper"] = angles.between(flipped, truth)

    def flip_if_it_helps(train: np.ndarray, held_out: np.ndarray) -> np.ndarray:
        use_flipper = helps(unflipped_errors[train], errors["flipper"][train])
        return flipped[held_out] if use_flipper else unflipped[held_out]

    kept = stages_that_help(slice(None))
    if helps(unflipped_errors, errors["flipper"]):
        kept.append("flipper")
    post_processor = PostProcessor(
        kept=kept,
        arbiter=fit_arbiter(candidates, estimates.meta_features, truth),
        flipper=_fit_flipper(estimates, unflipped, truth),
    )
    return post_processor, errors, cross_fit(inner_folds, flip_if_it_helps)
