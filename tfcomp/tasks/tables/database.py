"""The tables in memory, converted by a schema, with the time at which each row becomes visible."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from tfcomp.inputs.table import Table
from tfcomp.tasks.tables import columns, known_at, times
from tfcomp.tasks.tables.as_of import ALWAYS, NEVER, AsOfIndex, take
from tfcomp.tasks.tables.dates import DAY
from tfcomp.tasks.tables.known_at import TimeExpression
from tfcomp.tasks.tables.schema import MAIN, Link, Schema, TableSchema
from tfcomp.tasks.tables.times import DateOptions


@dataclass(frozen=True)
class Labels:
    """For each main row, its label as a number and the time from which features may use it."""

    values: np.ndarray
    known: np.ndarray


def typed(raw: Table, schema: Schema, name: str, dates: str) -> pl.DataFrame:
    """A table's columns in the kinds that the schema gives them. Times are Int64 microseconds."""
    table = schema.tables[name]
    options = DateOptions(dates, schema.time_zone)
    computed = [column for column, form in table.formats.items() if form.spelling == "sum"]
    found = {}
    for column, kind in table.columns.items():
        if kind == "time" and column not in computed:
            found[column] = times.read(raw, column, table.formats.get(column), options)
        elif kind not in ("time", "ignore"):
            found[column] = columns.convert(raw, column, kind, as_stored=schema.version == 1)
    for expression in computed:
        kinds = {column: table.columns[column] for column in found}
        found[expression] = TimeExpression.parse(expression, kinds).times(found)
    return pl.DataFrame(found)


def typed_rows(raw: Table, schema: Schema, dates: str) -> pl.DataFrame:
    """Rows to train on or to predict, each of which needs a time."""
    frame = typed(raw, schema, MAIN, dates)
    time = schema.time_column
    in_file = schema.tables[MAIN].format_of(time).parts.get("year", time)
    problem = (
        "leaves the row without a time. Fill it in, remove the row or, if the order of the rows "
        "does not matter, train with --time_column=none."
    )
    raw.refuse(raw.column(in_file), frame[time].is_null(), problem)
    return frame


def codes_of(values: pl.Series) -> np.ndarray:
    """A category's codes, with -1 for null. Within one process, all tables share their codes."""
    return values.to_physical().cast(pl.Int64).fill_null(-1).to_numpy()


class Database:
    def __init__(self, schema: Schema, frames: Mapping[str, pl.DataFrame]) -> None:
        self.schema = schema
        self.frames = {
            name: _with_list_parts(frame, schema.tables[name]) for name, frame in frames.items()
        }
        self.times: dict[str, np.ndarray] = {}  # from when each row of a table is visible
        self.dated: set[str] = set()
        # For stale tables: how long before each main row the table seems to end. Under MAIN, that
        # is for the labels.
        self.lags: dict[str, np.ndarray] = {}
        for name, table in schema.tables.items():
            frame = self.frames[name]
            if table.time:
                visible = frame[table.time] + round(table.known_after * 1e6)
                self.times[name] = visible.fill_null(NEVER).to_numpy()
                self.dated.add(name)
            else:
                self.times[name] = np.full(len(frame), ALWAYS)
        for _ in schema.tables:  # a date can be handed down through several tables
            for name in schema.tables:
                if name not in self.dated:
                    self._inherit_dates(name)

    def _inherit_dates(self, name: str) -> None:
        """An order's items have no date, but counting them all would count future orders."""
        inherited = [
            take(self.times[link.table], self.parents(name, link), NEVER)
            for link in self.schema.links(name)
            if link.shared and not link.many and link.table in self.dated
        ]
        if inherited:
            self.times[name] = np.max(inherited, axis=0)
            self.dated.add(name)

    def with_timing(self, name: str, table: TableSchema) -> Database:
        """The same rows, with one table changed only in when its columns are known."""
        other = copy.copy(self)
        other.schema = replace(self.schema, tables=self.schema.tables | {name: table})
        return other

    def with_lags(self, lags: dict[str, np.ndarray]) -> Database:
        """The same rows, with these tables stale."""
        other = copy.copy(self)
        for name in lags.keys() - {MAIN}:
            other = other.with_timing(name, replace(self.schema.tables[name], stale=True))
        other.lags = lags
        return other

    @property
    def day(self) -> int:
        """In microseconds. Where times are plain numbers, each step counts as a day."""
        return 10**6 * (1 if self.schema.counts_time else DAY)

    def when_known(self, name: str, column: str) -> str:
        """The expression for when a column is filled in; "" if it is known with its row."""
        table = self.schema.tables[name]
        when = table.known_at.get(table.whole_column(column), "")
        return "" if when == known_at.ALWAYS else when

    def known_times(self, name: str, when: str) -> np.ndarray:
        """The value of a time expression in each row of a table."""
        table = self.schema.tables[name]
        expression = TimeExpression.parse(when, table.columns)
        period = round(table.period_seconds(expression) * 1e6)
        return (expression.times(self.frames[name]) + period).fill_null(NEVER).to_numpy()

    def times_when_named(self, name: str) -> np.ndarray:
        """From when each row is visible to a main row that has its key."""
        table = self.schema.tables[name]
        if not (table.known_when_named and table.time):
            return self.times[name]
        step = 1 if table.format_of(table.time).spelling == "count" else DAY * 10**6
        start_of_day = self.frames[name][table.time] // step * step
        return (start_of_day - 1).fill_null(NEVER).to_numpy()

    def codes(self, table: str, names: tuple[str, ...]) -> list[np.ndarray]:
        return [codes_of(self.frames[table][name]) for name in names]

    def parents(self, table: str, link: Link) -> np.ndarray:
        """For each row, the earliest row of the linked table that has its key, or -1."""
        theirs = self.codes(link.table, link.theirs)
        ours = self.codes(table, link.ours)
        end_of_time = np.full(len(self.frames[table]), NEVER)
        return AsOfIndex(theirs, self.times[link.table], ours, end_of_time).earliest()


def _with_list_parts(frame: pl.DataFrame, table: TableSchema) -> pl.DataFrame:
    """A list's length and its first and last items become columns like any other."""
    for name in table.of_kind("multi_category"):
        items = frame[name].list
        parts = [
            items.len().cast(pl.Float64).alias(f"{name}[length]"),
            items.first().cast(pl.Categorical).alias(f"{name}[first]"),
            items.last().cast(pl.Categorical).alias(f"{name}[last]"),
        ]
        frame = frame.hstack([part for part in parts if part.name not in frame.columns])
    return frame
