"""The tables in memory, typed by a schema, with the time at which each row can first be seen."""

import copy
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from tfcomp.inputs.table import Table
from tfcomp.tasks.tables import columns, known_at, times
from tfcomp.tasks.tables.as_of import ALWAYS, NEVER, AsOfIndex, take
from tfcomp.tasks.tables.dates import DAY
from tfcomp.tasks.tables.known_at import TimeExpression
from tfcomp.tasks.tables.schema import MAIN, Link, Schema, TableSchema
from tfcomp.tasks.tables.times import DateOptions


def typed(raw: Table, schema: Schema, name: str, dates: str) -> pl.DataFrame:
    table, options = schema.tables[name], DateOptions(dates, schema.time_zone)
    sums = [column for column, form in table.formats.items() if form.spelling == "sum"]
    found = {}
    for column, kind in table.columns.items():
        if kind == "time" and column not in sums:
            found[column] = times.read(raw, column, table.formats.get(column), options)
        elif kind not in ("time", "ignore"):
            found[column] = columns.convert(raw, column, kind, as_stored=schema.version == 1)
    for column in sums:
        found[column] = TimeExpression.parse(column, {c: table.columns[c] for c in found}).times(
            found
        )
    return pl.DataFrame(found)


def typed_rows(raw: Table, schema: Schema, dates: str) -> pl.DataFrame:
    """Rows to learn from or to score, each of which needs a time."""
    frame, table = typed(raw, schema, MAIN, dates), schema.tables[MAIN]
    time = table.time or ""
    written = table.formats[time].parts.get("year", time) if time in table.formats else time
    raw.refuse(
        raw.column(written),
        frame[time].is_null(),
        "leaves the row without a time. Fill it in, or remove the row.",
    )
    return frame


def codes_of(values: pl.Series) -> np.ndarray:
    """Categories share their codes across tables, within one process."""
    return values.to_physical().cast(pl.Int64).fill_null(-1).to_numpy()


class Database:
    def __init__(self, schema: Schema, frames: Mapping[str, pl.DataFrame]) -> None:
        self.schema = schema
        self.frames = {
            name: _with_list_parts(frame, schema.tables[name]) for name, frame in frames.items()
        }
        self.times = {}
        for name, table in schema.tables.items():
            if table.time:
                self.times[name] = (
                    (self.frames[name][table.time] + round(table.known_after * 1e6))
                    .fill_null(NEVER)
                    .to_numpy()
                )
        self.dated = set(self.times)
        # The items of an order have no date, yet counting them would count orders from the future.
        for _ in schema.tables:
            for name in [name for name in schema.tables if name not in self.dated]:
                if parents := [
                    link
                    for link in schema.links(name)
                    if link.shared and not link.many and link.table in self.dated
                ]:
                    self.times[name] = np.max(
                        [take(self.times[p.table], self.parents(name, p), NEVER) for p in parents],
                        axis=0,
                    )
                    self.dated.add(name)
        self.times |= {
            name: np.full(len(frame), ALWAYS)
            for name, frame in self.frames.items()
            if name not in self.dated
        }

    def with_timing(self, name: str, table: TableSchema) -> "Database":
        """The same rows, with one table changed only in when its columns are known."""
        other = copy.copy(self)
        other.schema = replace(self.schema, tables=self.schema.tables | {name: table})
        return other

    def when_known(self, table: str, column: str) -> str:
        """The sum that says when a column is filled in; "" if it comes with its row."""
        late = self.schema.tables[table].known_at
        whole = column if column in self.schema.tables[table].columns else column.rpartition("[")[0]
        return "" if late.get(whole) == known_at.ALWAYS else late.get(whole, "")

    def known_times(self, table: str, when: str) -> np.ndarray:
        """A sum's value in each row of its table."""
        total = TimeExpression.parse(when, self.schema.tables[table].columns)
        lasts = round(self.schema.tables[table].period_seconds(total) * 1e6)
        return (total.times(self.frames[table]) + lasts).fill_null(NEVER).to_numpy()

    def named_times(self, table: str) -> np.ndarray:
        """From when a main row sees the row that it names."""
        ours = self.schema.tables[table]
        if not (ours.known_when_named and ours.time):
            return self.times[table]
        counted = ours.formats.get(ours.time, times.TimeFormat()).spelling == "count"
        day = 1 if counted else DAY * 10**6
        return (self.frames[table][ours.time] // day * day - 1).fill_null(NEVER).to_numpy()

    def codes(self, table: str, names: tuple[str, ...]) -> list[np.ndarray]:
        return [codes_of(self.frames[table][name]) for name in names]

    def parents(self, table: str, link: Link) -> np.ndarray:
        """For each row, the earliest row of the linked table with its key, or -1."""
        times = self.times.get(link.table, np.full(len(self.frames[link.table]), ALWAYS))
        everything = np.full(len(self.frames[table]), NEVER)
        return AsOfIndex(
            self.codes(link.table, link.theirs), times, self.codes(table, link.ours), everything
        ).earliest()


def _with_list_parts(frame: pl.DataFrame, table: TableSchema) -> pl.DataFrame:
    """A list's length and its first and last item are columns like any other."""
    for name in table.of_kind("multi_category"):
        items = frame[name].list
        parts = {
            "length": items.len().cast(pl.Float64),
            "first": items.first().cast(pl.Categorical),
            "last": items.last().cast(pl.Categorical),
        }
        named = [values.alias(f"{name}[{part}]") for part, values in parts.items()]
        frame = frame.hstack([values for values in named if values.name not in frame.columns])
    return frame
