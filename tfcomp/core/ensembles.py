"""The ensemble job of every task: compare methods by their rows' scores, keep one, and write it as a run."""

import logging
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfcomp.core.board import Board
from tfcomp.core.budget import Budget
from tfcomp.core.errors import InputError
from tfcomp.core.metrics import standard_error
from tfcomp.core.run import Run
from tfcomp.core.settings import RunSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Contest:
    """What a task found when it tried its methods."""

    alone: dict[str, float]  # each member's own score
    scores: dict[str, np.ndarray]  # each method's cross-fitted rows, the simplest first; "best" is among them
    sign: int  # multiplying by it makes higher better
    groups: np.ndarray | None
    keep: Callable[[str], dict[str, Any]]  # writes a method into the run, and returns its metrics


def check_method(method: str, methods: Collection[str], subject: str) -> None:
    if method not in ("auto", *methods):
        raise InputError(f"--method={method}: for {subject}, expected auto or one of {', '.join(methods)}.")


def write(
    task: str,
    settings: RunSettings,
    fingerprints: Mapping[str, str],
    clock: Budget,
    method: str,
    compete: Callable[[Run], Contest],
) -> Run:
    run = Run(settings.required("run"))
    with run.claim(task, settings, fingerprints):
        if run.finished:
            log.info("%s is already finished.", run.path)
            return run
        contest = compete(run)
        comparison = compare(contest.scores, contest.sign, contest.groups)
        method = pick(comparison, contest.sign) if method == "auto" else method
        metrics = contest.keep(method) | {"method": method, "comparison": comparison, "members": contest.alone}
        Board.summary(run, metrics)
        run.finish(metrics, clock.spent)
    return run


def compare(scores: dict[str, np.ndarray], sign: int, groups: np.ndarray | None) -> dict[str, dict[str, float]]:
    """Each method's score, how far it is behind the best, and two standard errors of that paired difference."""
    top = max(scores.values(), key=lambda rows: sign * rows.mean())
    return {
        name: {
            "score": float(rows.mean()),
            "behind": abs(float((top - rows).mean())),
            "noise": 2 * standard_error(top - rows, groups),
        }
        for name, rows in scores.items()
    }


def pick(comparison: dict[str, dict[str, float]], sign: int) -> str:
    """The first method that is within noise of the best one, and no worse than the best member."""
    floor = sign * comparison["best"]["score"]
    return next(
        name for name, row in comparison.items() if row["behind"] <= row["noise"] and sign * row["score"] >= floor
    )
