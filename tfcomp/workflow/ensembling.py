"""The ensemble job of every task: compare methods cross-fitted, keep one, and write it as a run."""

import logging
import shutil
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tfcomp.core import files
from tfcomp.core.errors import InputError
from tfcomp.core.progress import counted
from tfcomp.core.settings import EnsembleSettings
from tfcomp.runs.run import Run
from tfcomp.scoring.metric import Metric
from tfcomp.workflow import choosing, results
from tfcomp.workflow.choosing import BEST, Scored
from tfcomp.workflow.members import Members
from tfcomp.workflow.planning import Budget
from tfcomp.workflow.results import Result
from tfcomp.workflow.task import AnyTask

# What no task's prediction needs. A `Model` adds its own `training_only`.
_TRAINING_ONLY = (
    "oof.parquet",
    "scores.parquet",
    "test*.parquet",
    "*rows.npz",
    "folds.npz",
    "predictions.npz",
    "*.csv",
    "tensorboard",
    "trials",
    "*.tfrecord",
    "thumbnails.npz",
    ".*",
)
log = logging.getLogger(__name__)


class Blender(ABC):
    """How a task combines its members' predictions, which `members` has brought onto one order."""

    settings: EnsembleSettings  # as run.flags will record them
    members: Members
    metric: Metric
    folds: np.ndarray
    groups: np.ndarray
    methods: Sequence[str]  # those to compare, the simplest first, with `BEST` among them
    fingerprints: Mapping[str, str]

    @abstractmethod
    def alone(self, member: int) -> Scored: ...

    @abstractmethod
    def cross_fit(self, method: str) -> Scored:
        """Each row's prediction by the method, fitted without that row. Not called for `BEST`."""

    def scores_within(self, method: str, rows: np.ndarray) -> np.ndarray | None:
        """The scores of `cross_fit` on these rows alone. None if the method fits nothing."""
        return None

    @abstractmethod
    def fit(self, run: Run, method: str, used: Sequence[int]) -> np.ndarray | None:
        """Fit the method to all rows of the `used` members, and store it.

        If it is a weighted average, returns their weights. Members without weight are left out.
        """

    @abstractmethod
    def result(self, run: Run, scored: Scored) -> Result:
        """Of the method that was fitted. The workflow adds the members and the comparison."""

    @abstractmethod
    def write_test(self, run: Run) -> None:
        """Blend the test predictions by the method that was fitted, and write the submission.

        It is called only if all members have them, and the run's `Model` can be opened by now.
        """


def methods_to_try(method: str, known: Collection[str]) -> list[str]:
    if method == "auto":
        return list(known)
    if method not in known:
        raise InputError(
            f"--method={method}: for these members, expected auto or one of {', '.join(known)}."
        )
    return [name for name in known if name in (method, BEST)]


def require_metric(asked: str, metric: Metric) -> None:
    """For a task that has only one metric."""
    if asked.lower() not in ("auto", metric.name.lower()):
        raise InputError(f"--metric={asked}: these runs can only be scored by {metric.name}.")


def expected_seconds(members: Sequence[Run]) -> float:
    """About how long an ensemble of these runs and one more would take."""
    stored = (members[0].path / "oof.parquet").stat().st_size if members else 0
    return 1 + (len(members) + 1) * (0.4 + 2.5e-6 * stored)


def ensemble(task: AnyTask, settings: EnsembleSettings) -> Run:
    budget = Budget()
    run = Run(settings.required("run"))
    run.check_free()
    settings.check_inputs()
    blender = task.blender(settings)
    run.check_same(blender.settings, blender.fingerprints)
    if run.finished:
        log.info("%s is already finished.", run.path)
        return run
    with run.claim(task.name, blender.settings, blender.fingerprints):
        blend(run, blender, settings.method, budget)
    return run


def blend(run: Run, blender: Blender, method: str, budget: Budget) -> None:
    """Finish a claimed run."""
    names = blender.members.names
    sign = blender.metric.sign
    everything = np.ones(len(blender.folds), bool)
    alone = [blender.alone(member) for member in range(len(names))]
    tried = {
        name: _best_member(blender, alone, everything) if name == BEST else blender.cross_fit(name)
        for name in counted("Comparing", blender.methods, len(blender.methods), "method")
    }
    scores = {name: scored.scores for name, scored in tried.items()}
    comparison = choosing.compare(scores, sign, blender.groups)
    if method == "auto":
        method = choosing.pick(comparison, sign)
        scored = _cross_fit_pick(blender, alone, tried)
    else:
        scored = tried[method]

    details: dict[str, object] = {
        "method": method,
        "comparison": comparison,
        "members": {name: float(one.scores.mean()) for name, one in zip(names, alone, strict=True)},
    }
    used = list(range(len(names)))
    if method == BEST:
        used = [choosing.best_of(alone, sign, everything)]
    weights = blender.fit(run, method, used)
    if weights is None:
        entries = [_adopt(run, blender.members, member) for member in used]
    else:
        weight_of = dict(zip(used, weights.tolist(), strict=True))
        details["weights"] = {name: weight_of.get(member, 0.0) for member, name in enumerate(names)}
        entries = [
            _adopt(run, blender.members, member) | {"weight": weight}
            for member, weight in weight_of.items()
            if weight
        ]

    def write_test(run: Run) -> None:
        if blender.members.test_ids is not None:
            blender.write_test(run)

    result = blender.result(run, scored)
    model = {**result.model, "members": entries, "method": method}
    result = replace(result, model=model, details={**result.details, **details})
    results.record(run, result, write_test, lambda: budget.spent)


def _adopt(run: Run, members: Members, member: int) -> dict[str, object]:
    """Copy what a member needs to predict into the run, which then stands on its own."""
    name = members.names[member]
    model = members.members[member].model
    if model is None:
        return {"name": name, "folder": None}
    folder = f"members/{member}"
    if not (run.path / folder).exists():
        patterns = shutil.ignore_patterns(*_TRAINING_ONLY, *model.training_only)
        with files.atomic(run.path / folder) as partial_copy:
            shutil.copytree(model.run.path, partial_copy, ignore=patterns)
    return {"name": name, "folder": folder}


def _best_member(blender: Blender, alone: Sequence[Scored], rows: np.ndarray) -> Scored:
    """Of these rows, each by the member that is best on the others."""
    options = [Scored(one.predictions[rows], one.scores[rows]) for one in alone]
    parts = choosing.parts_of(blender.folds[rows], blender.groups[rows])
    choose = partial(choosing.best_of, options, blender.metric.sign)
    return choosing.cross_fit_choice(options, parts, choose)


def _cross_fit_pick(
    blender: Blender, alone: Sequence[Scored], tried: Mapping[str, Scored]
) -> Scored:
    """Each part of the rows by the method that `auto` would keep if it had never seen that part."""
    sign = blender.metric.sign

    def pick(rows: np.ndarray) -> int:
        # The scores of these rows come from fits that saw the part that is left out. A method that
        # would be picked on them is therefore fitted again without it.
        scores = {name: scored.scores[rows] for name, scored in tried.items()}
        scores[BEST] = _best_member(blender, alone, rows).scores
        refitted = {BEST, blender.methods[0]}
        while True:
            method = choosing.pick(choosing.compare(scores, sign, blender.groups[rows]), sign)
            if method in refitted:
                return list(tried).index(method)
            refitted.add(method)
            within = blender.scores_within(method, rows)
            if within is not None:
                scores[method] = within

    parts = choosing.parts_of(blender.folds, blender.groups)
    return choosing.cross_fit_choice(list(tried.values()), parts, pick)
