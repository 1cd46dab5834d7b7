"""Inferring how tables relate: columns are linked if their names fit and their values overlap."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import polars as pl

from tfcomp.inputs.table import Table
from tfcomp.tasks.tables import columns
from tfcomp.tasks.tables.keys import loosely
from tfcomp.tasks.tables.names import plain
from tfcomp.tasks.tables.schema import MAIN, Relation

_SAMPLE = 50_000
_BARE = ("id", "key")  # names that mean something else in every table
_MOST_PAIRED = 8  # tables with one key that are each related to all the others


@dataclass(eq=False)
class _Column:
    table: str
    name: str
    kind: str
    raw: Table

    @property
    def named_as_key(self) -> bool:
        return bool(columns.KEY_NAME.search(self.name))

    @cached_property
    def may_be_key(self) -> bool:
        """A category, or whole numbers in the first column."""
        if self.kind == "category" or self.name != self.raw.frame.columns[0]:
            return self.kind == "category"
        return bool((columns.convert(self.raw, self.name, "number") % 1 == 0).all())

    @cached_property
    def lists_a_key(self) -> bool:
        cells = self.raw.frame[self.name]
        once = (
            not cells.null_count()
            and cells.head(_SAMPLE).is_unique().all()
            and cells.n_unique() == len(cells)
        )
        return bool(once and self.may_be_key)

    @cached_property
    def aliases(self) -> tuple[str, ...]:
        """What other tables may call it: `regions.id` is their `region_id`."""
        if plain(self.name) not in _BARE:
            return (plain(self.name),)
        table = plain(self.table)
        stems = {
            table,
            table.removesuffix("s"),
            table.removesuffix("es"),
            re.sub("ies$", "y", table),
        }
        return tuple(stem + end for stem in stems for end in (*_BARE, ""))

    def _codes(self, every: int) -> pl.Series:
        """Loosely spelt, so that ids which lost their zeros still show the relation."""
        some = Table(
            self.raw.path, pl.DataFrame({"key": self.raw.frame[self.name].gather_every(every)})
        )
        return loosely(columns.convert(some, "key", "category").drop_nulls().unique()).unique()

    @cached_property
    def some_codes(self) -> pl.Series:
        return self._codes(1 + self.raw.height // _SAMPLE)

    @cached_property
    def codes(self) -> pl.Series:
        return self._codes(1)

    def overlaps(self, other: "_Column") -> bool:
        found = self.some_codes.is_in(other.codes.implode()).sum()
        return bool(found > (0 if self.named_as_key else len(self.some_codes) / 2))

    def points_to(self, other: "_Column") -> bool:
        name = plain(self.name)
        fits = name in other.aliases or (self.named_as_key and name.endswith(other.aliases))
        return other is not self and fits and other.lists_a_key and self.overlaps(other)

    def relation(self, other: "_Column", kind: str) -> Relation:
        return Relation(self.table, [self.name], other.table, [other.name], kind)


def infer_relations(
    raws: Mapping[str, Table], kinds: Mapping[str, Mapping[str, str]]
) -> list[Relation]:
    everything = [
        _Column(table, name, kind, raw)
        for table, raw in raws.items()
        for name, kind in kinds[table].items()
        if kind in ("category", "number")
    ]
    # The main rows list no key, even one that they have once: rows to score may repeat it.
    called: dict[str, list[_Column]] = defaultdict(list)
    for column in everything:
        for alias in column.aliases if column.table != MAIN else ():
            called[alias].append(column)
    place = {column: number for number, column in enumerate(everything)}
    owner_of: dict[_Column, _Column] = {}
    for column in everything:
        # Of several tables with one row a key, the others hang on the one that is named after it, or the longest.
        name = plain(column.name)
        fitting = [
            other
            for start in range(len(name))
            for other in called.get(name[start:], ())
            if other.lists_a_key
        ]
        fitting.sort(key=place.__getitem__)
        ranked = sorted(
            fitting,
            key=lambda other: (not name.startswith(plain(other.table)[:-2]), -other.raw.height),
        )
        owner = next(filter(column.points_to, ranked), None)
        if owner and owner_of.get(owner) is not column:
            owner_of[column] = owner
    relations = [
        column.relation(
            owner, "one_to_one" if column.table != MAIN and column.lists_a_key else "many_to_one"
        )
        for column, owner in owner_of.items()
    ]

    # Tables can also share a key that none lists.
    main_is_linked = any(column.table == MAIN for column in owner_of)
    linked = {*owner_of, *owner_of.values()}
    namesakes: dict[str, list[_Column]] = defaultdict(list)
    for column in everything:
        if column not in linked and plain(column.name) not in (*_BARE, ""):
            namesakes[plain(column.name)].append(column)
    pairs: list[tuple[_Column, _Column]] = []
    for first, *others in namesakes.values():
        few = len(others) < _MOST_PAIRED
        pairs += combinations([first, *others], 2) if few else [(first, other) for other in others]
    for ours, theirs in sorted(pairs, key=lambda pair: (place[pair[0]], place[pair[1]])):
        alike = ours.table != theirs.table
        last_chance = ours.table == MAIN and not main_is_linked
        if (
            alike
            and (ours.named_as_key or (last_chance and theirs.may_be_key))
            and ours.overlaps(theirs)
        ):
            relations.append(ours.relation(theirs, "many_to_many"))
    return relations
