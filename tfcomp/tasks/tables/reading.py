"""Table files as Polars frames. Text files come back as text, so that no id loses a digit or a zero."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from tfcomp.core import files, table
from tfcomp.core.errors import InputError, listing

SUFFIXES = (".csv", ".tsv", ".parquet", ".pq", ".data")
_FRACTION = re.compile(r"-?(?=0\D|\d{4,}\D|\d+\D(?:\d{1,2}|\d{4,})$)\d+([.,])\d+")  # and no parted thousand
_HEAD = 2**18  # characters that show a file's layout


@dataclass(frozen=True)
class Raw:
    path: Path
    frame: pl.DataFrame
    separator: str = ""
    decimal_marks: str = ""  # in a file with semicolons: those that some number leaves no doubt about

    def find(self, name: str) -> str | None:
        """How this file spells a column's name."""
        fits = (
            [name] if name in self.frame.columns else [c for c in self.frame.columns if c.casefold() == name.casefold()]
        )
        return fits[0] if len(fits) == 1 else None

    def column(self, name: str) -> pl.Series:
        found = self.find(name)
        if found is None:
            raise InputError(f"{self.path} has no column {name!r}. It has:{listing(self.frame.columns, 30)}")
        return self.frame[found]

    def refuse(self, values: pl.Series, bad: pl.Series, problem: str) -> None:
        if bad.any():
            row = int(bad.arg_true()[0])
            raise InputError(f"{self.path}, data row {row + 1}: {values[row] or ''!r} under {values.name!r} {problem}")


def list_tables(folder: Path) -> dict[str, Path]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    paths = [p for p in sorted(folder.iterdir()) if p.suffix.lower() in SUFFIXES and not p.name.startswith((".", "~"))]
    if twice := [stem for stem, count in Counter(path.stem.casefold() for path in paths).items() if count > 1]:
        raise InputError(f"{folder} has two files for the table {twice[0]!r}. Keep one.")
    return {path.stem: path for path in paths}


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def _head(path: Path) -> str:
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        return file.read(_HEAD)


def cells_in(path: Path) -> float:
    """About how many cells a file has, without reading it."""
    try:
        if _is_parquet(path):
            scan = pl.scan_parquet(path, glob=False)
            return scan.select(pl.len()).collect().item() * len(scan.collect_schema())
        head = "\n".join(_head(path).splitlines())
    except (pl.exceptions.PolarsError, OSError):
        return 0  # `read` will say why
    return path.stat().st_size * (head.count(table.layout(head)[0]) + head.count("\n")) / max(len(head), 1)


def read(path: Path) -> Raw:
    """Past any title, empty rows, and columns without a name."""
    try:
        raw = Raw(path, pl.read_parquet(path, glob=False)) if _is_parquet(path) else _read_text(path)
    except (pl.exceptions.PolarsError, OSError, csv.Error) as error:
        reason = str(error).strip().splitlines()[0]
        raise InputError(
            f"Cannot read {path}: {reason}. It should be UTF-8, with quotes around cells that hold the separator."
        ) from None
    frame = raw.frame.select(pl.nth(n) for n, name in enumerate(raw.frame.columns) if table.is_name(name))
    return replace(raw, frame=frame.filter(pl.any_horizontal(pl.all().is_not_null())) if frame.width else frame)


def _read_text(path: Path) -> Raw:
    head = _head(path)
    eol = "\n" if "\n" in head else "\r"
    head = head.replace(eol, "\n")
    separator, width = table.layout(head)
    reader = csv.reader(io.StringIO(head), delimiter=separator, skipinitialspace=True)
    rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader if any(row)]
    if not rows:
        raise InputError(f"{path} is empty.")
    start = table.find_header(path, [row for _, row in rows[:200]], width) or 0
    line, names = rows[start]
    cells = [cell for _, row in rows[start + 1 : 2000] for cell in row] if separator == ";" else []
    marks = {match[1] for match in map(_FRACTION.fullmatch, cells) if match}
    schema = {name or f"Unnamed: {number}": pl.String for number, name in enumerate(names)}
    frame = pl.read_csv(
        path,
        has_header=False,
        skip_lines=line,
        separator=separator,
        eol_char=eol,
        schema=schema,
        glob=False,
        raise_if_empty=False,
    )
    return Raw(
        path, frame.with_columns(pl.all().str.strip_chars().replace("", None)), separator, "".join(sorted(marks))
    )


def write(path: Path, frame: pl.DataFrame) -> None:
    """A CSV or, by its suffix, a Parquet file. Text that a spreadsheet would run gets a leading apostrophe."""
    with files.atomic(path) as partial:
        if _is_parquet(path):
            frame.write_parquet(partial)
            return
        text = pl.col(pl.Categorical, pl.Enum, pl.String).cast(pl.String)
        frame = frame.with_columns(pl.selectors.list().cast(pl.List(pl.String)).list.join(","))
        frame = frame.with_columns(text.str.replace(f"(?s)^({table.FORMULA.pattern})", "'$1"))
        frame.rename(dict(zip(frame.columns, table.guarded(frame.columns), strict=True))).write_csv(partial)


def digest(frames: Sequence[pl.DataFrame]) -> str:
    """A fingerprint of typed tables. Polars's hashes hold within one of its versions, which is enough to resume."""
    plain = (frame.with_columns(pl.col(pl.Categorical).cast(pl.String)) for frame in frames)
    return files.digest(*(frame.hash_rows().to_numpy() for frame in plain if frame.width))
