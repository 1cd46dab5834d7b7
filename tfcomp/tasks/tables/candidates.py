"""The features that each stage of the selection tries, starting with the most promising."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, permutations

import polars as pl

from tfcomp.tasks.tables import texts
from tfcomp.tasks.tables.database import Database
from tfcomp.tasks.tables.features import CALENDAR, Feature, Links
from tfcomp.tasks.tables.paths import paths
from tfcomp.tasks.tables.refinements import Events, refinements
from tfcomp.tasks.tables.schema import MAIN, Link, last_table
from tfcomp.tasks.tables.statistics import Statistics

_LAST_ROWS = (3, 10)


class Candidates:
    """What is learnt from the data here, such as frequent values, is from before `until`."""

    def __init__(self, database: Database, until: int, look_ahead: bool) -> None:
        self.schema = database.schema
        self.dated = database.dated
        self.statistics = Statistics(database, until)
        self.look_ahead = look_ahead
        self.future_options = (False, True) if look_ahead else (False,)
        self.keys = [self._category((), column) for column in self._key_columns()]

    def basic(self) -> list[Feature]:
        """Stage 1: columns, joins and aggregates, counts and gaps by key, and calendar parts."""
        near = [*self._of_one_row(()), *map(Feature, CALENDAR)]
        for name, table in self.schema.tables.items():
            if table.stale:
                near.append(Feature("staleness", source=(_whole_table(name),)))
        far: list[Feature] = []  # less promising, and so the first to go when time is short
        for path in paths(self.statistics):
            last = path[-1]
            steps_to_many = sum(link.many for link in path)
            is_near = not any(link.many for link in path[:-1])
            found = near if is_near else far
            if self._leads_to_one_row(path):
                found += self._of_one_row(path)
            if last.many and self._leads_to_one_row(path[:-1]):
                found += self._aggregates(path[:-1], (last,), in_detail=is_near)
            if last.many and steps_to_many == 1 and last.table in self.dated:
                far += self._aggregates((), (_whole_table(last.table),), in_detail=False)
            after_many = len(path) > 1 and path[-2].many
            if after_many and self._leads_to_one_row(path[:-2]) and not (last.many and last.shared):
                far += self._aggregates(path[:-2], path[-2:], in_detail=False)
        for key in self.keys:
            near += self._history(key)
        for key, other in permutations(self.keys[:4], 2):
            near += self._cooccurrences(key, other)
        for column in self.statistics.varying_columns(MAIN, pl.Categorical):
            near.append(Feature("count", keys=(self._category((), column),)))
        return list(dict.fromkeys(near + far))

    def refinements(self, best: Sequence[Feature]) -> list[Feature]:
        """Stage 2: products, filters and recent means, for the tables that have helped."""
        return refinements(self.statistics, best)

    def key_crosses(self, best: Sequence[Feature]) -> list[Feature]:
        """Stage 3: the best numbers and categories, aggregated by each key."""
        numbers = [feature for feature in best if feature.op == "value"][:6]
        found: list[Feature] = []
        for key in self.keys[:3]:
            for number in numbers:
                for future in self.future_options:
                    found += _against_its_key(number, key, future)
            categories = [one for one in best if one.op == "category" and one != key]
            for category in categories[:4]:
                found += self._cooccurrences(key, category)
        return found

    def pairs(self, best: Sequence[Feature]) -> list[Feature]:
        """Stage 4: the best features and time bins, in pairs."""
        numbers = [feature for feature in best if feature.op != "category"][:7]
        best_categories = [feature for feature in best if feature.op == "category"][:3]
        categories = list(dict.fromkeys([*self.keys[:2], *best_categories]))
        user = tuple(key.column for key in self.keys[:1])
        bins = [Feature("bin", window=width) for width in self.statistics.windows(MAIN, user)[:2]]
        found = []
        for pair in combinations(numbers, 2):
            found += [Feature(op, inputs=pair) for op in ("minus", "over", "times")]
        keys = list(combinations(categories, 2))
        keys += [(category, time_bin) for category in categories for time_bin in bins]
        found += [Feature("count", keys=pair, future=self.look_ahead) for pair in keys]
        for time_bin in bins[:1]:
            found += [Feature("mean", keys=(time_bin,), inputs=(one,)) for one in numbers[:3]]
        return found

    def target_encodings(self, best: Sequence[Feature], classes: int) -> list[Feature]:
        """Stage 5: the mean target by category, from the labels of earlier blocks of time."""
        own = [
            self._category((), column)
            for column in self.statistics.varying_columns(MAIN, pl.Categorical)
            if self.statistics.frequent_values(MAIN, column)
        ]
        best_categories = [feature for feature in best if feature.op == "category"][:6]
        categories = list(dict.fromkeys([*self.keys, *best_categories, *own[:10]]))
        keys = [*combinations(categories, 1), *combinations(categories[:3], 2)]
        keys += [(words,) for words in self._with_words()]
        if classes <= 2:
            return [Feature("target", keys=key) for key in keys]
        labels = [str(number) for number in range(min(classes, 8))]
        return [Feature("target", keys=key, equals=label) for key in keys for label in labels]

    def _with_words(self) -> Iterator[Feature]:
        """The texts and lists of the main rows, and of the rows that they name."""
        statistics = self.statistics
        for hops in [(), *((link,) for link in self.schema.links(MAIN) if not link.many)]:
            table = last_table(hops)
            lists = statistics.varying_columns(table, pl.List)
            for column in statistics.text_columns(table) + lists:
                yield Feature("words", hops, column=column)

    def _key_columns(self) -> list[str]:
        """The main rows' keys: first the user, then any sessions, and then the others.

        The user is the key with the most values. A session has more, and each belongs to one user.
        """
        rows = self.statistics.sample(MAIN)
        columns = self.statistics.varying_columns(MAIN, pl.Categorical)
        sizes = {column: rows[column].n_unique() for column in columns}
        recurring = [column for column in columns if sizes[column] < len(rows)]
        by_size = sorted(recurring, key=sizes.__getitem__, reverse=True)
        keys = [column for column in by_size if column in self.schema.keys(MAIN)]
        if not keys:
            keys = [column for column in by_size[:1] if sizes[column] > 2]
        if not keys:
            return []
        user, *others = keys
        sessions = [
            column
            for column in recurring
            if sizes[column] > sizes[user] and rows.select(column, user).n_unique() == sizes[column]
        ]
        return [user, *sessions, *others]

    def _category(self, hops: Links, column: str) -> Feature:
        vocabulary = tuple(self.statistics.frequent_values(last_table(hops), column))
        return Feature("category", hops, column=column, vocabulary=vocabulary)

    def _leads_to_one_row(self, path: Links) -> bool:
        """Where a step leads to many rows, they need dates, so that the latest can be taken."""
        return all(not link.many or link.table in self.dated for link in path)

    def _of_one_row(self, hops: Links) -> Iterator[Feature]:
        table = last_table(hops)
        statistics = self.statistics
        for column in statistics.varying_columns(table, pl.Float64):
            yield Feature("value", hops, column=column)
        for column in statistics.varying_columns(table, pl.Categorical):
            is_join_key = hops and column in hops[-1].theirs
            if not is_join_key and statistics.frequent_values(table, column):
                yield self._category(hops, column)
        for column in statistics.text_columns(table):
            for measure in texts.MEASURES:
                yield Feature("value", hops, column=column, text=measure)
            for word in statistics.frequent_words(table, column)[: 8 if hops else None]:
                yield Feature("has", hops, column=column, text=texts.WORD, equals=word)
        for column in statistics.varying_columns(table, pl.Int64):  # times
            if column != self.schema.tables[table].time or (hops and not hops[-1].many):
                yield Feature("age", hops, column=column)
        for column in statistics.varying_columns(table, pl.List):
            for value in list(statistics.frequent_values(table, column))[:8]:
                yield Feature("has", hops, column=column, equals=value)
            items = Feature("value", hops, column=column)
            for name in statistics.varying_columns(MAIN, pl.Categorical)[:8]:
                if not name.startswith(f"{column}["):
                    yield Feature("position", inputs=(Feature("value", column=name), items))

    def _aggregates(self, hops: Links, source: Links, in_detail: bool) -> Iterator[Feature]:
        """In detail, they cover every range of rows. Otherwise they cover the longest window."""
        whole_past = Feature("count", hops, source)
        windows = self.statistics.source_windows(hops, source)
        windowed = [replace(whole_past, window=one) for one in windows]
        is_whole_table = not source[0].ours
        if source[-1].many and not is_whole_table:
            yield whole_past
            yield from windowed
            if windowed:
                yield replace(whole_past, op="since_last")
                yield replace(whole_past, op="since_first")
            if in_detail:
                yield from Events(self.statistics, hops, source).rhythm()
        if not windowed:
            yield from self._of_values([whole_past], whole_past)
        elif in_detail:
            latest = [replace(whole_past, last=count) for count in _LAST_ROWS]
            yield from self._of_values([whole_past, *windowed, *latest], whole_past)
        else:
            yield from self._of_values(windowed[-1:], None)

    def _of_values(self, ranges: list[Feature], whole_past: Feature | None) -> Iterator[Feature]:
        """Statistics of each column over `ranges`, which are given as counts of their rows.

        Extremes, spreads and distinct counts are taken only over the whole past, if that is given.
        """
        link = ranges[0].source[-1]
        statistics = self.statistics

        def over_ranges(op: str, column: str, equals: str | None = None) -> list[Feature]:
            return [replace(one, op=op, column=column, equals=equals) for one in ranges]

        for column in statistics.measurements(link.table):
            yield from over_ranges("mean", column)
            if statistics.sample(link.table)[column].has_nulls():
                yield from over_ranges("missing", column)
            if whole_past:
                for op in ("min", "max", "spread", "sum"):
                    yield replace(whole_past, op=op, column=column)
            yield from over_ranges("sum", column)[1:3]  # the two shortest windows
        categories = statistics.varying_columns(link.table, pl.Categorical)
        for column in categories + statistics.varying_columns(link.table, pl.List):
            if column in link.theirs:
                continue
            shares = statistics.frequent_values(link.table, column)
            if shares and whole_past and column in categories:
                yield replace(whole_past, op="distinct", column=column)
            for value in list(shares)[: 4 if whole_past else 2]:
                if 0.03 < shares[value] < 1:
                    yield from over_ranges("mean", column, value)

    def _history(self, key: Feature) -> Iterator[Feature]:
        """How many earlier main rows have the same key, and how long ago they were."""
        count = Feature("count", keys=(key,))
        yield count
        yield replace(count, op="since_last")
        yield replace(count, op="since_first")
        for window in self.statistics.windows(MAIN, (key.column,)):
            yield replace(count, window=window)
        if self.look_ahead:
            yield replace(count, future=True)
            yield replace(count, op="until_next")

    def _cooccurrences(self, key: Feature, other: Feature) -> Iterator[Feature]:
        """How many values of `other` a key has had, and how often it has had this row's value."""
        for future in self.future_options:
            count = Feature("count", keys=(key,), future=future)
            distinct = replace(count, op="distinct", inputs=(other,))
            together = replace(count, keys=(key, other))
            yield distinct
            yield Feature("over", inputs=(distinct, count))
            yield together
            yield Feature("over", inputs=(together, count))


def _whole_table(name: str) -> Link:
    return Link(name, (), (), many=True, shared=True)


def _against_its_key(number: Feature, key: Feature, future: bool) -> list[Feature]:
    """A number's statistics over the rows of a key, and how far this row's value is from them."""
    mean = Feature("mean", keys=(key,), inputs=(number,), future=future)
    least = replace(mean, op="min")
    greatest = replace(mean, op="max")
    spread = replace(mean, op="spread")
    distances = [Feature("minus", inputs=(number, one)) for one in (mean, least, greatest)]
    z_score = Feature("over", inputs=(distances[0], spread))
    return [mean, least, greatest, spread, *distances, z_score]
