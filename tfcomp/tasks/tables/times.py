"""A column of times: how it is written, and its values as microseconds since 1970."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from zoneinfo import ZoneInfo

import polars as pl

from tfcomp.core.errors import InputError
from tfcomp.inputs.table import Table
from tfcomp.tasks.tables import columns, dates, short_periods, time_numbers
from tfcomp.tasks.tables.dates import DAY, PERIOD_SECONDS, Dates

# A "count" is in units of the data's own, which are taken as seconds. "parts" are columns for the
# year, the month and so on. A "sum" is computed from other columns by a `TimeExpression`.
SPELLINGS = ("date", "count", "parts", "sum", short_periods.SPELLING, *time_numbers.SPELLINGS)
_JUST_BEFORE = 1e-3  # seconds; with this, what happened on a day is visible at the next midnight
_OFFSET = re.compile(r"([+-])(\d\d?):?(\d\d)?")
# The first days of systems' calendars, in days since 1970: 1899-12-30 to 1900-01-01, 1753 and 1970.
_EPOCHS = (-25_569, -25_568, -25_567, -79_257, 0)
_FAR_FUTURE = 47_481  # 2099-12-31


@dataclass(frozen=True)
class TimeFormat:
    spelling: str = "date"
    order: str = ""  # of the day and the month, where the text is ambiguous
    period: str = ""  # hour, day, week, month, quarter or year, if the times are no finer
    zone: str = ""  # whether "all", "some" or "none" of the times have one; "" if that is moot
    zero_is_blank: bool = False  # in a count, whether 0 and -1 mean "not yet"
    parts: dict[str, str] = field(default_factory=dict)  # the column for each unit

    @property
    def period_seconds(self) -> float:
        """What is dated only by a day or a month may have happened at its very end."""
        return PERIOD_SECONDS[self.period] - _JUST_BEFORE if self.period else 0


@dataclass(frozen=True)
class DateOptions:
    """--dates and --time_zone, which apply to all files."""

    order: str = "auto"
    zone: str = ""


def check_zone(zone: str) -> None:
    try:
        if zone and not _OFFSET.fullmatch(zone):
            ZoneInfo(zone)
    except KeyError, ValueError, OSError:
        raise InputError(
            f"--time_zone={zone}: expected UTC, +09:00, Asia/Tokyo or the like."
        ) from None


def examine(
    raw: Table, name: str, form: TimeFormat, options: DateOptions
) -> tuple[TimeFormat, pl.Series]:
    """The format, completed from the values, and the times."""
    found = _parse(raw, name, form, options.order)
    times = _local_times(found, form, options.zone)
    if form.spelling == "count":
        return form, times
    period = form.period or found.period or _rounded_to(times)
    return replace(form, order=found.order, period=period, zone=_share_with_zone(found)), times


def read(raw: Table, name: str, form: TimeFormat | None, options: DateOptions) -> pl.Series:
    """The times, which with a --time_zone are local to it. A schema of version 1 has no `form`."""
    found = _parse(raw, name, form, options.order)
    if form is None:
        return found.times
    with_zone = _share_with_zone(found)
    if not options.zone and with_zone and form.zone and with_zone != form.zone:
        raise InputError(
            f"{raw.path}: {with_zone} of the times under {name!r} have a zone, and in training "
            f"{form.zone} had. Write them as in training, or train with --time_zone."
        )
    return _local_times(found, form, options.zone)


def numbers_of(raw: Table, name: str) -> pl.Series | None:
    """A column as Float64, if it holds nothing but numbers."""
    values = raw.column(name)
    if values.dtype.is_numeric():
        return values.cast(pl.Float64).fill_nan(None)
    if values.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return None
    text = columns.without_blanks(values)
    if _text_as_numbers(raw, text.drop_nulls().head(20)) is None:  # most text fails quickly
        return None
    return _text_as_numbers(raw, text)


def _text_as_numbers(raw: Table, text: pl.Series) -> pl.Series | None:
    plain = text.cast(pl.Float64, strict=False)
    if plain.null_count() == text.null_count():
        return plain.fill_nan(None)
    if dates.look_like_dates(text.drop_nulls()):
        return None
    numbers = raw.parse_numbers(text)
    return numbers if numbers.null_count() == text.null_count() else None


def _parse(raw: Table, name: str, form: TimeFormat | None, order: str) -> Dates:
    if form and form.parts:
        return Dates.without_zones(_from_parts(raw, form.parts))
    values = raw.column(name)
    if isinstance(values.dtype, pl.Datetime) and values.dtype.time_zone:
        return Dates(values.dt.epoch("us"), pl.repeat(True, len(values), eager=True))
    if values.dtype in (pl.Date, pl.Datetime):
        return Dates.without_zones(values.dt.epoch("us"))
    if form and form.spelling == short_periods.SPELLING:
        text = columns.without_blanks(values)
        times = short_periods.read(text)
        raw.refuse(text, times.is_null() & text.is_not_null(), "is not a month like the others.")
        return replace(Dates.without_zones(times), period="month")
    numbers = numbers_of(raw, name)
    if numbers is not None:
        return _from_numbers(raw, name, numbers, form)
    if form and form.spelling == "count":
        raise InputError(f"{raw.path}: {name!r} must hold numbers, as the times of the rows do.")
    return dates.read(raw, columns.without_blanks(values), order, form.order if form else "")


def _from_numbers(raw: Table, name: str, numbers: pl.Series, form: TimeFormat | None) -> Dates:
    if form is None:
        return Dates.without_zones(time_numbers.read_as_version_1(numbers))
    if not numbers.count():
        return Dates.without_zones(numbers.cast(pl.Int64))
    for spelling in (form.spelling, *time_numbers.EVIDENT):
        times = None if spelling == "date" else time_numbers.read(numbers, spelling)
        if times is not None:
            period = time_numbers.SPELLINGS.get(spelling, "")
            is_unix_time = spelling == "unix_time"
            return replace(Dates.without_zones(times), period=period, is_unix_time=is_unix_time)
    raise InputError(
        f"{raw.path}: {name!r} has numbers such as {numbers.drop_nulls()[0]:.15g}, which are no "
        "dates, and the other times are dates. Write them all one way."
    )


def _from_parts(raw: Table, parts: Mapping[str, str]) -> pl.Series:
    numbers = {unit: _part(raw, column) for unit, column in parts.items()}
    year = (numbers["year"] + 2000).zip_with(numbers["year"] < 100, numbers["year"])
    if "week" in numbers:
        # Weeks are added to the first, since not every year has a week 53, and some count from 0.
        first_monday = _days_from_digits(year * 1000 + 11, "%G%V%u")
        return first_monday + ((numbers["week"] - 1) * 7 * DAY * 1e6).cast(pl.Int64, strict=False)
    if "month" not in numbers and "quarter" in numbers:
        numbers["month"] = 3 * numbers["quarter"] - 2
    digits = year * 10_000 + numbers.get("month", 1) * 100 + numbers.get("day", 1)
    times = _days_from_digits(digits, "%Y%m%d")
    if "hour" in numbers:
        return times + (numbers["hour"] * 3600e6).cast(pl.Int64)
    return times


def _part(raw: Table, column: str) -> pl.Series:
    """A part of a date as numbers. It may be a month's name, a quarter as Q1 or a week as W05."""
    numbers = numbers_of(raw, column)
    if numbers is not None:
        return numbers
    text = columns.without_blanks(raw.column(column))
    by_text = {one: dates.number_in(one) for one in text.drop_nulls().unique()}
    return text.replace_strict(by_text, default=None, return_dtype=pl.Float64)


def _days_from_digits(digits: pl.Series, pattern: str) -> pl.Series:
    text = digits.cast(pl.Int64, strict=False).cast(pl.String)
    return text.str.to_date(pattern, strict=False).dt.epoch("us")


def _rounded_to(times: pl.Series) -> str:
    for period in ("day", "hour"):
        if (times % (PERIOD_SECONDS[period] * 10**6) == 0).all():
            return period
    return ""


def _share_with_zone(found: Dates) -> str:
    has_zone = found.has_zone.filter(found.times.is_not_null())
    if found.is_unix_time or not len(has_zone):
        return ""
    if has_zone.all():
        return "all"
    return "some" if has_zone.any() else "none"


def _local_times(found: Dates, form: TimeFormat, zone: str) -> pl.Series:
    """Without placeholders, and with times in UTC moved to the wall clock of `zone`, if given."""
    if form.spelling == "count":
        if not form.zero_is_blank:
            return found.times
        return found.times.set(found.times.is_in([0, -(10**6)]).fill_null(False), None)
    times = _without_placeholders(found.times)
    in_utc = found.has_zone | found.is_unix_time
    if zone and in_utc.any():
        return _wall_clock(times, zone).zip_with(in_utc, times)
    return times


def _wall_clock(times: pl.Series, zone: str) -> pl.Series:
    if offset := _OFFSET.fullmatch(zone):
        sign, hours, minutes = offset.groups(default="0")
        microseconds = (60 * int(hours) + int(minutes)) * 60 * 10**6
        return times - microseconds if sign == "-" else times + microseconds
    local = times.cast(pl.Datetime("us", "UTC")).dt.convert_time_zone(zone)
    return local.dt.replace_time_zone(None).dt.epoch("us")


def _without_placeholders(times: pl.Series) -> pl.Series:
    """Systems write the first or the last day of their calendar for "not yet"."""
    days = times / (DAY * 1e6)
    is_placeholder = days >= _FAR_FUTURE
    for epoch in _EPOCHS:
        distance = (days - epoch).abs()
        # Among other dates of that year, such as birthdays, 1970-01-01 is a real date.
        if not distance.is_between(3.5, 366).any():
            is_placeholder |= distance < 0.6  # a time zone can move it by half a day
    return times.set(is_placeholder.fill_null(False), None)
