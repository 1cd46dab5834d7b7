"""Reading and writing this task's tables as Polars frames."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from tfcomp.core import files
from tfcomp.inputs import reader, writing
from tfcomp.inputs.table import Table, safe_name


def _original_name(name: str) -> str:
    without_space = name.removesuffix(" ")
    return without_space if safe_name(without_space) == name else name


def read(source: Path | reader.Source, decimal_mark: str = "auto") -> Table:
    """A table without its index column, and with names that are safe in Polars expressions."""
    table = reader.read_table(source, decimal_mark=decimal_mark)
    named = [table.frame[name].alias(safe_name(name)) for name in table.names]
    notes = table.notes
    if len(named) < table.frame.width:
        notes += ("an index column is left out",)
    return replace(table, frame=pl.DataFrame(named), notes=notes)


def write(path: Path, frame: pl.DataFrame) -> None:
    """Write a Parquet file if the suffix says so, and otherwise a CSV."""
    headings = [_original_name(name) for name in frame.columns]
    with files.atomic(path) as partial:
        if path.suffix.lower() in reader.PARQUET:
            _renamed(frame, headings).write_parquet(partial)
        else:
            headings = [str(heading) for heading in writing.guarded(headings)]
            _renamed(_for_csv(frame), headings).write_csv(partial)


def _renamed(frame: pl.DataFrame, headings: Sequence[str]) -> pl.DataFrame:
    return pl.DataFrame(dict(zip(headings, frame, strict=True)))


def _for_csv(frame: pl.DataFrame) -> pl.DataFrame:
    """Lists and durations become text. Text that a spreadsheet would run gets an apostrophe."""
    frame = frame.with_columns(pl.selectors.list().cast(pl.List(pl.String)).list.join(","))
    text = pl.col(pl.Categorical, pl.Enum, pl.String).cast(pl.String)
    frame = frame.with_columns(text.str.replace(f"(?s)^({writing.FORMULA.pattern})", "'$1"))
    return frame.with_columns(pl.col(pl.Duration).dt.to_string("iso"))


def digest(frames: Sequence[pl.DataFrame]) -> str:
    """A fingerprint of converted tables. Polars guarantees its hashes only within one version."""
    as_text = pl.col(pl.Categorical).cast(pl.String)
    hashes = [frame.with_columns(as_text).hash_rows().to_numpy() for frame in frames if frame.width]
    return files.digest(*hashes)
