"""Ensembles in which runs vote on each pixel, each by its own rules."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from tfcomp.core import files
from tfcomp.core.errors import InputError
from tfcomp.core.progress import counted
from tfcomp.core.settings import EnsembleSettings
from tfcomp.runs.run import Run
from tfcomp.tasks.segment import metrics
from tfcomp.tasks.segment.annotations import Masks
from tfcomp.tasks.segment.maps import MapStore
from tfcomp.tasks.segment.model import SegmentModel
from tfcomp.tasks.segment.prediction import Folder, MaskPrediction
from tfcomp.tasks.segment.rules import decide
from tfcomp.tasks.segment.scoring import Rows, make_result, parse_masks
from tfcomp.tasks.segment.submission import Layout
from tfcomp.workflow import ensembling
from tfcomp.workflow.choosing import BEST, Scored
from tfcomp.workflow.members import Member, align
from tfcomp.workflow.results import Result

METHODS = ("vote_gates_first", "gate_then_vote", BEST)


def _gates_vote_first(method: str) -> bool:
    return method != "gate_then_vote"


class MaskBlender(ensembling.Blender):
    """Predictions are arrays of objects, which are each image's `Masks`."""

    def __init__(self, settings: EnsembleSettings) -> None:
        self.settings = settings
        self.methods = ensembling.methods_to_try(settings.method, METHODS)
        self.models = [SegmentModel(Run.open(path)) for path in settings.members]
        for model in self.models:
            if model.is_ensemble:
                raise InputError(f"{model.run.path} is itself a vote. Give its members instead.")
        self.leader = self.models[0]
        is_auto = settings.metric.lower() == "auto"
        name = self.leader.run.metrics["metric"] if is_auto else settings.metric
        self.metric: metrics.MaskMetric = metrics.named(name)
        self.members = align(list(map(Member.of, self.models)), bool(settings.sample_submission))
        self.members.require_same("masks")
        self.folds, self.groups = self.members.split()
        self.rows = Rows.load(self.leader.run)
        self.scored = self.rows.in_folds(self.leader.folds)[self.members.orders[0]]

        test_rows = None
        if self.members.test_ids is not None:
            ids = self.members.test_ids.tolist()
            # A member's own submission has the layout that it was asked for.
            sample = settings.sample_submission or self.leader.run.path / "submission.csv"
            self.layout = Layout.plan(self.leader.form, self.leader.classes, ids, ids, sample)
            test_rows = (self.layout.ids, self.layout.lines)
        checksums = [
            files.checksum(model.run.fold_path(fold) / "maps.npz")
            for model in self.models
            for fold in model.folds
        ]
        self.fingerprints = {
            "members": files.digest(checksums),
            "test rows": files.digest(test_rows),
        }

    def _score(self, masks: list[Masks]) -> Scored:
        counts = self.rows.count(
            self.scored, masks, len(self.leader.classes), self.metric.by_defect
        )
        scores = self.rows.row_scores(self.metric, self.scored, counts)
        return Scored(np.array(masks, object), scores)

    def alone(self, member: int) -> Scored:
        _, cells = self.models[member].run.read_frame("oof.parquet", keys=2)
        cells = cells[self.members.orders[member]]
        return self._score(list(map(parse_masks, cells, self.rows.sizes[self.scored], strict=True)))

    def cross_fit(self, method: str) -> Scored:
        """Each member votes on an image by the rules that it tuned without that image."""
        parts = []
        for model, order in zip(self.models, self.members.orders, strict=True):
            rows = Rows.load(model.run)
            parts.append(rows.tuning_parts(rows.in_folds(model.folds), len(model.classes))[order])
        gates_first = _gates_vote_first(method)
        exclusive = any(model.inference.exclusive_classes for model in self.models)
        masks = []
        for position, row in enumerate(counted(method, self.scored.tolist(), len(self.scored))):
            maps = [model.held_out_maps[row] for model in self.models]
            rules = [
                model.rules_without(int(part_of[position]))
                for model, part_of in zip(self.models, parts, strict=True)
            ]
            masks.append(decide(maps, rules, self.rows.sizes[row], gates_first, exclusive))
        return self._score(masks)

    def fit(self, run: Run, method: str, used: Sequence[int]) -> None:
        """A vote has nothing to fit."""
        self.gates_first = _gates_vote_first(method)
        self.used = used

    def result(self, run: Run, scored: Scored) -> Result:
        classes = self.leader.classes
        model = {
            "classes": classes,
            "form": asdict(self.leader.form),
            "gates_first": self.gates_first,
        }
        masks = scored.predictions.tolist()
        return make_result(run, self.metric, self.rows, self.scored, masks, classes, model)

    def write_test(self, run: Run) -> None:
        model = SegmentModel(run)
        folder = Folder.load(self.leader.run, self.layout)
        stores = {
            member: MapStore([self.models[member].run.path / "test_maps.npz"])
            for member in self.used
        }
        orders = self.members.test_orders
        by_image = (
            [store[int(orders[member][row])] for member, store in stores.items()]
            for row in self.layout.images.tolist()
        )
        MaskPrediction.from_maps(folder, model.classes, by_image, model.decide).write_to_run(run)
