"""DataFrames in Python calls. They are saved as Parquet during the call, and read like any file."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from tfcomp.core.errors import InputError


def _is_frame(value: object) -> bool:
    return hasattr(value, "columns") and hasattr(value, "__arrow_c_stream__")


def _has_frames(value: object) -> bool:
    items = (
        value.values()
        if isinstance(value, Mapping)
        else value
        if isinstance(value, list | tuple)
        else [value]
    )
    return any(map(_is_frame, items))


@contextmanager
def as_files(flags: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """The flags with a file for each DataFrame, and a folder for each dict of them."""
    with ExitStack() as stack:
        saved = dict(flags)
        for name in [name for name, value in flags.items() if _has_frames(value)]:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tfcomp-frames-")))
            saved[name] = _save_all(name, flags[name], folder)
        yield saved


def _save_all(flag: str, value: Any, folder: Path) -> Path | list[Path]:
    if isinstance(value, list | tuple):
        return [
            _save(one, folder, f"{flag}_{number}") if _is_frame(one) else one
            for number, one in enumerate(value)
        ]
    if not isinstance(value, Mapping):
        return _save(value, folder, flag)
    if flag == "members":
        return [_save(one, folder, name) if _is_frame(one) else one for name, one in value.items()]
    for name, frame in value.items():
        _save(frame, folder, name)
    return folder


def _save(frame: Any, folder: Path, name: str) -> Path:
    import pyarrow as pa
    import pyarrow.parquet as pq

    path = folder / f"{name}.parquet"
    if path.parent != folder or not _is_frame(frame):
        raise InputError(
            f"The table {name!r} needs to be a DataFrame, with a name that a file could have."
        )
    pq.write_table(_from_pandas(frame, name) if hasattr(frame, "iloc") else pa.table(frame), path)
    return path


def _from_pandas(frame: Any, name: str) -> Any:
    """An index that does more than count the rows becomes a column."""
    import pandas as pd
    import pyarrow as pa

    def column(values: pd.Series) -> pa.Array:
        if isinstance(values.dtype, pd.PeriodDtype | pd.IntervalDtype):
            values = values.astype("string")
        try:
            return pa.array(values, from_pandas=True)
        except pa.ArrowException, OverflowError:  # numbers and words in one column
            return pa.array(values.astype("string"), from_pandas=True)

    columns = {str(heading): column(values) for heading, values in frame.items()}
    if len(columns) < frame.shape[1]:
        raise InputError(f"The DataFrame {name!r} has a column name twice.")
    if frame.index.name or not frame.index.equals(pd.RangeIndex(len(frame))):
        for level, heading in enumerate(frame.index.names):
            heading = f"__index_level_{level}__" if heading is None else str(heading)
            if heading not in columns:
                columns = {
                    heading: column(frame.index.get_level_values(level).to_series())
                } | columns
    return pa.table(columns)
