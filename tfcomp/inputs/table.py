"""A user's table once it is read: its columns by name, and where each row came from."""

import re
from bisect import bisect_right
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from tfcomp.core.errors import InputError, listing
from tfcomp.inputs import values

_UNNAMED = re.compile(r"(unnamed: \d+|__index_level_\d+__)?", re.IGNORECASE)
_PATTERN = re.compile(r"\*|\^.*\$", re.DOTALL)
_SEPARATOR_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
_ROWS_FOR_MARK = 500


def is_name(heading: str) -> bool:
    """False for the index that pandas and R write under an empty heading."""
    return not _UNNAMED.fullmatch(heading)


def safe_name(name: str) -> str:
    """Polars reads a name such as "^a$" as a pattern, so such a name gets a trailing space."""
    return f"{name} " if _PATTERN.fullmatch(name) else name


def _plain(name: str) -> str:
    return re.sub(r"[\s_]", "", values.one_spelling(name).casefold())


@dataclass(frozen=True, eq=False)
class Table:
    """Text files and sheets give text columns, so no id loses a zero. An empty cell is null.

    Take columns with `column`, and never by name in a Polars expression.
    """

    path: Path
    frame: pl.DataFrame
    lines: np.ndarray | None = (
        None  # each row's line in its file, where that differs from its number
    )
    parts: tuple[
        tuple[int, Path], ...
    ] = ()  # of a table in several files: the first row of each, and its path
    separator: str = ""
    decimal_mark: str = ""  # if the user has said which it is
    notes: tuple[str, ...] = ()  # what was passed over in reading

    @property
    def height(self) -> int:
        return self.frame.height

    @property
    def names(self) -> list[str]:
        """The columns that have a heading."""
        return [name for name in self.frame.columns if is_name(name)]

    def only(self, names: list[str]) -> Table:
        return replace(self, frame=pl.DataFrame([self.frame[name] for name in names]))

    def find(self, name: str) -> str | None:
        """How this table spells a name. Case, spaces and underscores count only in a tie."""
        if name in self.frame.columns:
            return name
        fits = self._spellings.get(_plain(name), [])
        return fits[0] if len(fits) == 1 else None

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for name in self.frame.columns:
            spellings.setdefault(_plain(name), []).append(name)
        return spellings

    def require(self, name: str) -> str:
        found = self.find(name)
        if found is None:
            raise InputError(
                f"{self.path} has no column {name!r}. It has:{listing(self.names, 30)}"
            )
        return found

    def column(self, name: str) -> pl.Series:
        """The values. A name that Polars would take for a pattern gains a space."""
        values = self.frame[self.require(name)]
        return values.alias(safe_name(values.name))

    def text(self, name: str, rows: int | None = None) -> list[str]:
        """A column, or its first `rows`. An empty cell is ""."""
        return values.as_text(self.column(name)[:rows]).fill_null("").to_list()

    def numbers(self, name: str) -> np.ndarray:
        """A column that must have a number in every row."""
        cells = self.column(name)
        numbers = self.parse_numbers(cells)
        self.refuse(cells, numbers.is_null(), "is not a number.")
        return numbers.to_numpy(writable=True)

    def parse_numbers(self, cells: pl.Series) -> pl.Series:
        """Float64, with null for what is no number. Asks if the decimal mark is ambiguous."""
        if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
            return cells.cast(pl.Float64)
        text = cells if cells.dtype == pl.String else values.as_text(cells)
        plain = text.cast(pl.Float64, strict=False)
        if (
            plain.null_count() == text.null_count()
            and self._usual_mark == "."
            and self.separator != ";"
        ):
            return plain
        text = values.without_units(text)
        by_mark = {mark: values.as_numbers(text, mark) for mark in ".,"}
        if by_mark["."].null_count() != by_mark[","].null_count():
            return min(by_mark.values(), key=pl.Series.null_count)
        if self._usual_mark:
            return by_mark[self._usual_mark]
        doubtful = text.filter(by_mark["."] != by_mark[","])
        # Semicolons are what spreadsheets write where the comma is decimal.
        likely = "," if self.separator == ";" else "."
        if doubtful.str.contains(likely, literal=True).all():
            return by_mark[likely]
        raise InputError(
            f"{self.path}: is {doubtful[0]!r} under {cells.name.strip()!r} a fraction, or above a "
            "thousand? Pass --decimal_mark=point or --decimal_mark=comma, or save it without "
            "marks between thousands."
        )

    @cached_property
    def _usual_mark(self) -> str:
        """The mark that the user gave, or that other columns show. It is empty if they do not."""
        if self.decimal_mark:
            return self.decimal_mark
        if not self.separator:
            return "."
        cells = (
            cell
            for row in self.frame.head(_ROWS_FOR_MARK).rows()
            for cell in row
            if isinstance(cell, str)
        )
        return values.decimal_mark(cells) or ("." if self.separator == "," else "")

    def line(self, row: int) -> str:
        """Where a row is in its file, for messages."""
        return f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"

    def where(self, row: int) -> str:
        if not self.parts:
            return f"{self.path}, {self.line(row)}"
        first, path = self.parts[bisect_right([start for start, _ in self.parts], row) - 1]
        return f"{path}, {self.line(row - first if self.lines is None else row)}"

    def refuse(self, cells: pl.Series, bad: pl.Series, problem: str) -> None:
        """Name the first of a column's cells that is `bad`."""
        if bad.any():
            row = int(bad.arg_true()[0])
            raise InputError(
                f"{self.where(row)}: {cells[row] or ''!r} under {cells.name.strip()!r} {problem}"
            )

    def __str__(self) -> str:
        facts = [f"{self.height:,} rows and {len(self.names):,} columns"]
        if self.parts:
            facts.append(f"in {len(self.parts):,} files")
        if self.separator:
            facts.append(f"separated by {_SEPARATOR_NAMES[self.separator]}")
        return "; ".join([f"{self.path.name}: {', '.join(facts)}", *self.notes])
