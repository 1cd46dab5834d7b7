"""Stratified folds that keep related rows together."""

import re
from collections.abc import Hashable, Sequence
from pathlib import Path

import numpy as np

from tfcomp.core.errors import InputError, listing
from tfcomp.inputs.ids import IdIndex, without_suffix
from tfcomp.inputs.reader import read_rows
from tfcomp.inputs.table import Table
from tfcomp.inputs.values import one_spelling

_WHOLE = re.compile(r"^(-?\d+)[.,]0$")


def read_groups(
    path: Path, ids: Sequence[str], id_column: str = "", column: str = "", ignored: str = ""
) -> list[str | None]:
    """Each id's group, from a table of id and group. An empty cell stands alone.

    The groups are in `column`, in the only column beside the ids and `ignored`, or under "group".
    """
    table = read_rows(path)
    id_column = IdIndex(ids).id_column(table, id_column)
    skipped = table.find(ignored) if ignored else None
    others = [name for name in table.names if name not in (id_column, skipped)]
    if skipped and not (others or column):
        return [None] * len(ids)
    found = others[0] if len(others) == 1 and not column else table.find(column or "group")
    if found is None:
        has = listing(table.names)
        raise InputError(f"{path}: name the column of groups with --group_column. It has:{has}")
    return read_column(table, found, ids, id_column)


def read_column(
    table: Table, column: str, ids: Sequence[str], id_column: str, partial: bool = False
) -> list[str | None]:
    """Each id's group or fold, in one spelling; None for an empty cell.

    An id may have several rows that agree. A `partial` table, such as one of masks, may lack some.
    """
    index = IdIndex(ids)
    others = table.only([name for name in table.frame.columns if name != column] or [column])
    id_column = index.id_column(others, id_column)
    # Two spellings of one group would leak between folds, while joining two groups does no harm.
    cells = [_WHOLE.sub(r"\1", one_spelling(cell).casefold()) for cell in table.text(column)]
    if not any(cells):
        raise InputError(f"{table.path}: the column {column!r} is empty. Fill it in.")
    rows = index.match(table, id_column, "the known ids", extra_ok=True, repeats_ok=True).tolist()
    if partial:  # a table of masks may join image and class, as in "a.jpg_1"
        for line, name in enumerate(table.text(id_column)):
            if rows[line] < 0 and (row := index.position(name.rpartition("_")[0])) is not None:
                rows[line] = row
    values: dict[int, str] = {}
    for line, (row, cell) in enumerate(zip(rows, cells, strict=True)):
        if row >= 0 and values.setdefault(row, cell) != cell:
            both = f"both {values[row]!r} and {cell!r} under {column!r}"
            raise InputError(f"{table.where(line)}: {ids[row]!r} has {both}. Keep one.")
    if not partial and (missing := [name for row, name in enumerate(ids) if row not in values]):
        raise InputError(f"{table.path} needs a row for each of these ids:{listing(missing)}")
    return [values.get(row) or None for row in range(len(ids))]


def link(count: int, *groupings: Sequence[Hashable]) -> np.ndarray:
    """Give rows one number where any grouping, or a chain of them, joins them."""
    parent = list(range(count))

    def root(row: int) -> int:
        while parent[row] != row:
            parent[row] = parent[parent[row]]
            row = parent[row]
        return row

    for grouping in groupings:
        first: dict[Hashable, int] = {}
        for row, key in enumerate(grouping):
            if key is not None:
                a = root(row)
                b = root(first.setdefault(key, row))
                parent[max(a, b)] = min(a, b)
    return np.array([root(row) for row in range(count)])


def as_strata(truth: np.ndarray) -> np.ndarray:
    """Booleans to stratify by: the classes or tags, or the fifth that each number is in."""
    if truth.dtype == bool or np.isin(truth[~np.isnan(truth)], (0, 1)).all():
        return truth == 1
    edges = np.nanquantile(truth, [0.2, 0.4, 0.6, 0.8], axis=0)
    fifth = np.where(np.isnan(truth), -1, (truth > edges[:, None]).sum(0))
    return (fifth[..., None] == np.arange(5)).reshape(len(truth), -1)


def make_folds(
    ids: Sequence[str], strata: np.ndarray, folds: int, seed: int, groups: np.ndarray | None = None
) -> np.ndarray:
    """Each row's fold. The order of the rows and of the classes does not matter.

    `strata` is boolean `(rows, classes)`. Groups are dealt out starting with those that hold the
    rarest class, each to the fold that has least of that class; ties go to the fold that has least
    of the group's other classes, and the fewest rows.
    """
    order = np.argsort([without_suffix(name) for name in ids], kind="stable")
    strata = np.column_stack([strata[order], np.ones(len(ids), bool)])
    strata = strata[
        :, sorted(range(strata.shape[1]), key=lambda c: np.packbits(strata[:, c]).tobytes())
    ]
    linked = np.arange(len(ids)) if groups is None else link(len(ids), groups[order].tolist())
    _, unit, sizes = np.unique(linked, return_inverse=True, return_counts=True)
    if len(sizes) < folds:
        raise InputError(
            f"{folds} folds need as many groups or distinct rows, and there are {len(sizes)}. "
            "Lower --folds."
        )

    totals = strata.sum(0)
    by_rarity = np.argsort(totals, kind="stable")
    rows_of = np.split(np.argsort(unit, kind="stable"), np.cumsum(sizes)[:-1])
    rarest = np.full(len(sizes), len(totals))
    np.minimum.at(rarest, unit, strata[:, by_rarity].argmax(1))
    chance = np.random.default_rng(seed).random(len(sizes))

    have = np.zeros((folds, len(totals)))
    fold_of_unit = np.empty(len(sizes), int)
    for u in np.lexsort((chance, -sizes, rarest)):
        counts = strata[rows_of[u]].sum(0)
        load = have @ (counts / np.maximum(totals, 1))
        fold_of_unit[u] = np.lexsort((load, have[:, by_rarity[rarest[u]]]))[0]
        have[fold_of_unit[u]] += counts
    result = np.empty(len(ids), int)
    result[order] = fold_of_unit[unit]
    return result


def tuning_parts(
    ids: Sequence[str], strata: np.ndarray, folds: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """For each out-of-fold row, its fold or, if there is only one, a fifth of it."""
    count = min(5, len(set(groups)))
    return folds if len(set(folds)) > 1 or count < 2 else make_folds(ids, strata, count, 0, groups)
