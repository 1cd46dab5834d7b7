"""The kinds of column: inferring a kind from the values, and converting values to a kind."""

import re

import polars as pl

from tfcomp.inputs.table import Table
from tfcomp.inputs.values import as_text
from tfcomp.tasks.tables import dates, names

KINDS = ("number", "category", "multi_category", "time", "ignore")
KEY_NAME = re.compile(
    r"(?i:(^|[ _.-])(id|key|uuid|sku)|^(user|item|session|customer|product|order)id)$"
    r"|[a-z0-9](Id|ID|Key)$"
)
_MISSING = ["NaN", "nan", "null", "NULL", "\\N", "<NA>"]
_SPREADSHEET_ERRORS = ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?"]
# Among numbers and times, these mean "no value" too. As categories, they may be real values.
_BLANKS = [*_MISSING, *_SPREADSHEET_ERRORS, "NA", "N/A", "n/a", "None", "NaT", "?", "-"]
_TRUE = ("true", "t", "yes", "y", "1", "1.0", "wahr", "vrai", "verdadero")
_FALSE = ("false", "f", "no", "n", "0", "0.0", "falsch", "faux", "falso")
_BOOLEANS = dict.fromkeys(_TRUE, 1.0) | dict.fromkeys(_FALSE, 0.0)
_DURATION = r"^(?:(-?\d+) days?,? \+?)?(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)$"
_TYPO_SHARE = 0.01  # a column with no more text than this is meant to hold numbers
_SAMPLE = 20_000


def without_blanks(values: pl.Series, blanks: list[str] = _BLANKS) -> pl.Series:
    """The values as text, with null in place of whatever stands for "no value"."""
    text = values.cast(pl.String)
    return text.set(text.is_in(blanks).fill_null(False), None)


def _booleans(text: pl.Series) -> pl.Series | None:
    """1 and 0, if all the text says true or false in some way."""
    for some in (text.head(100), text):  # most text fails on the first rows
        lower = some.str.to_lowercase()
        if not lower.is_in(list(_BOOLEANS)).all():
            return None
    return lower.replace_strict(_BOOLEANS, default=None, return_dtype=pl.Float64)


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
    """A column's kind. Times written as numbers are found later, in `time_columns`."""
    values = raw.column(name).drop_nulls()
    dtype = values.dtype
    if dtype in (pl.Date, pl.Datetime):
        return "time"
    if dtype in (pl.List, pl.Array):
        return "multi_category"
    if dtype.is_nested() or dtype in (pl.Binary, pl.Object) or not len(values):
        return "ignore"
    is_key = bool(KEY_NAME.search(name))
    if is_key and not names.suggests_time(name):
        return "category"
    if dtype.is_numeric() or dtype.is_temporal() or dtype == pl.Boolean:
        is_exact = dtype.is_integer() or dtype.is_decimal()
        too_long_for_floats = is_exact and values.cast(pl.Float64).abs().ge(1e15).any()
        return "category" if is_key or too_long_for_floats else "number"
    return _infer_from_text(raw, name, is_key)


def _infer_from_text(raw: Table, name: str, is_key: bool) -> str:
    cells = without_blanks(raw.column(name))
    text = cells.drop_nulls()
    sample = text.gather_every(1 + len(text) // _SAMPLE)
    if not len(sample):
        return "ignore"
    if not is_key and (_booleans(text) is not None or _durations(text) is not None):
        return "number"
    all_numbers = not sample.cast(pl.Float64, strict=False).has_nulls()
    has_decimals = sample.str.contains(r"^\d+[.,]\d+$").any()
    if not all_numbers and not has_decimals and dates.look_like_dates(sample):
        return "time"
    if is_key:
        return "category"
    numbers = raw.parse_numbers(sample)
    allowed_typos = max(_TYPO_SHARE * len(sample), 1) if len(sample) >= 20 else 0
    if numbers.null_count() > allowed_typos:
        return "multi_category" if _holds_lists(sample) else "category"

    typos = raw.parse_numbers(cells).is_null() & cells.is_not_null()
    has_ids = sample.str.contains(r"^(0\d+|-?\d{16,})$").any()
    # A few whole numbers with some text, such as places with "D" for disqualified, are codes.
    is_measurement = numbers.n_unique() > 1000 or (numbers % 1 != 0).any()
    if has_ids or (typos.any() and not is_measurement):
        return "category"
    remedy = "Correct it, or end the name of a column of codes in _id."
    raw.refuse(cells, typos, f"is no number, unlike the rest. {remedy}")
    return "number"


def _holds_lists(text: pl.Series) -> bool:
    """Whether cells often have several items, and the items recur more than whole cells do."""
    items = _items(text)
    often_several = (items.list.len() > 1).sum() / len(items) > 0.1
    return often_several and items.explode().n_unique() < text.n_unique()


def _items(text: pl.Series) -> pl.Series:
    return text.str.extract_all(r"[^,;|\s\[\]'\"](?:[^,;|\[\]\"]*[^,;|\s\[\]'\"])?")


def convert(raw: Table, name: str, kind: str, as_stored: bool = False) -> pl.Series:
    """Numbers are Float64, categories Categorical, and lists List(String).

    Schemas of version 1 take values `as_stored`. There, True differs from true, and a duration
    has the unit of its file.
    """
    values = raw.column(name)
    if kind == "category":
        return _category(values, as_stored).cast(pl.Categorical)
    if kind == "multi_category":
        if values.dtype.is_nested():
            items = values.cast(pl.List(pl.String))
            return items if as_stored else items.list.eval(pl.element().str.normalize("NFC"))
        return _items(without_blanks(values if as_stored else as_text(values), _MISSING))
    if values.dtype in (pl.String, pl.Categorical, pl.Enum):
        values = _numbers(raw, without_blanks(values))
    elif values.dtype == pl.Duration and not as_stored:
        values = values.dt.total_microseconds() / 1e6
    elif values.dtype == pl.Time and not as_stored:
        values = values.to_physical() / 1e9
    elif values.dtype.is_temporal():
        values = values.to_physical()
    values = values.cast(pl.Float64)
    return values.set(~values.is_finite().fill_null(True), None)


def _category(values: pl.Series, as_stored: bool) -> pl.Series:
    if values.dtype.is_integer():
        return values.cast(pl.String)
    if as_stored:
        return without_blanks(values, _MISSING).str.replace(r"^(-?\d+)\.0$", "$1")
    spellings = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}
    return without_blanks(as_text(values), _MISSING).replace(spellings)


def _numbers(raw: Table, text: pl.Series) -> pl.Series:
    for read in (_booleans, _durations):
        if (values := read(text)) is not None:
            return values
    values = raw.parse_numbers(text)
    raw.refuse(text, values.is_null() & text.is_not_null(), "is not a number.")
    return values
