"""The ensemble job: compare methods cross-fitted, keep one, and write it as a run."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tfcomp.core.board import Board
from tfcomp.core.budget import Budget
from tfcomp.core.errors import InputError
from tfcomp.core.progress import counted
from tfcomp.core.run import Run
from tfcomp.core.settings import EnsembleSettings, RunSettings
from tfcomp.workflow import choosing
from tfcomp.workflow.choosing import BEST, Scored
from tfcomp.workflow.members import Members

log = logging.getLogger(__name__)


class Blender(ABC):
    """How a task combines its members' predictions."""

    members: Members
    folds: np.ndarray
    groups: np.ndarray
    sign: int  # multiplying a score by it makes higher better
    methods: Sequence[str]  # those to compare, the simplest first, with `BEST` among them
    fingerprints: Mapping[str, str]

    @abstractmethod
    def alone(self, member: int) -> Scored: ...

    @abstractmethod
    def cross_fit(self, method: str) -> Scored:
        """Each row's prediction by the method, fitted without that row. It is not called for `BEST`."""

    @abstractmethod
    def keep(self, run: Run, method: str, used: list[int], scored: Scored) -> dict[str, Any]:
        """Fit the method to all rows of the `used` members, and write it with its test predictions.

        Returns the metrics of `scored`.
        """


def methods_to_try(method: str, known: Collection[str]) -> list[str]:
    if method == "auto":
        return list(known)
    if method not in known:
        raise InputError(f"--method={method}: for these members, expected auto or one of {', '.join(known)}.")
    return [name for name in known if name in (method, BEST)]


def refuse_other_flags(settings: EnsembleSettings, members: Members) -> None:
    """For tasks whose runs settle the labels, the folds and the metric."""
    metric = members.runs[0].metrics["metric"]
    if settings.metric.lower() not in ("auto", metric):
        raise InputError(f"--metric={settings.metric}: these runs are scored by {metric} only.")
    taken = {"run", "members", "method", "metric", "sample_submission"}
    settings.refuse(set(settings.given()) - taken, "does not apply to these runs, which settle their rows and folds")


def adopt(run: Run, members: Members, used: Sequence[int]) -> list[dict[str, Any]]:
    return run.adopt(dict(zip(members.names, (member.run for member in members.members), strict=True)), used)


def write(task: str, settings: RunSettings, blender: Blender, budget: Budget) -> Run:
    run = Run(settings.required("run"))
    with run.claim(task, settings, blender.fingerprints):
        if run.finished:
            log.info("%s is already finished.", run.path)
        else:
            blend(run, blender, getattr(settings, "method", "auto"), budget)
    return run


def blend(run: Run, blender: Blender, method: str, budget: Budget) -> None:
    """Finish a claimed run."""
    names = blender.members.names
    parts = choosing.parts_of(blender.folds, blender.groups)
    everything = np.ones(len(parts), bool)
    alone = [blender.alone(member) for member in range(len(names))]
    best = choosing.cross_fit_choice(alone, parts, lambda rows: choosing.best_of(alone, blender.sign, rows))
    tried = {
        name: best if name == BEST else blender.cross_fit(name)
        for name in counted("Comparing", blender.methods, len(blender.methods), "method")
    }

    def comparison(rows: np.ndarray) -> dict[str, choosing.Standing]:
        scores = {name: scored.scores[rows] for name, scored in tried.items()}
        return choosing.compare(scores, blender.sign, blender.groups[rows])

    def pick(rows: np.ndarray) -> int:
        return list(tried).index(choosing.pick(comparison(rows), blender.sign))

    if method == "auto":
        scored = choosing.cross_fit_choice(list(tried.values()), parts, pick)
        method = list(tried)[pick(everything)]
    else:
        scored = tried[method]
    used = [choosing.best_of(alone, blender.sign, everything)] if method == BEST else list(range(len(names)))
    metrics = blender.keep(run, method, used, scored) | {
        "method": method,
        "comparison": comparison(everything),
        "members": {name: float(one.scores.mean()) for name, one in zip(names, alone, strict=True)},
    }
    Board.summary(run, metrics)
    run.finish(metrics, budget.spent)
