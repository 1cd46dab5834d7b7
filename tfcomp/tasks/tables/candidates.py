"""The features that each stage proposes, the most promising first."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import combinations, permutations

import numpy as np
import polars as pl

from tfcomp.tasks.tables.as_of import AsOfIndex
from tfcomp.tasks.tables.database import Database
from tfcomp.tasks.tables.features import CALENDAR, Feature
from tfcomp.tasks.tables.schema import MAIN, Link

_WINDOWS = (
    10,
    60,
    600,
    3600,
    6 * 3600,
    *(days * 86_400 for days in (1, 7, 30, 90, 365, 1095, 3650)),
)
_LAST = (3, 10)
_VOCABULARY = 32
_PATHS = 60
_SAMPLE = 200_000
Path = tuple[Link, ...]


class Candidates:
    """What is learnt from the data here, such as frequent values, comes from rows dated before `until`."""

    def __init__(self, database: Database, until: int, look_ahead: bool) -> None:
        self.database, self.schema, self.until, self.look_ahead = (
            database,
            database.schema,
            until,
            look_ahead,
        )
        self._seen, self._frequent, self._windows = (
            cache(self._sample),
            cache(self._count_values),
            cache(self._choose_windows),
        )
        self.user, self.sessions, self.keys = self._roles()

    def _sample(self, table: str) -> pl.DataFrame:
        rows = np.flatnonzero(self.database.times[table] < self.until)
        return self.database.frames[table][rows[:: 1 + len(rows) // _SAMPLE]]

    def _columns(self, table: str, dtype: type[pl.DataType]) -> list[str]:
        """Those that vary."""
        return [
            c.name
            for c in self._seen(table)
            if c.dtype == dtype and len(c) and not c.eq_missing(c[:1]).all()
        ]

    def _count_values(self, table: str, column: str) -> list[tuple[str, float]]:
        """Values that recur, with their shares, the commonest first."""
        cells = self._seen(table)[column]
        values = (
            (cells.explode() if cells.dtype == pl.List else cells)
            .cast(pl.String)
            .drop_nulls()
            .rename("value")
        )
        counts = (
            values.value_counts()
            .filter(pl.col("count") >= 3)
            .sort("count", "value", descending=True)
        )
        return [
            (value, count / len(cells)) for value, count in counts.head(_VOCABULARY).iter_rows()
        ]

    def _choose_windows(self, table: str, key: tuple[str, ...]) -> tuple[int, ...]:
        """Three lengths, from about twice the usual gap between a key's rows."""
        if table not in self.database.dated:
            return ()
        rows = np.flatnonzero(self.database.times[table] < self.until)
        keys, times = self.database.codes(table, key), self.database.times[table][rows]
        some = np.arange(0, len(rows), 1 + len(rows) // 2000)
        latest = AsOfIndex(
            [k[rows] for k in keys], times, [k[rows[some]] for k in keys], times[some]
        ).latest()
        gaps = (times[some] - times[latest])[latest >= 0] / 1e6
        start = (
            min(int(np.searchsorted(_WINDOWS, 2 * np.median(gaps))), len(_WINDOWS) - 3)
            if len(gaps)
            else 4
        )
        return _WINDOWS[start : start + 3]

    def _roles(self) -> tuple[Feature | None, list[Feature], list[Feature]]:
        """The user is the key with the most values. A session has more, each of one user. Keys include both."""
        rows = self._seen(MAIN)
        sizes = {
            c: rows[c].n_unique()
            for c in self._columns(MAIN, pl.Categorical)
            if rows[c].n_unique() < len(rows)
        }
        keys = sorted(
            (c for c in sizes if c in self.schema.keys(MAIN)), key=sizes.__getitem__, reverse=True
        )
        keys = (
            keys
            or sorted((c for c in sizes if sizes[c] > 2), key=sizes.__getitem__, reverse=True)[:1]
        )
        sessions = [
            c
            for c in sizes
            if keys and sizes[c] > sizes[keys[0]] and rows.select(c, keys[0]).n_unique() == sizes[c]
        ]
        user, others = (
            [self._category((), c) for c in keys[:1]],
            [self._category((), c) for c in keys[1:]],
        )
        found = [self._category((), c) for c in sessions]
        return next(iter(user), None), found, [*user, *found, *others]

    def _category(self, hops: Path, column: str) -> Feature:
        values = self._frequent(hops[-1].table if hops else MAIN, column)
        return Feature(
            "category", hops, column=column, vocabulary=tuple(value for value, _ in values)
        )

    def _paths(self) -> list[Path]:
        """Chains of relations, the shortest first. Going on by the key that led to a table adds no length."""
        found: list[tuple[int, Path]] = [(0, ())]
        for cost, path in found:  # grows as it goes
            tables = [link.table for link in path]
            if len(found) > 20 * _PATHS or len(set(tables)) < len(tables):
                continue
            for link in self.schema.links(tables[-1] if path else MAIN):
                onward = bool(path) and link.ours == path[-1].theirs
                repeats = any(
                    (link.table, link.theirs) == (step.table, step.theirs) for step in path
                )
                back = link.table in tables and not link.many and onward
                many = sum(step.many for step in (*path, link))
                if (
                    not (repeats or back or (onward and path[-1].many))
                    and many <= 2
                    and cost + (not onward) <= 3
                ):
                    found.append((cost + (not onward), (*path, link)))
        return [path for _, path in sorted(found, key=lambda item: item[0])[:_PATHS]]

    def _can_hop(self, path: Path) -> bool:
        return all(not link.many or link.table in self.database.dated for link in path)

    def _of_row(self, hops: Path) -> Iterator[Feature]:
        table = hops[-1].table if hops else MAIN
        yield from (
            Feature("value", hops, column=column) for column in self._columns(table, pl.Float64)
        )
        for column in self._columns(table, pl.Categorical):
            if not hops or column not in hops[-1].theirs:
                yield from [self._category(hops, column)] * bool(self._frequent(table, column))
        for column in self._columns(table, pl.Int64):
            if column != self.schema.tables[table].time or (hops and not hops[-1].many):
                yield Feature("age", hops, column=column)
        for column in self._columns(table, pl.List):
            yield from (
                Feature("has", hops, column=column, equals=value)
                for value, _ in self._frequent(table, column)[:8]
            )
            items = Feature("value", hops, column=column)
            for name in self._columns(MAIN, pl.Categorical)[:8]:
                if not name.startswith(f"{column}["):
                    yield Feature("position", inputs=(Feature("value", column=name), items))

    def _aggregates(self, hops: Path, source: Path, rich: bool) -> Iterator[Feature]:
        table, base = source[-1].table, Feature("count", hops, source)
        dated = source[-1] if table in self.database.dated and source[-1].many else source[0]
        parts = (
            hops and hops[-1].many and not self.schema.tables[source[0].table].time
        )  # of one event, all of its date
        windows = () if parts else self._windows(dated.table, dated.theirs)
        scopes = [
            {},
            *({"window": window} for window in windows),
            *({"last": last} for last in _LAST * bool(windows)),
        ]
        if not source[0].ours:
            scopes = scopes[3:4]
        elif source[-1].many:
            yield from (replace(base, **scope) for scope in scopes[:4])  # type: ignore[arg-type]
            yield from (
                replace(base, op=op) for op in ("since_last", "since_first") * bool(windows)
            )
        scopes = scopes if rich or len(scopes) < 4 else scopes[3:4]

        def over(op: str, column: str, equals: str | None = None) -> list[Feature]:
            return [replace(base, op=op, column=column, equals=equals, **scope) for scope in scopes]  # type: ignore[arg-type]

        whole = rich or not windows
        for column in self._columns(table, pl.Float64):
            yield from (
                over("mean", column)
                + over("missing", column) * self._seen(table)[column].has_nulls()
            )
            yield from (
                replace(base, op=op, column=column)
                for op in ("min", "max", "spread", "sum") * whole
            )
            yield from over("sum", column)[1:3]
        for column in self._columns(table, pl.Categorical) + self._columns(table, pl.List):
            if column not in source[-1].theirs and (values := self._frequent(table, column)):
                yield from [replace(base, op="distinct", column=column)] * (
                    whole and self._seen(table)[column].dtype != pl.List
                )
                yield from (
                    feature
                    for value, share in values[: 4 if whole else 2]
                    if 0.03 < share < 1
                    for feature in over("mean", column, value)
                )

    def _history(self, key: Feature) -> Iterator[Feature]:
        base = Feature("count", keys=(key,))
        yield from (base, replace(base, op="since_last"), replace(base, op="since_first"))
        yield from (replace(base, window=window) for window in self._windows(MAIN, (key.column,)))
        if self.look_ahead:
            yield from (replace(base, future=True), replace(base, op="until_next"))

    def basic(self) -> list[Feature]:
        """Columns, joins and aggregates; counts and gaps of the keys; calendar parts."""
        near, far = [*self._of_row(()), *map(Feature, CALENDAR)], list[Feature]()
        for path in self._paths()[1:]:
            *hops, last = path
            many = sum(link.many for link in path)
            if self._can_hop(path):
                (near if many <= last.many else far).extend(self._of_row(path))
            if last.many and self._can_hop(path[:-1]):
                (near if many == 1 else far).extend(
                    self._aggregates(path[:-1], path[-1:], rich=many == 1)
                )
            if last.many and many == 1 and last.table in self.database.dated:
                far += self._aggregates((), (Link(last.table, (), (), True, True),), rich=False)
            if (
                hops
                and hops[-1].many
                and self._can_hop(path[:-2])
                and not (last.many and last.shared)
            ):
                far += self._aggregates(path[:-2], path[-2:], rich=False)
        for key in self.keys:
            near += self._history(key)
        for key, other in permutations(self.keys[:4], 2):
            near += self._distinct(key, other)
        near += [
            Feature("count", keys=(self._category((), c),))
            for c in self._columns(MAIN, pl.Categorical)
        ]
        return list(dict.fromkeys(near + far))

    def _distinct(self, key: Feature, other: Feature) -> Iterator[Feature]:
        for future in (False, True)[: 1 + self.look_ahead]:
            count = Feature("count", keys=(key,), future=future)
            distinct, both = (
                replace(count, op="distinct", inputs=(other,)),
                replace(count, keys=(key, other)),
            )
            yield from (
                distinct,
                Feature("over", inputs=(distinct, count)),
                both,
                Feature("over", inputs=(both, count)),
            )

    def key_crosses(self, best: Sequence[Feature]) -> list[Feature]:
        """Keys crossed with the best numbers and categories."""
        found: list[Feature] = []
        for key in self.keys[:3]:
            for number in [f for f in best if f.op == "value"][:6]:
                for future in (False, True)[: 1 + self.look_ahead]:
                    parts = [
                        Feature(op, keys=(key,), inputs=(number,), future=future)
                        for op in ("mean", "min", "max", "spread")
                    ]
                    distances = [Feature("minus", inputs=(number, part)) for part in parts[:3]]
                    found += [*parts, *distances, Feature("over", inputs=(distances[0], parts[3]))]
            for category in [f for f in best if f.op == "category" and f != key][:4]:
                found += self._distinct(key, category)
        return found

    def pairs(self, best: Sequence[Feature]) -> list[Feature]:
        """Time bins and the best columns, in pairs."""
        numbers = [f for f in best if f.op != "category"][:7]
        categories = list(
            dict.fromkeys([*self.keys[:2], *[f for f in best if f.op == "category"][:3]])
        )
        bins = [
            Feature("bin", window=window)
            for window in self._windows(MAIN, (self.user.column,) if self.user else ())[:2]
        ]
        pairs = [
            *combinations(categories, 2),
            *((category, one) for category in categories for one in bins),
        ]
        found = [
            Feature(op, inputs=pair)
            for pair in combinations(numbers, 2)
            for op in ("minus", "over", "times")
        ]
        found += [Feature("count", keys=pair, future=self.look_ahead) for pair in pairs]
        return found + [
            Feature("mean", keys=(one,), inputs=(number,))
            for one in bins[:1]
            for number in numbers[:3]
        ]

    def target_encodings(self, best: Sequence[Feature], classes: int) -> list[Feature]:
        """Click rates and mean encodings, from the labels of earlier time blocks."""
        own = [
            self._category((), column)
            for column in self._columns(MAIN, pl.Categorical)
            if self._frequent(MAIN, column)
        ]
        categories = list(
            dict.fromkeys([*self.keys, *[f for f in best if f.op == "category"][:6], *own[:10]])
        )
        keys = [*((category,) for category in categories), *combinations(categories[:3], 2)]
        kinds = list(map(str, range(min(classes, 8)))) if classes > 2 else [None]
        return [Feature("target", keys=key, equals=kind) for key in keys for kind in kinds]
