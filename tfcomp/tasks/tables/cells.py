"""What features make of a column's cells, one row at a time."""

import numpy as np
import polars as pl

from tfcomp.tasks.tables.features import Condition


def meets(frame: pl.DataFrame, condition: Condition) -> np.ndarray:
    cells = frame[condition.column]
    if condition.comparison == "=":
        return (cells == condition.value).fill_null(False).to_numpy()
    compare = np.less if condition.comparison == "<" else np.greater
    return compare(cells.to_numpy(), float(condition.value))


def numbers(cells: pl.Series, equals: str | None) -> np.ndarray:
    if equals is not None:
        cells = cells.list.contains(equals) if cells.dtype == pl.List else cells == equals
    return cells.cast(pl.Float64).to_numpy()


def position_in_list(item: pl.Series, items: pl.Series) -> np.ndarray:
    """Where each row's item first appears in its list: -1 if nowhere, and NaN without a list."""
    numbering = pl.int_ranges(0, items.list.len(), eager=True)
    pairs = pl.DataFrame({"item": item.cast(pl.String), "items": items, "position": numbering})
    found = (
        pairs.with_row_index()
        .explode("items", "position")
        .filter(pl.col("item") == pl.col("items"))
        .unique("index", keep="first")
    )
    positions = np.where(items.is_null().to_numpy(), np.nan, -1)
    positions[found["index"].to_numpy()] = found["position"].to_numpy()
    return positions
