"""Finding a table's times under any name, and the one that dates its rows."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from tfcomp.core.errors import InputError
from tfcomp.inputs.reader import FILE_DATE
from tfcomp.inputs.table import Table
from tfcomp.tasks.tables import columns, names, time_numbers, times
from tfcomp.tasks.tables.dates import DAY, LENGTHS
from tfcomp.tasks.tables.overrides import flag
from tfcomp.tasks.tables.times import DateOptions, TimeFormat

_YEAR = 365 * DAY * 1e6
_SAMPLE = 20_000
_PARTS = (
    ("year", "month", "day", "hour"),
    ("year", "month", "day"),
    ("year", "week"),
    ("year", "month"),
    ("year", "quarter"),
)


@dataclass(frozen=True)
class MainTime:
    """The times of the main rows, against which other columns are recognised."""

    column: str
    counted: bool  # plain numbers, and no dates
    start: float
    end: float
    options: DateOptions


@dataclass
class Times:
    """Those of one table."""

    formats: dict[str, TimeFormat] = field(default_factory=dict)
    values: dict[str, pl.Series] = field(default_factory=dict)
    ambiguous: dict[str, str] = field(
        default_factory=dict
    )  # each with the spelling that fits, if any
    years: dict[str, TimeFormat] = field(default_factory=dict)  # that are kept as numbers

    def add(self, raw: Table, name: str, form: TimeFormat, options: DateOptions) -> None:
        self.formats[name], self.values[name] = times.examine(raw, name, form, options)


def _range(values: pl.Series, tail: float = 0.01) -> tuple[float, float]:
    return values.quantile(tail) or 0, values.quantile(1 - tail) or 0


def part_formats(raw: Table, candidates: Collection[str]) -> Iterator[tuple[str, TimeFormat]]:
    """Dates in several columns, such as `order_year` and `order_month`, under a name for each."""
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    for name in candidates:
        unit, rest = names.calendar_unit(name, beside_year=True)
        groups[rest].setdefault(unit, name)
    for group in groups.values():
        for units in (units for units in _PARTS if set(units) <= set(group)):
            form = TimeFormat(
                "parts", period=units[-1], parts={unit: group[unit] for unit in units}
            )
            found = times.read(raw, "", form, DateOptions())
            filled = raw.height - columns.given(raw.column(group["year"])).null_count()
            if found.count() > filled / 2:
                yield "+".join(form.parts.values()), form
                break


def row_format(raw: Table, name: str) -> TimeFormat:
    """How the times of the main rows are written."""
    numbers = times.numbers_of(raw, name)
    if numbers is None:
        return TimeFormat()
    unit = names.calendar_unit(name)[0]
    by_name = {"year": "year", "week": "yyyyww", "quarter": "yyyyq"}.get(unit)
    if by_name and time_numbers.read(numbers, by_name) is not None:
        return TimeFormat(by_name)
    spelling = time_numbers.evident(numbers)
    low, high = _range(numbers, 0)
    # A count that starts near 0 may pass through the sizes that dates have.
    return TimeFormat(spelling if spelling and low > high / 4 else "count")


def fitting_spelling(name: str, numbers: pl.Series, main_time: MainTime) -> str:
    """The spelling that puts numbers in or near the time of the rows; "" if none does."""
    if main_time.counted:
        return "count"
    unit = names.calendar_unit(name)[0]
    spellings = sorted(
        time_numbers.SPELLINGS, key=lambda s: time_numbers.SPELLINGS[s] != (unit or None)
    )
    for spelling in spellings:
        if (found := time_numbers.read(numbers, spelling)) is not None and found.count():
            low, high = _range(found)
            if low < main_time.end + _YEAR and high > main_time.start - 2 * _YEAR:
                return spelling
    if unit == "year" and time_numbers.read(numbers, "year") is not None:
        return "year"
    return (time_numbers.evident(numbers) or "") if names.suggests_date(name) else ""


def _verdict_on_count(name: str, numbers: pl.Series, main_time: MainTime) -> str:
    if names.plain(name) == names.plain(main_time.column):
        return "time"
    low, high = (bound * 1e6 for bound in _range(numbers))
    shared = min(high, main_time.end) - max(low, main_time.start)
    overlap = shared / (max(high, main_time.end) - min(low, main_time.start) or 1)
    if names.suggests_time(name):
        units = {names.calendar_unit(one)[0] for one in (name, main_time.column)} - {""}
        return "time" if overlap > 0.5 and len(units) < 2 else "ambiguous"
    return "ambiguous" if overlap > 0.7 and not columns.KEY_NAME.search(name) else ""


def _verdict(name: str, numbers: pl.Series, spelling: str, main_time: MainTime) -> str:
    """Whether numbers are a "time", are "ambiguous", or neither."""
    if main_time.counted:
        return _verdict_on_count(name, numbers, main_time)
    numbers = time_numbers.without_placeholders(numbers).drop_nulls()
    low, high = _range(numbers)
    narrow = high - low < (0.4 if spelling == "unix_time" else 0.15) * low
    if names.suggests_time(name) or names.plain(name) == names.plain(main_time.column):
        sure = spelling and (narrow or names.suggests_date(name) or spelling == "unix_time")
        return "time" if sure else "ambiguous" if numbers.n_unique() > 2 else ""
    if not spelling or not narrow or numbers.n_unique() < 3:
        return ""
    if spelling == "unix_days" and (numbers % 1 != 0).any():  # more likely prices
        return ""
    if columns.KEY_NAME.search(name):  # ids run on through the 32nd of a month, and dates do not
        return "time" if spelling == "yyyymmdd" and numbers.n_unique() > 31 else ""
    sure = spelling in ("yyyymmdd", "unix_time") or names.matches(names.HAPPENED, name)
    return "time" if sure else "ambiguous"


def _is_odd_date(raw: Table, name: str, main_time: MainTime) -> bool:
    """Text that was not read as dates, and has digits under a time's name or the rows' years."""
    text = raw.column(name).drop_nulls().head(1000).cast(pl.String)
    if names.suggests_time(name):
        months = names.calendar_unit(name)[0] == "month"
        return months or text.str.contains(r"\d").sum() > len(text) / 2
    first, last = (1970 + int(time // _YEAR) for time in (main_time.start, main_time.end))
    years = text.str.extract(r"(?:^|\D)((?:19|20)\d\d)(?:\D|$)").cast(pl.Int64, strict=False)
    dated = years.is_between(first - 1, last + 1).sum() > 0.9 * len(text)
    return dated and not main_time.counted and not columns.KEY_NAME.search(name)


def _zero_is_blank(name: str, numbers: pl.Series) -> bool:
    """Whether 0 or -1 is far more common than any other count. Many users may have joined on day 0."""
    if names.matches(names.BEGINS, name) or names.matches(names.JOINED, name):
        return False
    others = numbers.filter(numbers > 0)
    return (
        len(others) > 0 and numbers.is_in([0.0, -1.0]).sum() > 10 * len(others) / others.n_unique()
    )


def find_times(raw: Table, kinds: dict[str, str], main_time: MainTime) -> Times:
    found = Times()
    for name, kind in kinds.items():
        if kind == "time":
            found.add(raw, name, TimeFormat(), main_time.options)
    others = [name for name, kind in kinds.items() if kind in ("number", "category")]
    for name, form in () if main_time.counted else part_formats(raw, others):
        others = [other for other in others if other not in form.parts.values()]
        day = times.read(raw, name, form, main_time.options)
        near = (form.period_seconds + DAY) * 1e6
        if not any(
            ((day - other).abs() < near).sum() > 0.9 * len(day) for other in found.values.values()
        ):
            found.add(raw, name, form, main_time.options)
    sample = Table(
        raw.path,
        raw.frame[:: 1 + raw.height // _SAMPLE],
        separator=raw.separator,
        decimal_mark=raw.decimal_mark,
    )
    for name in others:
        numbers = times.numbers_of(sample, name)
        if numbers is None:
            if kinds[name] == "category" and _is_odd_date(raw, name, main_time):
                found.ambiguous[name] = ""
        elif numbers.count():
            blank = main_time.counted and _zero_is_blank(name, numbers)
            numbers = numbers.filter(numbers > 0) if blank else numbers
            spelling = fitting_spelling(name, numbers, main_time)
            verdict = _verdict(name, numbers, spelling, main_time)
            if verdict == "time":
                found.add(raw, name, TimeFormat(spelling, zero_is_blank=blank), main_time.options)
            elif verdict:
                found.ambiguous[name] = spelling
    return found


def is_of_the_key(raw: Table, values: pl.Series, keys: Collection[str]) -> bool:
    """Whether all rows of a key have one time, as a user's payments have the day of signing up."""
    for key in keys:
        pairs = (
            pl.DataFrame({"key": raw.frame[key], "time": values}).head(10 * _SAMPLE).drop_nulls()
        )
        if pairs.n_unique() == pairs["key"].n_unique() < 0.95 * len(pairs):
            return True
    return False


def choose_date(
    table: str, raw: Table, found: Times, keys: Collection[str], listed: bool, main_time: MainTime
) -> str | None:
    """The time at which a row comes to be. `listed` tables have one row for each user or the like.

    There, a time with gaps, such as the day a user left, dates no row.
    """
    values = {name: one for name, one in found.values.items() if one.count()}
    if not values:
        return None

    def rank(name: str) -> tuple[bool, ...]:
        begins = names.matches(names.START, name) or (listed and names.matches(names.JOINED, name))
        return (
            len(values) > 1 and not listed and is_of_the_key(raw, values[name], keys),
            values[name].null_count() > (0 if listed else 0.02 * raw.height),
            names.matches(names.PLANNED, name) or name == FILE_DATE,
            not names.stems(name) & names.stems(table),
            names.plain(name) != names.plain(main_time.column),
            not begins,
        )

    ranks = {name: rank(name) for name in values}
    best = [name for name in values if ranks[name] == min(ranks.values())]
    best.sort(key=lambda name: values[name].quantile(0.5) or 0)
    if listed:
        _, gaps, _, *unnamed = ranks[best[0]]
        return None if gaps and all(unnamed[1:]) else best[0]
    apart = [(values[name] - values[best[0]]).abs().quantile(0.95) or 0 for name in best]
    coarsest = max(found.formats[name].period_seconds for name in best)
    if max(apart) <= coarsest * 1e6:  # one time, written more or less finely
        return min(best, key=lambda name: LENGTHS.get(found.formats[name].period, 0))
    raise InputError(
        f"{raw.path}: which time says when a row came to be? Pass "
        + " or ".join(flag("known_at", table, when=name) for name in best)
        + "."
    )


def question_on(table: str, raw: Table, name: str, spelling: str, main_time: MainTime) -> str:
    """About a column that may be a time."""
    example = raw.column(name).drop_nulls()[0]
    if main_time.counted:
        answer = (
            f"Pass {flag('known_at', table, when=name)} if it counts as {main_time.column!r} does"
        )
        answer += f", {flag('known_at', table, when=f'{name}*7')} if one of it is 7 of those"
    elif spelling:
        answer = f"Pass {flag('known_at', table, when=name)} if it dates the rows (as {spelling})"
    elif times.numbers_of(raw, name) is None:
        answer = "Write it as 2024-12-31 if it is"
    else:
        first = np.datetime64(int(main_time.start), "us").astype("datetime64[D]")
        unit = {"hour": "1h", "week": "7d", "month": "31d"}.get(names.calendar_unit(name)[0], "1d")
        answer = f"Pass {flag('known_at', table, when=f'{first}+{name}*{unit}')} with its own start and unit"
    return (
        f"{raw.path}: is {name!r} (such as {example}) a time? If so, rows from the future would be "
        f"seen. {answer}, or pass {flag('known_at', table, [name], 'always')} if it is no time."
    )
