"""The one reader of users' tables: text, Parquet and Excel, in one file or many."""

import csv
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from compression import zstd
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

import fastexcel
import numpy as np
import polars as pl

from tfcomp.core.errors import InputError, listing
from tfcomp.inputs import grids
from tfcomp.inputs.table import Table, is_name

TEXT = (".csv", ".tsv", ".tab", ".txt", ".data")
PARQUET = (".parquet", ".pq", ".parq")
EXCEL = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
FILE_DATE = "file_date"  # the column for a date that only the names of a table's files give
DATE_IN_NAME = re.compile(
    r"(?<![\da-f])((?:19|20)\d\d)[-_./]?(0[1-9]|1[0-2])(?:[-_./]?(0[1-9]|[12]\d|3[01]))?(?![\da-f])"
)
_MARKS = {"auto": "", "point": ".", "comma": ","}
_DAMAGE = (
    *(pl.exceptions.PolarsError, fastexcel.FastExcelError, csv.Error),
    *(EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile),
)


@dataclass(frozen=True)
class Source:
    """Where one table is stored."""

    path: Path  # its file, or what stands for its files in messages
    parts: tuple[Path, ...] = ()  # its files, if it is not `path` alone
    sheet: str | None = None

    @classmethod
    def of(cls, path: Path) -> Source:
        """A file, or a folder that holds the parts of one table."""
        if not path.is_dir():
            return cls(path)
        parts = [
            file
            for file in sorted(path.rglob("*"))
            if is_table_file(file) and not is_hidden(file, path)
        ]
        if not parts:
            raise InputError(f"{path} is a folder without CSV, Parquet or Excel files.")
        return cls(path, tuple(parts))

    @property
    def files(self) -> tuple[Path, ...]:
        return self.parts or (self.path,)


def uncompressed(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in grids.COMPRESSED else path


def format_of(path: Path) -> str:
    return uncompressed(path).suffix.lower()


def is_table_file(path: Path) -> bool:
    return format_of(path) in (*TEXT, *PARQUET, *EXCEL) and path.is_file()


def is_hidden(path: Path, folder: Path) -> bool:
    """What systems, spreadsheets and Spark keep beside users' files."""
    return any(part.startswith((".", "~", "_")) for part in path.relative_to(folder).parts)


def read_table(
    source: Path | Source, separators: str = grids.SEPARATORS, decimal_mark: str = "auto"
) -> Table:
    """The whole table. It may have no rows."""
    source = source if isinstance(source, Source) else Source.of(source)
    if source.parts:
        table = _joined(source, [_read_file(path, None, separators) for path in source.parts])
    else:
        table = _read_file(source.path, source.sheet, separators)
    if not table.frame.width:
        raise InputError(f"{source.path} is empty.")
    return replace(table, decimal_mark=_MARKS[decimal_mark])


def read_rows(path: Path, separators: str = grids.SEPARATORS) -> Table:
    """A table that says something of each of its rows, as labels and groups do."""
    table = read_table(path, separators)
    if not table.height or table.frame.width < 2:
        raise InputError(f"{path} needs a header and rows of two or more columns.")
    return table


def column_names(path: Path) -> list[str]:
    """The header, without reading all of a large file."""
    path = Source.of(path).files[0]
    with _reading(path):
        if format_of(path) in PARQUET:
            return [name for name in _scan_parquet(path).collect_schema() if is_name(name)]
        if format_of(path) not in EXCEL:
            head = grids.read_bytes(path, 2**16)
            # The cut may fall inside a quoted cell, and names hardly ever need their quotes.
            whole_lines = head[: head.rfind(b"\n") + 1] if len(head) == 2**16 else head
            try:
                return grids.text_table(path, whole_lines).names
            except InputError:
                pass
    return read_table(path).names


def sheets_with_tables(path: Path) -> list[str]:
    with _reading(path):
        book = fastexcel.read_excel(grids.read_bytes(path))
        sheets = [book.load_sheet(name, header_row=None) for name in book.sheet_names]
    filled = [sheet for sheet in sheets if sheet.height]
    return [sheet.name for sheet in filled if sheet.height > 1 and sheet.width > 1] or [
        one.name for one in filled[:1]
    ]


def cell_count(source: Source) -> float:
    """About how many cells a table has, without reading it."""
    total = 0.0
    for path in source.files:
        with _reading(path):
            if format_of(path) in PARQUET:
                scan = _scan_parquet(path)
                total += scan.select(pl.len()).collect().item() * len(scan.collect_schema())
            elif format_of(path) in EXCEL or path != uncompressed(path):
                total += path.stat().st_size / 3  # a compressed cell takes about three bytes
            else:
                head = grids.read_bytes(path, 2**16)
                cells = max(head.count(mark.encode()) for mark in grids.SEPARATORS) + head.count(
                    b"\n"
                )
                total += path.stat().st_size * cells / max(len(head), 1)
    return total


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, *_DAMAGE) as error:
        reason = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]
        raise InputError(f"Cannot read {path}: {reason}.") from None


def _scan_parquet(path: Path) -> pl.LazyFrame:
    stored = path if path == uncompressed(path) else grids.read_bytes(path)
    return pl.scan_parquet(stored, glob=False, hive_partitioning=False)


def _read_file(path: Path, sheet: str | None, separators: str) -> Table:
    with _reading(path):
        if format_of(path) in PARQUET:
            return Table(path, _scan_parquet(path).collect())
        if format_of(path) in EXCEL:
            return _read_sheet(path, sheet)
        return grids.text_table(path, grids.read_bytes(path), separators)


def _read_sheet(path: Path, sheet: str | None) -> Table:
    names = [sheet] if sheet else sheets_with_tables(path)
    if len(names) > 1:
        raise InputError(
            f"{path} has several sheets with tables. Save the one to read as a "
            f"file:{listing(names)}"
        )
    book = fastexcel.read_excel(grids.read_bytes(path))
    cells = book.load_sheet(names[0] if names else 0, header_row=None, skip_rows=0, dtypes="string")
    table = grids.from_grid(path, cells.to_polars())
    if len(book.sheet_names) == 1:
        return table
    return replace(
        table, notes=(f"from the sheet {cells.name!r} of {len(book.sheet_names)}", *table.notes)
    )


def _joined(source: Source, parts: list[Table]) -> Table:
    """Parts may order and spell their columns differently, and some may lack a few."""
    parts = [part for part in parts if part.height] or parts[:1]
    widest = max(parts, key=lambda part: len(part.names))
    frames = []
    for part in parts:
        shared = [name for name in part.names if widest.find(name)]
        if 2 * len(shared) <= len(widest.names) and widest.names:
            raise InputError(
                f"{part.path} and {widest.path} have different columns, so they are not parts of "
                "one table. Each part needs the header."
            )
        frame = pl.DataFrame(
            [column.alias(widest.find(column.name) or column.name) for column in part.frame]
        )
        keys = (
            _partition_keys(part.path.relative_to(source.path))
            if source.path in part.path.parents
            else {}
        )
        frames.append(_with_constants(frame, keys))
    dates = [_date_in_name(part.path, source) for part in parts]
    if all(dates) and not all(map(_has_date, frames, dates, strict=True)):
        frames = [
            _with_constants(frame, {FILE_DATE: date})
            for frame, date in zip(frames, dates, strict=True)
        ]
    with _reading(source.path):
        joined = pl.concat(frames, how="diagonal_relaxed", rechunk=True)
    starts = np.cumsum([0, *(part.height for part in parts[:-1])]).tolist()
    lines = [part.lines for part in parts if part.lines is not None]
    return Table(
        source.path,
        joined,
        np.concatenate(lines) if len(lines) == len(parts) else None,
        tuple(zip(starts, (part.path for part in parts), strict=True)),
        widest.separator,
        notes=tuple(f"in {part.path.name}, {note}" for part in parts for note in part.notes)[:5],
    )


def _partition_keys(path: Path) -> dict[str, str | None]:
    """Spark and Hive keep a column's value in a folder's name, as in `day=2024-01-31/`."""
    pairs = (unquote(folder).split("=", 1) for folder in path.parts[:-1] if "=" in folder)
    return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in pairs}


def _date_in_name(path: Path, source: Source) -> str:
    match = DATE_IN_NAME.search(path.relative_to(source.path.parent).as_posix())
    return "-".join(filter(None, match.groups())) if match else ""


def _has_date(frame: pl.DataFrame, date: str) -> bool:
    return any(str(cell).startswith(date) for row in frame.head(1).rows() for cell in row)


def _with_constants(frame: pl.DataFrame, constants: dict[str, str | None]) -> pl.DataFrame:
    new = {name: value for name, value in constants.items() if name not in frame.columns}
    return frame.hstack(
        [pl.Series(name, [value] * frame.height, pl.String) for name, value in new.items()]
    )
