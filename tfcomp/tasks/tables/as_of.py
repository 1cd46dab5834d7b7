"""As-of joins: a row sees the rows that have its key and an earlier time, and no others.

Rows are sorted by key and then by time, so that each query sees one range of them, and an aggregate
is a difference of two running totals. The totals restart with each key, so not even their rounding
depends on later rows.
"""

import copy
import threading
from collections.abc import Callable, Hashable, Sequence

import numpy as np
import polars as pl

NEVER = np.iinfo(np.int64).max  # the time of a row whose time is missing
ALWAYS = -(2**62)  # the time of a row in a table without dates
_CACHED_ARRAYS = 10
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


def _count_before(flags: np.ndarray) -> np.ndarray:
    """How many flags are set before each position, and at last in all."""
    counts = np.zeros(len(flags) + 1, np.int64)
    counts[1:] = flags  # summing the flags themselves would convert them slowly
    return np.cumsum(counts, out=counts)


def _running(
    keys: np.ndarray, values: np.ndarray, function: Callable[[pl.Expr], pl.Expr]
) -> np.ndarray:
    """A function such as `pl.Expr.cum_max`, which restarts with each of the sorted keys."""
    frame = pl.DataFrame({"key": keys, "value": values}).set_sorted("key")
    return frame.select(function(pl.col("value")).over("key")).to_series().to_numpy()


class _Moments:
    """The runs of an index's rows that share a key and a time, as the lines of an invoice do.

    A query sees all of a run or none of it, so each is reduced to one value first.
    """

    def __init__(self, index: AsOfIndex, keys: np.ndarray) -> None:
        self._starts = np.flatnonzero(index.changes(index.times))
        self._keys = keys[self._starts]
        seconds = np.diff(index.times[self._starts]) / 1e6
        self._seconds_to_next = np.where(np.diff(self._keys) == 0, seconds, np.inf)
        self._latest = self._last_runs(index.first, index.now)

    def _last_runs(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        return np.where(end > start, np.searchsorted(self._starts, end) - 1, -1)

    def weighted_total(self, values: np.ndarray, half_life: int) -> np.ndarray:
        from scipy.linalg.blas import dtbsv  # slow to load, and not every model needs it

        if not len(values):
            return np.zeros(len(self._latest))
        sums = np.add.reduceat(values, self._starts, dtype=float)
        # An infinite total would spill into the next key, even with a decay of 0.
        sums = np.nan_to_num(sums, copy=False).clip(-_LARGEST_ADDEND, _LARGEST_ADDEND)
        # total[i] - decay[i] * total[i - 1] = sum[i] is a bidiagonal system of equations.
        bands = np.ones((2, len(sums)), order="F")
        bands[1, :-1] = -np.exp2(-self._seconds_to_next / half_life)
        return take(dtbsv(1, bands, sums, lower=1, diag=1), self._latest, 0)

    def greatest(self, values: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        each = np.fmax.reduceat(values, self._starts) if len(values) else values
        running = _running(self._keys, np.fmax(each, -np.inf), pl.Expr.cum_max)
        return take(running, self._last_runs(start, end), np.nan)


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
        self._keys = self._packed // stride  # several times faster than `divmod`
        time_ranks = self._packed - self._keys * stride
        self.rows = by_time[time_ranks]
        self.times = self._times_in_order[time_ranks]

        # Searches are faster if the queries are sorted too.
        packed_queries = np.sort(ours * len(ours) + np.arange(len(ours)))
        sorted_keys, self._query_order = np.divmod(packed_queries, max(len(ours), 1))
        self._query_offsets = sorted_keys * stride
        self.first = self._search(np.zeros(len(ours), np.int64))
        self.now = self.before(query_times)
        self._found_moments: _Moments | None = None
        self._caches = threading.local()

    def restricted(self, is_kept: np.ndarray) -> AsOfIndex:
        """The same index with only some of its `rows`, which need no new sorting."""
        other = copy.copy(self)
        kept = np.flatnonzero(is_kept)
        other._packed = self._packed[kept]
        other._keys = self._keys[kept]
        other.rows = self.rows[kept]
        other.times = self.times[kept]
        kept_before = _count_before(is_kept)
        other.first = kept_before[self.first]
        other.now = kept_before[self.now]
        other._found_moments = None
        other._caches = threading.local()
        return other

    def _search(self, time_ranks: np.ndarray) -> np.ndarray:
        order = self._query_order
        positions = np.empty(len(time_ranks), np.int64)
        positions[order] = np.searchsorted(self._packed, self._query_offsets + time_ranks[order])
        return positions

    def before(self, times: np.ndarray) -> np.ndarray:
        """For each query, the end of the rows that have its key and are earlier than `times`."""
        return self._search(np.searchsorted(self._times_in_order, times))

    def cached(self, name: Hashable, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """Each thread keeps the arrays that it has used most recently."""
        cache = vars(self._caches).setdefault("arrays", {})
        cache[name] = cache.pop(name) if name in cache else compute()
        while len(cache) > _CACHED_ARRAYS:
            del cache[next(iter(cache))]
        return cache[name]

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

    def total(
        self, name: Hashable, values: Callable[[], np.ndarray], start: np.ndarray, end: np.ndarray
    ) -> np.ndarray:
        """Each range's sum of `values()`, which have no NaN. Totals are cached under `name`."""

        def accumulate() -> np.ndarray:
            x = values()
            # Counts are exact, so they need not restart with each key.
            return _count_before(x) if x.dtype == bool else _running(self._keys, x, pl.Expr.cum_sum)

        sums = self.cached(name, accumulate)
        if sums.dtype.kind == "i":
            return sums[end] - sums[start]
        if not len(sums):
            return np.zeros(len(end))
        earlier = 0 if start is self.first else np.where(start > self.first, sums[start - 1], 0)
        return np.where(end > start, sums[end - 1] - earlier, 0)

    def greatest(self, values: np.ndarray, future: bool) -> np.ndarray:
        """Of all that each query sees: NaN without rows, and minus infinity if all are NaN."""
        start, end = self.span(future=future)
        return self._moments().greatest(values, start, end)

    def _moments(self) -> _Moments:
        self._found_moments = self._found_moments or _Moments(self, self._keys)
        return self._found_moments

    def weighted_total(
        self, name: Hashable, values: Callable[[], np.ndarray], half_life: int
    ) -> np.ndarray:
        """Each query's sum of `values()`, in which the last row that it sees has the weight 1.

        The weights halve with every `half_life` seconds before that row.
        """
        moments = self._moments()
        return self.cached((name, half_life), lambda: moments.weighted_total(values(), half_life))

    def count_open(self, ends: np.ndarray, window: int) -> np.ndarray:
        """How many rows each query sees that have not ended yet. `ends` is in the order of `rows`.

        With a `window`, every row ends after that many seconds at the latest.
        """
        if window:
            ends = np.minimum(ends, self.times + window * 10**6)
        ends = np.maximum(ends, self.times)
        ended = AsOfIndex([self._keys], ends, [self._query_keys], self.query_times)
        return (self.now - self.first) - (ended.now - ended.first)

    def is_new(self, codes: np.ndarray) -> np.ndarray:
        """Whether each of `rows` is the first of its key to have that code."""
        pairs = pl.Series(self._keys * (codes.max(initial=0) + 2) + codes + 1)
        return pairs.is_first_distinct().to_numpy() & (codes >= 0)

    def changes(self, values: np.ndarray) -> np.ndarray:
        """Whether each of `rows` is the first of its key, or differs from the one before it."""
        found = np.ones(len(values), bool)
        found[1:] = (self._keys[1:] != self._keys[:-1]) | (values[1:] != values[:-1])
        return found
