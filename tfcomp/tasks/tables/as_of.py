"""The one way that a row looks at other rows: those with its key, dated before it.

Rows are sorted by key and time, so what a query may see is one range of them. Every aggregate is then a
difference of running totals. Those start afresh with each key, so not even their rounding depends on later rows.
"""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

NEVER = np.iinfo(np.int64).max  # the time of a row that lacks one
ALWAYS = -(2**62)  # and of a row in a table without dates


def take(values: np.ndarray, rows: np.ndarray, otherwise: float) -> np.ndarray:
    """`values[rows]`, with `otherwise` where a row is -1."""
    return (
        np.where(rows >= 0, values[rows], otherwise)
        if len(values)
        else np.full(len(rows), otherwise)
    )


def _joined(
    theirs: Sequence[np.ndarray], ours: Sequence[np.ndarray], sizes: tuple[int, int]
) -> list[np.ndarray]:
    """One small number for each key of any number of columns; -1 where a part is missing."""
    keys = np.zeros(sum(sizes), np.int64)
    for part in map(np.concatenate, zip(theirs, ours, strict=True)):
        missing = (keys < 0) | (part < 0)
        keys = keys * (part.max(initial=0) + 1) + part
        if keys.max(initial=0) > 4 * len(keys):
            keys = np.unique(keys, return_inverse=True)[1]
        keys[missing] = -1
    return np.split(keys, sizes[:1])


class AsOfIndex:
    """Rows with keys and times, as some queries see them. Keys are codes, with -1 for none."""

    def __init__(
        self,
        keys: Sequence[np.ndarray],
        times: np.ndarray,
        query_keys: Sequence[np.ndarray],
        query_times: np.ndarray,
    ) -> None:
        theirs, ours = _joined(keys, query_keys, (len(times), len(query_times)))
        asked = np.zeros(max(theirs.max(initial=0), ours.max(initial=0)) + 2, bool)
        asked[ours], asked[-1] = True, False
        useful = np.flatnonzero(asked[theirs] & (times < NEVER))
        by_time = useful[np.argsort(times[useful], kind="stable")]
        self._times, self._query_times, span = times[by_time], query_times, len(by_time) + 1
        # Sorting numbers that carry their place is several times faster than sorting places.
        self._packed = np.sort(theirs[by_time] * span + np.arange(len(by_time)))
        self._keys, places = np.divmod(self._packed, span)
        self.rows, self.times = by_time[places], self._times[places]
        sorted_keys, self._order = np.divmod(
            np.sort(ours * len(ours) + np.arange(len(ours))), max(len(ours), 1)
        )
        self._bases = sorted_keys * span
        self.first, self.now = self._edge(np.zeros(len(ours), np.int64)), self.before(query_times)
        self._cache: dict[object, np.ndarray] = {}

    def _edge(self, ranks: np.ndarray) -> np.ndarray:
        edges = np.empty(len(ranks), np.int64)
        edges[self._order] = np.searchsorted(self._packed, self._bases + ranks[self._order])
        return edges

    def before(self, times: np.ndarray) -> np.ndarray:
        """For each query, where the rows with its key and an earlier time end."""
        return self._edge(np.searchsorted(self._times, times))

    def kept(self, name: object, make: Callable[[], np.ndarray]) -> np.ndarray:
        """The last few arrays that were asked for are kept."""
        self._cache[name] = self._cache.pop(name) if name in self._cache else make()
        while len(self._cache) > 8:
            del self._cache[next(iter(self._cache))]
        return self._cache[name]

    def span(
        self, window: int = 0, last: int = 0, future: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each query's range: all of its past, `window` seconds of it, or its `last` rows. `future` is every row."""
        if future:
            return self.first, self.kept(
                "end", lambda: self.before(np.full(len(self.first), NEVER))
            )
        if window:
            return self.kept(
                window, lambda: self.before(self._query_times - window * 10**6)
            ), self.now
        return np.maximum(self.first, self.now - last) if last else self.first, self.now

    def latest(self) -> np.ndarray:
        """The last row that each query sees, or -1."""
        return take(self.rows, np.where(self.now > self.first, self.now - 1, -1), -1)

    def earliest(self) -> np.ndarray:
        return take(self.rows, np.where(self.now > self.first, self.first, -1), -1)

    def running(self, values: np.ndarray, how: str) -> np.ndarray:
        """`cum_sum`, `cum_min` or `cum_max` of values in the order of `rows`, within each key."""
        frame = pl.DataFrame({"key": self._keys, "value": values}).set_sorted("key")
        return frame.select(getattr(pl.col("value"), how)().over("key")).to_series().to_numpy()

    def total(
        self, name: object, values: Callable[[], np.ndarray], start: np.ndarray, end: np.ndarray
    ) -> np.ndarray:
        """The sum over each range of `values()`, which have no NaN. `name` tells them from others."""

        def accumulate() -> np.ndarray:
            x = values()
            return np.append(
                np.cumsum(x) if x.dtype == bool else self.running(x, "cum_sum"), 0
            )  # counts are exact

        sums = self.kept(name, accumulate)
        if sums.dtype.kind == "i":
            return sums[end - 1] - sums[start - 1]
        earlier = 0 if start is self.first else sums[np.where(start > self.first, start - 1, -1)]
        return np.where(end > start, sums[end - 1] - earlier, 0)

    def is_new(self, codes: np.ndarray) -> np.ndarray:
        """Whether each of `rows` is its key's first with that code."""
        return pl.Series(
            self._keys * (codes.max(initial=0) + 2) + codes + 1
        ).is_first_distinct().to_numpy() & (codes >= 0)
