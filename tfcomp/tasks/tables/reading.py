"""Reading and writing the task's tables."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from tfcomp.core import files
from tfcomp.inputs import reader, writing
from tfcomp.inputs.table import Table


def read(source: Path | reader.Source, decimal_mark: str = "auto") -> Table:
    """Without an index column."""
    table = reader.read_table(source, decimal_mark=decimal_mark)
    return table.only(table.names)


def write(path: Path, frame: pl.DataFrame) -> None:
    """A CSV or, by its suffix, a Parquet file. Text that a spreadsheet would run gets a leading apostrophe."""
    with files.atomic(path) as partial:
        if path.suffix.lower() in reader.PARQUET:
            frame.write_parquet(partial)
            return
        text = pl.col(pl.Categorical, pl.Enum, pl.String).cast(pl.String)
        frame = frame.with_columns(pl.selectors.list().cast(pl.List(pl.String)).list.join(","))
        frame = frame.with_columns(text.str.replace(f"(?s)^({writing.FORMULA.pattern})", "'$1"))
        frame.rename(dict(zip(frame.columns, map(str, writing.guarded(frame.columns)), strict=True))).write_csv(partial)


def digest(frames: Sequence[pl.DataFrame]) -> str:
    """A fingerprint of typed tables. Polars's hashes hold within one of its versions, which is enough to resume."""
    plain = (frame.with_columns(pl.col(pl.Categorical).cast(pl.String)) for frame in frames)
    return files.digest(*(frame.hash_rows().to_numpy() for frame in plain if frame.width))
