"""The stages after the networks. `xp` is NumPy or `keras.ops`.

The vote joins two directions. The arbiter is boosted trees that pick one of several candidates.
The flipper is boosted trees that reverse a direction which seems to point the wrong way.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np

from tfcomp.core import files
from tfcomp.core.arrays import Array
from tfcomp.scoring.resampling import standard_error
from tfcomp.tasks.direction import angles
from tfcomp.tasks.direction.trees import Trees

# A fold's held-out events are split again, so that each stage is scored on events it did not see.
PARTS = 3


class Answers(NamedTuple):
    base: Array  # (events, 3): the transformer's heads
    stack: Array
    fit: Array  # the robust line fit
    clues: Array  # (events, clues); the first is the logarithm of the stack's concentration


def _candidate_rows(candidates: Array, clues: Array, xp: ModuleType) -> list[Array]:
    """The arbiter's features for each of `(events, candidates, 3)`.

    They are the event's clues, the candidate's number, its z, and its angles to the others.
    """
    apart = angles.between(candidates[:, :, None], candidates[:, None], xp)
    return [
        xp.concatenate(
            [clues, 0 * clues[:, :1] + number, candidates[:, number, 2:], apart[:, number]], axis=1
        )
        for number in range(candidates.shape[1])
    ]


def fit_arbiter(candidates: np.ndarray, clues: np.ndarray, truth: np.ndarray) -> Trees:
    """Trees that say whether a candidate's error is below the mean of the event's candidates.

    Rows are weighted by the size of that difference, so that the choice minimises the error.
    """
    errors = angles.between(candidates, truth[:, None])
    gains = (errors.mean(1, keepdims=True) - errors).T.ravel()
    return Trees.fit(
        np.concatenate(_candidate_rows(candidates, clues, np)), gains > 0, np.abs(gains)
    )


def arbitrate(arbiter: Trees, candidates: Array, clues: Array, xp: ModuleType = np) -> Array:
    merits = xp.stack(
        [arbiter.apply(rows, xp) for rows in _candidate_rows(candidates, clues, xp)], axis=1
    )
    return xp.take_along_axis(candidates, xp.argmax(merits, axis=1)[:, None, None], axis=1)[:, 0]


def _candidates(answers: Answers, xp: ModuleType) -> dict[str, Array]:
    voted = angles.vote(xp.stack([answers.stack, answers.base], axis=1), xp)
    return {"transformer": answers.base, "stack": answers.stack, "vote": voted}


def _arbiter_input(answers: Answers, xp: ModuleType) -> tuple[Array, Array]:
    return xp.stack(list(_candidates(answers, xp).values()), axis=1), answers.clues


def _flipper_rows(answers: Answers, directions: Array, xp: ModuleType) -> Array:
    apart = [
        angles.between(directions, other, xp)
        for other in (answers.base, answers.stack, answers.fit)
    ]
    return xp.concatenate(
        [answers.clues, directions[:, 2:], answers.fit[:, 2:], xp.stack(apart, axis=1)], axis=1
    )


def _fit_flipper(answers: Answers, directions: np.ndarray, truth: np.ndarray) -> Trees:
    gains = 2 * angles.between(directions, truth) - np.pi
    return Trees.fit(_flipper_rows(answers, directions, np), gains > 0, np.abs(gains))


def _flip(flipper: Trees, answers: Answers, directions: Array, xp: ModuleType = np) -> Array:
    log_odds = flipper.apply(_flipper_rows(answers, directions, xp), xp)
    return xp.where(log_odds[:, None] > 0, -directions, directions)


def save_trees(path: Path, trees: Mapping[str, Trees], **more: list[str]) -> None:
    arrays = {
        f"{name}.{key}": array for name, one in trees.items() for key, array in vars(one).items()
    }
    files.write_arrays(path, arrays | more)


def load_trees(stored: Mapping[str, np.ndarray], name: str) -> Trees:
    return Trees(
        **{
            key.partition(".")[2]: array
            for key, array in stored.items()
            if key.startswith(f"{name}.")
        }
    )


@dataclass(frozen=True)
class Chain:
    """One fold's later stages, and those of them that are in use."""

    kept: list[str]
    arbiter: Trees
    flipper: Trees

    def apply(self, answers: Answers, xp: ModuleType = np) -> Array:
        last = [name for name in self.kept if name != "flipper"][-1]
        if last == "arbiter":
            directions = arbitrate(self.arbiter, *_arbiter_input(answers, xp), xp)
        else:
            directions = _candidates(answers, xp)[last]
        return (
            _flip(self.flipper, answers, directions, xp) if "flipper" in self.kept else directions
        )

    def save(self, path: Path) -> None:
        save_trees(path, {"arbiter": self.arbiter, "flipper": self.flipper}, kept=self.kept)

    @classmethod
    def load(cls, path: Path) -> "Chain":
        stored = files.read_arrays(path)
        return cls(
            stored["kept"].tolist(), load_trees(stored, "arbiter"), load_trees(stored, "flipper")
        )


def helps(before: np.ndarray, after: np.ndarray) -> bool:
    """Whether errors fall by more than their noise."""
    return len(before) > 1 and bool((before - after).mean() > standard_error(before - after))


def cross_fitted(
    parts: np.ndarray, predict: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> np.ndarray:
    """Directions for all events, from `predict(events to fit on, events to answer for)`."""
    directions = np.empty((len(parts), 3), np.float32)
    for part in np.unique(parts):
        directions[parts == part] = predict(parts != part, parts == part)
    return directions


def fit_chain(
    answers: Answers, truth: np.ndarray, parts: np.ndarray
) -> tuple[Chain, dict[str, np.ndarray], np.ndarray]:
    """The chain, each stage's errors, and the final directions.

    The directions are cross-fitted: no event helped to fit or to choose the stages that answer it.
    """

    def some(rows: np.ndarray) -> Answers:
        return Answers(*(array[rows] for array in answers))

    def arbitrated(fit: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return arbitrate(
            fit_arbiter(*_arbiter_input(some(fit), np), truth[fit]), *_arbiter_input(some(rows), np)
        )

    found = _candidates(answers, np) | {"arbiter": cross_fitted(parts, arbitrated)}
    errors = {name: angles.between(directions, truth) for name, directions in found.items()}

    def keep(rows: np.ndarray) -> list[str]:
        kept = ["transformer"]
        for name in ("stack", "vote", "arbiter"):
            if helps(errors[kept[-1]][rows], errors[name][rows]):
                kept.append(name)
        return kept

    chosen = cross_fitted(parts, lambda fit, rows: found[keep(fit)[-1]][rows])

    def flip(fit: np.ndarray, rows: np.ndarray) -> np.ndarray:
        flipper = _fit_flipper(some(fit), chosen[fit], truth[fit])
        return _flip(flipper, some(rows), chosen[rows])

    flipped = cross_fitted(parts, flip)
    unflipped_errors = angles.between(chosen, truth)
    errors["flipper"] = angles.between(flipped, truth)

    def flip_if_it_helps(fit: np.ndarray, rows: np.ndarray) -> np.ndarray:
        use_flipper = helps(unflipped_errors[fit], errors["flipper"][fit])
        return flipped[rows] if use_flipper else chosen[rows]

    kept = keep(np.ones(len(truth), bool))
    if helps(unflipped_errors, errors["flipper"]):
        kept.append("flipper")
    arbiter = fit_arbiter(*_arbiter_input(answers, np), truth)
    chain = Chain(kept, arbiter, _fit_flipper(answers, chosen, truth))
    return chain, errors, cross_fitted(parts, flip_if_it_helps)
