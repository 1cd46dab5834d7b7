"""Relations that only the values show, and keys of several columns.

A false link costs more than a missed one, so values count only where chance cannot explain them.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations, product

import numpy as np
import polars as pl

from tfcomp.tasks.tables import keys, names
from tfcomp.tasks.tables.key_columns import GENERIC_NAMES, SAMPLE, KeyColumn
from tfcomp.tasks.tables.schema import MAIN, Relation

_MIN_FOUND = 0.8  # the share of a column's values that the key must have
_MAX_CHANCE = 1e-3
_MAX_DENSITY = 0.4  # ids such as 1, 2, 3 and so on have the values of any count
_TESTED_VALUES = 200
_MIN_NUMBERS = 20  # different ones; fewer may be sizes or prices that happen to be ids too
_MAX_KEYS = 2_000_000  # a longer table is one of events, which are not referred to without a name
_MAX_SHARED_COLUMNS = 8
_MAX_KEY_COLUMNS = 3


def foreign_keys(
    candidates: Sequence[KeyColumn], by_names: Mapping[KeyColumn, KeyColumn]
) -> dict[KeyColumn, KeyColumn]:
    """The primary key that has the values of each column, such as `airports.faa` for `dest`."""
    primary_keys = [
        one
        for one in candidates
        if one.table != MAIN
        and one.raw.height <= _MAX_KEYS
        and one not in by_names
        and one.is_primary_key
    ]
    # An order's `product_name` says nothing new beside its `product_id`.
    used = {(column.table, key.table): key for column, key in by_names.items()}
    used |= {(key.table, column.table): column for column, key in by_names.items()}
    found: dict[KeyColumn, KeyColumn] = {}
    for column in candidates:
        if column in by_names or column in by_names.values() or column in found.values():
            continue
        shares = {
            key: _share_found(column, key)
            for key in primary_keys
            if key.table != column.table
            and key not in found
            and used.get((column.table, key.table), key) is key
        }
        best = max(shares, key=shares.__getitem__, default=None)
        if best and shares[best] >= _MIN_FOUND:
            found[column] = used[column.table, best.table] = best
    return found


def _share_found(column: KeyColumn, key: KeyColumn) -> float:
    """The share of a column's values that a key has; 0 if it would have them by chance."""
    if not key.is_numbered:
        if column.kind != "category" or column.is_numbered:
            return 0
        # As if the values were random letters. Short codes, such as grades, match too easily.
        length = min(key.values.str.len_chars().to_numpy().mean(), 10)
        density = len(key.values) / 26**length
    elif len(key.numbers) > _MAX_DENSITY * key.numbers.max(initial=-1):
        return 0  # the usual case, which is settled without reading the column
    elif names.suggests_time(column.name) or not column.is_numbered:
        return 0
    else:
        density = _density(column.sampled_values.cast(pl.Float64).to_numpy(), key.numbers)
    if density > _MAX_DENSITY:
        return 0
    tested = column.sampled_values.sort()
    tested = tested.gather_every(1 + len(tested) // _TESTED_VALUES)
    found = int(key.values.is_in(tested.implode()).sum())
    chance = math.comb(len(tested), found) * density**found
    return found / len(tested) if found > 1 and chance < _MAX_CHANCE else 0


def _density(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The chance that a whole number like ours is among theirs."""
    if len(ours) < _MIN_NUMBERS:
        return 1
    low, high = ours.min(), ours.max()
    within = np.count_nonzero((theirs >= low) & (theirs <= high))
    # Ids such as 70001, 70002 and so on leave no gaps, but an amount would not end where they do.
    has_same_ends = within >= 0.9 * len(theirs) and theirs.min() > max(1000, len(theirs))
    return within / (high + 1 if has_same_ends else high - low + 1)


def shared_key(ours: Sequence[KeyColumn], theirs: Sequence[KeyColumn]) -> list[Relation]:
    """For a table of events that nothing else links: the finest category that both have."""
    pairs = []
    for column, other in product(ours, theirs):
        if column.kind != "category" or other.kind != "category":
            continue
        is_namesake = _name(column) == _name(other) != ""
        if (is_namesake and column.overlaps(other)) or _share_found(column, other) >= _MIN_FOUND:
            pairs.append((column, other))
    if not pairs:
        return []
    column, other = max(pairs, key=lambda pair: len(pair[0].sampled_values))
    return [column.relation(other, "many_to_many", "values")]


def _name(column: KeyColumn) -> str:
    name = names.plain(column.name)
    return "" if name in GENERIC_NAMES else name


def compound_key(
    ours: Sequence[KeyColumn], theirs: Sequence[KeyColumn], their_kinds: Mapping[str, str]
) -> Relation | None:
    """The fewest columns of both tables that tell their rows apart, with their times if any.

    An example is the store and the department, in a table of weekly sales.
    """
    by_name = {_name(one): one for one in ours if _name(one) and not names.suggests_time(one.name)}
    shared = [one for one in theirs if _name(one) in by_name]
    if len(shared) < 2:
        return None
    shared.sort(key=lambda one: one.kind != "category")
    shared = [one for one in shared[: 2 * _MAX_SHARED_COLUMNS] if one.is_discrete]
    raw = theirs[0].raw
    is_dated = "time" in their_kinds.values()
    times = [
        raw.frame[name]
        for name in raw.names
        if is_dated and (their_kinds[name] == "time" or names.calendar_unit(name))
    ]
    for size in range(1, _MAX_KEY_COLUMNS + 1):
        unique = [
            key
            for key in combinations(shared[:_MAX_SHARED_COLUMNS], size)
            if not _repeats(key, times, 2000) and not _repeats(key, times, raw.height)
        ]
        for key in unique if size > 1 else ():
            our_key = [by_name[_name(one)] for one in key]
            if _needs_every_column(key, times) and _is_referred_to(our_key, key):
                return Relation(
                    ours[0].table,
                    [one.name for one in our_key],
                    theirs[0].table,
                    [one.name for one in key],
                    "many_to_many" if is_dated else "many_to_one",
                    "values",
                )
        if unique:
            break
    return None


def _repeats(key: Sequence[KeyColumn], times: Sequence[pl.Series], rows: int) -> float:
    """The share of the first rows that repeat an earlier one's key and times."""
    cells = [*(one.raw.frame[one.name] for one in key), *times]
    frame = pl.DataFrame({str(number): one.head(rows) for number, one in enumerate(cells)})
    return 1 - frame.hash_rows().n_unique() / len(frame)


def _needs_every_column(key: Sequence[KeyColumn], times: Sequence[pl.Series]) -> bool:
    """Any column may separate a few duplicates. A number, which may be an amount, must do more."""
    for column in key:
        others = [one for one in key if one is not column]
        needed = 0.01 if column.kind == "category" else 0.3
        if _repeats(others, times, column.raw.height) < needed:
            return False
    # With times, the key names something that lasts, and so has several rows.
    return not times or _repeats(key, (), key[0].raw.height) >= 0.5


def _is_referred_to(ours: Sequence[KeyColumn], theirs: Sequence[KeyColumn]) -> bool:
    def values(key: Sequence[KeyColumn], step: int) -> pl.Series:
        cells = [one.raw.frame[one.name].gather_every(step) for one in key]
        distinct = pl.DataFrame({str(number): one for number, one in enumerate(cells)}).unique()
        return keys.joined([one.as_keys(part) for one, part in zip(key, distinct, strict=True)])

    sample = values(ours, 1 + ours[0].raw.height // SAMPLE).drop_nulls()
    return sample.is_in(values(theirs, 1).implode()).sum() > len(sample) / 2
