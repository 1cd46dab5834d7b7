"""Cells as text and as numbers. A value means the same however a file stores it."""

import re
import unicodedata
from collections.abc import Iterable

import polars as pl

_WHOLE = r"^(-?\d+)\.0+$"
# 0,5 and 12,25 and 1234,567 have a decimal comma. 1,234 may be above a thousand.
_FRACTION = re.compile(
    r"-?(?=0\D|\d{4,}\D|\d+\D(?:\d{1,2}|\d{4,})$)\d+([.,])\d+|-?[\d.,]+[.,]\d{3}([.,])\d{1,2}"
)


def one_spelling(name: str) -> str:
    """Names that look the same get the same spaces, and the same coding of accents."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


def as_text(values: pl.Series) -> pl.Series:
    """Whole numbers lose their ".0", accents get one coding, and lists are spelt as in Python."""
    if values.dtype.is_integer():
        return values.cast(pl.String)
    if values.dtype.is_nested() or values.dtype in (pl.Binary, pl.Duration, pl.Object):
        return pl.Series(
            values.name,
            [None if cell is None else str(cell) for cell in values.to_list()],
            pl.String,
        )
    if values.dtype.is_float():
        values = values.fill_nan(None)
        whole = (values % 1 == 0) & (values.abs() < 2**63)
        return (
            values.cast(pl.Int64, strict=False)
            .cast(pl.String)
            .zip_with(whole, values.cast(pl.String))
        )
    text = values.cast(pl.String)
    if values.dtype.is_decimal():
        text = text.str.replace(r"(\.\d+?)0+$", "$1")
    if (text.str.len_bytes() != text.str.len_chars()).any():
        text = text.str.normalize("NFC")
    return text.str.replace(_WHOLE, "$1")


def decimal_mark(cells: Iterable[str]) -> str:
    """The point or the comma, if some cells need that one and none needs the other."""
    marks = {match[1] or match[2] for match in map(_FRACTION.fullmatch, cells) if match}
    return marks.pop() if len(marks) == 1 else ""


def without_units(text: pl.Series) -> pl.Series:
    """Spreadsheet numbers without currency signs and spaces, and with a plain minus."""
    text = text.str.normalize("NFKC").str.replace("\u2212", "-")
    text = text.str.replace_all(r" ?[\p{Sc}%] ?", "")
    text = text.str.replace_all(r"[ '](\d{3})\b", "$1")
    return text.str.replace(r"^\((.+)\)$|^(.+)-$", "-$1$2")


def as_numbers(text: pl.Series, mark: str) -> pl.Series:
    """Float64, with null for what is no number. The other mark may separate thousands."""
    other = "," if mark == "." else "."
    grouped = text.str.contains(
        rf"^-?[1-9]\d{{0,2}}(\{other}\d{{2,3}})*\{other}\d{{3}}(\{mark}\d+)?$"
    )
    text = text.str.replace_all(other, "", literal=True).zip_with(grouped, text)
    numbers = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return numbers.set(text.str.contains(other, literal=True).fill_null(False), None)
