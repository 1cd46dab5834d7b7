"""What the tables hold before some time: columns that vary, frequent values and typical gaps."""

from functools import cache

import numpy as np
import polars as pl

from tfcomp.tasks.tables.as_of import AsOfIndex
from tfcomp.tasks.tables.database import Database
from tfcomp.tasks.tables.dates import DAY

_WINDOWS = (10, 60, 600, 3600, 6 * 3600, *(n * DAY for n in (1, 7, 30, 90, 365, 1095, 3650)))
_VOCABULARY = 32
_SAMPLE = 200_000
_GAP_SAMPLE = 2000


class Statistics:
    """Only rows dated before `until` are used, so the choice of features sees no later rows."""

    def __init__(self, database: Database, until: int) -> None:
        self.database = database
        self.until = until
        self.sample = cache(self._sample)
        self.frequent_values = cache(self._frequent_values)
        self.windows = cache(self._windows)

    def _sample(self, table: str) -> pl.DataFrame:
        rows = np.flatnonzero(self.database.times[table] < self.until)
        return self.database.frames[table][rows[:: 1 + len(rows) // _SAMPLE]]

    def varying_columns(self, table: str, dtype: type[pl.DataType]) -> list[str]:
        return [
            cells.name
            for cells in self.sample(table)
            if cells.dtype == dtype and len(cells) and not cells.eq_missing(cells[:1]).all()
        ]

    def _frequent_values(self, table: str, column: str) -> dict[str, float]:
        """The share of the rows that has each recurring value, starting with the most frequent."""
        cells = self.sample(table)[column]
        items = cells.explode() if cells.dtype == pl.List else cells
        counts = items.cast(pl.String).drop_nulls().rename("value").value_counts()
        counts = counts.filter(pl.col("count") >= 3).sort("count", "value", descending=True)
        return {value: count / len(cells) for value, count in counts.head(_VOCABULARY).iter_rows()}

    def _windows(self, table: str, key: tuple[str, ...]) -> tuple[int, ...]:
        """Three lengths in seconds, from about twice the median gap between the rows of one key."""
        if table not in self.database.dated:
            return ()
        rows = np.flatnonzero(self.database.times[table] < self.until)
        codes = [column[rows] for column in self.database.codes(table, key)]
        times = self.database.times[table][rows]
        some = np.arange(0, len(rows), 1 + len(rows) // _GAP_SAMPLE)
        previous = AsOfIndex(codes, times, [column[some] for column in codes], times[some]).latest()
        gaps = (times[some] - times[previous])[previous >= 0] / 1e6
        shortest = 2 * np.median(gaps) if len(gaps) else 6 * 3600
        start = min(int(np.searchsorted(_WINDOWS, shortest)), len(_WINDOWS) - 3)
        return _WINDOWS[start : start + 3]
