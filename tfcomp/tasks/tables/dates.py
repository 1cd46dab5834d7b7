"""Dates that are written as text, in any of their spellings."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from typing import NamedTuple

import polars as pl

from tfcomp.core.errors import InputError
from tfcomp.inputs.table import Table
from tfcomp.tasks.tables import names

DAY = 86_400
PERIOD_SECONDS = {  # the longest that each can be
    "hour": 3600,
    "day": DAY,
    "week": 7 * DAY,
    "month": 31 * DAY,
    "quarter": 92 * DAY,
    "year": 366 * DAY,
}
_MONTHS = (
    "january januar janner janvier enero gennaio janeiro januari января январь",
    "february februar fevrier febrero febbraio fevereiro februari февраля февраль",
    "march marz maerz mrz mars marzo marco maart mrt марта",
    "april avril abril aprile апреля апрель",
    "may mai mayo maggio maio mei maj мая маи",
    "june juni juin junio giugno junho июня июнь",
    "july juli juillet julio luglio julho июля июль",
    "august aout agosto augustus augusti августа",
    "september septembre septiembre settembre setembro сентября сентябрь",
    "october oktober octobre octubre ottobre outubro октября октябрь",
    "november novembre noviembre novembro ноября ноябрь",
    "december dezember decembre diciembre dicembre dezembro декабря декабрь",
)
MONTH_NUMBERS = {
    name[:letters]: number
    for number, spelt in enumerate(_MONTHS, 1)
    for name in spelt.split()
    for letters in range(3, len(name) + 1)
}
_FILLERS = set(names.words("de del of st nd rd th er m \u0433 年 月 日 년 월 일").split())
_ORDERS = ("day_first", "month_first", "year_first")
_LAST_SHORT_YEAR = 44  # later years of two digits are of the 1900s
_ISO = ("%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f")
_DAY_AND_CLOCK = (
    r"(?i)^(?<day>.*?)(?:,?[ T_:] *(?<hour>[01]?\d|2[0-4]):(?<minute>[0-5]\d)"
    r"(?::(?<second>[0-5]\d(?:\.\d+)?))? *(?<half>[AP]M)? *"
    r"(?<zone>Z|UTC|GMT|(?:UTC|GMT)?(?<sign>[+-])(?<hours>\d\d?):?(?<minutes>\d\d)?)?)?$"
)
_PLACEHOLDER = (
    r"^(0000|0001)[-/.]|^(00[-/.]00|0?1[-/.]0?1)[-/.]000[01]|^00[-/.]00[-/.]00|^(0|-1|\D*)$"
)
# This matches more than can be read, since a date taken for a category leaves its table undated.
_DATE_LIKE = (
    r"^(\p{L}{2,10}\.?,? )?(\d{1,4}[-/.] ?\d{1,2}[-/.] ?\d{2,4}|\d{8}T\d+Z?"
    r"|\d{1,2}(\.|st|nd|rd|th)?[ /-](de )?\p{L}{3,12}\.?,?[ /-](de )?\d{2,4}|\d{2}\p{L}{3}\d{4}"
    r"|\p{L}{3,9}\.? \d{1,2}(st|nd|rd|th)?(,| [\d:]+( \w+)?)? \d{4})(,?[ T:_]\d.*)?$"
)


@dataclass(frozen=True)
class Dates:
    times: pl.Series  # microseconds since 1970; in UTC where they have a zone
    has_zone: pl.Series
    order: str = ""  # of the day and the month, if the spelling needs one
    period: str = ""  # week, month or quarter, if the dates name no day
    is_unix_time: bool = False  # and so in UTC, though no zone is written

    @classmethod
    def without_zones(cls, times: pl.Series) -> Dates:
        return cls(times, pl.repeat(False, len(times), eager=True))


class _Day(NamedTuple):
    date: date
    period: str = ""  # the week, month or quarter that it starts, if the text names no day


def number_in(text: str) -> int | None:
    """The number of a month's name, or of a period such as Q1 or W05."""
    words = names.words(text)
    digits = re.fullmatch(r"(?:\w+ )?(\d\d?)", words)
    return int(digits[1]) if digits else MONTH_NUMBERS.get(words)


def full_year(digits: str) -> int:
    if len(digits) == 2:
        return int(digits) + (2000 if int(digits) <= _LAST_SHORT_YEAR else 1900)
    if len(digits) != 4 or int(digits) < 1000:
        raise ValueError(digits)
    return int(digits)


def _week_or_quarter(words: str) -> _Day | None:
    def find(mark: str) -> re.Match[str] | None:
        year = r"(?P<year>(19|20)\d\d)"
        number = rf"{mark} (?P<number>\d\d?)"
        return re.fullmatch(f"{year} {number}", words) or re.fullmatch(f"{number} {year}", words)

    if match := find("(w|wk|kw|cw|week)"):
        return _Day(date.fromisocalendar(int(match["year"]), int(match["number"]), 1), "week")
    if match := find("q"):
        return _Day(date(int(match["year"]), 3 * int(match["number"]) - 2, 1), "quarter")
    return None


@lru_cache(2**14)  # a column's days are read several times, and tables share most of theirs
def _day(text: str, order: str) -> _Day:
    """Raises a ValueError if the text is no date."""
    words = names.words(text)
    if period := _week_or_quarter(words):
        return period
    if match := re.fullmatch(r"(\d{4}) w (\d\d) (\d)", words):
        return _Day(date.fromisocalendar(int(match[1]), int(match[2]), int(match[3])))
    tokens = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", words).split()
    tokens = [token for token in tokens if token not in _FILLERS]
    if len(tokens) == 4 and not tokens[0].isdecimal():  # a weekday
        del tokens[0]
    numbers = [token for token in tokens if token.isdecimal()]
    months = [str(MONTH_NUMBERS[token]) for token in tokens if token in MONTH_NUMBERS]
    if len(numbers) + len(months) != len(tokens) or len(months) > 1 or len(tokens) not in (2, 3):
        raise ValueError(text)
    if len(tokens) == 2:
        year, month = numbers + months if months else sorted(numbers, key=len, reverse=True)
        if not re.fullmatch(r"(19|20)\d\d", year):
            raise ValueError(text)
        return _Day(date(int(year), int(month), 1), "month")
    if months:
        day, year = sorted(numbers, key=len)
        month = months[0]
    elif len(numbers[0]) == 4 or (order == "year_first" and len(numbers[2]) < 4):
        year, month, day = numbers
    elif order == "month_first" and "." not in text:
        month, day, year = numbers
    elif order == "day_first":
        day, month, year = numbers
    else:
        raise ValueError(text)
    return _Day(date(full_year(year), int(month), int(day)))


def _days(texts: list[str], order: str) -> dict[str, _Day]:
    """Those of the texts that are dates in this order."""
    days = {}
    for text in texts:
        with suppress(ValueError, OverflowError):
            days[text] = _day(text, order)
    return days


def _day_and_clock(text: pl.Series) -> pl.DataFrame:
    """The text of the day, the microseconds from its start in UTC, and whether there is a zone."""
    if text.str.contains(r"^\d{4}-\d\d-\d\d$").all(ignore_nulls=False):  # the usual case is quick
        return text.to_frame("day").with_columns(clock=pl.lit(0, pl.Int64), has_zone=False)
    text = text.str.replace(r"^(\d{8})T(\d\d)(\d\d)(\d\d)", "$1 $2:$3:$4")
    # C's ctime writes the year after the time of day.
    text = text.str.replace(r"^(.+) (\d+:[\d:]+(?: UTC| GMT)?) (\d{4})$", "$1 $3 $2")
    parts = text.str.extract_groups(_DAY_AND_CLOCK).struct.unnest()

    def number(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Float64, strict=False).fill_null(0)

    half = pl.col("half").str.to_uppercase()
    hour = (
        pl.when(half == "AM")
        .then(number("hour") % 12)
        .when(half == "PM")
        .then(number("hour") % 12 + 12)
        .otherwise(number("hour"))
    )
    offset = 3600 * number("hours") + 60 * number("minutes")
    offset = pl.when(pl.col("sign") == "-").then(-offset).otherwise(offset)
    seconds = 3600 * hour + 60 * number("minute") + number("second") - offset
    return parts.select(
        pl.col("day").fill_null(""),
        clock=(seconds * 1e6 + 1e-4).floor().cast(pl.Int64),
        has_zone=pl.col("zone").is_not_null(),
    )


def look_like_dates(text: pl.Series) -> bool:
    """Whether most cells do. A few different words among them, such as "pending", are allowed."""
    if not text.str.contains(r"\d").any():
        return False
    some = text.filter(~text.str.contains(_PLACEHOLDER))
    if not len(some):
        return False
    some = some.gather_every(1 + len(some) // 200)
    days = _day_and_clock(some)["day"]
    readable = days.is_in(list(_days(days.to_list(), "day_first")))
    share = (readable | some.str.contains(_DATE_LIKE)).sum() / len(some)
    return share > 0.5 and text.filter(text.str.contains(r"^\D*$")).n_unique() <= 3


def _span(days: dict[str, _Day]) -> int:
    return (max(days.values()).date - min(days.values()).date).days if days else 0


def _best_reading(
    place: str, texts: list[str], given: str, in_training: str
) -> tuple[dict[str, _Day], str]:
    """The days, in the order that reads the most of them, and that order if it matters."""
    readings = {order: _days(texts, order) for order in _ORDERS if given in ("auto", order)}
    most = max(map(len, readings.values()))
    readings = {order: days for order, days in readings.items() if len(days) == most}
    if "year_first" in readings and len(readings) > 1:
        year_first = readings.pop("year_first")
        # If days are mistaken for years, the dates spread over decades.
        is_compact = len(texts) > 20 and 3 * _span(year_first) < min(map(_span, readings.values()))
        if is_compact or in_training == "year_first":
            return year_first, "year_first"
    order, *other_orders = readings
    days = readings[order]
    if not other_orders:
        return days, order
    differing = [text for text in days if readings[other_orders[0]].get(text) != days[text]]
    if not differing:
        return days, ""
    if in_training in readings:
        return readings[in_training], in_training
    if most < len(texts):  # the caller will name the cell that is no date
        return days, order
    raise InputError(
        f"{place}: {differing[0]!r} can be read two ways. "
        "Pass --dates=day_first or --dates=month_first."
    )


def _read_iso(text: pl.Series) -> pl.Series | None:
    """The most common spelling, which Polars reads quickly."""
    for pattern in _ISO:
        if text.drop_nulls().head(1).str.to_datetime(pattern, strict=False).has_nulls():
            continue
        times = text.str.to_datetime(pattern, time_unit="us", strict=False)
        if times.null_count() == text.null_count() and not (times.dt.year() < 1000).any():
            return times.dt.epoch("us")
    return None


def read(raw: Table, text: pl.Series, given: str, in_training: str = "") -> Dates:
    """`given` is --dates. If two orders fit, the column's order `in_training` is taken."""
    if (times := _read_iso(text)) is not None:
        return Dates.without_zones(times)
    distinct = text.drop_nulls().unique(maintain_order=True)
    distinct = distinct.filter(~distinct.str.contains(_PLACEHOLDER))
    parts = _day_and_clock(distinct)
    day_texts = parts["day"].unique(maintain_order=True).to_list()
    days, order = _best_reading(f"{raw.path}, under {text.name!r}", day_texts, given, in_training)
    starts = {one: (day.date - date(1970, 1, 1)).days * DAY * 10**6 for one, day in days.items()}
    midnights = parts["day"].replace_strict(starts, default=None, return_dtype=pl.Int64)
    times = text.replace_strict(
        distinct, midnights + parts["clock"], default=None, return_dtype=pl.Int64
    )
    raw.refuse(
        text,
        times.is_null() & text.is_in(distinct.implode()),
        "is not a date. Write dates as 2024-12-31, or end the name of a column of codes in _id.",
    )
    periods = {day.period for day in days.values() if day.period}
    longest = max(periods, key=PERIOD_SECONDS.__getitem__, default="")
    has_zone = text.is_in(distinct.filter(parts["has_zone"]).implode()).fill_null(False)
    return Dates(times, has_zone, order, longest)
