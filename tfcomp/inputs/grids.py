"""From a text file or a sheet to a table: parse the cells, then find the header and the rows.

Polars parses, and the layout is found here. DuckDB's sniffer would find it in one call, but it
takes a padded title for the header, and drops rows without a word if they start with "#" or come
before longer ones.
"""

import bz2
import csv
import gzip
import io
import lzma
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from compression import zstd
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from tfcomp.core.errors import InputError, listing
from tfcomp.inputs.table import Table
from tfcomp.inputs.writing import FORMULA

SEPARATORS = "\t;,|"
HEAD_BYTES = 2**20  # enough to show a file's layout
_HEAD_ROWS = 200
_TOTAL = re.compile(r"((grand|overall) )?(totals?|totale|sum|summe|gesamt|somme)\W*", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?", re.IGNORECASE)
csv.field_size_limit(2**30)  # a run-length mask is one cell


def _open_zip(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [
            name
            for name in archive.namelist()
            if not name.startswith("__MACOSX") and not name.endswith("/")
        ]
        if len(names) != 1:
            raise InputError(
                f"{path} holds {len(names)} files, and not one table. Unpack it.{listing(names, 3)}"
            )
        return archive.open(names[0])


COMPRESSED: dict[str, Callable[[Path], IO[bytes] | io.BufferedIOBase]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_zip,
    ".zst": zstd.open,
}


def read_bytes(path: Path, most: int = -1) -> bytes:
    opener = COMPRESSED.get(path.suffix.lower())
    with opener(path) if opener else path.open("rb") as file:
        return file.read(most) if most > 0 else file.read()


def _rows(text: str, separator: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)


def find_separator(head: str, separators: str = SEPARATORS) -> tuple[str, int]:
    """The separator that cuts the most rows to one width, and the greatest width that it gives."""
    most = 0
    best = (",", 1)
    for separator in (mark for mark in separators if mark in head):
        widths = Counter(
            len(row) for row in islice(_rows(head, separator), _HEAD_ROWS) if len(row) > 1
        )
        if widths and max(widths.values()) > most:
            most = max(widths.values())
            best = (separator, max(widths))
    return best


def _standard_form(path: Path, data: bytes, separator: str) -> tuple[bytes, int]:
    """The text as RFC 4180, which is all that Polars takes, and the width of its longest row.

    People also write `1, "a, b"` and `5" disk`, and end lines with a bare CR.
    """
    rows = list(_rows(data.decode("utf-8-sig") + "\n\nend", separator))
    if rows.pop() != ["end"]:  # the added line has become part of a cell
        raise InputError(f"{path}, line {len(rows) + 1}: a quote is left open.")
    written = io.StringIO()
    csv.writer(written, delimiter=separator).writerows(rows)
    return written.getvalue().encode(), max(map(len, rows))


def text_table(path: Path, data: bytes, separators: str = SEPARATORS) -> Table:
    head = data[:HEAD_BYTES].decode("utf-8-sig", errors="ignore")
    separator, width = find_separator(head, separators)

    def parse(data: bytes, width: int) -> pl.DataFrame:
        return pl.read_csv(
            data,
            has_header=False,
            separator=separator,
            schema={str(number): pl.String for number in range(max(width, 1))},
            missing_columns="insert",
            raise_if_empty=False,
        )

    space_before_quote = b'"' in data and f'{separator} "'.encode() in data
    if separator == " " or space_before_quote or re.search(r"\r[^\n]", head):
        data, width = _standard_form(path, data, separator)
    try:
        grid = parse(data, width)
    except pl.exceptions.ComputeError:
        grid = parse(*_standard_form(path, data, separator))
    return from_grid(path, grid, separator)


def from_grid(path: Path, grid: pl.DataFrame, separator: str = "") -> Table:
    """The table in a grid of text cells, without titles, empty lines, units and totals."""
    grid = grid.select(pl.nth(n).alias(str(n)) for n in range(grid.width))
    grid = grid.with_columns(pl.all().str.strip_chars())
    grid = grid.with_columns(pl.when(pl.all() != "").then(pl.all()))
    grid = pl.DataFrame([_unguarded(column) for column in grid if column.count()])
    if grid.is_empty():
        return Table(path, grid)
    filled = grid.select(
        pl.any_horizontal(pl.all().is_not_null()) & pl.nth(0).ne_missing("```")
    ).to_series()
    lines = filled.arg_true().to_numpy() + 1
    grid = grid.filter(filled)

    top = _header_row(grid.head(_HEAD_ROWS).rows())
    header = grid.row(top)
    if twice := [name for name, count in Counter(header).items() if name and count > 1]:
        raise InputError(f"{path} has these column names twice:{listing(twice)}")
    columns = [
        column[top + 1 :].alias(name or f"Unnamed: {column.name}")
        for name, column in zip(header, grid, strict=True)
    ]
    notes = (f"the header is on line {lines[top]}",) if top else ()
    table = Table(path, pl.DataFrame(columns), lines[top + 1 :], separator=separator, notes=notes)
    for column in columns[_extent(header) :] if separator else ():
        for row in column.is_not_null().arg_true()[:1]:
            raise InputError(
                f"{table.where(row)}: the row has more cells than the header has names. "
                f"Name the column, or put quotes around cells that hold {separator!r}."
            )
    table = table.only(
        [
            column.name
            for name, column in zip(header, columns, strict=True)
            if name or column.count()
        ]
    )
    table = _without(table, _repeated_headers(table), "repeats the header")
    table = _without(table, [0] if _has_units(table) else [], "holds units")
    return _without(table, [table.height - 1] if _has_total(table) else [], "holds totals")


def _unguarded(column: pl.Series) -> pl.Series:
    """Without the apostrophe that `writing` puts before a formula."""
    if not column.str.starts_with("'").any():
        return column
    return column.str.replace(f"(?s)^'({FORMULA.pattern})", "$1")


def _extent(row: tuple[str | None, ...]) -> int:
    return max(number for number, cell in enumerate(row, 1) if cell)


def _header_row(rows: list[tuple[str | None, ...]]) -> int:
    """A title fills at most half as many cells as the header, or stops short of its end."""
    # The first cell counts as filled, since an index column has no heading.
    filled = [1 + sum(map(bool, row[1:])) for row in rows]
    full = [n for n in range(min(len(rows), 30)) if filled[n] > max(1, max(filled[n : n + 10]) / 2)]
    if not full:
        return 0
    usual_extent = np.median([_extent(row) for row in rows[full[0] :]])
    first_whole = next((n for n in full if _extent(rows[n]) >= usual_extent), full[0])
    is_data = any(_NUMBER.fullmatch(cell) for cell in rows[first_whole] if cell)
    return full[0] if is_data else first_whole


def _without(table: Table, rows: list[int], reason: str) -> Table:
    if not rows:
        return table
    kept = np.ones(table.height, bool)
    kept[rows] = False
    assert table.lines is not None
    note = f"{table.line(rows[0])} {reason} and is left out" + (
        f", with {len(rows) - 1} like it" if rows[1:] else ""
    )
    return replace(
        table, frame=table.frame.filter(kept), lines=table.lines[kept], notes=(*table.notes, note)
    )


def _repeated_headers(table: Table) -> list[int]:
    """What is left of joining files end to end."""
    if len(table.names) < 2:
        return []
    first = table.names[0]
    last = table.names[-1]
    return ((table.column(first) == first) & (table.column(last) == last)).arg_true().to_list()


def _has_units(table: Table) -> bool:
    """Whether the first row has no number, and its words all stand above numbers."""
    if table.height < 5:
        return False
    first = table.frame.row(0)
    if first[0] is not None and sum(map(bool, first)) < 3:  # such as the id "guest" above numbers
        return False
    for column in (table.column(name)[:_HEAD_ROWS] for name in table.frame.columns):
        if column[0] is None:
            continue
        below = column[1:].drop_nulls()
        if (
            re.match(r"[-+.]?\d", column[0])
            or not len(below)
            or not below.str.contains(r"^\W{0,2}\d").all()
        ):
            return False
    return True


def _has_total(table: Table) -> bool:
    """Whether the last row is headed as a total or not at all, and has the sum of a column."""
    if table.height < 3:
        return False
    last = table.frame.row(-1, named=True)
    words = [cell for cell in last.values() if cell and not re.search(r"\d", cell)]
    named = any(map(_TOTAL.fullmatch, words))
    if not named and (words or table.frame[-1, 0] is not None):
        return False
    if (
        named
        and None in last.values()
        and all(map(_TOTAL.fullmatch, words))
        and table.frame.width > 2
    ):
        return True
    for name in (name for name, cell in last.items() if cell and cell not in words):
        numbers = table.parse_numbers(table.column(name)).fill_null(0).to_numpy()
        if np.count_nonzero(numbers) > 2 and np.isclose(numbers[:-1].sum(), numbers[-1], rtol=1e-4):
            return True
    return False
