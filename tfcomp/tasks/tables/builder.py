"""Computing the values of features for some of the main rows."""

import math
import time
from collections.abc import Hashable, Sequence
from functools import lru_cache

import numpy as np
import polars as pl

from tfcomp.tasks.tables.as_of import NEVER, AsOfIndex, take
from tfcomp.tasks.tables.database import Database, Labels, codes_of
from tfcomp.tasks.tables.features import AGGREGATES, ARITHMETIC, CALENDAR, Feature, Links
from tfcomp.tasks.tables.schema import MAIN, Link, last_table

_PRIOR_ROWS = 20  # a key's mean target is shrunk towards the overall mean, as if by this many rows
_LARGEST = float(np.finfo(np.float32).max)
_OPERATORS = {"minus": np.subtract, "over": np.divide, "times": np.multiply}


def in_cheap_order(features: Sequence[Feature]) -> list[Feature]:
    """Bring together the features that share an index or running totals, and keep the order."""

    def values_of(feature: Feature) -> Hashable:
        return feature.group, feature.column, feature.inputs, feature.equals

    first: dict[Hashable, int] = {}
    for number, feature in enumerate(features):
        first.setdefault(feature.group, number)
        first.setdefault(values_of(feature), number)
    return sorted(features, key=lambda feature: (first[feature.group], first[values_of(feature)]))


class Builder:
    """Computes features for `rows`, by default all. Every main row counts as their history."""

    def __init__(self, database: Database, labels: Labels, rows: np.ndarray | None = None) -> None:
        every_row = np.arange(len(labels.values))
        self.database = database
        self.labels = labels
        self.rows = every_row if rows is None else rows
        self.history = self if np.array_equal(self.rows, every_row) else Builder(database, labels)
        self.times = database.times[MAIN][self.rows]
        is_large = max(map(len, database.frames.values())) > 500_000
        self._index = lru_cache(2 if is_large else 64)(self._make_index)
        self._reached_rows = lru_cache(8 if is_large else 64)(self._follow)
        self._values = lru_cache(4 if is_large else 256)(self._compute)

    def build(self, feature: Feature) -> np.ndarray:
        """Float32 values, with NaN where there is none."""
        with np.errstate(all="ignore"):
            values = self._compute(feature)
        return np.where(np.abs(values) <= _LARGEST, values, np.nan).astype(np.float32)

    def matrix(
        self, features: Sequence[Feature], seconds: float = math.inf
    ) -> tuple[list[Feature], np.ndarray]:
        """The features that there was time for, at least one, and their `(rows, features)`."""
        deadline = time.perf_counter() + seconds
        matrix = np.empty((len(self.rows), len(features)), np.float32, order="F")
        built: list[Feature] = []
        for feature in in_cheap_order(features):
            if built and time.perf_counter() > deadline:
                break
            matrix[:, len(built)] = self.build(feature)
            built.append(feature)
        self.clear_caches()
        return built, matrix[:, : len(built)]

    def clear_caches(self) -> None:
        for builder in (self, self.history):
            builder._index.cache_clear()
            builder._reached_rows.cache_clear()
            builder._values.cache_clear()

    def _compute(self, feature: Feature) -> np.ndarray:
        op = feature.op
        if op in AGGREGATES:
            return self._aggregate(feature)
        if op in ARITHMETIC:
            left, right = feature.inputs
            return _OPERATORS[op](self._values(left), self._values(right))
        if op in CALENDAR:
            datetimes = pl.Series(self.times).cast(pl.Datetime("us"))
            return getattr(datetimes.dt, op)().to_numpy().astype(float)
        if op == "position":
            item, items = feature.inputs
            return _position_in_list(self._cells(item), self._cells(items))
        cells = self._cells(feature)
        if op == "age":
            ages = (self.times - cells.cast(pl.Float64).to_numpy()) / 1e6
            return np.where(ages >= 0, ages, np.nan)  # a date still to come would tell the future
        if op == "category":
            numbers = range(len(feature.vocabulary))
            encoded = cells.cast(pl.String).replace_strict(
                feature.vocabulary, numbers, default=None, return_dtype=pl.Float64
            )
            return encoded.to_numpy()
        return _numbers(cells, feature.equals)

    def _follow(self, hops: Links) -> np.ndarray:
        """The row that the hops lead to in their last table, or -1."""
        if not hops:
            return self.rows
        last = hops[-1]
        if len(hops) == 1 and not last.many:
            codes = self.database.codes(last.table, last.theirs)
            times = self.database.times_when_named(last.table)
            return AsOfIndex(codes, times, self._key((), last.ours), self.times).latest()
        index, _ = self._index(hops[:-1], (last,), (), False, "")
        return index.latest()

    def _key(self, hops: Links, columns: tuple[str, ...]) -> list[np.ndarray]:
        """The codes in some columns of the row that the hops lead to."""
        if hops and hops[-1].theirs == columns:
            # The key is known even if the table in between has no row for it.
            return self._key(hops[:-1], hops[-1].ours)
        codes = self.database.codes(last_table(hops), columns)
        return [take(column, self._reached_rows(hops), -1) for column in codes]

    def _cells(self, feature: Feature) -> pl.Series:
        """A column of the row that the hops lead to, with null for values not yet known."""
        rows = self._reached_rows(feature.hops)
        table = last_table(feature.hops)
        hidden = rows < 0
        if when := self.database.when_known(table, feature.column):
            known = take(self.database.known_times(table, when), rows, NEVER)
            hidden |= known >= self.times if feature.hops else known > self.times
        visible_rows = pl.Series(rows).set(pl.Series(hidden), None)
        return self.database.frames[table][feature.column].gather(visible_rows)

    def _codes(self, feature: Feature) -> np.ndarray:
        """A category or a time bin as codes, with -1 where there is none."""
        if feature.op == "bin":
            width = feature.window * 10**6
            return self.times // width - self.history.times.min() // width
        return codes_of(self._cells(feature))

    def _make_index(
        self, hops: Links, source: Links, keys: tuple[Feature, ...], of_labels: bool, when: str
    ) -> tuple[AsOfIndex, np.ndarray]:
        """The rows to aggregate, and the row of the last table that has each one's values.

        For a column that is filled in later, a row counts from the time `when`.
        """
        if not source:
            times = self.labels.known if of_labels else self.history.times
            codes = [self.history._codes(key) for key in keys]
            index = AsOfIndex(codes, times, [self._codes(key) for key in keys], self.times)
            return index, index.rows

        database = self.database
        near = source[0]
        far = source[-1]
        codes = database.codes(near.table, near.theirs)
        far_times = database.times[far.table]
        if when:
            far_times = np.maximum(far_times, database.known_times(far.table, when))
        query_keys = self._key(hops, near.ours)
        if len(source) == 1:
            index = AsOfIndex(codes, far_times, query_keys, self.times)
            return index, index.rows
        near_times = database.times[near.table]
        if far.many:  # as with a user's orders' items: each item takes the key of its order
            back = Link(near.table, far.theirs, far.ours, many=False, shared=True)
            parents = database.parents(far.table, back)
            codes = [take(column, parents, -1) for column in codes]
            times = np.maximum(far_times, take(near_times, parents, NEVER))
            index = AsOfIndex(codes, times, query_keys, self.times)
            return index, index.rows
        # As with an order's items' products: each item takes the values of its product.
        parents = database.parents(near.table, far)
        times = np.maximum(near_times, take(far_times, parents, NEVER))
        index = AsOfIndex(codes, times, query_keys, self.times)
        return index, parents[index.rows]

    def _aggregate(self, feature: Feature) -> np.ndarray:
        op = feature.op
        when = ""
        if feature.source:
            when = self.database.when_known(last_table(feature.source), feature.column)
        index, rows = self._index(*feature.group, when)
        start, end = index.span(feature.window, feature.last, feature.future)
        if op == "count":
            return (end - start).astype(float)
        if op in ("since_last", "since_first"):
            position = end - 1 if op == "since_last" else start
            then = take(index.times, np.where(end > start, position, -1), np.nan)
            return (self.times - then) / 1e6
        if op == "until_next":
            position = index.before(self.times + 1)
            _, end = index.span(future=True)
            then = take(index.times, np.where(position < end, position, -1), np.nan)
            return (then - self.times) / 1e6
        return self._statistic(feature, index, rows)

    def _statistic(self, feature: Feature, index: AsOfIndex, rows: np.ndarray) -> np.ndarray:
        """An aggregate of values. They are read only if their running totals are not cached."""
        op = feature.op
        start, end = index.span(feature.window, feature.last, feature.future)
        name = (feature.column, feature.inputs, feature.equals)

        def values() -> np.ndarray:
            return index.cached((name, "values"), lambda: self._source_values(feature, rows))

        def is_new() -> np.ndarray:
            return index.is_new(self._source_codes(feature)[rows])

        def addends() -> np.ndarray:
            return np.nan_to_num(values()) if feature.equals is None else values() == 1

        if op == "distinct":
            return index.total((name, op), is_new, start, end).astype(float)
        if op in ("min", "max"):
            neutral = np.inf if op == "min" else -np.inf
            function = pl.Expr.cum_min if op == "min" else pl.Expr.cum_max
            extremes = index.running(np.where(np.isnan(values()), neutral, values()), function)
            return take(extremes, np.where(end > start, end - 1, -1), np.nan)
        count = index.total((name, "count"), lambda: ~np.isnan(values()), start, end)
        if op == "missing":
            return 1 - count / (end - start)
        total = index.total((name, "sum"), addends, start, end)
        if op == "sum":
            return total.astype(float)
        if op == "spread":
            squares = index.total((name, op), lambda: np.nan_to_num(values()) ** 2, start, end)
            return np.sqrt(np.maximum(squares / count - (total / count) ** 2, 0))
        if op == "target" and feature.keys:
            # The overall mean is subtracted, so that the feature cannot stand in for the time.
            overall = self._values(Feature("target", equals=feature.equals))
            return (total - count * overall) / (count + _PRIOR_ROWS)
        return total / count

    def _source_values(self, feature: Feature, rows: np.ndarray) -> np.ndarray:
        if feature.op == "target":
            labels = self.labels.values[rows]
            if feature.equals is None:
                return labels
            return (labels == int(feature.equals)).astype(float)
        if feature.source:
            return _numbers(self._source_cells(feature), feature.equals)[rows]
        return self.history._values(feature.inputs[0])[rows]

    def _source_codes(self, feature: Feature) -> np.ndarray:
        if feature.source:
            return codes_of(self._source_cells(feature))
        return self.history._codes(feature.inputs[0])

    def _source_cells(self, feature: Feature) -> pl.Series:
        return self.database.frames[last_table(feature.source)][feature.column]


def _numbers(cells: pl.Series, equals: str | None) -> np.ndarray:
    if equals is not None:
        cells = cells.list.contains(equals) if cells.dtype == pl.List else cells == equals
    return cells.cast(pl.Float64).to_numpy()


def _position_in_list(item: pl.Series, items: pl.Series) -> np.ndarray:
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
