"""Averages of table runs, plain or weighted."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import nnls

from tfcomp.core import files
from tfcomp.core.errors import InputError
from tfcomp.core.settings import EnsembleSettings
from tfcomp.runs.run import Run
from tfcomp.tasks.tables import reading, submission
from tfcomp.tasks.tables.model import Model, record
from tfcomp.workflow import ensembling
from tfcomp.workflow.choosing import BEST, Scored
from tfcomp.workflow.members import Member, align
from tfcomp.workflow.planning import Budget

METHODS = ("average", BEST, "weighted")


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
    budget = Budget()
    return ensembling.write("tables", settings, TableBlender(settings), budget)


def _member(run: Run) -> Member:
    """A test row has no id, and goes by all that it holds."""
    path = run.path / "test_rows.parquet"
    return Member.of_run(
        run, reading.read(path).frame.hash_rows().to_numpy() if path.exists() else None
    )


class TableBlender(ensembling.Blender):
    def __init__(self, settings: EnsembleSettings) -> None:
        self.methods = ensembling.methods_to_try(settings.method, METHODS)
        runs = list(map(Run.open, settings.members))
        self.members = align(list(map(_member, runs)), bool(settings.sample_submission))
        self.members.require_same("labels")
        ensembling.refuse_other_flags(settings, self.members)
        self.leader = Model(runs[0])
        self.target = self.leader.target
        self.sign = self.target.sign
        if other := next((run for run in runs if Model(run).target != self.target), None):
            raise InputError(
                f"{other.path} and {runs[0].path} need the same --problem and --positive_class."
            )
        held_out = [
            {
                name: values[order]
                for name, values in files.read_arrays(run.path / "rows.npz").items()
            }
            for run, order in zip(runs, self.members.orders, strict=True)
        ]
        self.rows = held_out[0]
        self.folds = self.rows["fold"]
        self.groups = self.rows["id"]
        self.predictions = np.array([rows["predictions"] for rows in held_out])
        self.truth = self.target.wide(self.rows["y"])
        self.tests = [
            files.read_arrays(run.path / "test_rows.npz")["scores"][order]
            for run, order in zip(runs, self.members.test_orders, strict=False)
        ]
        self.layout = self._layout(settings.sample_submission) if self.tests else None
        self.fingerprints = {
            "members": files.digest(self.predictions, *self.tests),
            "labels": runs[0].identity["data"]["labels"],
        }

    def _layout(self, sample: Path | None) -> submission.Layout:
        given = reading.read(self.leader.run.path / "test_rows.parquet")
        if sample:
            return submission.Layout.plan(given, self.target, sample)
        headings = files.read_arrays(self.leader.run.path / "test_rows.npz", "headings")[
            "headings"
        ].tolist()
        return submission.Layout(given.frame, np.arange(given.height), self.target, headings)

    def _scored(self, predictions: np.ndarray) -> Scored:
        return Scored(predictions, self.target.row_scores(self.rows["y"], predictions, self.folds))

    def alone(self, member: int) -> Scored:
        return self._scored(self.predictions[member])

    def cross_fit(self, method: str) -> Scored:
        everything = np.ones(len(self.folds), bool)
        return self._scored(
            self._weighted(everything) if method == "weighted" else self.predictions.mean(0)
        )

    def scores_within(self, method: str, rows: np.ndarray) -> np.ndarray | None:
        if method != "weighted":
            return None
        return self.target.row_scores(self.rows["y"][rows], self._weighted(rows), self.folds[rows])

    def _weighted(self, rows: np.ndarray) -> np.ndarray:
        """Each fold with weights from the folds before it."""
        predictions = self.predictions[:, rows]
        folds = self.folds[rows]
        blended = predictions.mean(0)
        for fold in np.unique(folds)[1:]:
            weights = fit_weights(predictions[:, folds < fold], self.truth[rows][folds < fold])
            blended[folds == fold] = np.tensordot(weights, predictions[:, folds == fold], 1)
        return blended

    def keep(self, run: Run, method: str, used: list[int], scored: Scored) -> dict[str, Any]:
        weights = np.zeros(len(self.predictions))
        weights[used] = (
            fit_weights(self.predictions, self.truth) if method == "weighted" else 1 / len(used)
        )
        by_name = dict(zip(self.members.names, weights.tolist(), strict=True))
        adopted = ensembling.adopt(run, self.members, np.flatnonzero(weights).tolist())
        entries = [entry | {"weight": by_name[entry["name"]]} for entry in adopted]
        description = {name: self.leader.description[name] for name in ("target", "dates")}
        files.write_json(run.path / "model.json", description | {"members": entries})
        if self.layout:
            submission.save_test(run, self.layout, np.tensordot(weights, self.tests, 1))
        return record(run, self.target, self.rows | {"predictions": scored.predictions}) | {
            "weights": by_name
        }
