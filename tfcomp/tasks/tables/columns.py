"""The kinds of column: telling them from their values, and converting values to them."""

import re

import polars as pl

from tfcomp.core.errors import InputError
from tfcomp.inputs.table import Table

KINDS = ("number", "category", "multi_category", "time", "ignore")
KEY_NAME = re.compile(
    r"(?i:(^|[ _.-])(id|key|uuid|sku)|^(user|item|session|customer|product|order)id)$|[a-z0-9](Id|ID|Key)$"
)
_MISSING = ["NaN", "nan", "null", "NULL", "\\N", "<NA>"]
_NO_VALUE = [*_MISSING, "NA", "N/A", "n/a", "#N/A", "None", "NaT", "?", "-"]  # as categories, these may be real
_NO_VALUE += ["#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?"]
_TYPOS = 0.01  # with no more text than this, a column is taken to mean numbers
_SAMPLE = 20_000
_CLOCKS = ("", " %H:%M:%S%.f", "T%H:%M:%S%.f", " %H:%M", "T%H:%M", " %I:%M:%S %p", " %I:%M %p")
_ZONED = ("T%H:%M:%S%.f%#z", " %H:%M:%S%.f%#z", " %H:%M:%S%.f %#z")
_DAYS = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y", "%d%b%Y")
_EITHER = {"day_first": ("%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y"), "month_first": ("%m/%d/%Y", "%m-%d-%Y")}
_WEEKDAY = r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? "
_MONTH = r"(19|20)\d\d[-/](0[1-9]|1[0-2])"
# Wider than what can be read. Taken for a category, a date would leave its table undated and its future in view.
_DATE_LIKE = (
    r"^(\p{L}{2,10}\.?,? )?(\d{1,4}[-/.] ?\d{1,2}[-/.] ?\d{2,4}|\d{4}\p{Han}\d{1,2}\p{Han}\d{1,2}\p{Han}|\d{8}T\d+Z?"
    r"|\d{1,2}(\.|st|nd|rd|th)?[ /-](de )?\p{L}{3,10}\.?,?[ /-](de )?\d{2,4}|\d{2}\p{L}{3}\d{4}"
    rf"|\p{{L}}{{3,9}}\.? \d{{1,2}}(st|nd|rd|th)?(,| [\d:]+( \w+)?)? \d{{4}})(,?[ T:_]\d.*)?$|^{_MONTH}$"
)


def _given(values: pl.Series, blanks: list[str]) -> pl.Series:
    text = values.cast(pl.String)
    return text.set(text.is_in(blanks).fill_null(False), None)


def infer(raw: Table, name: str) -> str:
    values = raw.column(name).drop_nulls()
    if values.dtype in (pl.Date, pl.Datetime):
        return "time"
    if values.dtype in (pl.List, pl.Array):
        return "multi_category"
    if values.dtype.is_nested() or values.dtype in (pl.Binary, pl.Object) or not len(values):
        return "ignore"
    if KEY_NAME.search(name) or values.dtype == pl.Boolean:
        return "category"
    if values.dtype.is_numeric() or values.dtype.is_temporal():
        return "category" if values.dtype.is_integer() and values.cast(pl.Float64).abs().gt(2**53).any() else "number"
    text = _given(values, _NO_VALUE).drop_nulls()
    sample = text.gather_every(1 + len(text) // _SAMPLE)
    if not len(sample):
        return "ignore"
    if sample.str.contains(_DATE_LIKE).mean() > 0.5:  # type: ignore[operator]
        return "time"
    numbers = raw.parse_numbers(sample)
    if numbers.null_count() <= _TYPOS * len(sample):
        cells = _given(raw.column(name), _NO_VALUE)
        odd = raw.parse_numbers(cells).is_null() & cells.is_not_null()
        # A few whole numbers with some letters, such as places with a "D" for disqualified, are codes.
        measured = numbers.n_unique() > 1000 or (numbers % 1 != 0).any()
        if sample.str.contains(r"^(0\d+|-?\d{16,})$").any() or (odd.any() and not measured):
            return "category"
        raw.refuse(
            cells, odd, "is no number, unlike the rest. Correct it, or end the name of a column of codes in _id."
        )
        return "number"
    items = _items(sample)
    listed = (items.list.len() > 1).mean() > 0.1 and items.explode().n_unique() < sample.n_unique()  # type: ignore[operator]
    return "multi_category" if listed else "category"


def _items(text: pl.Series) -> pl.Series:
    return text.str.extract_all(r"[^,;|\s\[\]'\"](?:[^,;|\[\]\"]*[^,;|\s\[\]'\"])?")


def convert(raw: Table, name: str, kind: str, dates: str) -> pl.Series:
    """Numbers are Float64, categories Categorical, lists List(String), and times microseconds since 1970."""
    values = raw.column(name)
    if kind == "category":
        # An id that has been through a column of floats ends in ".0".
        text = (
            values.cast(pl.String)
            if values.dtype.is_integer()
            else _given(values, _MISSING).str.replace(r"^(-?\d+)\.0$", "$1")
        )
        return text.cast(pl.Categorical)
    if kind == "multi_category":
        return values.cast(pl.List(pl.String)) if values.dtype.is_nested() else _items(_given(values, _MISSING))
    if kind == "time":
        return _times(raw, values, dates)
    if values.dtype in (pl.String, pl.Categorical, pl.Enum):
        text = _given(values, _NO_VALUE)
        values = raw.parse_numbers(text)
        raw.refuse(text, values.is_null() & text.is_not_null(), "is not a number.")
    values = values.to_physical().cast(pl.Float64) if values.dtype.is_temporal() else values.cast(pl.Float64)
    return values.set(~values.is_finite().fill_null(True), None)


def _times(raw: Table, values: pl.Series, dates: str) -> pl.Series:
    if values.dtype in (pl.Date, pl.Datetime):
        return values.dt.epoch("us")
    text = values if values.dtype.is_numeric() else _given(values, _NO_VALUE)
    numbers = text.cast(pl.Float64, strict=False).fill_nan(None)
    if values.dtype.is_numeric() or numbers.null_count() == text.null_count():
        return _from_numbers(numbers)
    distinct = text.drop_nulls().unique(maintain_order=True)
    plain = distinct.str.replace(_WEEKDAY, "").str.replace(r"(\d)(st|nd|rd|th)\b", "$1").str.replace(r" (GMT|UTC)$", "")
    plain = plain.str.replace(rf"^({_MONTH})$", "$1-01").str.replace(r"^(\d{4})/(\d\d)-", "$1-$2-")
    readings = {order: _parse(plain, (*_DAYS, *days)) for order, days in _EITHER.items() if dates in ("auto", order)}
    first, *others = sorted(readings.values(), key=pl.Series.null_count)
    if others and not others[0].null_count() and (first != others[0]).any():
        raise InputError(
            f"{raw.path}: {distinct.filter(first != others[0])[0]!r} under {values.name!r} can be read two ways. "
            "Pass --dates=day_first or --dates=month_first."
        )
    times = text.replace_strict(distinct, first, default=None, return_dtype=pl.Int64)
    raw.refuse(
        text,
        times.is_null() & text.is_not_null(),
        "is not a date. Write dates as 2024-12-31, or end the name of a column of codes in _id.",
    )
    return times


def in_months(values: pl.Series) -> bool:
    """Whether times are written as 2024-12."""
    return values.dtype == pl.String and bool(values.str.contains(f"^{_MONTH}$").any())


def _from_numbers(numbers: pl.Series) -> pl.Series:
    """20241231 is a date. Other numbers count from 1970, in the unit that their size suggests."""
    if numbers.is_between(1800_01_01, 2200_12_31).all():
        days = numbers.cast(pl.Int64).cast(pl.String).str.to_date("%Y%m%d", strict=False)
        if days.null_count() == numbers.null_count():
            return days.dt.epoch("us")
    size = numbers.abs().max() or 0
    unit = next(unit for unit, most in ((1e6, 1e11), (1e3, 1e14), (1, 1e17), (1e-3, float("inf"))) if size < most)  # type: ignore[operator]
    return (numbers * unit).round().cast(pl.Int64, strict=False)


def _parse(text: pl.Series, days: tuple[str, ...]) -> pl.Series:
    """Each spelling is tried on what the earlier ones left."""
    times = pl.repeat(None, len(text), dtype=pl.Int64, eager=True)
    for spelling in (day + clock for day in days for clock in (*_CLOCKS, *_ZONED * (day == _DAYS[0]))):
        left = times.is_null().arg_true()
        if not len(left):
            break
        found = text.gather(left).str.to_datetime(spelling, time_unit="us", strict=False)
        # A year of two digits could be in either century, and might be the day.
        times.scatter(left, found.dt.epoch("us").set((found.dt.year() < 1000).fill_null(False), None))
    return times
