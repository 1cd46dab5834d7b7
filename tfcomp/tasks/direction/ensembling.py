"""Joining several runs' directions: by their mean, by vote, or by another arbiter."""

from typing import Any

import numpy as np

from tfcomp.core import files
from tfcomp.core.settings import EnsembleSettings
from tfcomp.runs.run import Run
from tfcomp.tasks.direction import angles, prediction, stages
from tfcomp.tasks.direction.model import Model, arbiter_input, join, record
from tfcomp.workflow import ensembling
from tfcomp.workflow.choosing import BEST, Scored
from tfcomp.workflow.members import Member, align
from tfcomp.workflow.planning import Budget

METHODS = ("average", "vote", BEST, "arbiter")
Columns = dict[str, np.ndarray]


def ensemble(settings: EnsembleSettings) -> Run:
    budget = Budget()
    return ensembling.write("direction", settings, DirectionBlender(settings), budget)


def _member(run: Run) -> Member:
    path = run.path / "test_rows.npz"
    return Member.of_run(run, files.read_arrays(path, "id")["id"] if path.exists() else None)


def _held_out(run: Run, order: np.ndarray) -> Columns:
    stored = files.read_arrays(run.path / "rows.npz")
    line_fit = stored.pop("errors")[0]
    del stored["stages"]
    return {name: values[order] for name, values in (stored | {"line_fit": line_fit}).items()}


class DirectionBlender(ensembling.Blender):
    sign = -1

    def __init__(self, settings: EnsembleSettings) -> None:
        self.methods = ensembling.methods_to_try(settings.method, METHODS)
        runs = list(map(Run.open, settings.members))
        self.members = align(list(map(_member, runs)), bool(settings.sample_submission))
        self.members.require_same("events")
        ensembling.refuse_other_flags(settings, self.members)
        held_out = list(map(_held_out, runs, self.members.orders))
        self.rows = held_out[0]
        self.folds = self.rows["fold"]
        self.groups = self.rows["group"]
        self.found = [(rows["directions"], rows["clues"]) for rows in held_out]
        self.tests: list[Columns] = []
        if self.members.test_ids is not None:
            sample = settings.sample_submission
            wanted = (
                prediction.rows_in_sample(sample, self.members.test_ids) if sample else slice(None)
            )
            for run, order in zip(runs, self.members.test_orders, strict=True):
                stored = files.read_arrays(run.path / "test_rows.npz")
                self.tests.append({name: values[order[wanted]] for name, values in stored.items()})
        self.fingerprints = {
            "members": files.digest(*(rows["directions"] for rows in held_out + self.tests))
        }

    def _scored(self, directions: np.ndarray) -> Scored:
        return Scored(directions, angles.between(directions, self.rows["truth"]))

    def alone(self, member: int) -> Scored:
        return self._scored(self.found[member][0])

    def cross_fit(self, method: str) -> Scored:
        if method == "arbiter":
            return self._scored(self._arbitrated(np.ones(len(self.folds), bool)))
        return self._scored(join(method, self.found)[0])

    def scores_within(self, method: str, rows: np.ndarray) -> np.ndarray | None:
        return (
            angles.between(self._arbitrated(rows), self.rows["truth"][rows])
            if method == "arbiter"
            else None
        )

    def _arbitrated(self, rows: np.ndarray) -> np.ndarray:
        candidates, clues = (values[rows] for values in arbiter_input(self.found))
        truth = self.rows["truth"][rows]

        def fit_and_apply(fit: np.ndarray, some: np.ndarray) -> np.ndarray:
            arbiter = stages.fit_arbiter(candidates[fit], clues[fit], truth[fit])
            return stages.arbitrate(arbiter, candidates[some], clues[some])

        return stages.cross_fitted(self.rows["part"][rows], fit_and_apply)

    def keep(self, run: Run, method: str, used: list[int], scored: Scored) -> dict[str, Any]:
        if method == "arbiter":
            arbiter = stages.fit_arbiter(*arbiter_input(self.found), self.rows["truth"])
            stages.save_trees(run.path / "arbiter.npz", {"arbiter": arbiter})
        entries = ensembling.adopt(run, self.members, used)
        folds = np.unique(self.folds).tolist()
        files.write_json(
            run.path / "model.json", {"folds": folds, "members": entries, "method": method}
        )
        if self.tests:
            answers = [
                (self.tests[member]["directions"], self.tests[member]["clues"]) for member in used
            ]
            directions, clues = join(method, answers, Model(run).arbiter)
            prediction.save_test(
                run, {"id": self.tests[0]["id"], "directions": directions, "clues": clues}
            )
        rows = dict(self.rows)
        rows["errors"] = np.array([rows.pop("line_fit"), scored.scores])
        rows["stages"] = np.array(["line_fit", "ensemble"])
        rows["directions"] = scored.predictions
        rows["clues"] = join("average", [self.found[member] for member in used])[1]
        return record(run, rows)
