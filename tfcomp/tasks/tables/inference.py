"""Inferring a schema from a folder of tables."""

import logging
import re
from collections.abc import Mapping

from tfcomp.core.errors import InputError, listing
from tfcomp.inputs.table import Table
from tfcomp.tasks.tables import columns
from tfcomp.tasks.tables.relations import infer_relations, plain
from tfcomp.tasks.tables.schema import MAIN, Schema, TableSchema

DAY = 86_400
_TIME_NAME = re.compile(r"(?i:time|date|stamp|day|when|creat|(^|[ _])(t|ts|at|on)$)|[a-z](At|On)$")
_DATE_NAME = re.compile(r"(?i:date|stamp|when|creat|[ _](at|on)$)|[a-z](At|On)$")  # and no length of time
_EVENT_NAME = re.compile(r"creat|event|^(date|time|timestamp|datetime|ts)$", re.IGNORECASE)
log = logging.getLogger(__name__)


def infer_schema(raws: Mapping[str, Table], target: str, time_column: str | None, dates: str) -> Schema:
    main = raws[MAIN]
    kinds = {name: {c: columns.infer(raw, c) for c in raw.frame.columns} for name, raw in raws.items()}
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
            stamp = kind == "number" and _TIME_NAME.search(column) and _counts_time(raw, column)
            if stamp or (plain(column) == plain(times[0]) and kind != "ignore"):
                kinds[name][column] = "time"

    relations = infer_relations(raws, kinds)
    reached = {MAIN}
    for _ in raws:
        reached |= {name for r in relations if {r.left, r.right} & reached for name in (r.left, r.right)}
    if apart := sorted(raws.keys() - reached):
        log.warning(
            "No key links these tables to the rows, so they are not used. A schema can link them:%s", listing(apart)
        )
    for r in relations:
        kinds[r.left][r.left_key[0]] = kinds[r.right][r.right_key[0]] = "category"
    tables = {MAIN: TableSchema(kinds[MAIN], times[0])}
    for name in [name for name in raws if name in reached - {MAIN}]:
        described = any((r.left, r.right, r.type) == (MAIN, name, "many_to_one") for r in relations)
        time = _date_column(raws[name], kinds[name], times[0], described)
        if described or not time:  # there, a column named like the target is the answer
            keys = {
                c
                for r in relations
                for table, key in ((r.left, r.left_key), (r.right, r.right_key))
                if table == name
                for c in key
            }
            kinds[name] |= {c: "ignore" for c in kinds[name].keys() - {time, *keys} if plain(c) == plain(target)}
        tables[name] = TableSchema(kinds[name], time, _known_after(raws[name], time, dates))
    return Schema(target, tables, [r for r in relations if r.left in reached]).checked("The inferred schema")


def _counts_time(raw: Table, column: str) -> bool:
    """Whether numbers are as large as 20241231 or seconds since 1970, or are a spreadsheet's days from 1954 to 2064."""
    values = columns.convert(raw, column, "number", "auto")
    return bool(values.ge(1.8e7).all() or (_DATE_NAME.search(column) and values.is_between(20_000, 60_000).all()))


def _date_column(raw: Table, kinds: dict[str, str], main_time: str, described: bool) -> str | None:
    """Any table with a time is dated by one: hiding a row for too long is safer than showing it too soon.

    But in a table that `described` the main rows, a time with gaps, such as the day a user left, dates no row.
    """
    times = [column for column, kind in kinds.items() if kind == "time"]
    ranks = {c: (plain(c) != plain(main_time), not _EVENT_NAME.search(c), raw.frame[c].has_nulls()) for c in times}
    time = min(times, key=ranks.__getitem__, default=None)
    return None if time and described and all(ranks[time]) else time


def _known_after(raw: Table, time: str | None, dates: str) -> float:
    """What has only a day, or a month, may have happened at its very end."""
    if time and columns.in_months(raw.column(time)):
        return 31 * DAY - 1e-3
    return DAY - 1e-3 if time and (columns.convert(raw, time, "time", dates) % (DAY * 10**6) == 0).all() else 0
