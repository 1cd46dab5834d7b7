"""The ensemble job: compare methods cross-fitted, keep one, and write it as a run."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from functools import partial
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

    def scores_within(self, method: str, rows: np.ndarray) -> np.ndarray | None:
        """The scores of `cross_fit` on these rows, as if there were no others. None if the method fits nothing."""
        return None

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
    everything = np.ones(len(blender.folds), bool)
    alone = [blender.alone(member) for member in range(len(names))]
    tried = {
        name: _best_member(blender, alone, everything) if name == BEST else blender.cross_fit(name)
        for name in counted("Comparing", blender.methods, len(blender.methods), "method")
    }
    comparison = choosing.compare({name: one.scores for name, one in tried.items()}, blender.sign, blender.groups)
    if method == "auto":
        method = choosing.pick(comparison, blender.sign)
        scored = _cross_fit_pick(blender, alone, tried)
    else:
        scored = tried[method]
    used = [choosing.best_of(alone, blender.sign, everything)] if method == BEST else list(range(len(names)))
    metrics = blender.keep(run, method, used, scored) | {
        "method": method,
        "comparison": comparison,
        "members": {name: float(one.scores.mean()) for name, one in zip(names, alone, strict=True)},
    }
    Board.summary(run, metrics)
    run.finish(metrics, budget.spent)


def _best_member(blender: Blender, alone: Sequence[Scored], rows: np.ndarray) -> Scored:
    """Of these rows, each by the member that is best on the others."""
    options = [Scored(one.predictions[rows], one.scores[rows]) for one in alone]
    parts = choosing.parts_of(blender.folds[rows], blender.groups[rows])
    return choosing.cross_fit_choice(options, parts, partial(choosing.best_of, options, blender.sign))


def _cross_fit_pick(blender: Blender, alone: Sequence[Scored], tried: Mapping[str, Scored]) -> Scored:
    """Each part of the rows by the method that `auto` would keep if it had never seen that part."""

    def pick(rows: np.ndarray) -> int:
        # The other parts' scores come from fits that saw this part. Where that decides, they are fitted again.
        scores = {name: one.scores[rows] for name, one in tried.items()}
        scores[BEST] = _best_member(blender, alone, rows).scores
        refitted = {BEST, blender.methods[0]}
        while True:
            comparison = choosing.compare(scores, blender.sign, blender.groups[rows])
            method = choosing.pick(comparison, blender.sign)
            if method in refitted:
                return list(tried).index(method)
            refitted.add(method)
            if (within := blender.scores_within(method, rows)) is not None:
                scores[method] = within

    return choosing.cross_fit_choice(list(tried.values()), choosing.parts_of(blender.folds, blender.groups), pick)
