"""Choosing among members and among methods, so that the choice does not flatter the score.

The best of forty members of pure noise scores well on the rows that chose it. So each part of the
rows is scored with what the other parts would choose.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from tfcomp.scoring.resampling import standard_error

BEST = "best"  # the method that takes the best member alone
_PARTS = 5


@dataclass(frozen=True)
class Scored:
    """Out-of-fold predictions, with rows on the first axis, and each row's score."""

    predictions: np.ndarray
    scores: np.ndarray


class Standing(TypedDict):
    score: float
    behind: float  # the best method
    noise: float  # two standard errors of that paired difference


def parts_of(folds: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each row's fold or, if only one was trained, a fifth of it."""
    if np.ptp(folds):
        return folds
    return np.unique(groups, return_inverse=True)[1] % _PARTS


def cross_fit_choice(
    options: Sequence[Scored], parts: np.ndarray, choose: Callable[[np.ndarray], int]
) -> Scored:
    """For each part, the option that `choose(rows)` picks on the rows of the other parts."""
    predictions = options[0].predictions.astype(
        np.result_type(*(one.predictions for one in options))
    )
    scores = options[0].scores.copy()
    for part in np.unique(parts) if np.ptp(parts) else ():
        own = parts == part
        chosen = options[choose(~own)]
        predictions[own] = chosen.predictions[own]
        scores[own] = chosen.scores[own]
    return Scored(predictions, scores)


def best_of(options: Sequence[Scored], sign: int, rows: np.ndarray) -> int:
    return int(np.argmax([sign * option.scores[rows].mean() for option in options]))


def compare(
    scores: Mapping[str, np.ndarray], sign: int, groups: np.ndarray | None
) -> dict[str, Standing]:
    top = max(scores.values(), key=lambda rows: sign * rows.mean())
    return {
        name: Standing(
            score=float(rows.mean()),
            behind=abs(float((top - rows).mean())),
            noise=2 * standard_error(top - rows, groups),
        )
        for name, rows in scores.items()
    }


def pick(comparison: Mapping[str, Standing], sign: int) -> str:
    """The first method that is within noise of the best one, and no worse than the best member."""
    floor = sign * comparison[BEST]["score"]
    return next(
        name
        for name, row in comparison.items()
        if row["behind"] <= row["noise"] and sign * row["score"] >= floor
    )
