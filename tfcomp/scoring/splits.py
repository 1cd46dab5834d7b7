"""A run's split into folds: what the flags say about it, how it is made, and how it is stored."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tfcomp.core import files
from tfcomp.core.errors import InputError, listing
from tfcomp.core.fold_settings import FoldSettings
from tfcomp.inputs import findings
from tfcomp.inputs.findings import Finding
from tfcomp.inputs.ids import IdIndex
from tfcomp.inputs.reader import read_rows
from tfcomp.runs.run import Run
from tfcomp.scoring.folds import link, make_folds, read_column, read_groups

NEVER_HELD_OUT = -1
_FILE = "folds.npz"
_MOST_FOLDS = 100


@dataclass(frozen=True)
class Split:
    folds: np.ndarray  # each row's, counted from 0, or NEVER_HELD_OUT
    groups: np.ndarray  # one number for rows that belong together
    findings: Sequence[Finding] = ()


@dataclass(frozen=True)
class Given:
    """What the flags say about the rows."""

    groups: np.ndarray  # from --groups or --group_column; without them, each row is its own
    split: Split | None = None  # from --fold_column or --folds_from

    @property
    def has_groups(self) -> bool:
        return len(np.unique(self.groups)) < len(self.groups)

    def with_fold_count[S: FoldSettings](self, settings: S) -> S:
        """The settings, with as many `folds` as were given."""
        if self.split is None:
            return settings
        count = int(self.split.folds.max()) + 1
        if settings.folds not in (count, FoldSettings.folds):
            raise InputError(f"--folds={settings.folds}, but {count} are given. Leave out --folds.")
        return replace(settings, folds=count)


def split_rows(
    ids: Sequence[str],
    strata: np.ndarray,
    settings: FoldSettings,
    labels: Path | None = None,
    id_column: str = "",
) -> Split:
    """The split that the flags ask for, of rows that have no images to compare."""
    given = read_given(ids, settings, labels, id_column)
    count = given.with_fold_count(settings).folds
    if given.split:
        return given.split
    return Split(make_folds(ids, strata, count, settings.seed, given.groups), given.groups)


def read_given(
    ids: Sequence[str],
    settings: FoldSettings,
    labels: Path | None,
    id_column: str,
) -> Given:
    if settings.fold_column and settings.folds_from:
        raise InputError("Give the folds once: with --fold_column or with --folds_from.")

    def column(flag: str, name: str) -> list[str | None]:
        paths = list(filter(None, (settings.groups, labels)))
        if not paths:
            raise InputError(f"--{flag} names a column of --labels or --groups. Give one of them.")
        tables = list(map(read_rows, paths))
        table = next((table for table in tables if table.find(name)), tables[-1])
        return read_column(table, table.require(name), ids, id_column, partial=table.path == labels)

    names: list[str | None] = []
    if settings.group_column:
        names = column("group_column", settings.group_column)
    elif settings.groups:
        names = read_groups(settings.groups, ids, id_column, ignored=settings.fold_column)
    groups = link(len(ids), names)

    if settings.fold_column:
        cells = column("fold_column", settings.fold_column)
        split = from_column(cells, ids, groups, settings.fold_column)
    elif settings.folds_from:
        split = _from_run(settings.folds_from, ids, groups)
    else:
        return Given(groups)
    if parted := np.flatnonzero(in_several_folds(groups, split.folds)).tolist():
        raise InputError(
            "The given folds part these rows from others of their group. Correct the folds, or "
            f"leave out the groups:{listing([ids[row] for row in parted])}"
        )
    return Given(groups, split)


def in_several_folds(groups: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """For each row, whether its group is. A group's number is one of its rows, as from `link`."""
    return np.isin(groups, groups[folds != folds[groups]])


def _natural_order(name: str) -> list[str | int]:
    """So that fold_2 comes before fold_10."""
    parts = re.split(r"(\d+)", name)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def from_column(
    cells: list[str | None],
    ids: Sequence[str],
    groups: np.ndarray,
    column: str,
) -> Split:
    if empty := [name for name, cell in zip(ids, cells, strict=True) if cell is None]:
        raise InputError(
            f"--fold_column={column}: these rows have no fold. Give each one, or -1 to train on it "
            f"in every fold. The column may be in --groups instead of --labels.{listing(empty)}"
        )
    spelt = [str(int(cell)) if cell.isdecimal() else cell for cell in filter(None, cells)]
    names = sorted(set(spelt) - {str(NEVER_HELD_OUT)}, key=_natural_order)
    if not 2 <= len(names) <= _MOST_FOLDS:
        raise InputError(
            f"--fold_column={column}: expected 2 to {_MOST_FOLDS} folds, and it has {len(names)}. "
            "For one held-out set, make the other rows a second fold, and pass --only_folds. "
            "For rows that only have to share a fold, pass --group_column."
        )
    number_of = {name: number for number, name in enumerate(names)}
    folds = np.array([number_of.get(name, NEVER_HELD_OUT) for name in spelt])
    summary = f"from the column {column!r}"
    if always := (folds == NEVER_HELD_OUT).sum():
        summary += f"; {always:,} rows with -1 are always trained on, and never scored"
    details = [f"fold {number} is {name!r}" for name, number in number_of.items()]
    return Split(folds, groups, [Finding("Folds", summary, details)])


def _from_run(path: Path, ids: Sequence[str], groups: np.ndarray) -> Split:
    if not (path / "run.json").is_file():
        raise InputError(f"--folds_from: {path} is not a run: it has no run.json.")
    stored = _read(Run(path))
    if stored is None:
        raise InputError(
            f"--folds_from: {path} has no folds to take. It is unfinished, or of another task."
        )
    order = IdIndex(ids).order_of(stored["ids"].tolist(), f"--folds_from={path}", "this run")
    linked = link(len(ids), groups.tolist(), stored["groups"][order].tolist())
    return Split(stored["folds"][order], linked, [Finding("Folds", f"from the run {path}")])


def _read(run: Run) -> dict[str, np.ndarray] | None:
    """Ensembles, and runs from before there was a file of folds, have them among their rows."""
    for name in (_FILE, "rows.npz"):
        if (run.path / name).is_file():
            stored = files.read_arrays(run.path / name)
            return stored if {"ids", "folds", "groups"} <= stored.keys() else None
    return None


def load(run: Run, given: Given) -> Split | None:
    """The split that a run has stored, for a job whose data is known to be the run's."""
    stored = _read(run)
    if stored is None:
        return None
    told = [one for one in findings.load(run.path) if one.topic in ("Copies", "Folds")]
    split = Split(stored["folds"], stored["groups"], told)
    check_same(run, split, given)
    return split


def check_same(run: Run, split: Split, given: Given) -> None:
    if given.split and not np.array_equal(given.split.folds, split.folds):
        raise InputError(f"{run.path} was started with other folds. Choose another --run.")


def store(run: Run, ids: Sequence[str], split: Split) -> Split:
    """Write a split into a claimed run. Returns the split that the run then has.

    Of jobs that start together, the first decides, since machines may round differently.
    """
    with run.locked():
        if stored := load(run, Given(split.groups)):
            return stored
        findings.save(run.path, split.findings)
        arrays = {"ids": np.array(ids), "folds": split.folds, "groups": split.groups}
        files.write_arrays(run.path / _FILE, arrays)
    return split
