"""Choosing the time that dates a table's rows, and asking about columns that may be times."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import polars as pl

from tfcomp.core.errors import InputError
from tfcomp.inputs.reader import FILE_DATE
from tfcomp.inputs.table import Table
from tfcomp.tasks.tables import names, times
from tfcomp.tasks.tables.known_at import ALWAYS
from tfcomp.tasks.tables.overrides import flag
from tfcomp.tasks.tables.time_columns import UNKNOWN_PERIOD, MainTime, TimeColumns

_SAMPLE = 200_000


def is_constant_per_key(raw: Table, values: pl.Series, keys: Collection[str]) -> bool:
    """Whether all rows of a key have one time, as a user's payments have one date of signing up."""
    for key in keys:
        pairs = pl.DataFrame({"key": raw.frame[key], "time": values})
        pairs = pairs.head(_SAMPLE).drop_nulls()
        if pairs.n_unique() == pairs["key"].n_unique() < 0.95 * len(pairs):
            return True
    return False


class _Drawbacks(NamedTuple):
    """Reasons against dating a table by a column, starting with the most serious."""

    constant_per_key: bool
    has_gaps: bool
    planned_or_from_file_name: bool
    not_named_after_table: bool
    not_named_like_main_time: bool
    not_named_as_start: bool


def choose_date(
    table: str,
    raw: Table,
    found: TimeColumns,
    keys: Collection[str],
    is_dimension: bool,
    main_time: MainTime,
) -> str | None:
    """The column that says when each row was created, if there is one."""
    values = {name: column for name, column in found.values.items() if column.count()}
    if not values:
        return None

    def drawbacks(name: str) -> _Drawbacks:
        compares_events = len(values) > 1 and not is_dimension
        is_joining = is_dimension and names.matches(names.JOINED, name)
        return _Drawbacks(
            constant_per_key=compares_events and is_constant_per_key(raw, values[name], keys),
            has_gaps=values[name].null_count() > (0 if is_dimension else 0.02 * raw.height),
            planned_or_from_file_name=names.matches(names.PLANNED, name) or name == FILE_DATE,
            not_named_after_table=not names.stems(name) & names.stems(table),
            not_named_like_main_time=names.plain(name) != names.plain(main_time.column),
            not_named_as_start=not (names.matches(names.START, name) or is_joining),
        )

    by_name = {name: drawbacks(name) for name in values}
    least = min(by_name.values())
    best = [name for name in values if by_name[name] == least]
    best.sort(key=lambda name: values[name].quantile(0.5) or 0)
    if is_dimension:
        # A time with gaps, such as the day on which a user left, does not date the row.
        name_says_nothing = least.not_named_like_main_time and least.not_named_as_start
        return None if least.has_gaps and name_says_nothing else best[0]
    distances = [(values[name] - values[best[0]]).abs().quantile(0.95) or 0 for name in best]
    periods = {name: found.formats[name].period_seconds for name in best}
    if max(distances) <= max(periods.values()) * 1e6:  # one time, written more or less finely
        return min(best, key=periods.__getitem__)
    choices = " or ".join(flag("known_at", table, when=name) for name in best)
    raise InputError(f"{raw.path}: which time says when a row came to be? Pass {choices}.")


def is_it_a_time(table: str, raw: Table, name: str, spelling: str, main_time: MainTime) -> str:
    """The question to ask about a column that may be a time."""
    dated_by_it = flag("known_at", table, when=name)
    if main_time.is_count:
        answer = (
            f"Pass {dated_by_it} if it counts as {main_time.column!r} does, "
            f"{flag('known_at', table, when=f'{name}*7')} if one of it is 7 of those"
        )
    elif spelling == UNKNOWN_PERIOD:
        answer = "Write it as 2024-12-31, 2024-12, 2024-W05 or 2024Q1 if it is"
    elif spelling:
        answer = f"Pass {dated_by_it} if it dates the rows (as {spelling})"
    elif times.numbers_of(raw, name) is None:
        answer = "Write it as 2024-12-31 if it is"
    else:
        start = np.datetime64(int(main_time.start), "us").astype("datetime64[D]")
        unit = {"hour": "1h", "week": "7d", "month": "31d"}.get(names.calendar_unit(name), "1d")
        counted_from_start = flag("known_at", table, when=f"{start}+{name}*{unit}")
        answer = f"Pass {counted_from_start} with its own start and unit"
    example = raw.column(name).drop_nulls()[0]
    return (
        f"{raw.path}: is {name!r} (such as {example}) a time? If so, rows from the future would be "
        f"seen. {answer}, or pass {flag('known_at', table, [name], ALWAYS)} if it is no time."
    )
