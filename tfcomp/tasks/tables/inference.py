"""Inferring a schema from a folder of tables."""

import logging
import re
from collections.abc import Mapping
from itertools import combinations

import polars as pl

from tfcomp.core.errors import InputError, listing
from tfcomp.tasks.tables import columns
from tfcomp.tasks.tables.reading import Raw
from tfcomp.tasks.tables.schema import MAIN, Relation, Schema, TableSchema

DAY = 86_400
_TIME_NAME = re.compile(r"(?i:(^|[ _])(timestamp|datetime|date|ts|at)$|^(event_?)?time$)")
_EVENT_NAME = re.compile(r"creat|event|^(date|time|timestamp|datetime|ts)$", re.IGNORECASE)
_SAMPLE = 50_000
log = logging.getLogger(__name__)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def infer_schema(raws: Mapping[str, Raw], target: str, time_column: str | None, dates: str) -> Schema:
    main = raws[MAIN]
    kinds = {name: {c: columns.infer(raw, c) for c in raw.frame.columns} for name, raw in raws.items()}
    target = main.column(target).name
    del kinds[MAIN][target]
    times = [main.column(time_column).name] if time_column else [c for c, kind in kinds[MAIN].items() if kind == "time"]
    if len(times) != 1 or times[0] == target:
        raise InputError(
            f"Pass --time_column: which column of {main.path} says when a prediction is made?"
            f"{listing(times or list(kinds[MAIN]))}"
        )
    for name, raw in raws.items():
        for column, kind in kinds[name].items():
            # Times that are written as numbers are known by their name and size.
            stamp = (
                kind == "number"
                and _TIME_NAME.search(column)
                and columns.convert(raw, column, kind, dates).ge(1e7).all()
            )
            if stamp or (_plain(column) == _plain(times[0]) and kind != "ignore"):
                kinds[name][column] = "time"

    relations = _relations(raws, kinds)
    reached = {MAIN}
    for _ in raws:
        reached |= {name for r in relations if {r.left, r.right} & reached for name in (r.left, r.right)}
    if apart := sorted(raws.keys() - reached):
        log.warning(
            "No key links these tables to the rows, so they are not used. A schema can link them:%s", listing(apart)
        )
    for r in relations:
        kinds[r.left][r.left_key[0]] = kinds[r.right][r.right_key[0]] = "category"
    tables = {
        name: _dated(raw, kinds[name], times[0], dates, name == MAIN) for name, raw in raws.items() if name in reached
    }
    return Schema(target, tables, [r for r in relations if r.left in reached]).checked("The inferred schema")


def _dated(raw: Raw, kinds: dict[str, str], main_time: str, dates: str, is_main: bool) -> TableSchema:
    """Any table with a time is dated: hiding a row for too long is safer than showing it too soon."""
    times = [column for column, kind in kinds.items() if kind == "time"]
    time = min(times, key=lambda c: (_plain(c) != _plain(main_time), not _EVENT_NAME.search(c)), default=None)
    if time is None or is_main:
        return TableSchema(kinds, time)
    # What has only a day may have happened at its very end.
    head = Raw(raw.path, raw.frame.select(time), raw.separator)
    whole_days = (columns.convert(head, time, "time", dates) % (DAY * 10**6) == 0).all()
    return TableSchema(kinds, time, DAY - 1e-3 if whole_days else 0)


def _relations(raws: Mapping[str, Raw], kinds: Mapping[str, Mapping[str, str]]) -> list[Relation]:
    """Columns are linked if their names fit and their values overlap."""

    def values(table: str, column: str) -> pl.Series:
        return columns.convert(raws[table], column, "category", "auto")

    def may_be_key(table: str, column: str) -> bool:
        kind = kinds[table][column]
        first = column == next(iter(kinds[table]))
        return kind == "category" or (
            kind == "number" and first and (columns.convert(raws[table], column, kind, "auto") % 1 == 0).all()
        )

    def unique(table: str, column: str) -> bool:
        raw = raws[table].frame[column]
        return not raw.null_count() and raw.head(_SAMPLE).is_unique().all() and raw.n_unique() == len(raw)

    def overlap(ours: tuple[str, str], theirs: tuple[str, str]) -> bool:
        raw = raws[ours[0]]
        sample = Raw(raw.path, raw.frame.select(ours[1]).gather_every(1 + len(raw.frame) // _SAMPLE))
        some = columns.convert(sample, ours[1], "category", "auto").drop_nulls().unique()
        found = some.to_physical().is_in(values(*theirs).to_physical().implode()).sum()
        return bool(found > (0 if columns.KEY_NAME.search(ours[1]) else len(some) / 2))

    def names_for(table: str, column: str) -> tuple[str, ...]:
        """What other tables may call a table's own key."""
        stem = _plain(table)
        stems = {stem, stem.removesuffix("s"), stem.removesuffix("es"), re.sub("ies$", "y", stem)}
        return (
            tuple(s + end for s in stems for end in ("id", "key", ""))
            if _plain(column) in ("id", "key")
            else (_plain(column),)
        )

    everything = [
        (table, column) for table in raws for column, kind in kinds[table].items() if kind in ("category", "number")
    ]
    owners = [(t, c) for t, c in everything if may_be_key(t, c) and unique(t, c)]
    relations, linked = [], set[tuple[tuple[str, str], tuple[str, str]]]()
    for table, column in everything:
        name, is_key = _plain(column), columns.KEY_NAME.search(column)
        fits = [
            owner
            for owner in owners
            for known in [names_for(*owner)]
            if owner != (table, column) and (name in known or (is_key and name.endswith(known)))
            if owner[0] != MAIN or (table != MAIN and name not in ("id", "key") and names_for(*owner) == (name,))
        ]
        # Of several tables with one row a key, the others hang on the one that is named after it, or the longest.
        fits.sort(key=lambda o: (o[0] == MAIN, not name.startswith(_plain(o[0])[:-2]), -len(raws[o[0]].frame)))
        owner = next((o for o in fits if overlap((table, column), o)), None)
        if (
            owner
            and (owner, (table, column)) not in linked
            and (owner[0] != MAIN or (table, column) not in {b for _, b in linked})
        ):
            linked.add(((table, column), owner))
            kind = "one_to_one" if (table, column) in owners and table != MAIN else "many_to_one"
            if owner[0] == MAIN:  # rows to score may repeat a key that the training rows have once
                kind = "one_to_many" if (table, column) in owners else "many_to_many"
            relations.append(Relation(table, [column], owner[0], [owner[1]], kind))

    # Tables can also share a key that no table lists.
    loose = [place for place in everything if place not in {end for pair in linked for end in pair}]
    for ours, theirs in combinations(loose, 2):
        alike = ours[0] != theirs[0] and _plain(ours[1]) == _plain(theirs[1]) not in ("id", "key")
        keyed = columns.KEY_NAME.search(ours[1]) or (
            ours[0] == MAIN and not any(MAIN in (a[0], b[0]) for a, b in linked) and may_be_key(*theirs)
        )
        if alike and keyed and overlap(ours, theirs):
            relations.append(Relation(ours[0], [ours[1]], theirs[0], [theirs[1]], "many_to_many"))
    return relations
