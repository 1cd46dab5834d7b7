"""Completing a schema with the formats of its times, and with what the flags say."""

import re
from collections.abc import Mapping
from dataclasses import replace

from tfcomp.core.errors import InputError
from tfcomp.inputs.table import Table
from tfcomp.tasks.tables import time_columns, times
from tfcomp.tasks.tables.known_at import ALWAYS, TimeExpression
from tfcomp.tasks.tables.overrides import Overrides
from tfcomp.tasks.tables.schema import MAIN, VERSION, Schema, TableSchema
from tfcomp.tasks.tables.time_columns import MainTime
from tfcomp.tasks.tables.times import DateOptions, TimeFormat


def complete(
    given: Schema, raws: Mapping[str, Table], options: DateOptions, overrides: Overrides
) -> Schema:
    """A schema from --schema or the KDD Cup's info.json, brought to the current version."""
    time = given.time_column
    form = given.tables[MAIN].formats.get(time) or time_columns.main_format(raws[MAIN], time)
    options = replace(options, zone=options.zone or given.time_zone)
    main_time = MainTime.of(raws[MAIN], time, form, options)
    tables = {}
    for name, table in given.tables.items():
        if (name, "") in overrides.ignored:
            continue
        raw = raws[name]
        kinds = {
            column: "ignore" if (name, raw.find(column)) in overrides.ignored else kind
            for column, kind in table.columns.items()
        }
        formats = {
            column: table.formats.get(column) or _format(raw, column, main_time)
            for column, kind in kinds.items()
            if kind == "time"
        }
        tables[name] = replace(table, columns=kinds, formats=formats)
    relations = [one for one in given.relations if one.left in tables and one.right in tables]
    zone = options.zone
    if not zone and given.version == 1:
        zone = "UTC"  # which is how that version read times without a zone
    schema = Schema(given.target, tables, relations, zone, VERSION)
    return with_known_at(schema, raws, main_time, overrides).checked("The schema")


def with_known_at(
    schema: Schema, raws: Mapping[str, Table], main_time: MainTime, overrides: Overrides
) -> Schema:
    """Apply --known_at. All times are then known, so their zones are checked too."""
    tables = dict(schema.tables)
    for (name, column), when in overrides.known_at.items():
        if name not in tables or (name, column) == (MAIN, ""):
            raise InputError(
                f"--known_at: {name} is not among the tables that are linked to the rows."
            )
        table = tables[name]
        first_term = when if when in table.columns else re.split(r"\s*\+", when)[0]
        if first_term in table.columns and table.columns[first_term] != "time":
            table = _with_time(table, first_term, _format(raws[name], first_term, main_time))
        if column:
            tables[name] = replace(table, known_at=table.known_at | {column: when})
        elif when == ALWAYS:
            tables[name] = replace(table, time=None, known_after=0)
        else:
            tables[name] = _dated_by(table, when, f"--known_at={name}={when}")
    schema = replace(schema, tables=tables)
    if not schema.time_zone:
        _check_zones(schema, raws)
    return schema


def _format(raw: Table, column: str, main_time: MainTime) -> TimeFormat:
    """The format of a column that the user has declared to be a time."""
    numbers = times.numbers_of(raw, column)
    spelling = "" if numbers is None else time_columns.fitting_spelling(column, numbers, main_time)
    form, _ = times.examine(raw, column, TimeFormat(spelling or "date"), main_time.options)
    return form


def _with_time(table: TableSchema, column: str, form: TimeFormat) -> TableSchema:
    kinds = table.columns | {column: "time"}
    return replace(table, columns=kinds, formats=table.formats | {column: form})


def _dated_by(table: TableSchema, when: str, flag: str) -> TableSchema:
    try:
        expression = TimeExpression.parse(when, table.columns)
    except ValueError as error:
        raise InputError(f"{flag}: {error}.") from None
    period = table.period_seconds(expression)
    if expression.time and not expression.durations:
        return replace(table, time=expression.time, known_after=period + expression.seconds)
    # The expression becomes a computed column, which has the expression as its name.
    return replace(_with_time(table, when, TimeFormat("sum")), time=when, known_after=period)


def _check_zones(schema: Schema, raws: Mapping[str, Table]) -> None:
    """Times without a zone may be hours ahead of those with one."""
    examples = {}
    for name, table in schema.tables.items():
        for column, form in table.formats.items():
            # The zone of a user's date of birth, for example, does not matter.
            if form.period in ("", "hour") or not schema.is_dimension(name):
                examples[form.zone] = f"{column!r} in {raws[name].path}"
    if "some" in examples:
        problem = f"Only some times under {examples['some']} have a zone or offset."
    elif "all" in examples and "none" in examples:
        problem = (
            f"The times under {examples['all']} have a zone or offset, and {examples['none']} has "
            "none."
        )
    else:
        return
    raise InputError(
        f"{problem} In which zone are those without? Pass --time_zone=UTC, --time_zone=+09:00, "
        "--time_zone=Asia/Tokyo or the like."
    )
