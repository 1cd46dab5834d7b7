"""Computing features for some of the main rows."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import polars as pl

from tfcomp.tasks.tables.as_of import NEVER, AsOfIndex, take
from tfcomp.tasks.tables.database import Database, codes_of
from tfcomp.tasks.tables.features import AGGREGATES, ARITHMETIC, CALENDAR, Feature
from tfcomp.tasks.tables.schema import MAIN, Link

_PRIOR_ROWS = 20  # a key's mean target is pulled towards everyone's, as by this many rows
_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Labels:
    """For each main row: its target as a number, and from when features may use it."""

    values: np.ndarray
    known: np.ndarray


def in_cheap_order(features: Sequence[Feature]) -> list[Feature]:
    """Those that share sorted rows and running totals follow each other. Otherwise the order stays."""
    first: dict[object, int] = {}
    for number, feature in enumerate(features):
        first.setdefault(feature.group, number)
        first.setdefault((feature.group, feature.column, feature.inputs, feature.equals), number)
    return sorted(
        features, key=lambda f: (first[f.group], first[f.group, f.column, f.inputs, f.equals])
    )


class Builder:
    """`rows` are the main rows that features are wanted for. All main rows are their history."""

    def __init__(self, database: Database, labels: Labels, rows: np.ndarray | None = None) -> None:
        self.database, self.labels = database, labels
        self.rows = np.arange(len(labels.values)) if rows is None else rows
        self.whole = (
            self
            if np.array_equal(self.rows, np.arange(len(labels.values)))
            else Builder(database, labels)
        )
        self.times = database.times[MAIN][self.rows]
        large = max(map(len, database.frames.values())) > 500_000
        self._past = lru_cache(2 if large else 64)(self._make_past)
        self._reach = lru_cache(8 if large else 64)(self._follow)
        self._values = lru_cache(4 if large else 256)(self._compute)

    def build(self, feature: Feature) -> np.ndarray:
        """Float32 values, with NaN for none."""
        with np.errstate(all="ignore"):
            values = self._compute(feature)
        return np.where(np.abs(values) <= _LARGEST, values, np.nan).astype(np.float32)

    def matrix(
        self, features: Sequence[Feature], seconds: float = math.inf
    ) -> tuple[list[Feature], np.ndarray]:
        """The features that were built while `go_on()`, at least one, and their values `(rows, features)`."""
        deadline = time.perf_counter() + seconds
        matrix, built = (
            np.empty((len(self.rows), len(features)), np.float32, order="F"),
            list[Feature](),
        )
        for number, feature in enumerate(in_cheap_order(features)):
            if built and time.perf_counter() > deadline:
                break
            matrix[:, number] = self.build(feature)
            built.append(feature)
        self.clear_caches()
        return built, matrix[:, : len(built)]

    def clear_caches(self) -> None:
        for builder in (self, self.whole):
            for cache in (builder._past, builder._reach, builder._values):
                cache.cache_clear()

    def _follow(self, hops: tuple[Link, ...]) -> np.ndarray:
        """The row that the hops lead to in the last one's table, or -1."""
        if len(hops) == 1 and not hops[0].many:
            table, database = hops[0].table, self.database
            codes = database.codes(table, hops[0].theirs)
            return AsOfIndex(
                codes, database.named_times(table), self._key((), hops[0].ours), self.times
            ).latest()
        return self._past(hops[:-1], hops[-1:], (), False, "")[0].latest() if hops else self.rows

    def _key(self, hops: tuple[Link, ...], columns: tuple[str, ...]) -> list[np.ndarray]:
        if (
            hops and hops[-1].theirs == columns
        ):  # the key holds whether or not the table between has a row for it
            return self._key(hops[:-1], hops[-1].ours)
        return [
            take(codes, self._reach(hops), -1)
            for codes in self.database.codes(hops[-1].table if hops else MAIN, columns)
        ]

    def _cells(self, feature: Feature) -> pl.Series:
        rows, table = (
            pl.Series(self._reach(feature.hops)),
            feature.hops[-1].table if feature.hops else MAIN,
        )
        hidden = rows < 0
        if when := self.database.when_known(table, feature.column):
            known = take(self.database.known_times(table, when), rows.to_numpy(), NEVER)
            hidden |= pl.Series(known >= self.times if feature.hops else known > self.times)
        return self.database.frames[table][feature.column].gather(rows.set(hidden, None))

    def codes(self, feature: Feature) -> np.ndarray:
        """A category or time bin as codes, with -1 for none."""
        if feature.op == "bin":
            bins = self.times // (feature.window * 10**6)
            return bins - self.whole.times.min() // (feature.window * 10**6)
        return codes_of(self._cells(feature))

    def _make_past(
        self,
        hops: tuple[Link, ...],
        source: tuple[Link, ...],
        keys: tuple[Feature, ...],
        of_labels: bool,
        when: str,
    ) -> tuple[AsOfIndex, np.ndarray]:
        """The rows to aggregate, and where each one's values are in the last table.

        For a column that is filled in later, a row counts from `when` that is.
        """
        database = self.database
        if not source:
            times = self.labels.known if of_labels else self.whole.times
            past = AsOfIndex(
                [self.whole.codes(key) for key in keys],
                times,
                [self.codes(key) for key in keys],
                self.times,
            )
            return past, past.rows
        near, far = source[0], source[-1]
        codes, times, places = (
            database.codes(near.table, near.theirs),
            database.times[near.table],
            None,
        )
        far_times = database.times[far.table]
        if when:
            far_times = np.maximum(far_times, database.known_times(far.table, when))
        if not source[1:]:
            times = far_times
        elif far.many:  # grandchildren take the key of their parent
            parents = database.parents(
                far.table, Link(near.table, far.theirs, far.ours, False, True)
            )
            codes, times = (
                [take(part, parents, -1) for part in codes],
                np.maximum(far_times, take(times, parents, NEVER)),
            )
        else:  # children take the values of their other parent
            places = database.parents(near.table, far)
            times = np.maximum(times, take(far_times, places, NEVER))
        past = AsOfIndex(codes, times, self._key(hops, near.ours), self.times)
        return past, past.rows if places is None else places[past.rows]

    def _compute(self, feature: Feature) -> np.ndarray:
        op = feature.op
        if op in AGGREGATES:
            return self._aggregate(feature)
        if op in ARITHMETIC:
            return {"minus": np.subtract, "over": np.divide, "times": np.multiply}[op](
                *map(self._values, feature.inputs)
            )
        if op in CALENDAR:
            return (
                getattr(pl.Series(self.times).cast(pl.Datetime("us")).dt, op)()
                .to_numpy()
                .astype(float)
            )
        if op == "position":
            item, items = (self._cells(part) for part in feature.inputs)
            pairs = pl.DataFrame(
                {
                    "item": item.cast(pl.String),
                    "items": items,
                    "place": pl.int_ranges(0, items.list.len(), eager=True),
                }
            )
            pairs = (
                pairs.with_row_index()
                .explode("items", "place")
                .filter(pl.col("item") == pl.col("items"))
                .unique("index", keep="first")
            )
            places = np.where(items.is_null().to_numpy(), np.nan, -1)
            places[pairs["index"].to_numpy()] = pairs["place"].to_numpy()
            return places
        cells = self._cells(feature)
        if op == "age":  # a date that is still to come would tell the future
            ages = (self.times - cells.cast(pl.Float64).to_numpy()) / 1e6
            return np.where(ages >= 0, ages, np.nan)
        if op == "category":
            known = feature.vocabulary
            return (
                cells.cast(pl.String)
                .replace_strict(known, range(len(known)), default=None, return_dtype=pl.Float64)
                .to_numpy()
            )
        return _numbers(cells, feature.equals)

    def _aggregate(self, feature: Feature) -> np.ndarray:
        op = feature.op
        when = (
            self.database.when_known(feature.source[-1].table, feature.column)
            if feature.source
            else ""
        )
        past, places = self._past(*feature.group, when)
        start, end = past.span(feature.window, feature.last, feature.future)
        some, name = end > start, (feature.column, feature.inputs, feature.equals)
        if op == "count":
            return (end - start).astype(float)
        if op in ("since_last", "since_first"):
            return (
                self.times
                - take(
                    past.times, np.where(some, end - 1 if op == "since_last" else start, -1), np.nan
                )
            ) / 1e6
        if op == "until_next":
            later = past.before(self.times + 1)
            return (
                take(past.times, np.where(later < past.span(future=True)[1], later, -1), np.nan)
                - self.times
            ) / 1e6

        def cells() -> pl.Series:
            return self.database.frames[feature.source[-1].table][feature.column]

        def read() -> np.ndarray:
            if op == "target":
                return (
                    self.labels.values
                    if feature.equals is None
                    else self.labels.values == int(feature.equals)
                )[places] * 1.0
            return (
                _numbers(cells(), feature.equals)
                if feature.source
                else self.whole._values(feature.inputs[0])
            )[places]

        def values() -> np.ndarray:
            return past.kept((name, "values"), read)

        if op == "distinct":
            codes = codes_of(cells()) if feature.source else self.whole.codes(feature.inputs[0])
            return past.total((name, op), lambda: past.is_new(codes[places]), start, end).astype(
                float
            )
        if op in ("min", "max"):
            worst = np.inf if op == "min" else -np.inf
            return take(
                past.running(np.where(np.isnan(values()), worst, values()), f"cum_{op}"),
                np.where(some, end - 1, -1),
                np.nan,
            )
        count = past.total((name, "count"), lambda: ~np.isnan(values()), start, end)
        if op == "missing":
            return 1 - count / (end - start)
        total = past.total(
            (name, "sum"),
            lambda: values() == 1 if feature.equals is not None else np.nan_to_num(values()),
            start,
            end,
        )
        if op == "target":
            if not feature.keys:
                return total / count
            # As a difference from everyone's mean, it does not stand in for the time.
            return (total - count * self._values(Feature("target", equals=feature.equals))) / (
                count + _PRIOR_ROWS
            )
        if op == "spread":
            squares = past.total((name, op), lambda: np.nan_to_num(values()) ** 2, start, end)
            return np.sqrt(np.maximum(squares / count - (total / count) ** 2, 0))
        return total.astype(float) if op == "sum" else total / count


def _numbers(cells: pl.Series, equals: str | None) -> np.ndarray:
    if equals is not None:
        cells = cells.list.contains(equals) if cells.dtype == pl.List else cells == equals
    return cells.cast(pl.Float64).to_numpy()
