"""Times that are written as numbers: 20241231, 202412, spreadsheet days, seconds since 1970."""

import numpy as np
import polars as pl

from tfcomp.tasks.tables.dates import DAY

# Each spelling has the period that it names, if any. Where several fit, the first is taken.
SPELLINGS = {
    "yyyymmdd": "",  # with or without hours, minutes and seconds
    "unix_time": "",
    "spreadsheet_days": "",
    "yyyymm": "month",
    "yyyyww": "week",
    "yyyyq": "quarter",
    "yyyyddd": "",
    "yymmdd": "",
    "unix_days": "",
    "year": "year",
    "yyyy.mm": "month",  # 2023.1 is October
}
# These can be recognised from the size of the numbers alone.
EVIDENT = ("yyyymmdd", "unix_time", "spreadsheet_days", "yyyymm")
_PLACEHOLDERS = [0, -1, 99991231, 99999999, 29991231, 19000101, 10101, 999912, 9999, 2958465]
_SMALLEST = 101  # as yymmdd, the first day of 2000
_SPREADSHEET_1970 = 25_569
_FORMATS = {  # the possible numbers of digits, and the pattern once they are padded
    "yyyymmdd": ((8, 10, 12, 14), "%Y%m%d%H%M%S"),
    "yyyymm": ((6,), "%Y%m%d%H%M%S"),
    "year": ((4,), "%Y%m%d%H%M%S"),
    "yyyyww": ((6,), "%G%V%u%H%M%S"),
    "yyyyddd": ((7,), "%Y%j%H%M%S"),
}
_FIRST_DAY = {"yyyymm": "01", "year": "0101", "yyyyww": "1"}


def without_placeholders(numbers: pl.Series) -> pl.Series:
    return numbers.set(numbers.is_in(list(map(float, _PLACEHOLDERS))).fill_null(False), None)


def read_as_version_1(numbers: pl.Series) -> pl.Series:
    """For a schema of version 1, 20241231 is a date, and all other numbers count from 1970."""
    if numbers.is_between(1800_01_01, 2200_12_31).all():
        days = numbers.cast(pl.Int64).cast(pl.String).str.to_date("%Y%m%d", strict=False)
        if days.null_count() == numbers.null_count():
            return days.dt.epoch("us")
    largest = numbers.abs().fill_null(0).to_numpy().max(initial=0)
    return _microseconds(numbers * _unit(largest))


def _unit(size: float) -> float:
    """The microseconds in the unit that Unix times of this size must have."""
    for unit, limit in ((1e6, 1e11), (1e3, 1e14), (1, 1e17)):
        if size < limit:
            return unit
    return 1e-3


def _microseconds(numbers: pl.Series) -> pl.Series:
    return numbers.round().cast(pl.Int64, strict=False)


def _unix_time(numbers: pl.Series) -> pl.Series | None:
    size = numbers.abs().quantile(0.5) or 0
    if size < 1e8:
        return None
    times = numbers * _unit(size)
    if size * _unit(size) > 1e15:  # after 2001, a column that mixes units can still be read
        for low, unit in ((1e9, 1e6), (1e12, 1e3), (1e15, 1), (1e18, 1e-3)):
            times = (numbers * unit).zip_with(numbers.is_between(low, 3 * low), times)
    return _microseconds(times)


def _digits(numbers: pl.Series, spelling: str) -> pl.Series | None:
    if spelling == "yymmdd":
        return _digits(numbers + 2000_00_00, "yyyymmdd") if (numbers < 1e6).all() else None
    if spelling == "yyyy.mm":
        return _digits((numbers * 100).round(4), "yyyymm")
    if spelling == "yyyyq":
        first_month = numbers % 10 * 3 - 2
        return _digits(numbers // 10 * 100 + first_month, "yyyymm")
    if not all(str(one).startswith(("18", "19", "20")) for one in numbers[:5].to_list() if one):
        return None  # most numbers fail on the first rows
    lengths, pattern = _FORMATS[spelling]
    text = numbers.cast(pl.Int64, strict=False).cast(pl.String)
    fits = text.str.len_bytes().is_in(lengths) & text.str.contains("^(18|19|20)")
    if (numbers % 1 != 0).any() or not fits.all():
        return None
    width = 13 if spelling in ("yyyyww", "yyyyddd") else 14
    text = (text + _FIRST_DAY.get(spelling, "")).str.pad_end(width, "0")
    return text.str.to_datetime(pattern, time_unit="us", strict=False).dt.epoch("us")


def read(numbers: pl.Series, spelling: str) -> pl.Series | None:
    """Microseconds since 1970, or None if the numbers cannot be in this spelling."""
    if spelling == "count":
        return _microseconds(numbers * 1e6)
    if 0 < np.nanmax(np.abs(numbers.to_numpy()), initial=0) < _SMALLEST:
        return None
    numbers = without_placeholders(numbers)
    times: pl.Series | None = None
    if spelling == "unix_time":
        times = _unix_time(numbers)
    elif spelling == "spreadsheet_days":
        numbers = numbers.set(numbers.is_in([1.0, 2.0]).fill_null(False), None)  # 1900-01-01
        if numbers.is_between(3000, 80_000).all() and (numbers.quantile(0.5) or 0) > 15_000:
            times = _microseconds(((numbers - _SPREADSHEET_1970) * DAY).round() * 1e6)
    elif spelling == "unix_days":
        if numbers.is_between(3000, 30_000).all():
            times = _microseconds((numbers * DAY).round() * 1e6)
    else:
        times = _digits(numbers, spelling)
    return times if times is not None and times.null_count() == numbers.null_count() else None


def evident(numbers: pl.Series) -> str:
    """The spelling that the size of the numbers shows, or ""."""
    return next((one for one in EVIDENT if read(numbers, one) is not None), "")
