"""The kinds of column: telling them from their values, and converting values to them."""

import re

import polars as pl

from tfcomp.inputs.table import Table
from tfcomp.inputs.values import as_text
from tfcomp.tasks.tables import dates, names

KINDS = ("number", "category", "multi_category", "time", "ignore")
KEY_NAME = re.compile(
    r"(?i:(^|[ _.-])(id|key|uuid|sku)|^(user|item|session|customer|product|order)id)$|[a-z0-9](Id|ID|Key)$"
)
_MISSING = ["NaN", "nan", "null", "NULL", "\\N", "<NA>"]
_NO_VALUE = [
    *_MISSING,
    "NA",
    "N/A",
    "n/a",
    "#N/A",
    "None",
    "NaT",
    "?",
    "-",
]  # as categories, these may be real
_NO_VALUE += ["#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?"]
_TYPOS = 0.01  # with no more text than this, a column is taken to mean numbers
_SAMPLE = 20_000
_TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "1", "1.0", "wahr", "vrai", "verdadero"), 1.0)
_TRUTHS |= dict.fromkeys(("false", "f", "no", "n", "0", "0.0", "falsch", "faux", "falso"), 0.0)
_DURATION = r"^(?:(-?\d+) days?,? \+?)?(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)$"


def given(values: pl.Series, blanks: list[str] = _NO_VALUE) -> pl.Series:
    """Text, with null for what stands for no value."""
    text = values.cast(pl.String)
    return text.set(text.is_in(blanks).fill_null(False), None)


def truths(text: pl.Series) -> pl.Series | None:
    """1 and 0, if all the text says true or false in some way."""
    for some in (text.head(100), text):
        lower = some.str.to_lowercase()
        if not lower.is_in(list(_TRUTHS)).all():
            return None
    return lower.replace_strict(_TRUTHS, default=None, return_dtype=pl.Float64)


def _durations(text: pl.Series) -> pl.Series | None:
    """Seconds, if all the text is like 01:30:00 or 2 days 01:30:00."""
    if not (text.head(100).str.contains(_DURATION).all() and text.str.contains(_DURATION).all()):
        return None
    days, hours, minutes, seconds = (
        text.str.extract(_DURATION, n).cast(pl.Float64) for n in range(1, 5)
    )
    return ((days.fill_null(0) * 24 + hours) * 60 + minutes) * 60 + seconds


def is_duration(values: pl.Series) -> bool:
    if values.dtype == pl.String:
        return bool(values.head(100).str.contains(r"^-?\d+ days?,? \+?\d+:\d\d:\d\d").any())
    return values.dtype == pl.Duration


def infer(raw: Table, name: str) -> str:
    """Times that are written as numbers are found later, beside the times of the rows."""
    values = raw.column(name).drop_nulls()
    if values.dtype in (pl.Date, pl.Datetime):
        return "time"
    if values.dtype in (pl.List, pl.Array):
        return "multi_category"
    if values.dtype.is_nested() or values.dtype in (pl.Binary, pl.Object) or not len(values):
        return "ignore"
    if KEY_NAME.search(name) and not names.suggests_time(name):
        return "category"
    if values.dtype.is_numeric() or values.dtype.is_temporal() or values.dtype == pl.Boolean:
        exact = values.dtype.is_integer() or values.dtype.is_decimal()
        long = exact and values.cast(pl.Float64).abs().ge(1e15).any()
        return "category" if long or KEY_NAME.search(name) else "number"
    text = given(values).drop_nulls()
    sample = text.gather_every(1 + len(text) // _SAMPLE)
    if not len(sample):
        return "ignore"
    if not KEY_NAME.search(name) and (truths(text) is not None or _durations(text) is not None):
        return "number"
    plain = sample.cast(pl.Float64, strict=False).null_count() == 0
    if (
        not plain
        and not sample.str.contains(r"^\d+[.,]\d+$").any()
        and dates.look_like_dates(sample)
    ):
        return "time"
    if KEY_NAME.search(name):
        return "category"
    numbers = raw.parse_numbers(sample)
    if numbers.null_count() <= max(_TYPOS * len(sample), len(sample) >= 20):
        cells = given(raw.column(name))
        odd = raw.parse_numbers(cells).is_null() & cells.is_not_null()
        # A few whole numbers with some letters, such as places with a "D" for disqualified, are codes.
        measured = numbers.n_unique() > 1000 or (numbers % 1 != 0).any()
        if sample.str.contains(r"^(0\d+|-?\d{16,})$").any() or (odd.any() and not measured):
            return "category"
        raw.refuse(
            cells,
            odd,
            "is no number, unlike the rest. Correct it, or end the name of a column of codes in _id.",
        )
        return "number"
    items = _items(sample)
    listed = (items.list.len() > 1).mean() > 0.1 and items.explode().n_unique() < sample.n_unique()  # type: ignore[operator]
    return "multi_category" if listed else "category"


def _items(text: pl.Series) -> pl.Series:
    return text.str.extract_all(r"[^,;|\s\[\]'\"](?:[^,;|\[\]\"]*[^,;|\s\[\]'\"])?")


def convert(raw: Table, name: str, kind: str, as_stored: bool = False) -> pl.Series:
    """Numbers are Float64, categories Categorical, and lists List(String).

    The first schemas took values `as_stored`: True was not true, and a duration had its file's unit.
    """
    values = raw.column(name)
    if kind == "category":
        return _category(values, as_stored).cast(pl.Categorical)
    if kind == "multi_category":
        if values.dtype.is_nested():
            items = values.cast(pl.List(pl.String))
            return items if as_stored else items.list.eval(pl.element().str.normalize("NFC"))
        return _items(given(values if as_stored else as_text(values), _MISSING))
    if values.dtype in (pl.String, pl.Categorical, pl.Enum):
        values = _numbers(raw, given(values))
    elif values.dtype == pl.Duration and not as_stored:
        values = values.dt.total_microseconds() / 1e6
    elif values.dtype == pl.Time and not as_stored:
        values = values.to_physical() / 1e9
    values = (
        values.to_physical().cast(pl.Float64)
        if values.dtype.is_temporal()
        else values.cast(pl.Float64)
    )
    return values.set(~values.is_finite().fill_null(True), None)


def _category(values: pl.Series, as_stored: bool) -> pl.Series:
    if values.dtype.is_integer():
        return values.cast(pl.String)
    if as_stored:
        return given(values, _MISSING).str.replace(r"^(-?\d+)\.0$", "$1")
    spellings = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}
    return given(as_text(values), _MISSING).replace(spellings)


def _numbers(raw: Table, text: pl.Series) -> pl.Series:
    for read in (truths, _durations):
        if (values := read(text)) is not None:
            return values
    values = raw.parse_numbers(text)
    raw.refuse(text, values.is_null() & text.is_not_null(), "is not a number.")
    return values
