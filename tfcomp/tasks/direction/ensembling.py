"""Ensembles of runs: their mean, their vote, the best run alone, or an arbiter among them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tfcomp.core import files
from tfcomp.core.settings import EnsembleSettings
from tfcomp.runs.run import Run
from tfcomp.tasks.direction import scoring, stages, submission
from tfcomp.tasks.direction.combining import Directions, arbiter_input, combine
from tfcomp.tasks.direction.model import DirectionModel
from tfcomp.workflow import ensembling
from tfcomp.workflow.choosing import BEST, Scored
from tfcomp.workflow.members import Member, align
from tfcomp.workflow.results import Result

METHODS = ("average", "vote", BEST, "arbiter")


class DirectionBlender(ensembling.Blender):
    metric: scoring.AngularError = scoring.AngularError()

    def __init__(self, settings: EnsembleSettings) -> None:
        self.settings = settings
        self.methods = ensembling.methods_to_try(settings.method, METHODS)
        ensembling.require_metric(settings.metric, self.metric)
        runs = list(map(Run.open, settings.members))
        members = [Member.of(DirectionModel(run)) for run in runs]
        self.members = align(members, needs_tests=settings.sample_submission is not None)
        self.members.require_same("events")
        self.folds, self.groups = self.members.split()

        held_out = [
            scoring.HeldOut.read(run).take(order)
            for run, order in zip(runs, self.members.orders, strict=True)
        ]
        self.events = held_out[0]
        self.out_of_fold = [Directions(one.directions, one.meta_features) for one in held_out]

        self.test_ids = np.zeros(0, np.int64)
        self.tests: list[Directions] = []
        if self.members.test_ids is not None:
            rows = np.arange(len(self.members.test_ids))
            if settings.sample_submission:
                rows = submission.rows_in_sample(settings.sample_submission, self.members.test_ids)
            self.test_ids = self.members.test_ids[rows]
            for run, order in zip(runs, self.members.test_orders, strict=True):
                self.tests.append(submission.read_test(run, order[rows]))

        vectors = [one.vectors for one in self.out_of_fold + self.tests]
        self.fingerprints = {"members": files.digest(*vectors)}
        self._used: Sequence[int] = ()

    def _scored(self, vectors: np.ndarray) -> Scored:
        return Scored(vectors, self.metric.each_row(self.events.truth, vectors))

    def alone(self, member: int) -> Scored:
        return self._scored(self.out_of_fold[member].vectors)

    def cross_fit(self, method: str) -> Scored:
        if method == "arbiter":
            return self._scored(self._cross_fit_arbiter(slice(None)))
        return self._scored(combine(method, self.out_of_fold).vectors)

    def scores_within(self, method: str, rows: np.ndarray) -> np.ndarray | None:
        if method != "arbiter":
            return None
        return self.metric.each_row(self.events.truth[rows], self._cross_fit_arbiter(rows))

    def _cross_fit_arbiter(self, rows: np.ndarray | slice) -> np.ndarray:
        candidates, meta_features = arbiter_input(self.out_of_fold)
        return stages.cross_fit_arbiter(
            candidates[rows],
            meta_features[rows],
            self.events.truth[rows],
            self.events.inner_folds[rows],
        )

    def fit(self, run: Run, method: str, used: Sequence[int]) -> None:
        self._used = used
        if method == "arbiter":
            candidates, meta_features = arbiter_input(self.out_of_fold)
            arbiter = stages.fit_arbiter(candidates, meta_features, self.events.truth)
            files.write_arrays(run.path / "arbiter.npz", arbiter.as_arrays("arbiter"))

    def result(self, run: Run, scored: Scored) -> Result:
        used = [self.out_of_fold[member] for member in self._used]
        held_out = replace(
            self.events,
            directions=scored.predictions,
            meta_features=combine("average", used).meta_features,
            errors={"line_fit": self.events.errors["line_fit"], "ensemble": scored.scores},
        )
        return scoring.result(run, held_out, model={}, details={})

    def write_test(self, run: Run) -> None:
        model = DirectionModel(run)
        used = [self.tests[member] for member in self._used]
        directions = combine(model.description["method"], used, model.arbiter)
        submission.save_test(run, self.test_ids, directions)
