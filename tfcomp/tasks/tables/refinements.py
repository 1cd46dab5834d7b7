"""Features that an analyst would write for a table of events, tried where the first ones helped."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, islice, permutations, product

import polars as pl

from tfcomp.tasks.tables import names, texts
from tfcomp.tasks.tables.features import Condition, Feature, Links
from tfcomp.tasks.tables.schema import MAIN, Link
from tfcomp.tasks.tables.statistics import Statistics

_SOURCES = 4
_NUMBERS = 3  # of each source
_CONDITIONS = 4
_KEY_PAIRS = 3
_LAST_ROWS = (1, 30, 300)


def refinements(statistics: Statistics, best: Sequence[Feature]) -> list[Feature]:
    """Stage 2. `best` starts with the most important feature, and so does what follows from it."""
    by_source: dict[tuple[Links, Links], list[Feature]] = {}
    for feature in best:
        if feature.source and feature.source[0].ours:
            by_source.setdefault((feature.hops, feature.source), []).append(feature)
    sources = [
        Events(statistics, hops, source, useful)
        for (hops, source), useful in list(by_source.items())[:_SOURCES]
    ]
    found = [feature for events in sources for feature in events.refined()]
    for link in _by_two_keys(statistics, list(by_source))[:_KEY_PAIRS]:
        useful = [one for one in best if one.source and one.source[-1].table == link.table]
        found += Events(statistics, (), (link,), useful).summary()
    return list(dict.fromkeys(found))


def _by_two_keys(statistics: Statistics, sources: Sequence[tuple[Links, Links]]) -> list[Link]:
    """Links to the rows that share two keys with the main row, as a user's views of this item."""
    links = []
    for hops, source in sources:
        first, last = (*hops, *source)[0], source[0]
        is_direct = not hops or (len(hops) == 1 and first.theirs == last.ours)
        if is_direct and len(source) == len(last.ours) == 1:
            links.append(replace(last, ours=first.ours, shared=True))
    found = []
    for one, other in combinations(links, 2):
        ours = one.ours + other.ours
        theirs = one.theirs + other.theirs
        if one.table != other.table or len(set(ours)) < 2 or len(set(theirs)) < 2:
            continue
        if not any(statistics.settles(MAIN, (key,), rest) for key, rest in permutations(ours)):
            found.append(replace(one, ours=ours, theirs=theirs))
    return found


class Events:
    """The rows that one source leads to. `useful` are its features that have helped so far."""

    def __init__(
        self, statistics: Statistics, hops: Links, source: Links, useful: Sequence[Feature] = ()
    ) -> None:
        self.statistics = statistics
        self.database = statistics.database
        self.count = Feature("count", hops, source)
        self.table = source[-1].table
        self.windows = statistics.source_windows(hops, source)
        self.half_lives = statistics.half_lives(self.windows)
        self.ranked = list(dict.fromkeys(one.column for one in useful))
        self.shares = list(
            dict.fromkeys((one.column, one.equals) for one in useful if one.equals is not None)
        )

    def rhythm(self) -> Iterator[Feature]:
        """How often the rows come, and whether the next is overdue."""
        if not self.windows:
            return
        days = replace(self.count, op="days")
        yield days
        yield from (replace(days, window=window) for window in self.windows)
        yield from self._over_time(days)
        yield from self._over_time(self.count)
        yield replace(self.count, op="gap")
        yield replace(self.count, op="overdue")

    def summary(self) -> Iterator[Feature]:
        yield self.count
        yield from self._over_time(self.count)
        if self.windows:
            yield replace(self.count, op="since_last")
        for column in self._numbers(self.table)[:2]:
            yield from self._means(replace(self.count, column=column))

    def refined(self) -> Iterator[Feature]:
        numbers = [replace(self.count, column=one) for one in self._numbers(self.table)[:_NUMBERS]]
        pairs = self._pairs()
        products = [replace(self.count, column=one, factor=other) for one, other in pairs]
        for values in products + numbers:
            yield from self._means(values)
            yield replace(values, op="sum")
            yield from self._over_time(replace(values, op="sum"))
        for values in products:
            yield from (replace(values, op="sum", window=window) for window in self.windows)
            yield from (replace(values, op=op) for op in ("min", "max"))
        for one, other in pairs:
            ratio = replace(self.count, op="mean", column=one, divisor=other)
            yield from (replace(ratio, half_life=length) for length in (0, *self.half_lives[1:2]))
        for column, value in self.shares[:2]:
            yield from self._means(replace(self.count, column=column, equals=value))
        for condition in self._conditions()[:_CONDITIONS]:
            yield from self._filtered(condition, products[:1] + numbers[:1])
        for column in self.statistics.text_columns(self.table):
            mean = replace(self.count, op="mean", column=column)
            yield replace(mean, text="characters")
            for word in self.statistics.frequent_words(self.table, column)[:8]:
                yield replace(mean, text=texts.WORD, equals=word)
        if self.windows:
            yield from self._pending()

    def _in_rank(self, columns: Sequence[str]) -> list[str]:
        return [one for one in dict.fromkeys([*self.ranked, *columns]) if one in columns]

    def _numbers(self, table: str) -> list[str]:
        return self._in_rank(self.statistics.measurements(table))

    def _over_time(self, total: Feature) -> Iterator[Feature]:
        """A count or a sum as a rate, and weighted by recency."""
        if self.windows:
            yield replace(total, tenure=self.windows[0])
        yield from (replace(total, half_life=one) for one in self.half_lives)

    def _means(self, values: Feature) -> list[Feature]:
        mean = replace(values, op="mean")
        weighted = [replace(mean, half_life=one) for one in self.half_lives]
        latest = [replace(mean, last=count) for count in _LAST_ROWS if self.windows]
        return [mean, *weighted, *latest]

    def _pairs(self) -> list[tuple[str, str]]:
        """Columns to multiply and divide, which may be a product's price and its item's units."""
        amounts = [one for one in self._numbers(self.table) if not names.suggests_time(one)]
        if self.count.row_table == self.table:
            return list(combinations(amounts[:_NUMBERS], 2))
        return list(product(amounts[:_NUMBERS], self._numbers(self.count.row_table)[:2]))

    def _conditions(self) -> list[Condition]:
        """Signs of numbers, and values of categories that have few, if they part the rows."""
        table = self.count.row_table
        statistics = self.statistics
        found: dict[str, list[Condition]] = {}
        for column in self._numbers(table):
            cells = statistics.sample(table)[column].drop_nulls().to_numpy()
            shares = {"<": (cells < 0).mean(), ">": (cells > 0).mean()}
            found[column] = [
                Condition(column, sign, "0") for sign in shares if 0.01 < shares[sign] < 0.99
            ]
        key = next(link.theirs for link in self.count.source if link.table == table)
        for column in statistics.varying_columns(table, pl.Categorical):
            frequent = dict(list(statistics.frequent_values(table, column).items())[:4])
            if sum(frequent.values()) > 0.5 and not statistics.settles(table, key, column):
                values = [value for value in frequent if frequent[value] > 0.01]
                found[column] = [Condition(column, "=", value) for value in values]
        return [one for column in self._in_rank(list(found)) for one in found[column]]

    def _filtered(self, condition: Condition, amounts: Sequence[Feature]) -> Iterator[Feature]:
        count = replace(self.count, where=(condition,))
        yield count
        if self.windows:
            yield replace(count, op="since_last")
            yield from self._over_time(replace(count, op="days"))
            yield replace(count, window=self.windows[0])
        for values in amounts:
            total = replace(values, op="sum", where=count.where)
            yield total
            yield from islice(self._over_time(total), 0, None, 2)  # neighbours are much alike

    def _pending(self) -> Iterator[Feature]:
        """Rows that wait for a value, such as open tickets."""
        late: dict[str, str] = {}  # one column for each time
        for column in self.database.schema.tables[self.table].known_at:
            if when := self.database.when_known(self.table, column):
                late.setdefault(when, column)
        for column, window in product(list(late.values())[:2], (0, *self.half_lives[1:])):
            yield replace(self.count, op="pending", column=column, window=window)
