"""As-of joins: a row sees the rows that have its key and an earlier time, and no others.

Rows are sorted by key and then by time, so that each query sees one range of them, and an aggregate
is a difference of two running totals. The totals restart with each key, so not even their rounding
depends on later rows.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial

import numpy as np
import polars as pl

NEVER = np.iinfo(np.int64).max  # the time of a row whose time is missing
ALWAYS = -(2**62)  # the time of a row in a table without dates
_CACHED_ARRAYS = 8
_CACHED_DECAYS = 4
_LARGEST_ADDEND = 1e200


def take(values: np.ndarray, rows: np.ndarray, otherwise: float) -> np.ndarray:
    """`values[rows]`, with `otherwise` where a row is -1."""
    if not len(values):
        return np.full(len(rows), otherwise)
    return np.where(rows >= 0, values[rows], otherwise)


def _single_codes(
    theirs: Sequence[np.ndarray], ours: Sequence[np.ndarray], rows: int, queries: int
) -> list[np.ndarray]:
    """One small number for each key of any number of columns; -1 where a column is missing."""
    keys = np.zeros(rows + queries, np.int64)
    for column in map(np.concatenate, zip(theirs, ours, strict=True)):
        missing = (keys < 0) | (column < 0)
        keys = keys * (column.max(initial=0) + 1) + column
        if keys.max(initial=0) > 4 * len(keys):
            keys = np.unique(keys, return_inverse=True)[1]
        keys[missing] = -1
    return np.split(keys, [rows])


def _decay_bands(keys: np.ndarray, times: np.ndarray, half_life: int) -> np.ndarray:
    """`total[i] - decay[i] * total[i - 1] = value[i]` is a bidiagonal system of equations."""
    half_lives = np.maximum(np.diff(times), 0) / (half_life * 1e6)
    bands = np.ones((2, len(keys)), order="F")
    bands[1, :-1] = np.where(np.diff(keys) == 0, -np.exp2(-half_lives), 0)
    return bands


class AsOfIndex:
    """Rows with keys and times, sorted for a set of queries. Keys are codes, with -1 for none.

    `rows` and `times` are in the sorted order. Query `q` sees `rows[first[q]:now[q]]`.
    """

    def __init__(
        self,
        keys: Sequence[np.ndarray],
        times: np.ndarray,
        query_keys: Sequence[np.ndarray],
        query_times: np.ndarray,
    ) -> None:
        theirs, ours = _single_codes(keys, query_keys, len(times), len(query_times))
        is_queried = np.zeros(max(theirs.max(initial=0), ours.max(initial=0)) + 2, bool)
        is_queried[ours] = True
        is_queried[-1] = False  # a missing key matches nothing
        useful = np.flatnonzero(is_queried[theirs] & (times < NEVER))
        by_time = useful[np.argsort(times[useful], kind="stable")]
        self._times_in_order = times[by_time]
        self.query_times = query_times
        self._query_keys = ours

        # Each row's key and its rank in time are packed into one number. Sorting such numbers is
        # several times faster than `argsort`.
        stride = len(by_time) + 1
        self._packed = np.sort(theirs[by_time] * stride + np.arange(len(by_time)))
        self._keys, time_ranks = np.divmod(self._packed, stride)
        self.rows = by_time[time_ranks]
        self.times = self._times_in_order[time_ranks]

        # Searches are faster if the queries are sorted too.
        packed_queries = np.sort(ours * len(ours) + np.arange(len(ours)))
        sorted_keys, self._query_order = np.divmod(packed_queries, max(len(ours), 1))
        self._query_offsets = sorted_keys * stride
        self.first = self._search(np.zeros(len(ours), np.int64))
        self.now = self.before(query_times)
        self._decays = lru_cache(_CACHED_DECAYS)(partial(_decay_bands, self._keys, self.times))
        self._cache: dict[Hashable, np.ndarray] = {}

    def _search(self, time_ranks: np.ndarray) -> np.ndarray:
        order = self._query_order
        positions = np.empty(len(time_ranks), np.int64)
        positions[order] = np.searchsorted(self._packed, self._query_offsets + time_ranks[order])
        return positions

    def before(self, times: np.ndarray) -> np.ndarray:
        """For each query, the end of the rows that have its key and are earlier than `times`."""
        return self._search(np.searchsorted(self._times_in_order, times))

    def cached(self, name: Hashable, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """The most recently used arrays are kept."""
        self._cache[name] = self._cache.pop(name) if name in self._cache else compute()
        while len(self._cache) > _CACHED_ARRAYS:
            del self._cache[next(iter(self._cache))]
        return self._cache[name]

    def span(
        self, window: int = 0, last: int = 0, future: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The start and the end of each query's range, which by default is all of its past.

        `window` limits it in seconds and `last` in rows. `future` extends it to all later rows.
        """
        if future:
            end = self.cached("end", lambda: self.before(np.full(len(self.first), NEVER)))
            return self.first, end
        if window:
            start = self.cached(window, lambda: self.before(self.query_times - window * 10**6))
            return start, self.now
        if last:
            return np.maximum(self.first, self.now - last), self.now
        return self.first, self.now

    def latest(self) -> np.ndarray:
        """The last row that each query sees, or -1."""
        return take(self.rows, np.where(self.now > self.first, self.now - 1, -1), -1)

    def earliest(self) -> np.ndarray:
        return take(self.rows, np.where(self.now > self.first, self.first, -1), -1)

    def running(self, values: np.ndarray, function: Callable[[pl.Expr], pl.Expr]) -> np.ndarray:
        """A function such as `pl.Expr.cum_max` of values in the order of `rows`, key by key."""
        frame = pl.DataFrame({"key": self._keys, "value": values}).set_sorted("key")
        return frame.select(function(pl.col("value")).over("key")).to_series().to_numpy()

    def total(
        self, name: Hashable, values: Callable[[], np.ndarray], start: np.ndarray, end: np.ndarray
    ) -> np.ndarray:
        """Each range's sum of `values()`, which have no NaN. Totals are cached under `name`."""

        def accumulate() -> np.ndarray:
            x = values()
            # Counts are exact, so they need not restart with each key.
            sums = np.cumsum(x) if x.dtype == bool else self.running(x, pl.Expr.cum_sum)
            return np.append(sums, 0)  # for the index -1

        sums = self.cached(name, accumulate)
        if sums.dtype.kind == "i":
            return sums[end - 1] - sums[start - 1]
        earlier = 0 if start is self.first else sums[np.where(start > self.first, start - 1, -1)]
        return np.where(end > start, sums[end - 1] - earlier, 0)

    def weighted_total(
        self, name: Hashable, values: Callable[[], np.ndarray], half_life: int
    ) -> np.ndarray:
        """Each query's sum of `values()`, in which the last row that it sees has the weight 1.

        The weights halve with every `half_life` seconds before that row.
        """
        from scipy.linalg.blas import dtbsv  # slow to load, and not every model needs it

        def accumulate() -> np.ndarray:
            # An infinite total would spill into the next key, even with a decay of 0.
            x = np.clip(values(), -_LARGEST_ADDEND, _LARGEST_ADDEND, dtype=float)
            bands = self._decays(half_life)
            totals = dtbsv(1, bands, x, lower=1, diag=1, overwrite_x=1) if len(x) else x
            return take(totals, np.where(self.now > self.first, self.now - 1, -1), 0)

        return self.cached((name, half_life), accumulate)

    def count_open(self, ends: np.ndarray, window: int) -> np.ndarray:
        """How many rows each query sees that have not ended yet. `ends` is in the order of `rows`.

        With a `window`, every row ends after that many seconds at the latest.
        """
        if window:
            ends = np.minimum(ends, self.times + window * 10**6)
        ends = np.maximum(ends, self.times)
        ended = AsOfIndex([self._keys], ends, [self._query_keys], self.query_times)
        return (self.now - self.first) - (ended.now - ended.first)

    def _pairs(self, codes: np.ndarray) -> np.ndarray:
        return self._keys * (codes.max(initial=0) + 2) + codes + 1

    def is_new(self, codes: np.ndarray) -> np.ndarray:
        """Whether each of `rows` is the first of its key to have that code."""
        return pl.Series(self._pairs(codes)).is_first_distinct().to_numpy() & (codes >= 0)

    def next_times(self, codes: np.ndarray) -> np.ndarray:
        """When each of `rows` is followed by one with its key and code.

        A row without a code stands for no value at all, and so gets a time before any query.
        """
        pairs = self._pairs(codes)
        order = np.argsort(pairs, kind="stable")
        is_followed = np.diff(pairs[order]) == 0
        times = np.full(len(codes), NEVER)
        times[order[:-1][is_followed]] = self.times[order[1:][is_followed]]
        return np.where(codes >= 0, times, ALWAYS)

    def changes(self, values: np.ndarray) -> np.ndarray:
        """Whether each of `rows` is the first of its key, or differs from the one before it."""
        is_first = np.diff(self._keys, prepend=-1) != 0
        return is_first | (values != np.roll(values, 1))
