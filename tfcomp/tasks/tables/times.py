"""A column of times: how it is written, and its values as microseconds since 1970."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from zoneinfo import ZoneInfo

import polars as pl

from tfcomp.core.errors import InputError
from tfcomp.inputs.table import Table
from tfcomp.tasks.tables import columns, dates, time_numbers
from tfcomp.tasks.tables.dates import DAY, LENGTHS, Dates

SPELLINGS = ("date", "count", "parts", "sum", *time_numbers.SPELLINGS)
_ALMOST = 1e-3  # seconds: what a day holds is seen at the next midnight
_OFFSET = re.compile(r"([+-])(\d\d?):?(\d\d)?")
_EPOCHS = [
    -25_569,
    -25_568,
    -25_567,
    -79_257,
    0,
]  # 1899-12-30 to 1900-01-01, 1753 and 1970, in days
_FAR = 47_481  # 2099-12-31


@dataclass(frozen=True)
class TimeFormat:
    spelling: str = "date"  # a count is on a clock of the data's own, and is taken as seconds
    order: str = ""  # of day and month, where the text leaves it open
    period: str = ""  # hour, day, week, month, quarter or year, if the times are no finer
    zone: str = ""  # "all", "some" or "none" of the times have one; "" if that does not apply
    zero_is_blank: bool = False  # in a count, whether 0 and -1 mean "not yet"
    parts: dict[str, str] = field(default_factory=dict)  # the columns of the year, the month...

    @property
    def period_seconds(self) -> float:
        """Seconds. What has only a day, or a month, may have happened at its very end."""
        return LENGTHS[self.period] - _ALMOST if self.period else 0


@dataclass(frozen=True)
class DateOptions:
    """What the user has said of the times in all files."""

    order: str = "auto"
    zone: str = ""


def check_zone(zone: str) -> None:
    try:
        if zone and not _OFFSET.fullmatch(zone):
            ZoneInfo(zone)
    except (KeyError, ValueError, OSError):
        raise InputError(
            f"--time_zone={zone}: expected UTC, +09:00, Asia/Tokyo or the like."
        ) from None


def _wall_clock(times: pl.Series, zone: str) -> pl.Series:
    if offset := _OFFSET.fullmatch(zone):
        minutes = 60 * int(offset[2]) + int(offset[3] or 0)
        return times + (-1 if offset[1] == "-" else 1) * minutes * 60 * 10**6
    local = times.cast(pl.Datetime("us", "UTC")).dt.convert_time_zone(zone)
    return local.dt.replace_time_zone(None).dt.epoch("us")


def _without_placeholders(times: pl.Series) -> pl.Series:
    """Systems write the first or the last day of their calendar for "not yet"."""
    days = times / (DAY * 1e6)
    unreal = days >= _FAR
    for epoch in _EPOCHS:
        distance = (days - epoch).abs()
        # Half a day either way, for zones. Among birthdays, 1970-01-01 is a date like any other.
        if not distance.is_between(3.5, 366).any():
            unreal |= distance < 0.6
    return times.set(unreal.fill_null(False), None)


def numbers_of(raw: Table, name: str) -> pl.Series | None:
    """A column as Float64, if it holds nothing but numbers."""
    values = raw.column(name)
    if values.dtype.is_numeric():
        return values.cast(pl.Float64).fill_nan(None)
    if values.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return None
    text = columns.given(values)
    for some in (text.drop_nulls().head(20), text):
        if some.cast(pl.Float64, strict=False).null_count() == some.null_count():
            numbers = some.cast(pl.Float64).fill_nan(None)
        elif (
            dates.look_like_dates(some.drop_nulls())
            or (numbers := raw.parse_numbers(some)).null_count() > some.null_count()
        ):
            return None
    return numbers


def _from_parts(raw: Table, parts: Mapping[str, str]) -> pl.Series:
    def part(unit: str) -> pl.Series:
        numbers = numbers_of(raw, parts[unit])
        if numbers is None:  # a month by its name, a quarter as Q1, a week as W05
            text = columns.given(raw.column(parts[unit]))
            named = {one: dates.number_in(one) for one in text.drop_nulls().unique()}
            numbers = text.replace_strict(named, default=None, return_dtype=pl.Float64)
        return numbers

    year = part("year")
    year = (year + 2000).zip_with(year < 100, year)
    if "week" in parts:
        # Week 53 is not in every year, and some count from 0.
        first = (year * 100 + 1).cast(pl.Int64, strict=False).cast(pl.String) + "1"
        mondays = first.str.to_date("%G%V%u", strict=False).dt.epoch("us")
        return mondays + ((part("week") - 1) * 7 * DAY * 1e6).cast(pl.Int64, strict=False)
    month = (
        part("month") if "month" in parts else 3 * part("quarter") - 2 if "quarter" in parts else 1
    )
    digits = year * 10_000 + month * 100 + (part("day") if "day" in parts else 1)
    text = digits.cast(pl.Int64, strict=False).cast(pl.String)
    times = text.str.to_date("%Y%m%d", strict=False).dt.epoch("us")
    return times + (part("hour") * 3600e6).cast(pl.Int64) if "hour" in parts else times


def _parse(raw: Table, name: str, form: TimeFormat | None, order: str) -> Dates:
    plain = pl.repeat(False, raw.height, eager=True)
    if form and form.parts:
        return Dates(_from_parts(raw, form.parts), plain)
    values = raw.column(name)
    if values.dtype in (pl.Date, pl.Datetime):
        return Dates(
            values.dt.epoch("us"), ~plain if getattr(values.dtype, "time_zone", None) else plain
        )
    numbers = numbers_of(raw, name)
    if numbers is None:
        if form and form.spelling == "count":
            raise InputError(
                f"{raw.path}: {name!r} must hold numbers, as the times of the rows do."
            )
        return dates.read(raw, columns.given(values), order, form.order if form else "")
    if form is None:
        return Dates(time_numbers.by_size(numbers), plain)
    if numbers.null_count() == len(numbers):
        return Dates(numbers.cast(pl.Int64), plain)
    for spelling in (form.spelling, *time_numbers.EVIDENT):
        if spelling != "date" and (times := time_numbers.read(numbers, spelling)) is not None:
            period = time_numbers.SPELLINGS.get(spelling, "")
            return Dates(times, plain, period=period, universal=spelling == "unix_time")
    raise InputError(
        f"{raw.path}: {name!r} has numbers such as {numbers.drop_nulls()[0]:.15g}, which are no "
        "dates, and the other times are dates. Write them all one way."
    )


def _zones(found: Dates) -> str:
    zoned = found.zoned.filter(found.times.is_not_null())
    if found.universal or not len(zoned):
        return ""
    return "all" if zoned.all() else "some" if zoned.any() else "none"


def _local(found: Dates, form: TimeFormat, zone: str) -> pl.Series:
    if form.spelling == "count":
        blank = found.times.is_in([0, -(10**6)]).fill_null(False) & form.zero_is_blank
        return found.times.set(blank, None)
    times = _without_placeholders(found.times)
    if zone and (found.universal or found.zoned.any()):
        return _wall_clock(times, zone).zip_with(found.zoned | found.universal, times)
    return times


def examine(
    raw: Table, name: str, form: TimeFormat, options: DateOptions
) -> tuple[TimeFormat, pl.Series]:
    """The format, completed from the values, and the times."""
    found = _parse(raw, name, form, options.order)
    times = _local(found, form, options.zone)
    if form.spelling == "count":
        return form, times
    whole = (unit for unit in ("day", "hour") if (times % (LENGTHS[unit] * 10**6) == 0).all())
    period = form.period or found.period or next(whole, "")
    return replace(form, order=found.order, period=period, zone=_zones(found)), times


def read(raw: Table, name: str, form: TimeFormat | None, options: DateOptions) -> pl.Series:
    """With a --time_zone, as its clocks show them. The first schemas have no format."""
    found = _parse(raw, name, form, options.order)
    if form is None:
        return found.times
    zones = _zones(found)
    if not options.zone and zones and form.zone and zones != form.zone:
        raise InputError(
            f"{raw.path}: {zones} of the times under {name!r} have a zone, and in training "
            f"{form.zone} had. Write them as in training, or train with --time_zone."
        )
    return _local(found, form, options.zone)
