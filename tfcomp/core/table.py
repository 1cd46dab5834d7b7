"""The one reader and writer of users' CSV files."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from tfcomp.core.errors import InputError, listing
from tfcomp.core.files import atomic

# What a spreadsheet would run. Ids such as "-x7Qa" are left alone: a scorer must find them.
FORMULA = re.compile(r"=|[-+@].*[(|!]", re.DOTALL)
csv.field_size_limit(2**30)  # a run-length mask is one cell
_SEPARATORS = "\t;,|"
_UNNAMED = re.compile(r"(unnamed: \d+|__index_level_\d+__)?", re.IGNORECASE)


def is_name(heading: str) -> bool:
    """False for the row numbers that pandas and R write under an empty heading."""
    return not _UNNAMED.fullmatch(heading)


def one_spelling(name: str) -> str:
    """Names that look the same are the same, whatever their kinds of space and however their accents are coded."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


@dataclass(frozen=True)
class Table:
    """Text cells by column. `lines` holds each row's line in the file, for messages."""

    path: Path
    names: list[str]
    columns: list[list[str]]
    lines: list[int]

    def find(self, name: str) -> int | None:
        """The column of that name; letter case counts only where it tells two apart."""
        if name in self.names:
            return self.names.index(name)
        wanted, *folded = (one_spelling(one).casefold() for one in (name, *self.names))
        return folded.index(wanted) if folded.count(wanted) == 1 else None

    def require(self, name: str) -> int:
        column = self.find(name)
        if column is None:
            raise InputError(f"{self.path} has no column {name!r}. It has:{listing(self.names)}")
        return column

    def is_named(self, column: int) -> bool:
        return is_name(self.names[column])

    def others(self, column: int) -> list[int]:
        return [c for c in range(len(self.names)) if c != column and self.is_named(c)]

    def where(self, row: int) -> str:
        return f"{self.path}, line {self.lines[row]}"

    def numbers(self, column: int) -> np.ndarray:
        """A column of fractions, with a decimal point or comma."""
        values = np.empty(len(self.lines))
        for row, cell in enumerate(self.columns[column]):
            try:
                values[row] = float(cell.replace(",", "."))
            except ValueError:
                raise InputError(f"{self.where(row)}: {cell!r} under {self.names[column]!r} is not a number.") from None
        return values


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def read_table(path: Path, separators: str = _SEPARATORS) -> Table:
    """Read two or more columns, past any title, empty rows and empty columns."""
    text = read_text(path)
    try:
        separator, width = layout(text, separators)
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        cleaned = ((reader.line_num, [_clean(cell) for cell in row]) for row in reader)
        rows = [(line, row) for line, row in cleaned if any(row)]
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file ({error}). Is a quote left open?") from None

    if rows and "\n" in rows[-1][1][-1]:
        raise InputError(f"{path}: a quote is left open in the row that starts with {rows[-1][1][0][:40]!r}.")

    start = find_header(path, [row for _, row in rows[:200]], width)
    if start is None or len(rows) - start < 2:
        raise InputError(f"{path} needs a header and rows of two or more columns.")
    width = len(rows[start][1])
    for line, row in rows[start:]:
        if any(row[width:]):
            raise InputError(
                f"{path}, line {line}: the row does not fit the header's {width} columns. "
                f"Put quotes around cells that hold {separator!r}."
            )
        row.extend([""] * (width - len(row)))
    columns = [list(c) for c in zip(*(row for _, row in rows[start:]), strict=False) if any(c)]
    names = [column[0] for column in columns]
    return Table(path, names, [c[1:] for c in columns], [line for line, _ in rows[start + 1 :]])


def layout(text: str, separators: str = _SEPARATORS) -> tuple[str, int]:
    """The separator that cuts the most rows to one width, and that width."""
    best = (0, ",", 2)
    for separator in separators:
        rows = islice(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True), 200)
        for width, count in Counter(len(r) for r in rows if len(r) > 1).most_common(1):
            if count > best[0]:
                best = (count, separator, width)
    return best[1:]


def find_header(path: Path, rows: Sequence[Sequence[str]], width: int) -> int | None:
    """Which of a file's first rows names its columns, past any title and any headings of groups of columns.

    A spreadsheet pads those to the table's width, but they fill one cell, or at most half of what the header does.
    """
    for number, row in enumerate(rows):
        # The first cell counts as filled, since an index column has no heading.
        filled = [1 + sum(map(bool, one[1 : len(row)])) for one in rows[number : number + 10]]
        if len(row) >= width and filled[0] > max(1, max(filled) / 2):
            if twice := [name for name, count in Counter(row).items() if name and count > 1]:
                raise InputError(f"{path} has these column names twice:{listing(twice)}")
            return number
    return None


def _clean(cell: str) -> str:
    cell = cell.strip()
    return cell[1:] if cell[:1] == "'" and FORMULA.match(cell, 1) else cell


def guarded(row: Sequence[Any]) -> list[Any]:
    """Text that a spreadsheet would run gets a leading apostrophe."""
    return [f"'{c}" if isinstance(c, str) and FORMULA.match(c) else c for c in row]


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with atomic(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(guarded(header))
        writer.writerows(map(guarded, rows))
