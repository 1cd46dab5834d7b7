"""Joining several runs' directions: by their mean, by vote, or by another arbiter."""

from functools import partial
from typing import Any

import numpy as np

from tfcomp.core import ensembles, files
from tfcomp.core.budget import Budget
from tfcomp.core.errors import InputError
from tfcomp.core.run import Run
from tfcomp.core.settings import EnsembleSettings
from tfcomp.tasks.direction import angles, prediction, stages
from tfcomp.tasks.direction.model import Model, arbiter_input, join, record

METHODS = ("average", "vote", "best", "arbiter")
Rows = dict[str, np.ndarray]


def ensemble(settings: EnsembleSettings) -> Run:
    ensembles.check_method(settings.method, METHODS, "directions")
    clock, runs = Budget(), Run.open_members(settings.members, same=("events", "groups"))
    held_out, tests = _common_rows(list(runs.values())), _test_rows(list(runs.values()), settings)
    fingerprints = {"members": files.digest(*(rows["directions"] for rows in held_out + tests))}
    contest = partial(_compete, runs, held_out, tests, settings.method)
    return ensembles.write("direction", settings, fingerprints, clock, settings.method, contest)


def _compete(runs: dict[str, Run], held_out: list[Rows], tests: list[Rows], wanted: str, run: Run) -> ensembles.Contest:
    rows, found = held_out[0], [(one["directions"], one["clues"]) for one in held_out]
    alone = [float(angles.between(directions, rows["truth"]).mean()) for directions, _ in found]
    best, (candidates, clues) = int(np.argmin(alone)), arbiter_input(found)

    def arbitrated(fit: np.ndarray, some: np.ndarray) -> np.ndarray:
        arbiter = stages.fit_arbiter(candidates[fit], clues[fit], rows["truth"][fit])
        return stages.arbitrate(arbiter, candidates[some], clues[some])

    tried = {method: join(method, found)[0] for method in ("average", "vote")} | {"best": found[best][0]}
    if wanted in ("auto", "arbiter"):
        tried["arbiter"] = stages.cross_fitted(rows["part"], arbitrated)
    errors = {method: angles.between(directions, rows["truth"]) for method, directions in tried.items()}

    def keep(method: str) -> dict[str, Any]:
        if method == "arbiter":
            arbiter = stages.fit_arbiter(candidates, clues, rows["truth"])
            stages.save_trees(run.path / "arbiter.npz", {"arbiter": arbiter})
        used, folds = [best] if method == "best" else range(len(runs)), np.unique(rows["fold"]).tolist()
        files.write_json(run.path / "model.json", {"folds": folds, "members": run.adopt(runs, used), "method": method})
        if tests:
            answers = [(tests[number]["directions"], tests[number]["clues"]) for number in used]
            directions, test_clues = join(method, answers, Model(run).arbiter)
            prediction.save_test(run, {"id": tests[0]["id"], "directions": directions, "clues": test_clues})
        ours = {"directions": tried[method], "clues": join("average", [found[number] for number in used])[1]}
        ours |= {"stages": np.array(["line_fit", *errors]), "errors": np.array([rows["errors"][0], *errors.values()])}
        return record(run, rows | ours)

    return ensembles.Contest(dict(zip(runs, alone, strict=True)), errors, -1, rows["group"], keep)


def _common_rows(members: list[Run]) -> list[Rows]:
    """The held-out events of the folds that every member had time for."""
    stored = [files.read_arrays(member.path / "rows.npz") for member in members]
    folds = sorted(set.intersection(*(set(rows["fold"].tolist()) for rows in stored)))
    for member, rows in zip(members, stored, strict=True):
        shared = np.isin(rows["fold"], folds)
        rows |= {name: x[:, shared] if name == "errors" else x[shared] for name, x in rows.items() if name != "stages"}
        if not folds or not all(np.array_equal(rows[name], stored[0][name]) for name in ("id", "fold")):
            raise InputError(
                f"{members[-1 if member is members[0] else 0].path} and {member.path} held out different events. "
                "Train all members with the same --seed, --folds, --only_folds and --held_out."
            )
    return stored


def _test_rows(members: list[Run], settings: EnsembleSettings) -> list[Rows]:
    """A submission needs every member to have predicted the same test events."""
    paths = [member.path / "test_rows.npz" for member in members]
    if (
        not all(path.exists() for path in paths)
        or len({m.identity["data"].get("test events") for m in members} - {None}) > 1
    ):
        if settings.sample_submission:
            raise InputError("--sample_submission needs members that were trained with the same test events.")
        return []
    tests = list(map(files.read_arrays, paths))
    order = prediction.rows_in_sample(settings.sample_submission, tests[0]["id"]) if settings.sample_submission else ...
    return [{name: values[order] for name, values in rows.items()} for rows in tests]
