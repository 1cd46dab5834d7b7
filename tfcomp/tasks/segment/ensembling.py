"""Pixel voting between runs, each with its own rules."""

from typing import Any

import numpy as np

from tfcomp.core import files
from tfcomp.core.errors import InputError
from tfcomp.core.progress import counted
from tfcomp.core.settings import EnsembleSettings
from tfcomp.runs.run import Run
from tfcomp.tasks.segment import rle, scoring
from tfcomp.tasks.segment.annotations import Masks
from tfcomp.tasks.segment.maps import MapStore
from tfcomp.tasks.segment.model import Model, Rows, decide, describe
from tfcomp.tasks.segment.submission import Layout
from tfcomp.workflow import ensembling
from tfcomp.workflow.choosing import BEST, Scored
from tfcomp.workflow.members import Member, align
from tfcomp.workflow.planning import Budget

METHODS = ("vote_gates_first", "gate_then_vote", BEST)


def ensemble(settings: EnsembleSettings) -> Run:
    budget = Budget()
    return ensembling.write("segment", settings, MaskBlender(settings), budget)


def _member(run: Run) -> Member:
    path = run.path / "test_rows.npz"
    return Member.of_run(run, files.read_arrays(path)["ids"] if path.exists() else None)


class MaskBlender(ensembling.Blender):
    """Predictions are arrays of objects: each image's `Masks`."""

    sign = 1

    def __init__(self, settings: EnsembleSettings) -> None:
        self.methods = ensembling.methods_to_try(settings.method, METHODS)
        self.models = [Model(Run.open(path)) for path in settings.members]
        if nested := [model.run.path for model in self.models if "members" in model.description]:
            raise InputError(f"{nested[0]} is itself a vote. Give its members instead.")
        self.members = align(
            [_member(model.run) for model in self.models], bool(settings.sample_submission)
        )
        self.members.require_same("masks")
        ensembling.refuse_other_flags(settings, self.members)
        self.leader = self.models[0]
        self.rows = Rows.load(self.leader.run)
        self.scored = scoring.scored_rows(self.rows, self.leader.folds)[self.members.orders[0]]
        self.folds = self.rows.folds[self.scored]
        self.groups = self.rows.groups[self.scored]
        self.layout = None
        if self.members.test_ids is not None:
            ids = self.members.test_ids.tolist()
            # A member's own submission has the layout that it was asked for.
            sample = settings.sample_submission or self.leader.run.path / "submission.csv"
            self.layout = Layout.plan(self.leader.form, self.leader.classes, ids, ids, sample)
        maps = [
            files.checksum(model.run.fold_path(fold) / "maps.npz")
            for model in self.models
            for fold in model.folds
        ]
        self.fingerprints = {
            "members": files.digest(maps),
            "test rows": files.digest(self.layout and (self.layout.ids, self.layout.lines)),
        }

    def _scored(self, found: list[Masks]) -> Scored:
        truth = [self.rows.masks[row] for row in self.scored]
        return Scored(
            np.array(found, object),
            scoring.dice_table(found, truth, len(self.leader.classes)).mean(1),
        )

    def alone(self, member: int) -> Scored:
        _, cells = self.models[member].run.read_frame("oof.parquet", keys=2)
        pixels = self.rows.sizes[self.scored].prod(1).tolist()
        found: list[Masks] = [
            {kind: rle.parse(cell, count) for kind, cell in enumerate(row) if cell}
            for row, count in zip(cells[self.members.orders[member]], pixels, strict=True)
        ]
        return self._scored(found)

    def cross_fit(self, method: str) -> Scored:
        """Each member draws an image by the rules that it tuned without that image."""
        classes = len(self.leader.classes)
        parts = [
            scoring.scored_parts(Rows.load(model.run), model.folds, classes)[1][order].tolist()
            for model, order in zip(self.models, self.members.orders, strict=True)
        ]
        found = []
        for place, row in enumerate(counted(method, self.scored.tolist(), len(self.scored))):
            maps = [model.held_out_maps[row] for model in self.models]
            rules = [model.rules(own[place]) for model, own in zip(self.models, parts, strict=True)]
            found.append(
                decide(maps, rules, self.rows.sizes[row], gates_first=method != "gate_then_vote")
            )
        return self._scored(found)

    def keep(self, run: Run, method: str, used: list[int], scored: Scored) -> dict[str, Any]:
        classes = self.leader.classes
        entries = ensembling.adopt(run, self.members, used)
        folds = np.unique(self.folds).tolist()
        describe(
            run,
            classes,
            self.leader.form,
            folds,
            members=entries,
            gates_first=method != "gate_then_vote",
        )
        if self.layout:
            self._write_test(Model(run), self.layout, used)
        return scoring.record(run, self.rows, self.scored, scored.predictions.tolist(), classes)

    def _write_test(self, model: Model, layout: Layout, used: list[int]) -> None:
        sizes = files.read_arrays(self.leader.run.path / "test_rows.npz")["sizes"]
        stores = {
            member: MapStore([self.models[member].run.path / "test_maps.npz"]) for member in used
        }
        orders = self.members.test_orders
        masks = [
            model.masks(
                [store[int(orders[member][row])] for member, store in stores.items()], sizes[row]
            )
            for row in layout.images.tolist()
        ]
        layout.write(model.run.path / "submission.csv", model.classes, masks, sizes[layout.images])
