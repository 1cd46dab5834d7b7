"""Months and other periods in spellings that look like numbers or codes: Jan-23, 2023.1, 1Q23.

They can be recognised only by comparing them with the years of the main rows.
"""

import re
from collections.abc import Iterable

import polars as pl

from tfcomp.inputs.values import as_text
from tfcomp.tasks.tables import columns, dates, names

SPELLING = "short_month"
_YEAR_DOT_MONTH = re.compile(r"((?:19|20)\d\d)[.,](0?[1-9]|1[0-2])")
_MONTH = r"(0[1-9]|1[0-2])"
_DAY = r"(0[1-9]|[12]\d|3[01])"
_WEEK = r"(0[1-9]|[1-4]\d|5[0-3])"
_MARK = r"[- ]?(?i:q|w|wk|kw|cw|m|h|年)[- ]?"
_MAX_YEARS = 15  # if two digits take more values beside a month's name, they may be days
_SAMPLE = 1000


def _year_and_month(text: str) -> tuple[int, int] | None:
    if match := _YEAR_DOT_MONTH.fullmatch(text):
        return int(match[1]), int(match[2])
    words = sorted(names.words(text).split())  # digits sort before letters
    if len(words) == 2 and re.fullmatch(r"\d\d", words[0]) and words[1] in dates.MONTH_NUMBERS:
        return dates.full_year(words[0]), dates.MONTH_NUMBERS[words[1]]
    return None


def read(text: pl.Series) -> pl.Series:
    """The start of each month in microseconds since 1970, and null for other text."""
    days = {}
    for one in text.drop_nulls().unique():
        if month := _year_and_month(one):
            days[one] = "{}-{}-1".format(*month)
    in_full = text.replace_strict(days, default=None, return_dtype=pl.String)
    return in_full.str.to_date("%Y-%m-%d").dt.epoch("us")


def are_months(values: pl.Series, years: range) -> bool:
    """Whether all values are like Jan-23, or like 2023.1 for January, in or before these years."""
    if values.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return False
    first = columns.without_blanks(values.drop_nulls().head(20)).drop_nulls()
    if not len(first) or _year_and_month(first[0]) is None:
        return False
    distinct = columns.without_blanks(values).drop_nulls().unique().to_list()
    found = {month[0] for one in distinct if (month := _year_and_month(one))}
    if not all(map(_year_and_month, distinct)) or max(found) not in years:
        return False
    if not _YEAR_DOT_MONTH.fullmatch(first[0]):
        return len(found) <= _MAX_YEARS and len(found) < len(distinct) / 2
    # A file that went through floats writes October as 2023.1, and so has no 2023.10.
    endings = {one[5:] for one in distinct}
    return "10" in endings and not any(ending.startswith("0") for ending in endings)


def may_be_periods(values: pl.Series, years: range) -> bool:
    """Whether nearly all values look like periods or partial dates in or near these years."""
    some = values.gather_every(1 + len(values) // _SAMPLE)
    distinct = columns.without_blanks(as_text(some)).drop_nulls().unique(maintain_order=True)
    year = _any_of(range(years.start - 30, years.stop + 5))
    # Whole years are recognised elsewhere. Here they may be the 2023.0 beside a 2023.5.
    distinct = distinct.filter(~distinct.str.contains(f"^{year}$"))
    if len(distinct) < 2:
        return False
    short_year = _any_of(f"{one % 100:02d}" for one in range(years.start - 5, years.stop))
    patterns = [
        rf"{year}({_MONTH})?[.,]\d+",  # 2023.5, 202301.31
        rf"\d{{1,4}}[.,]?{year}",  # 1.2023, 31012023
        rf"(?i:fy) ?{short_year}",
    ]
    if len(distinct) > 3:  # fewer values may fit these by chance
        patterns += [
            rf"\d\d? ?[-/] ?{short_year}",  # 1/23
            rf"{short_year} ?[-/] ?\d\d?",  # 23-1
            rf"{short_year}\.?{_WEEK}",  # 2305, 23.01
            rf"{_MONTH}\.?{short_year}",  # 0123, 01.23
            rf"\d\d?{_DAY}{short_year}",  # 310123, 013123
            rf"{_DAY}[-/.]{_MONTH}\.?|{_MONTH}[-/]{_DAY}",  # 31.01, 01/31
            rf"\d\d?{_MARK}{short_year}|{short_year}{_MARK}\d\d?\p{{Han}}?",  # 1Q23, 23W05
            rf"{_MARK}\d\d?[-/. ']+{short_year}",  # Q1-23
        ]
    if len(distinct) > 12:
        patterns.append(rf"(?i:w|wk|kw|cw|week) ?{_WEEK}")
    fits = distinct.str.contains(f"^{_any_of(patterns)}$").sum()
    if len(distinct) > 2 and _has_month_name(distinct[0]):
        fits = sum(map(_has_month_name, distinct))
    return fits > 0.9 * len(distinct)


def _has_month_name(text: str) -> bool:
    """Whether it is a month's name, perhaps with a number."""
    words = [word for word in names.words(text).split() if not word.isdecimal()]
    return len(words) == 1 and words[0] in dates.MONTH_NUMBERS


def _any_of(values: Iterable[object]) -> str:
    return f"({'|'.join(map(str, values))})"
