"""Inferring how tables are related. Two columns are linked if their names and values match."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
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
_GENERIC_NAMES = ("id", "key")  # they mean something different in every table
_MAX_FULLY_LINKED = 8  # if more tables than this share a key, each is linked only to the first


@dataclass(eq=False)
class _Column:
    number: int  # in the order of the tables and of their columns
    table: str
    name: str
    kind: str
    raw: Table

    @property
    def named_as_key(self) -> bool:
        return bool(columns.KEY_NAME.search(self.name))

    @cached_property
    def may_be_key(self) -> bool:
        """Whether it is a category, or is the first column and holds whole numbers."""
        if self.kind == "category":
            return True
        if self.name != self.raw.frame.columns[0]:
            return False
        return bool((columns.convert(self.raw, self.name, "number") % 1 == 0).all())

    @cached_property
    def is_primary_key(self) -> bool:
        cells = self.raw.frame[self.name]
        if cells.has_nulls() or not cells.head(_SAMPLE).is_unique().all():
            return False
        return cells.n_unique() == len(cells) and self.may_be_key

    @cached_property
    def aliases(self) -> tuple[str, ...]:
        """What other tables may call it. For example, `regions.id` is their `region_id`."""
        if plain(self.name) not in _GENERIC_NAMES:
            return (plain(self.name),)
        table = plain(self.table)
        stems = {
            table,
            table.removesuffix("s"),
            table.removesuffix("es"),
            re.sub("ies$", "y", table),
        }
        return tuple(stem + ending for stem in stems for ending in (*_GENERIC_NAMES, ""))

    def _distinct(self, step: int) -> pl.Series:
        """They are compared loosely, so that ids which lost their zeros still show a relation."""
        cells = self.raw.frame[self.name].gather_every(step)
        keys = columns.convert(
            Table(self.raw.path, pl.DataFrame({"key": cells})), "key", "category"
        )
        return loosely(keys.drop_nulls().unique()).unique()

    @cached_property
    def sampled_values(self) -> pl.Series:
        return self._distinct(1 + self.raw.height // _SAMPLE)

    @cached_property
    def values(self) -> pl.Series:
        return self._distinct(1)

    def overlaps(self, other: "_Column") -> bool:
        found = self.sampled_values.is_in(other.values.implode()).sum()
        return found > 0 if self.named_as_key else found > len(self.sampled_values) / 2

    def refers_to(self, other: "_Column") -> bool:
        name = plain(self.name)
        fits = name in other.aliases or (self.named_as_key and name.endswith(other.aliases))
        return other is not self and fits and self.overlaps(other)

    def relation(self, other: "_Column", kind: str) -> Relation:
        return Relation(self.table, [self.name], other.table, [other.name], kind)


def infer_relations(
    tables: Mapping[str, Table], kinds: Mapping[str, Mapping[str, str]]
) -> list[Relation]:
    candidates: list[_Column] = []
    for table, raw in tables.items():
        for name, kind in kinds[table].items():
            if kind in ("category", "number"):
                candidates.append(_Column(len(candidates), table, name, kind, raw))
    foreign_keys = _foreign_keys(candidates)
    relations = []
    for column, primary_key in foreign_keys.items():
        is_unique = column.table != MAIN and column.is_primary_key
        relations.append(column.relation(primary_key, "one_to_one" if is_unique else "many_to_one"))
    linked = {*foreign_keys, *foreign_keys.values()}
    unlinked = [column for column in candidates if column not in linked]
    main_is_linked = any(column.table == MAIN for column in foreign_keys)
    return relations + _shared_keys(unlinked, main_is_linked)


def linked_tables(relations: Sequence[Relation]) -> set[str]:
    """The tables that can be reached from the main rows."""
    reached = {MAIN}
    while True:
        count = len(reached)
        for relation in relations:
            if relation.left in reached or relation.right in reached:
                reached |= {relation.left, relation.right}
        if len(reached) == count:
            return reached


def _foreign_keys(candidates: Sequence[_Column]) -> dict[_Column, _Column]:
    """The primary key that each foreign key refers to."""
    by_alias: dict[str, list[_Column]] = defaultdict(list)
    for column in candidates:
        # The main rows have no primary key, since the rows to predict may repeat any value.
        if column.table != MAIN:
            for alias in column.aliases:
                by_alias[alias].append(column)
    found: dict[_Column, _Column] = {}
    for column in candidates:
        name = plain(column.name)
        endings = [name[start:] for start in range(len(name))]
        namesakes = [other for ending in endings for other in by_alias.get(ending, ())]
        primary_keys = [other for other in namesakes if other.is_primary_key]
        # If several tables have one row for each key, prefer the one that is named after the key,
        # and then the longest. The others will refer to it.
        primary_keys.sort(
            key=lambda key: (
                not name.startswith(plain(key.table)[:-2]),
                -key.raw.height,
                key.number,
            )
        )
        primary_key = next(filter(column.refers_to, primary_keys), None)
        if primary_key and found.get(primary_key) is not column:
            found[column] = primary_key
    return found


def _shared_keys(candidates: Sequence[_Column], main_is_linked: bool) -> list[Relation]:
    """Tables can also share a key that is no table's primary key."""
    by_name: dict[str, list[_Column]] = defaultdict(list)
    for column in candidates:
        if plain(column.name) not in (*_GENERIC_NAMES, ""):
            by_name[plain(column.name)].append(column)
    pairs: list[tuple[_Column, _Column]] = []
    for namesakes in by_name.values():
        if len(namesakes) <= _MAX_FULLY_LINKED:
            pairs += combinations(namesakes, 2)
        else:
            pairs += [(namesakes[0], other) for other in namesakes[1:]]
    relations = []
    for ours, theirs in sorted(pairs, key=lambda pair: (pair[0].number, pair[1].number)):
        if ours.table == theirs.table:
            continue
        # If nothing else links the main rows, a column need not be named like a key.
        is_last_chance = ours.table == MAIN and not main_is_linked
        if (ours.named_as_key or (is_last_chance and theirs.may_be_key)) and ours.overlaps(theirs):
            relations.append(ours.relation(theirs, "many_to_many"))
    return relations
