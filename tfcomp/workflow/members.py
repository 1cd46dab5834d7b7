"""The members of an ensemble, brought onto the same rows and folds."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tfcomp.core import files
from tfcomp.core.errors import InputError, listing
from tfcomp.inputs.ids import IdIndex
from tfcomp.runs.run import Run
from tfcomp.workflow.model import Model

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Member:
    """The rows that a run, or another tool's table of predictions, has predicted."""

    path: Path
    model: Model[Any] | None
    ids: np.ndarray  # of the out-of-fold rows
    folds: np.ndarray | None
    groups: np.ndarray | None = None
    test_ids: np.ndarray | None = None

    @classmethod
    def of(cls, model: Model[Any]) -> Member:
        table = files.read_parquet(model.run.path / "scores.parquet")
        ids, folds, groups = (table[name].to_numpy() for name in ("id", "fold", "group"))
        return cls(model.run.path, model, ids, folds, groups, model.test_ids())

    @property
    def run(self) -> Run | None:
        return self.model.run if self.model else None


@dataclass(frozen=True)
class Members:
    """The rows that all members have predicted, in the order of the leader: the first run."""

    members: Sequence[Member]
    leader: Member
    ids: np.ndarray
    folds: np.ndarray | None  # None if no member says which folds it had
    groups: np.ndarray | None
    orders: list[np.ndarray]  # for each member, where these rows are among its own
    test_ids: np.ndarray | None  # None unless all have predicted the same test rows
    test_orders: list[np.ndarray]

    @property
    def names(self) -> list[str]:
        names = [member.path.name for member in self.members]
        if len(set(names)) == len(names):
            return names
        return [str(member.path) for member in self.members]

    @property
    def runs(self) -> list[Run]:
        return [member.run for member in self.members if member.run]

    def split(self) -> tuple[np.ndarray, np.ndarray]:
        """The folds and the groups, where the leader is a run."""
        assert self.folds is not None and self.groups is not None
        return self.folds, self.groups

    def require_same(self, *fingerprints: str) -> None:
        first, *others = self.runs
        for other in others:
            for name in fingerprints:
                if other.identity["data"].get(name) != first.identity["data"].get(name):
                    raise InputError(
                        f"{first.path} and {other.path} were not trained with the same {name}."
                    )


def is_run(path: Path) -> bool:
    """A folder that is no run may hold a table in parts."""
    return path.is_dir() and ((path / "run.json").exists() or not any(path.glob("part*")))


def align(members: Sequence[Member], needs_tests: bool = False) -> Members:
    """Match the members' rows by id. A fold that a run had no time for is left out of all."""
    runs = [member for member in members if member.run]
    leader = (runs or members)[0]
    trained = [set(np.unique(member.folds).tolist()) for member in runs if member.folds is not None]
    shared = sorted(set.intersection(*trained)) if trained else None
    if shared == []:
        raise InputError(
            "The runs have no trained fold in common. Train them with the same --only_folds."
        )
    if trained and any(len(folds) > len(shared or ()) for folds in trained):
        log.info("The ensemble is fitted and scored on the folds that all runs have: %s.", shared)

    def in_shared_folds(member: Member) -> np.ndarray:
        if member.run is None or member.folds is None:
            return np.arange(len(member.ids))
        return np.flatnonzero(np.isin(member.folds, shared or ()))

    rows = in_shared_folds(leader)
    rows = rows if leader.run else rows[np.argsort(leader.ids, kind="stable")]
    ids = leader.ids[rows]
    orders = []
    for member in members:
        own = in_shared_folds(member)
        # A table may hold the rows of folds that the runs lack.
        extra_ok = bool(runs) and not member.run
        try:
            orders.append(own[_order(ids, member.ids[own], member, leader, extra_ok)])
        except InputError as error:
            if not member.run:
                raise
            raise InputError(
                f"{error}\nIf they were trained on the same data, they have different folds."
            ) from None
    groups = None if leader.groups is None else leader.groups[rows]
    folds = _common_folds(members, orders, leader)
    test_ids, test_orders = _align_tests(members, needs_tests)
    return Members(members, leader, ids, folds, groups, orders, test_ids, test_orders)


def _order(
    ids: np.ndarray, theirs: np.ndarray, member: Member, leader: Member, extra_ok: bool = False
) -> np.ndarray:
    """Where each of `ids` is among `theirs`."""
    if len(ids) == len(theirs):
        our_order = np.argsort(ids, kind="stable")
        their_order = np.argsort(theirs, kind="stable")
        in_order = ids[our_order]
        if np.array_equal(in_order, theirs[their_order]) and (
            member.run or (in_order[1:] != in_order[:-1]).all()
        ):
            return their_order[np.argsort(our_order)]
    # Ids may be spelt differently, with or without a folder and a suffix.
    index = IdIndex(list(dict.fromkeys(map(str, ids))))
    return index.order_of(list(map(str, theirs)), str(member.path), str(leader.path), extra_ok)


def _common_folds(
    members: Sequence[Member], orders: list[np.ndarray], leader: Member
) -> np.ndarray | None:
    stated = [
        (one, one.folds[order])
        for one, order in zip(members, orders, strict=True)
        if one.folds is not None
    ]
    if not stated:
        return None
    first, folds = next((pair for pair in stated if pair[0] is leader), stated[0])
    for member, theirs in stated:
        # A run's files go by the fold's number. Another tool may number its folds as it likes.
        if not (np.array_equal(folds, theirs) if member.run else same_partition(folds, theirs)):
            raise _different_folds(member, first)
    return folds if first.run else np.unique(folds, return_inverse=True)[1]


def same_partition(ours: np.ndarray, theirs: np.ndarray) -> bool:
    pairs = set(zip(ours.tolist(), theirs.tolist(), strict=True))
    return len(pairs) == len(set(ours.tolist())) == len(set(theirs.tolist()))


def _different_folds(member: Member, leader: Member) -> InputError:
    return InputError(
        f"{member.path} and {leader.path} have different folds, so one has trained on rows that "
        "would score the ensemble. Train all members with the same --folds, --seed and groups; or, "
        "where the task takes it, with --folds_from."
    )


def _align_tests(
    members: Sequence[Member], needed: bool
) -> tuple[np.ndarray | None, list[np.ndarray]]:
    tests = [member.test_ids for member in members if member.test_ids is not None]
    if len(tests) < len(members):
        lacking = [member.path for member in members if member.test_ids is None]
        reason = f"These members have no test predictions:{listing(lacking)}"
    else:
        try:
            pairs = zip(tests, members, strict=True)
            return tests[0], [
                _order(tests[0], theirs, member, members[0]) for theirs, member in pairs
            ]
        except InputError as error:
            reason = f"The members have different test rows. {error}"
    if needed:
        raise InputError(
            f"--sample_submission needs the same test predictions from every member. {reason}"
        )
    if tests:
        log.warning("There will be no submission; `predict` can write one. %s", reason)
    return None, []
