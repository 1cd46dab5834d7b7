"""What the tables hold before some time: columns that vary, frequent values and typical gaps."""

from functools import cache

import numpy as np
import polars as pl

from tfcomp.tasks.tables import names, texts
from tfcomp.tasks.tables.as_of import AsOfIndex
from tfcomp.tasks.tables.database import Database, codes_of
from tfcomp.tasks.tables.dates import DAY
from tfcomp.tasks.tables.features import Links
from tfcomp.tasks.tables.schema import Link

_WINDOWS = (10, 60, 600, 3600, 6 * 3600, *(n * DAY for n in (1, 7, 30, 90, 365, 1095, 3650)))
_VOCABULARY = 32
_WORDS = 64
_SAMPLE = 200_000
_TEXT_SAMPLE = 10_000
_GAP_SAMPLE = 2000


class Statistics:
    """Only rows dated before `until` are used, so the choice of features sees no later rows."""

    def __init__(self, database: Database, until: int) -> None:
        self.database = database
        self.until = until
        self.sample = cache(self._sample)
        self.frequent_values = cache(self._frequent_values)
        self.windows = cache(self._windows)
        self.varying_columns = cache(self._varying_columns)
        self.text_columns = cache(self._text_columns)
        self.frequent_words = cache(self._frequent_words)

    def _sample(self, table: str) -> pl.DataFrame:
        rows = np.flatnonzero(self.database.times[table] < self.until)
        return self.database.frames[table][rows[:: 1 + len(rows) // _SAMPLE]]

    def _varying_columns(self, table: str, dtype: type[pl.DataType]) -> list[str]:
        return [
            cells.name
            for cells in self.sample(table)
            if cells.dtype == dtype and len(cells) and not cells.eq_missing(cells[:1]).all()
        ]

    def measurements(self, table: str) -> list[str]:
        """The numbers that are worth aggregating, which the parts of a date are not."""
        columns = self.varying_columns(table, pl.Float64)
        return [column for column in columns if not names.is_calendar_part(column)]

    def _text_columns(self, table: str) -> list[str]:
        keys = self.database.schema.keys(table)
        columns = [one for one in self.varying_columns(table, pl.Categorical) if one not in keys]
        return [one for one in columns if texts.is_text(self.sample(table)[one])]

    def _frequent_words(self, table: str, column: str) -> list[str]:
        """The words that are in many of the rows but not in most, the most frequent first."""
        cells = self.sample(table)[column]
        cells = cells.gather_every(1 + len(cells) // _TEXT_SAMPLE)
        counts = texts.words(cells).explode().drop_nulls().rename("word").value_counts()
        counts = counts.filter(pl.col("count").is_between(10, 0.8 * len(cells)))
        return counts.sort("count", "word", descending=True)["word"].head(_WORDS).to_list()

    def matches(self, table: str, column: str, link: Link) -> bool:
        """Whether the values of a column lead to more than a few stray rows of a linked table."""
        ours = codes_of(self.sample(table)[column]) + 1  # so that 0 is for a missing key
        (theirs,) = self.database.codes(link.table, link.theirs)
        theirs = theirs[self.database.times[link.table] < self.until] + 1
        counts = np.bincount(theirs, minlength=ours.max(initial=0) + 1)
        counts[0] = 0
        their_rows = counts[np.unique(ours)].sum()
        our_rows = np.count_nonzero(counts[ours])
        return bool(our_rows > len(ours) / 1000 and their_rows > min(len(theirs) / 1000, 30))

    def settles(self, table: str, key: tuple[str, ...], column: str) -> bool:
        """Whether nearly every key has one value in a column, as a plane has one airline."""
        cells = pl.DataFrame([codes_of(self.sample(table)[name]) for name in (column, *key)])
        return cells.n_unique() < 1.1 * cells[:, 1:].n_unique()

    def source_windows(self, hops: Links, source: Links) -> tuple[int, ...]:
        if hops and hops[-1].many and not self.database.schema.tables[source[0].table].time:
            return ()  # these rows are the parts of one event, and all have its date
        far = source[-1]
        link = far if far.many and far.table in self.database.dated else source[0]
        return self.windows(link.table, link.theirs)

    @staticmethod
    def half_lives(windows: tuple[int, ...]) -> tuple[int, ...]:
        """Up to four lengths in seconds, around the shortest window."""
        if not windows:
            return ()
        shortest = _WINDOWS.index(windows[0])
        return _WINDOWS[max(shortest - 2, 0) : shortest + 2]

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
