"""Averages of table runs, plain or weighted."""

from typing import Any

import numpy as np
from scipy.optimize import nnls

from tfcomp.core import ensembles, files
from tfcomp.core.budget import Budget
from tfcomp.core.errors import InputError
from tfcomp.core.run import Run
from tfcomp.core.settings import EnsembleSettings
from tfcomp.tasks.tables import reading, submission
from tfcomp.tasks.tables.model import Model, record

METHODS = ("average", "best", "weighted")


def fit_weights(predictions: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Weights for `(members, rows, outputs)` that are not negative, add up to 1, and have the least squared error."""
    errors = (predictions - truth).reshape(len(predictions), -1).T
    if not errors.any():
        return np.full(len(predictions), 1 / len(predictions))
    # The sum's row sets only the scale of the solution, and not its direction.
    system = np.vstack([errors / np.linalg.norm(errors), np.ones(len(predictions))])
    weights = nnls(system, np.append(np.zeros(len(errors)), 1))[0]
    return weights / weights.sum()


def ensemble(settings: EnsembleSettings) -> Run:
    ensembles.check_method(settings.method, METHODS, "tables")
    clock, runs = Budget(), Run.open_members(settings.members, same=("labels",))
    members = list(runs.values())
    leader, stored = Model(members[0]), [files.read_arrays(member.path / "rows.npz") for member in members]
    folds = sorted(set.intersection(*(set(rows["fold"].tolist()) for rows in stored)))
    stored = [{name: values[np.isin(rows["fold"], folds)] for name, values in rows.items()} for rows in stored]
    target, rows = leader.target, stored[0]
    if (
        not folds
        or any(Model(m).target != target for m in members)
        or any(not np.array_equal(s["id"], rows["id"]) for s in stored)
    ):
        raise InputError("The members need the same --problem, and the same rows held out.")
    x, truth = np.array([one["predictions"] for one in stored]), target.wide(rows["y"])
    layout, tests = _plan_test(members, leader, settings)
    fingerprints = {"members": files.digest(x, *tests), "labels": members[0].identity["data"]["labels"]}
    alone = [float(target.row_scores(rows["y"], one, rows["fold"]).mean()) for one in x]
    weights = {"average": np.full(len(x), 1 / len(x)), "best": np.eye(len(x))[np.argmax(target.sign * np.array(alone))]}

    def compete(run: Run) -> ensembles.Contest:
        tried = {name: np.tensordot(one, x, 1) for name, one in weights.items()}
        weights["weighted"], tried["weighted"] = fit_weights(x, truth), tried["average"].copy()
        for fold in folds[1:]:  # with weights from the folds before it
            earlier, own = rows["fold"] < fold, rows["fold"] == fold
            tried["weighted"][own] = np.tensordot(fit_weights(x[:, earlier], truth[earlier]), x[:, own], 1)
        scores = {name: target.row_scores(rows["y"], one, rows["fold"]) for name, one in tried.items()}
        by_name = dict(zip(runs, alone, strict=True))
        return ensembles.Contest(by_name, scores, target.sign, None, lambda method: keep(run, method, tried[method]))

    def keep(run: Run, method: str, predictions: np.ndarray) -> dict[str, Any]:
        kept = dict(zip(runs, weights[method].tolist(), strict=True))
        entries = [one | {"weight": kept[one["name"]]} for one in run.adopt(runs, np.flatnonzero(weights[method]))]
        description = {name: leader.description[name] for name in ("target", "dates")}
        files.write_json(run.path / "model.json", description | {"members": entries})
        if layout:
            submission.save_test(run, layout, np.tensordot(weights[method], tests, 1))
        return record(run, target, rows | {"predictions": predictions}) | {"weights": kept}

    return ensembles.write("tables", settings, fingerprints, clock, settings.method, compete)


def _plan_test(
    members: list[Run], leader: Model, settings: EnsembleSettings
) -> tuple[submission.Layout | None, list[np.ndarray]]:
    """A submission needs every member to have scored the same test rows."""
    paths = [member.path / "test_rows.parquet" for member in members]
    given = [reading.read(path) for path in paths if path.exists()]
    if len(given) < len(members) or not all(one.frame.equals(given[0].frame) for one in given):
        if settings.sample_submission:
            raise InputError("--sample_submission needs members that were trained with the same test rows.")
        return None, []
    stored = [files.read_arrays(member.path / "test_rows.npz") for member in members]
    layout = submission.Layout(
        given[0].frame, np.arange(len(given[0].frame)), leader.target, stored[0]["headings"].tolist()
    )
    if settings.sample_submission:
        layout = submission.Layout.plan(given[0], leader.target, settings.sample_submission)
    return layout, [one["scores"] for one in stored]
