"""Aggregates of the rows that an as-of index lets each query see."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np

from tfcomp.tasks.tables.as_of import AsOfIndex, take
from tfcomp.tasks.tables.features import Feature

_PRIOR_ROWS = 20  # a key's mean target is shrunk towards the overall mean, as if by this many rows
type Read = Callable[[], np.ndarray]


def target_effect(total: np.ndarray, count: np.ndarray, overall: np.ndarray) -> np.ndarray:
    """The overall mean is subtracted, so that the feature cannot stand in for the time."""
    return (total - count * overall) / (count + _PRIOR_ROWS)


@dataclass(frozen=True)
class Aggregate:
    """One feature's aggregate. `read` gives what it needs of each of `index.rows`.

    That is a code for `distinct`, the time from which the value is known for `pending`, and
    otherwise a number. Numbers are read only if their running totals are not cached.
    """

    feature: Feature
    index: AsOfIndex
    read: Read
    day: int  # in the unit of the times

    def compute(self) -> np.ndarray:
        feature = self.feature
        values = self._of_values() if feature.reads_values else self._of_rows()
        if feature.tenure:
            tenure = np.nan_to_num(self._since_first()) + feature.tenure
            return values / tenure * (self.day / 1e6)
        return values

    def count_and_sum(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the values that are not missing."""
        return self._count_values(), self._sum()

    def _count_rows(self) -> np.ndarray:
        if self.feature.half_life:
            return self._total("rows", lambda: np.ones(len(self.index.rows), bool))
        start, end = self._span()
        return end - start

    def _count_values(self) -> np.ndarray:
        is_missing = self._is_missing()
        if not is_missing.any():
            return self._count_rows()
        return self._total((self.feature.values, "count"), lambda: ~is_missing)

    def _sum(self) -> np.ndarray:
        def addends() -> np.ndarray:
            return self._filled() if self.feature.equals is None else self._values() == 1

        return self._total((self.feature.values, "sum"), addends)

    def _is_missing(self) -> np.ndarray:
        return self.index.cached((self.feature.values, "missing"), lambda: np.isnan(self._values()))

    def _filled(self) -> np.ndarray:
        def fill() -> np.ndarray:
            values = self._values()
            return values if np.isfinite(values).all() else np.nan_to_num(values)

        return self.index.cached((self.feature.values, "filled"), fill)

    def _span(self) -> tuple[np.ndarray, np.ndarray]:
        return self.index.span(self.feature.window, self.feature.last, self.feature.future)

    def _values(self) -> np.ndarray:
        return self.index.cached((self.feature.values, "values"), self.read)

    def _total(self, name: Hashable, values: Read) -> np.ndarray:
        if self.feature.half_life:
            return self.index.weighted_total(name, values, self.feature.half_life)
        return self.index.total(name, values, *self._span())

    def _faded(self, total: np.ndarray) -> np.ndarray:
        """Weighted totals are as of the last row, and go on fading until the query."""
        if not self.feature.half_life:
            return total.astype(float)
        return total * np.exp2(-np.nan_to_num(self._since_last()) / self.feature.half_life)

    def _seconds_since(self, positions: np.ndarray) -> np.ndarray:
        start, end = self._span()
        then = take(self.index.times, np.where(end > start, positions, -1), np.nan)
        return (self.index.query_times - then) / 1e6

    def _since_first(self) -> np.ndarray:
        return self._seconds_since(self._span()[0])

    def _since_last(self) -> np.ndarray:
        return self._seconds_since(self._span()[1] - 1)

    def _days(self) -> np.ndarray:
        index = self.index
        is_new = index.cached("new day", lambda: index.changes(index.times // self.day))
        days = self._faded(self._total("days", lambda: is_new))
        start, end = self._span()
        # A range may start in the middle of a day.
        return days + take(~is_new, np.where(end > start, start, -1), False)

    def _of_rows(self) -> np.ndarray:
        op = self.feature.op
        index = self.index
        if op == "count":
            return self._faded(self._count_rows())
        if op == "days":
            return self._days()
        if op == "since_first":
            return self._since_first()
        if op == "since_last":
            return self._since_last()
        if op == "until_next":
            position = index.before(index.query_times + 1)
            _, end = index.span(future=True)
            then = take(index.times, np.where(position < end, position, -1), np.nan)
            return (then - index.query_times) / 1e6
        days = self._days()
        gap = np.where(days > 1, (self._since_first() - self._since_last()) / (days - 1), np.nan)
        return gap if op == "gap" else self._since_last() / gap

    def _of_values(self) -> np.ndarray:
        feature = self.feature
        op = feature.op
        index = self.index
        start, end = self._span()
        if op == "pending":
            return index.count_open(self.read(), feature.window).astype(float)
        if op == "distinct":
            is_new = self._total((feature.values, op), lambda: index.is_new(self.read()))
            return is_new.astype(float)
        if op == "max":
            return index.greatest(self._values(), feature.future)
        if op == "min":
            return -index.greatest(-self._values(), feature.future)
        if op == "missing":
            return 1 - self._count_values() / (end - start)
        if op == "sum":
            return self._faded(self._sum())
        count, total = self.count_and_sum()
        if op == "spread":
            squares = self._total((feature.values, op), lambda: self._filled() ** 2)
            return np.sqrt(np.maximum(squares / count - (total / count) ** 2, 0))
        return total / count
