"""Computing the values of features for some of the main rows."""

import math
import time
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial, reduce
from itertools import chain, groupby

import numpy as np
import polars as pl

from tfcomp.core.machine import CORES
from tfcomp.tasks.tables import texts
from tfcomp.tasks.tables.aggregates import Aggregate, target_effect
from tfcomp.tasks.tables.as_of import ALWAYS, NEVER, AsOfIndex, take
from tfcomp.tasks.tables.cells import meets, numbers, position_in_list
from tfcomp.tasks.tables.database import Database, Labels, codes_of
from tfcomp.tasks.tables.features import AGGREGATES, ARITHMETIC, CALENDAR, Condition, Feature, Links
from tfcomp.tasks.tables.schema import MAIN, Link, last_table

_LARGEST = float(np.finfo(np.float32).max)
_OPERATORS = {"minus": np.subtract, "over": np.divide, "times": np.multiply}
_CACHED_ROWS = 4_000_000  # in all indexes together
# Threads would wait for Python's lock on shorter tables, and take much memory on longer ones.
_ROWS_FOR_THREADS = range(50_000, 2_000_000)
type _Timing = frozenset[tuple[str, str]]  # tables, each with a time at which a column is filled in


def in_cheap_order(features: Sequence[Feature]) -> list[Feature]:
    """Bring together the features that share an index or running totals, and keep the order.

    This is also the order of a model's inputs, so it must not change for stored features.
    """
    first: dict[Hashable, int] = {}
    for number, feature in enumerate(features):
        first.setdefault(feature.group, number)
        first.setdefault(_totals_of(feature), number)
    return sorted(features, key=lambda feature: (first[feature.group], first[_totals_of(feature)]))


def _totals_of(feature: Feature) -> Hashable:
    return feature.group, feature.values


class Builder:
    """Computes features for `rows`, by default all. Every main row counts as their history."""

    def __init__(self, database: Database, labels: Labels, rows: np.ndarray | None = None) -> None:
        every_row = np.arange(len(labels.values))
        self.database = database
        self.labels = labels
        self.rows = every_row if rows is None else rows
        self.history = self if np.array_equal(self.rows, every_row) else Builder(database, labels)
        self.times = database.times[MAIN][self.rows]
        longest = max(map(len, database.frames.values()))
        is_large = longest > 500_000
        self._threads = min(CORES, 4) if longest in _ROWS_FOR_THREADS else 1
        self._texts = lru_cache(2)(self._read_texts)
        self._index = lru_cache(min(max(_CACHED_ROWS // longest, 2), 64))(self._make_index)
        self._history_index = lru_cache(2 if is_large else 64)(self._make_history_index)
        self._reached_rows = lru_cache(8 if is_large else 64)(self._follow)
        self._now = lru_cache(8)(self._find_now)
        self._values = lru_cache(4 if is_large else 256)(self._compute)

    def build(self, feature: Feature) -> np.ndarray:
        """Float32 values, with NaN where there is none."""
        with np.errstate(all="ignore"):
            values = self._compute(feature)
        return np.where(np.abs(values) <= _LARGEST, values, np.nan).astype(np.float32)

    def each(
        self, features: Sequence[Feature], deadline: float, at_least: int = 1
    ) -> Iterator[tuple[Feature, np.ndarray]]:
        """The features that there is time for, with their values, in the cheap order."""

        def build_in_time(run: list[tuple[int, Feature]]) -> list[tuple[Feature, np.ndarray]]:
            return [
                (feature, self.build(feature))
                for number, feature in run
                if number < at_least or time.perf_counter() < deadline
            ]

        # A thread takes all the features that share running totals.
        numbered = enumerate(in_cheap_order(features))
        runs = [list(run) for _, run in groupby(numbered, lambda one: _totals_of(one[1]))]
        if self._threads == 1:
            yield from chain.from_iterable(build_in_time([one]) for run in runs for one in run)
        else:
            with ThreadPoolExecutor(self._threads) as pool:
                yield from chain.from_iterable(pool.map(build_in_time, runs))
        self._clear_caches()

    def matrix(
        self, features: Sequence[Feature], seconds: float = math.inf
    ) -> tuple[list[Feature], np.ndarray]:
        """The features that there was time for, at least one, and their `(rows, features)`."""
        matrix = np.empty((len(self.rows), len(features)), np.float32, order="F")
        built: list[Feature] = []
        for feature, values in self.each(features, time.perf_counter() + seconds):
            matrix[:, len(built)] = values
            built.append(feature)
        return built, matrix[:, : len(built)]

    def _clear_caches(self) -> None:
        for builder in (self, self.history):
            builder._index.cache_clear()
            builder._history_index.cache_clear()
            builder._reached_rows.cache_clear()
            builder._values.cache_clear()
            builder._texts.cache_clear()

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
        if op == "staleness":
            return (self.times - self._now(last_table(feature.source))) / 1e6
        if op == "position":
            item, items = feature.inputs
            return position_in_list(self._cells(item), self._cells(items))
        if feature.text:
            return self._measure(feature)
        cells = self._cells(feature)
        if op == "age":
            ages = (self.times - cells.cast(pl.Float64).to_numpy()) / 1e6
            return np.where(ages >= 0, ages, np.nan)  # a date still to come would tell the future
        if op == "category":
            codes = range(len(feature.vocabulary))
            encoded = cells.cast(pl.String).replace_strict(
                feature.vocabulary, codes, default=None, return_dtype=pl.Float64
            )
            return encoded.to_numpy()
        return numbers(cells, feature.equals)

    def _read_texts(self, column: Feature) -> texts.Texts:
        if column.source:
            return texts.Texts(self.database.frames[last_table(column.source)][column.column])
        return texts.Texts(self._cells(column))

    def _measure(self, feature: Feature) -> np.ndarray:
        column = Feature("value", feature.hops, feature.source, feature.column)
        return self._texts(column).measure(feature.text, feature.equals)

    def _find_now(self, table: str) -> np.ndarray:
        """The time from which each row looks back at a table, or for MAIN at the labels."""
        database = self.database
        times = self.times
        if table in database.lags:
            times = times - database.lags[table][self.rows]
        if not database.schema.tables[table].stale:
            return times
        # Windows that counted from the row's own time would be empty.
        theirs = database.times[table]
        latest = take(theirs, AsOfIndex((), theirs, (), times).latest(), ALWAYS)
        return np.where(latest > ALWAYS, latest + 1, times)

    def _follow(self, hops: Links) -> np.ndarray:
        """The row that the hops lead to in their last table, or -1."""
        if not hops:
            return self.rows
        last = hops[-1]
        if len(hops) == 1 and not last.many:
            codes = self.database.codes(last.table, last.theirs)
            times = self.database.times_when_named(last.table)
            return AsOfIndex(codes, times, self._key((), last.ours), self._now(last.table)).latest()
        index, _ = self._index(hops[:-1], (last,), (), frozenset())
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
            hidden |= known >= self._now(table) if feature.hops else known > self.times
        visible_rows = pl.Series(rows).set(pl.Series(hidden), None)
        return self.database.frames[table][feature.column].gather(visible_rows)

    def _codes(self, feature: Feature) -> np.ndarray:
        """A category or a time bin as codes, with -1 where there is none."""
        if feature.op == "bin":
            width = feature.window * 10**6
            return self.times // width - self.history.times.min() // width
        return codes_of(self._cells(feature))

    def _make_index(
        self, hops: Links, source: Links, where: tuple[Condition, ...], timing: _Timing
    ) -> tuple[AsOfIndex, np.ndarray]:
        """The rows to aggregate, and the row of the last table that has each one's values.

        A row counts from the time when all the columns that are read of it have been filled in.
        """
        database = self.database
        if where:
            index, rows = self._index(hops, source, (), timing)
            frame = database.frames[Feature("count", hops, source).row_table]
            is_kept = np.all([meets(frame, one)[index.rows] for one in where], axis=0)
            return index.restricted(is_kept), rows[is_kept]
        near = source[0]
        far = source[-1]

        def times_of(table: str) -> np.ndarray:
            later = [database.known_times(name, when) for name, when in timing if name == table]
            return reduce(np.maximum, later, database.times[table])

        codes = database.codes(near.table, near.theirs)
        table = far.table
        times = times_of(table)
        parents = None
        if len(source) > 1 and far.many:
            # As with a user's orders' items: each item takes the key of its order.
            back = Link(near.table, far.theirs, far.ours, many=False, shared=True)
            orders = database.parents(far.table, back)
            codes = [take(column, orders, -1) for column in codes]
            times = np.maximum(times, take(database.times[near.table], orders, NEVER))
        elif len(source) > 1:
            # As with an order's items' products: each item takes the values of its product.
            table = near.table
            parents = database.parents(near.table, far)
            times = np.maximum(times_of(table), take(times, parents, NEVER))
        now = self._now(table)
        times = np.where(times < now.max(initial=ALWAYS), times, NEVER)  # no row sees the others
        index = AsOfIndex(codes, times, self._key(hops, near.ours), now)
        return index, index.rows if parents is None else parents[index.rows]

    def _make_history_index(self, keys: tuple[Feature, ...], of_labels: bool) -> AsOfIndex:
        """The earlier main rows that have the same keys."""
        codes = [self.history._codes(key) for key in keys]
        ours = [self._codes(key) for key in keys]
        if of_labels:
            return AsOfIndex(codes, self.labels.known, ours, self._now(MAIN))
        return AsOfIndex(codes, self.history.times, ours, self.times)

    def _timing(self, feature: Feature) -> _Timing:
        others = [feature.factor, feature.divisor, *(one.column for one in feature.where)]
        read = [(feature.row_table, column) for column in others if column]
        if feature.op != "pending":  # which counts the rows that are there without that value
            read.append((last_table(feature.source), feature.column))
        timing = [(table, self.database.when_known(table, column)) for table, column in read]
        return frozenset((table, when) for table, when in timing if when)

    def _aggregate(self, feature: Feature) -> np.ndarray:
        if feature.source:
            timing = self._timing(feature)
            index, rows = self._index(feature.hops, feature.source, feature.where, timing)
            read = partial(self._read_source, feature, rows, index.rows)
            return Aggregate(feature, index, read, self.database.day).compute()
        if feature.op == "target":
            return self._target_encoding(feature)
        index = self._history_index(feature.keys, False)
        of_history = self.history._codes if feature.op == "distinct" else self.history._values
        return Aggregate(
            feature, index, lambda: of_history(feature.inputs[0])[index.rows], self.database.day
        ).compute()

    def _read_source(self, feature: Feature, rows: np.ndarray, own_rows: np.ndarray) -> np.ndarray:
        """`rows` are in the last table, and `own_rows` in the one whose rows are aggregated."""
        database = self.database
        table = last_table(feature.source)
        if feature.op == "pending":
            return database.known_times(table, database.when_known(table, feature.column))[rows]
        cells = database.frames[table][feature.column]
        if feature.op == "distinct":
            return codes_of(cells)[rows]
        values = (self._measure(feature) if feature.text else numbers(cells, feature.equals))[rows]
        if other := feature.factor or feature.divisor:
            others = database.frames[feature.row_table][other].to_numpy()[own_rows]
            values = values * others if feature.factor else values / others
            values[np.isinf(values)] = np.nan
        return values

    def _target_encoding(self, feature: Feature) -> np.ndarray:
        labels = self.labels.values
        if feature.equals is not None:
            labels = (labels == int(feature.equals)).astype(float)

        def count_and_sum(index: AsOfIndex, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            aggregate = Aggregate(feature, index, lambda: labels[rows], self.database.day)
            return aggregate.count_and_sum()

        if not feature.keys or feature.keys[0].op != "words":
            index = self._history_index(feature.keys, True)
            count, total = count_and_sum(index, index.rows)
            if not feature.keys:
                return total / count
            return target_effect(total, count, self._overall_target(feature))
        # Each word is a key of its own, and a text has the sum of its words' effects.
        their_rows, theirs = self.history._words(feature.keys[0])
        our_rows, ours = self._words(feature.keys[0])
        known = self.labels.known[their_rows]
        index = AsOfIndex([codes_of(theirs)], known, [codes_of(ours)], self._now(MAIN)[our_rows])
        count, total = count_and_sum(index, their_rows[index.rows])
        effects = target_effect(total, count, self._overall_target(feature)[our_rows])
        return np.bincount(our_rows, effects, len(self.rows))

    def _overall_target(self, feature: Feature) -> np.ndarray:
        return self._values(Feature("target", equals=feature.equals))

    def _words(self, feature: Feature) -> tuple[np.ndarray, pl.Series]:
        """Every word of the rows' texts, with the position of its row."""
        pairs = texts.words(self._cells(feature)).to_frame("word").with_row_index()
        pairs = pairs.explode("word").drop_nulls()
        return pairs["index"].to_numpy(), pairs["word"].cast(pl.Categorical)
