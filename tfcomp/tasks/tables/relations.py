"""Inferring how tables are related: by names that the values confirm, and then by values alone."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations

from tfcomp.inputs.table import Table
from tfcomp.tasks.tables import value_relations
from tfcomp.tasks.tables.key_columns import GENERIC_NAMES, KeyColumn
from tfcomp.tasks.tables.names import plain
from tfcomp.tasks.tables.schema import MAIN, VERSION, Relation

_MAX_FULLY_LINKED = 8  # if more tables than this share a key, each is linked only to the first


def infer_relations(
    tables: Mapping[str, Table], kinds: Mapping[str, Mapping[str, str]], version: int = VERSION
) -> list[Relation]:
    """The relations that a schema of this version has."""
    candidates: list[KeyColumn] = []
    for table, raw in tables.items():
        for name, kind in kinds[table].items():
            if kind in ("category", "number"):
                candidates.append(KeyColumn(len(candidates), table, name, kind, raw))
    foreign_keys = _foreign_keys(candidates)
    relations = [column.reference(key) for column, key in foreign_keys.items()]
    if version >= 4:
        by_values = value_relations.foreign_keys(candidates, foreign_keys)
        relations += [column.reference(key, "values") for column, key in by_values.items()]
        foreign_keys |= by_values
    linked = {*foreign_keys, *foreign_keys.values()}
    unlinked = [column for column in candidates if column not in linked]
    main_is_linked = any(column.table == MAIN for column in foreign_keys)
    relations += _shared_keys(unlinked, main_is_linked)
    if version < 4:
        return relations

    by_table = {name: [one for one in candidates if one.table == name] for name in tables}
    for name in tables:
        if name == MAIN:
            continue
        reached = linked_tables(relations)
        # Between side tables, a key of several columns is sought only to save one from being lost.
        sources = [MAIN] if name in reached else [one for one in tables if one in reached]
        for source in sources:
            relation = value_relations.compound_key(by_table[source], by_table[name], kinds[name])
            if relation:
                relations.append(relation)
                break
        if name not in linked_tables(relations) and "time" in kinds[name].values():
            relations += value_relations.shared_key(by_table[MAIN], by_table[name])
    return relations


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


def _foreign_keys(candidates: Sequence[KeyColumn]) -> dict[KeyColumn, KeyColumn]:
    """The primary key that each foreign key refers to."""
    by_alias: dict[str, list[KeyColumn]] = defaultdict(list)
    for column in candidates:
        # The main rows have no primary key, since the rows to predict may repeat any value.
        if column.table != MAIN:
            for alias in column.aliases:
                by_alias[alias].append(column)
    found: dict[KeyColumn, KeyColumn] = {}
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


def _shared_keys(candidates: Sequence[KeyColumn], main_is_linked: bool) -> list[Relation]:
    """Tables can also share a key that is no table's primary key."""
    by_name: dict[str, list[KeyColumn]] = defaultdict(list)
    for column in candidates:
        if plain(column.name) not in (*GENERIC_NAMES, ""):
            by_name[plain(column.name)].append(column)
    pairs: list[tuple[KeyColumn, KeyColumn]] = []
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
