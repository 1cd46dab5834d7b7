"""What follows the networks: the vote, the arbiter and the flipper. `xp` is NumPy or `keras.ops`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfcomp.core import files
from tfcomp.core.metrics import standard_error
from tfcomp.tasks.direction import angles
from tfcomp.tasks.direction.trees import Trees

PARTS = 3  # a fold's held-out events are split again, so that each later stage is scored on events it did not see


class Answers(NamedTuple):
    base: Any  # (events, 3): the transformer's heads
    stack: Any
    fit: Any  # the robust line fit
    clues: Any  # (events, clues); the first is the logarithm of the stack's concentration


def _candidate_rows(candidates: Any, clues: Any, xp: Any) -> list[Any]:
    """For each of `(events, candidates, 3)`: the clues, its number, its height, and its angles to the others."""
    apart = angles.between(candidates[:, :, None], candidates[:, None], xp)
    return [
        xp.concatenate([clues, 0 * clues[:, :1] + number, candidates[:, number, 2:], apart[:, number]], axis=1)
        for number in range(candidates.shape[1])
    ]


def fit_arbiter(candidates: np.ndarray, clues: np.ndarray, truth: np.ndarray) -> Trees:
    """Is a candidate better than their mean error? Weighing by how much makes the choice minimise the error."""
    errors = angles.between(candidates, truth[:, None])
    gains = (errors.mean(1, keepdims=True) - errors).T.ravel()
    return Trees.fit(np.concatenate(_candidate_rows(candidates, clues, np)), gains > 0, np.abs(gains))


def arbitrate(arbiter: Trees, candidates: Any, clues: Any, xp: Any = np) -> Any:
    merits = xp.stack([arbiter.apply(rows, xp) for rows in _candidate_rows(candidates, clues, xp)], axis=1)
    return xp.take_along_axis(candidates, xp.argmax(merits, axis=1)[:, None, None], axis=1)[:, 0]


def _candidates(answers: Answers, xp: Any) -> dict[str, Any]:
    voted = angles.vote(xp.stack([answers.stack, answers.base], axis=1), xp)
    return {"transformer": answers.base, "stack": answers.stack, "vote": voted}


def _arbiter_input(answers: Answers, xp: Any) -> tuple[Any, Any]:
    return xp.stack(list(_candidates(answers, xp).values()), axis=1), answers.clues


def _flipper_rows(answers: Answers, directions: Any, xp: Any) -> Any:
    apart = [angles.between(directions, other, xp) for other in (answers.base, answers.stack, answers.fit)]
    return xp.concatenate([answers.clues, directions[:, 2:], answers.fit[:, 2:], xp.stack(apart, axis=1)], axis=1)


def _fit_flipper(answers: Answers, directions: np.ndarray, truth: np.ndarray) -> Trees:
    gains = 2 * angles.between(directions, truth) - np.pi
    return Trees.fit(_flipper_rows(answers, directions, np), gains > 0, np.abs(gains))


def _flip(flipper: Trees, answers: Answers, directions: Any, xp: Any = np) -> Any:
    return xp.where(flipper.apply(_flipper_rows(answers, directions, xp), xp)[:, None] > 0, -directions, directions)


def save_trees(path: Path, trees: Mapping[str, Trees], **more: Any) -> None:
    files.write_arrays(
        path, {f"{name}.{key}": array for name, one in trees.items() for key, array in vars(one).items()} | more
    )


def load_trees(stored: Mapping[str, np.ndarray], name: str) -> Trees:
    return Trees(**{key.partition(".")[2]: array for key, array in stored.items() if key.startswith(f"{name}.")})


@dataclass(frozen=True)
class Chain:
    """One fold's later stages, and those of them that are in use."""

    kept: list[str]
    arbiter: Trees
    flipper: Trees

    def apply(self, answers: Answers, xp: Any = np) -> Any:
        last = [name for name in self.kept if name != "flipper"][-1]
        directions = (
            arbitrate(self.arbiter, *_arbiter_input(answers, xp), xp)
            if last == "arbiter"
            else _candidates(answers, xp)[last]
        )
        return _flip(self.flipper, answers, directions, xp) if "flipper" in self.kept else directions

    def save(self, path: Path) -> None:
        save_trees(path, {"arbiter": self.arbiter, "flipper": self.flipper}, kept=self.kept)

    @classmethod
    def load(cls, path: Path) -> "Chain":
        stored = files.read_arrays(path)
        return cls(stored["kept"].tolist(), load_trees(stored, "arbiter"), load_trees(stored, "flipper"))


def helps(before: np.ndarray, after: np.ndarray) -> bool:
    """Whether errors fall by more than their noise."""
    return len(before) > 1 and bool((before - after).mean() > standard_error(before - after))


def cross_fitted(parts: np.ndarray, predict: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
    """Directions for all events, from `predict(events to fit on, events to answer for)`."""
    directions = np.empty((len(parts), 3), np.float32)
    for part in np.unique(parts):
        directions[parts == part] = predict(parts != part, parts == part)
    return directions


def fit_chain(
    answers: Answers, truth: np.ndarray, parts: np.ndarray
) -> tuple[Chain, dict[str, np.ndarray], np.ndarray]:
    """The chain, each stage's own errors, and final directions whose own events fitted and chose nothing."""

    def some(rows: np.ndarray) -> Answers:
        return Answers(*(array[rows] for array in answers))

    def arbitrated(fit: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return arbitrate(fit_arbiter(*_arbiter_input(some(fit), np), truth[fit]), *_arbiter_input(some(rows), np))

    found = _candidates(answers, np) | {"arbiter": cross_fitted(parts, arbitrated)}
    errors = {name: angles.between(directions, truth) for name, directions in found.items()}

    def keep(rows: np.ndarray) -> list[str]:
        kept = ["transformer"]
        for name in ("stack", "vote", "arbiter"):
            kept += [name] * helps(errors[kept[-1]][rows], errors[name][rows])
        return kept

    chosen = cross_fitted(parts, lambda fit, rows: found[keep(fit)[-1]][rows])
    flipped = cross_fitted(
        parts, lambda fit, rows: _flip(_fit_flipper(some(fit), chosen[fit], truth[fit]), some(rows), chosen[rows])
    )
    before, errors["flipper"] = angles.between(chosen, truth), angles.between(flipped, truth)
    final = cross_fitted(
        parts, lambda fit, rows: (flipped if helps(before[fit], errors["flipper"][fit]) else chosen)[rows]
    )
    kept = keep(np.ones(len(truth), bool)) + ["flipper"] * helps(before, errors["flipper"])
    return (
        Chain(kept, fit_arbiter(*_arbiter_input(answers, np), truth), _fit_flipper(answers, chosen, truth)),
        errors,
        final,
    )
