"""Reading and writing the task's tables."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from tfcomp.core import files
from tfcomp.inputs import reader, writing
from tfcomp.inputs.table import Table

_PATTERN = re.compile(r"\*|\^.*\$", re.DOTALL)


def safe_name(name: str) -> str:
    """Polars reads a name such as "^a$" as a pattern. Such a one has a space added until it is written."""
    return f"{name} " if _PATTERN.fullmatch(name) else name


def read(source: Path | reader.Source, decimal_mark: str = "auto") -> Table:
    """Without an index column."""
    table = reader.read_table(source, decimal_mark=decimal_mark)
    named = [table.frame[name].alias(safe_name(name)) for name in table.names]
    notes = table.notes + ("an index column is left out",) * (len(named) < table.frame.width)
    return replace(table, frame=pl.DataFrame(named), notes=notes)


def write(path: Path, frame: pl.DataFrame) -> None:
    """A CSV or, by its suffix, a Parquet file. Text that a spreadsheet would run gets a leading apostrophe."""
    headings = [
        name[:-1] if name == safe_name(name[:-1]) != name[:-1] else name for name in frame.columns
    ]
    with files.atomic(path) as partial:
        if path.suffix.lower() in reader.PARQUET:
            pl.DataFrame(dict(zip(headings, frame, strict=True))).write_parquet(partial)
            return
        text = pl.col(pl.Categorical, pl.Enum, pl.String).cast(pl.String)
        frame = frame.with_columns(pl.selectors.list().cast(pl.List(pl.String)).list.join(","))
        frame = frame.with_columns(text.str.replace(f"(?s)^({writing.FORMULA.pattern})", "'$1"))
        frame = frame.with_columns(pl.col(pl.Duration).dt.to_string("iso"))
        pl.DataFrame(dict(zip(map(str, writing.guarded(headings)), frame, strict=True))).write_csv(
            partial
        )


def digest(frames: Sequence[pl.DataFrame]) -> str:
    """A fingerprint of typed tables. Polars's hashes hold within one of its versions, which is enough to resume."""
    plain = (frame.with_columns(pl.col(pl.Categorical).cast(pl.String)) for frame in frames)
    return files.digest(*(frame.hash_rows().to_numpy() for frame in plain if frame.width))
