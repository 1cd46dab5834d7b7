"""Finding the columns of a table that are times, whatever their names and spellings."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from enum import Enum, auto

import polars as pl

from tfcomp.inputs.table import Table
from tfcomp.tasks.tables import columns, names, short_periods, time_numbers, times
from tfcomp.tasks.tables.dates import DAY
from tfcomp.tasks.tables.times import DateOptions, TimeFormat

_YEAR = 365 * DAY * 1e6  # microseconds
_SAMPLE = 20_000
UNKNOWN_PERIOD = "unknown period"  # in place of a spelling, for values such as 1Q23
_PARTS = (  # the sets of columns that make a date, starting with the finest
    ("year", "month", "day", "hour"),
    ("year", "month", "day"),
    ("year", "week"),
    ("year", "month"),
    ("year", "quarter"),
)


class _IsTime(Enum):
    YES = auto()
    MAYBE = auto()
    NO = auto()


@dataclass(frozen=True)
class MainTime:
    """The time column of the main rows. Other times are recognised by falling near its range."""

    column: str
    is_count: bool  # plain numbers, and not dates
    start: float
    end: float
    options: DateOptions

    @classmethod
    def of(cls, main: Table, column: str, form: TimeFormat, options: DateOptions) -> MainTime:
        _, values = times.examine(main, column, form, options)
        start, end = _range(values, tail=0)
        return cls(column, form.spelling == "count", start, end, options)

    @property
    def years(self) -> range:
        """The years of the main rows, and one more on each side."""
        return range(1969 + int(self.start // _YEAR), 1972 + int(self.end // _YEAR))


@dataclass
class TimeColumns:
    """The times that were found in one table."""

    formats: dict[str, TimeFormat] = field(default_factory=dict)
    values: dict[str, pl.Series] = field(default_factory=dict)
    # Columns that may be times, each with the spelling that fits it, or "" if none does.
    ambiguous: dict[str, str] = field(default_factory=dict)

    def add(self, raw: Table, name: str, form: TimeFormat, options: DateOptions) -> None:
        self.formats[name], self.values[name] = times.examine(raw, name, form, options)

    def remove(self, name: str) -> TimeFormat:
        del self.values[name]
        return self.formats.pop(name)


def _range(values: pl.Series, tail: float = 0.01) -> tuple[float, float]:
    return values.quantile(tail) or 0, values.quantile(1 - tail) or 0


def dates_in_parts(raw: Table, candidates: Collection[str]) -> dict[str, TimeFormat]:
    """Dates that are spread over several columns, under names such as `order_year+order_month`."""
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    for name in candidates:
        unit, rest = names.split_calendar_unit(name, beside_year=True)
        groups[rest].setdefault(unit, name)
    found = {}
    for group in groups.values():
        for units in _PARTS:
            if not set(units) <= group.keys():
                continue
            form = TimeFormat("parts", period=units[-1], parts={one: group[one] for one in units})
            valid = times.read(raw, "", form, DateOptions()).count()
            if valid > columns.without_blanks(raw.column(group["year"])).count() / 2:
                found["+".join(form.parts.values())] = form
                break
    return found


def main_format(raw: Table, name: str) -> TimeFormat:
    """How the time column of the main rows is written."""
    numbers = times.numbers_of(raw, name)
    if numbers is None:
        return TimeFormat()
    by_name = {"year": "year", "week": "yyyyww", "quarter": "yyyyq"}.get(names.calendar_unit(name))
    if by_name and time_numbers.read(numbers, by_name) is not None:
        return TimeFormat(by_name)
    spelling = time_numbers.evident(numbers)
    low, high = _range(numbers, tail=0)
    # A count that starts near 0 may grow to the size that dates have.
    return TimeFormat(spelling if spelling and low > high / 4 else "count")


def fitting_spelling(name: str, numbers: pl.Series, main_time: MainTime) -> str:
    """The spelling that puts these numbers in or near the main rows' range; "" if none does."""
    if main_time.is_count:
        return "count"
    unit = names.calendar_unit(name)
    preferred = [one for one, period in time_numbers.SPELLINGS.items() if unit and period == unit]
    for spelling in (*preferred, *time_numbers.SPELLINGS):
        found = time_numbers.read(numbers, spelling)
        if found is not None and found.count():
            low, high = _range(found)
            if low < main_time.end + _YEAR and high > main_time.start - 2 * _YEAR:
                return spelling
    if unit == "year" and time_numbers.read(numbers, "year") is not None:
        return "year"
    return time_numbers.evident(numbers) if names.suggests_date(name) else ""


def find_times(raw: Table, kinds: dict[str, str], main_time: MainTime) -> TimeColumns:
    found = TimeColumns()
    options = main_time.options
    for name, kind in kinds.items():
        if kind == "time":
            found.add(raw, name, TimeFormat(), options)
    others = [name for name, kind in kinds.items() if kind in ("number", "category")]
    in_parts = {} if main_time.is_count else dates_in_parts(raw, others)
    for name, form in in_parts.items():
        others = [other for other in others if other not in form.parts.values()]
        if not _repeats_a_time(times.read(raw, name, form, options), form, found):
            found.add(raw, name, form, options)

    some_rows = raw.frame[:: 1 + raw.height // _SAMPLE]
    sample = Table(raw.path, some_rows, separator=raw.separator, decimal_mark=raw.decimal_mark)
    for name in others:
        form, is_time = _classify(raw, sample, name, main_time)
        if is_time is _IsTime.YES:
            found.add(raw, name, form, options)
        elif is_time is _IsTime.MAYBE:
            found.ambiguous[name] = form.spelling
    return found


def _repeats_a_time(values: pl.Series, form: TimeFormat, found: TimeColumns) -> bool:
    tolerance = (form.period_seconds + DAY) * 1e6
    close_rows = [((values - other).abs() < tolerance).sum() for other in found.values.values()]
    return any(count > 0.9 * len(values) for count in close_rows)


def _classify(
    raw: Table, sample: Table, name: str, main_time: MainTime
) -> tuple[TimeFormat, _IsTime]:
    """Whether a column of numbers or categories is a time, and how it would be written."""
    if short_periods.are_months(raw.column(name), main_time.years):
        return TimeFormat(short_periods.SPELLING), _IsTime.YES
    numbers = times.numbers_of(sample, name)
    form = TimeFormat("")
    is_time = _IsTime.NO
    if numbers is None and _may_be_unreadable_date(raw, name, main_time):
        is_time = _IsTime.MAYBE
    elif numbers is not None and numbers.count():
        form, is_time = _classify_numbers(name, numbers, main_time)
    is_read = form.spelling and is_time is not _IsTime.NO
    if is_read or main_time.is_count or columns.KEY_NAME.search(name):
        return form, is_time
    if short_periods.may_be_periods(sample.column(name), main_time.years):
        return TimeFormat(UNKNOWN_PERIOD), _IsTime.MAYBE
    return form, is_time


def _classify_numbers(
    name: str, numbers: pl.Series, main_time: MainTime
) -> tuple[TimeFormat, _IsTime]:
    if not main_time.is_count:
        spelling = fitting_spelling(name, numbers, main_time)
        return TimeFormat(spelling), _is_date(name, numbers, spelling, main_time)
    zero_is_blank = _zero_is_blank(name, numbers)
    if zero_is_blank:
        numbers = numbers.filter(numbers > 0)
    return TimeFormat("count", zero_is_blank=zero_is_blank), _is_count(name, numbers, main_time)


def _is_date(name: str, numbers: pl.Series, spelling: str, main_time: MainTime) -> _IsTime:
    numbers = time_numbers.without_placeholders(numbers).drop_nulls()
    low, high = _range(numbers)
    # Unlike measurements, dates vary little in relation to their size.
    is_narrow = high - low < (0.4 if spelling == "unix_time" else 0.15) * low
    if names.suggests_time(name) or names.plain(name) == names.plain(main_time.column):
        if spelling and (is_narrow or names.suggests_date(name) or spelling == "unix_time"):
            return _IsTime.YES
        return _IsTime.MAYBE if numbers.n_unique() > 2 else _IsTime.NO
    if not spelling or not is_narrow or numbers.n_unique() < 3:
        return _IsTime.NO
    if spelling == "unix_days" and (numbers % 1 != 0).any():  # these are more likely prices
        return _IsTime.NO
    if columns.KEY_NAME.search(name):  # so many ids would run on through the 32nd of a month
        return _IsTime.YES if spelling == "yyyymmdd" and numbers.n_unique() > 31 else _IsTime.NO
    if spelling in ("yyyymmdd", "unix_time", "yyyy.mm") or names.matches(names.HAPPENED, name):
        return _IsTime.YES
    return _IsTime.MAYBE


def _is_count(name: str, numbers: pl.Series, main_time: MainTime) -> _IsTime:
    """Whether numbers count time as the main rows do, judging by how their ranges overlap."""
    if names.plain(name) == names.plain(main_time.column):
        return _IsTime.YES
    low, high = (bound * 1e6 for bound in _range(numbers))
    intersection = min(high, main_time.end) - max(low, main_time.start)
    union = max(high, main_time.end) - min(low, main_time.start)
    overlap = intersection / (union or 1)
    if names.suggests_time(name):
        units = {names.calendar_unit(name), names.calendar_unit(main_time.column)} - {""}
        return _IsTime.YES if overlap > 0.5 and len(units) < 2 else _IsTime.MAYBE
    return _IsTime.MAYBE if overlap > 0.7 and not columns.KEY_NAME.search(name) else _IsTime.NO


def _zero_is_blank(name: str, numbers: pl.Series) -> bool:
    """Whether 0 or -1 is far more common than any other count, and so means "not yet"."""
    if names.suggests_beginning(name):  # many users may really have joined on day 0
        return False
    others = numbers.filter(numbers > 0)
    if not len(others):
        return False
    return numbers.is_in([0.0, -1.0]).sum() > 10 * len(others) / others.n_unique()


def _may_be_unreadable_date(raw: Table, name: str, main_time: MainTime) -> bool:
    """Whether text has digits under the name of a time, or contains the years of the main rows."""
    text = raw.column(name).drop_nulls().head(1000).cast(pl.String)
    if names.suggests_time(name):
        return (
            names.calendar_unit(name) == "month" or text.str.contains(r"\d").sum() > len(text) / 2
        )
    if main_time.is_count or columns.KEY_NAME.search(name):
        return False
    years = text.str.extract(r"(?:^|\D)((?:19|20)\d\d)(?:\D|$)").cast(pl.Int64, strict=False)
    return years.is_in(list(main_time.years)).sum() > 0.9 * len(text)
