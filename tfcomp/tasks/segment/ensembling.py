"""Pixel voting between runs, each with its own rules."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfcomp.core import ensembles, files
from tfcomp.core.budget import Budget
from tfcomp.core.errors import InputError
from tfcomp.core.progress import counted
from tfcomp.core.run import Run
from tfcomp.core.settings import EnsembleSettings
from tfcomp.tasks.segment import scoring
from tfcomp.tasks.segment.maps import MapStore
from tfcomp.tasks.segment.mask_table import Layout, Masks
from tfcomp.tasks.segment.model import Model, Rows, decide, describe

METHODS = {"vote_gates_first": True, "gate_then_vote": False}  # whether the gates vote before the U-Nets
log = logging.getLogger(__name__)


def ensemble(settings: EnsembleSettings) -> Run:
    ensembles.check_method(settings.method, ("best", *METHODS), "masks")
    clock, runs = Budget(), Run.open_members(settings.members, same=("masks",))
    members = [Model(member) for member in runs.values()]
    rows, leader = _common_rows(members), members[0]
    layout, test_sizes = _plan_test(members, settings.sample_submission)
    maps = [files.checksum(m.run.fold_path(fold) / "maps.npz") for m in members for fold in m.folds]
    fingerprints = {"members": files.digest(maps), "test rows": files.digest(layout and (layout.ids, layout.lines))}
    scored, classes = scoring.scored_rows(rows, leader.folds), leader.classes
    alone = {name: member.metrics["oof"] for name, member in runs.items()}
    best = int(np.argmax(list(alone.values())))

    def compete(run: Run) -> ensembles.Contest:
        methods = [method for method in METHODS if settings.method in ("auto", method)]
        found = {method: _vote(method, members, rows) for method in methods}
        found["best"], true = _vote("best", [members[best]], rows), [rows.masks[row] for row in scored]
        scores = {name: scoring.dice_table(masks, true, len(classes)).mean(1) for name, masks in found.items()}
        return ensembles.Contest(alone, scores, 1, rows.groups[scored], lambda method: keep(run, method, found[method]))

    def keep(run: Run, method: str, found: list[Masks]) -> dict[str, Any]:
        used = [best] if method == "best" else range(len(members))
        entries = run.adopt(runs, used)
        describe(run, classes, leader.form, leader.folds, members=entries, gates_first=METHODS.get(method, True))
        if layout:
            model, stores = Model(run), [MapStore([members[number].run.path / "test_maps.npz"]) for number in used]
            masks = [model.masks([store[row] for store in stores], test_sizes[row]) for row in layout.images.tolist()]
            layout.write(run.path / "submission.csv", classes, masks)
        return scoring.record(run, rows, scored, found, classes)

    return ensembles.write("segment", settings, fingerprints, clock, settings.method, compete)


def _vote(method: str, voters: Sequence[Model], rows: Rows) -> list[Masks]:
    """The held-out images' masks, by rules that were tuned without them."""
    folds, gates_first = voters[0].folds, METHODS.get(method, True)
    scored, parts = scoring.scored_parts(rows, folds, len(voters[0].classes))
    return [
        decide([m.held_out_maps[row] for m in voters], [m.rules(part) for m in voters], rows.sizes[row], gates_first)
        for row, part in counted(method, zip(scored.tolist(), parts.tolist(), strict=True), len(scored))
    ]


def _common_rows(members: list[Model]) -> Rows:
    if nested := [member.run.path for member in members if "members" in member.description]:
        raise InputError(f"{nested[0]} is itself a vote. Give its members instead.")
    rows = Rows.load(members[0].run)
    for member in members[1:]:
        theirs = Rows.load(member.run)
        if (
            member.folds != members[0].folds
            or (theirs.folds != rows.folds).any()
            or (theirs.groups != rows.groups).any()
        ):
            raise InputError(
                f"{member.run.path} and {members[0].run.path} have different folds. "
                "Train all members with the same --seed, --folds, --only_folds and --groups."
            )
    return rows


def _plan_test(members: list[Model], sample: Path | None) -> tuple[Layout | None, np.ndarray]:
    """A submission needs every member to have predicted the same test images."""
    paths = [member.run.path / "test_rows.npz" for member in members]
    if not all(map(Path.exists, paths)) or len({m.run.identity["data"]["test images"] for m in members}) > 1:
        if sample:
            raise InputError("--sample_submission needs members that were trained with the same test images.")
        if any(map(Path.exists, paths)):
            log.warning("The members have different test images, so there is no submission. Use predict.")
        return None, np.empty(0)
    stored, leader = files.read_arrays(paths[0]), members[0]
    ids = stored["ids"].tolist()
    # A member's own submission has the layout that it was asked for.
    return Layout.plan(leader.form, leader.classes, ids, ids, sample or leader.run.path / "submission.csv"), stored[
        "sizes"
    ]
