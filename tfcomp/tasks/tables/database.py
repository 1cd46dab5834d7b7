"""The tables in memory, typed by a schema, with the time at which each row can first be seen."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from tfcomp.inputs.table import Table
from tfcomp.tasks.tables import columns
from tfcomp.tasks.tables.past import ALWAYS, NEVER, Past, pick
from tfcomp.tasks.tables.schema import MAIN, Link, Schema, TableSchema


def typed(raw: Table, table: TableSchema, dates: str) -> pl.DataFrame:
    used = {name: kind for name, kind in table.columns.items() if kind != "ignore"}
    return pl.DataFrame({name: columns.convert(raw, name, kind, dates) for name, kind in used.items()})


def typed_rows(raw: Table, schema: Schema, dates: str) -> pl.DataFrame:
    """Rows to learn from or to score, each of which needs a time."""
    frame, time = typed(raw, schema.tables[MAIN], dates), schema.tables[MAIN].time or ""
    raw.refuse(raw.column(time), frame[time].is_null(), "leaves the row without a time. Fill it in, or remove the row.")
    return frame


def codes_of(values: pl.Series) -> np.ndarray:
    """Categories share their codes across tables, within one process."""
    return values.to_physical().cast(pl.Int64).fill_null(-1).to_numpy()


class Database:
    def __init__(self, schema: Schema, frames: Mapping[str, pl.DataFrame]) -> None:
        self.schema = schema
        self.frames = {name: _with_list_parts(frame, schema.tables[name]) for name, frame in frames.items()}
        self.times = {}
        for name, table in schema.tables.items():
            if table.time:
                self.times[name] = (
                    (self.frames[name][table.time] + round(table.known_after * 1e6)).fill_null(NEVER).to_numpy()
                )
        self.dated = set(self.times)
        # The items of an order have no date, yet counting them would count orders from the future.
        for _ in schema.tables:
            for name in [name for name in schema.tables if name not in self.dated]:
                if parents := [
                    link for link in schema.links(name) if link.shared and not link.many and link.table in self.dated
                ]:
                    self.times[name] = np.max(
                        [pick(self.times[p.table], self.parents(name, p), NEVER) for p in parents], axis=0
                    )
                    self.dated.add(name)
        self.times |= {
            name: np.full(len(frame), ALWAYS) for name, frame in self.frames.items() if name not in self.dated
        }

    def codes(self, table: str, names: tuple[str, ...]) -> list[np.ndarray]:
        return [codes_of(self.frames[table][name]) for name in names]

    def parents(self, table: str, link: Link) -> np.ndarray:
        """For each row, the earliest row of the linked table with its key, or -1."""
        times = self.times.get(link.table, np.full(len(self.frames[link.table]), ALWAYS))
        everything = np.full(len(self.frames[table]), NEVER)
        return Past(self.codes(link.table, link.theirs), times, self.codes(table, link.ours), everything).earliest()


def _with_list_parts(frame: pl.DataFrame, table: TableSchema) -> pl.DataFrame:
    """A list's length and its first and last item are columns like any other."""
    for name in table.of_kind("multi_category"):
        items = frame[name].list
        parts = {
            "length": items.len().cast(pl.Float64),
            "first": items.first().cast(pl.Categorical),
            "last": items.last().cast(pl.Categorical),
        }
        frame = frame.with_columns(values.alias(f"{name}[{part}]") for part, values in parts.items())
    return frame
