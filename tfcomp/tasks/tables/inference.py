"""Inferring a schema from a folder of tables, and completing one that was given."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from tfcomp.core.errors import InputError, listing
from tfcomp.inputs.table import Table
from tfcomp.tasks.tables import columns, dating, known_at, names, times
from tfcomp.tasks.tables.dating import MainTime, Times
from tfcomp.tasks.tables.known_at import TimeExpression
from tfcomp.tasks.tables.overrides import Overrides, Place, ask
from tfcomp.tasks.tables.relations import infer_relations
from tfcomp.tasks.tables.schema import MAIN, VERSION, Relation, Schema, TableSchema
from tfcomp.tasks.tables.times import DateOptions, TimeFormat

_OVERWRITTEN = "a time that is overwritten"


@dataclass(frozen=True)
class Inferred:
    schema: Schema
    left_out: dict[Place, str]  # with the reason

    @property
    def updated_in_place(self) -> set[str]:
        """The tables whose rows are known to change."""
        return {table for (table, _), reason in self.left_out.items() if reason == _OVERWRITTEN}


def infer_schema(
    raws: Mapping[str, Table],
    target: str,
    time_column: str | None,
    options: DateOptions,
    overrides: Overrides,
) -> Inferred:
    left_out = dict.fromkeys(sorted(overrides.ignored), "by --ignore")
    kinds = {
        name: {c: "ignore" if (name, c) in left_out else columns.infer(raw, c) for c in raw.names}
        for name, raw in raws.items()
        if (name, "") not in left_out
    }
    del kinds[MAIN][target]
    time, form = _row_time(raws[MAIN], kinds[MAIN], target, time_column)
    main_time = _clock(raws[MAIN], time, form, options)
    found = {}
    for name, ours in kinds.items():
        # What the user calls always known stays the number that it is.
        unsettled = {
            column: kind
            for column, kind in ours.items()
            if (name, column) != (MAIN, time)
            and (kind == "time" or overrides.known_at.get((name, column)) != known_at.ALWAYS)
        }
        found[name] = dating.find_times(raws[name], unsettled, main_time)
        _keep_as_numbers(found[name], name == MAIN, main_time)
        ours |= dict.fromkeys(found[name].formats, "time")
    found[MAIN].add(raws[MAIN], time, form, options)
    kinds[MAIN][time] = "time"

    relations = infer_relations({name: raws[name] for name in kinds}, kinds)
    reached = _reached(relations)
    left_out |= {
        (name, column): "empty, or of a type that is not read"
        for name in sorted(reached)
        for column, kind in kinds[name].items()
        if kind == "ignore" and (name, column) not in left_out
    }
    left_out |= {(name, ""): "no key links it to the rows" for name in kinds if name not in reached}
    relations = [r for r in relations if r.left in reached]
    for r in relations:
        kinds[r.left][r.left_key[0]] = kinds[r.right][r.right_key[0]] = "category"
    tables = {
        name: TableSchema(kinds[name], formats=found[name].formats)
        for name in kinds
        if name in reached
    }
    tables[MAIN] = replace(tables[MAIN], time=time)
    schema = Schema(target, tables, relations, options.zone, VERSION)
    questions = []
    for name in [name for name in tables if name != MAIN]:
        tables[name] = _dated(schema, name, raws[name], found[name], main_time, overrides, left_out)
    for name in [name for name in tables if name != MAIN]:
        questions += _doubts(schema, name, raws[name], found[name], main_time, overrides)
    ask(questions)
    return Inferred(
        _answered(schema, raws, main_time, overrides).checked("The inferred schema"), left_out
    )


def complete(
    schema: Schema, raws: Mapping[str, Table], options: DateOptions, overrides: Overrides
) -> Inferred:
    """A given schema, with the formats of its times and with what the flags add."""
    time = schema.tables[MAIN].time or ""
    form = schema.tables[MAIN].formats.get(time) or dating.row_format(raws[MAIN], time)
    options = replace(options, zone=options.zone or schema.time_zone)
    main_time = _clock(raws[MAIN], time, form, options)
    tables = {}
    for name, table in schema.tables.items():
        if (name, "") in overrides.ignored:
            continue
        raw = raws[name]
        kinds = {
            c: "ignore" if (name, raw.find(c)) in overrides.ignored else kind
            for c, kind in table.columns.items()
        }
        formats = {
            column: table.formats.get(column) or _format(raw, column, main_time)
            for column, kind in kinds.items()
            if kind == "time"
        }
        tables[name] = replace(table, columns=kinds, formats=formats)
    relations = [r for r in schema.relations if {r.left, r.right} <= tables.keys()]
    # Zones are mixed in the first schemas without a word, and stay so.
    zone = options.zone or ("UTC" if schema.version < VERSION else "")
    schema = _answered(
        Schema(schema.target, tables, relations, zone, VERSION), raws, main_time, overrides
    )
    return Inferred(
        schema.checked("The schema"), dict.fromkeys(sorted(overrides.ignored), "by --ignore")
    )


def _row_time(
    main: Table, kinds: dict[str, str], target: str, given: str | None
) -> tuple[str, TimeFormat]:
    in_parts = dict(
        dating.part_formats(
            main, [c for c, kind in kinds.items() if kind in ("number", "category")]
        )
    )
    if given:
        fits = [given if given in in_parts else main.require(given)]
    else:
        fits = [column for column, kind in kinds.items() if kind == "time"] or list(in_parts)
        fits = fits or [
            column
            for column, kind in kinds.items()
            if kind != "ignore" and names.suggests_date(column)
            if dating.row_format(main, column).spelling not in ("count", "date")
        ]
    if len(fits) != 1 or fits[0] == target:
        raise InputError(
            f"Pass --time_column: which column of {main.path} says when a prediction is made?"
            f"{listing(fits or list(kinds))}"
        )
    return fits[0], in_parts.get(fits[0]) or dating.row_format(main, fits[0])


def _clock(main: Table, time: str, form: TimeFormat, options: DateOptions) -> MainTime:
    values = times.examine(main, time, form, options)[1]
    return MainTime(
        time, form.spelling == "count", values.quantile(0) or 0, values.quantile(1) or 0, options
    )


def _format(raw: Table, column: str, main_time: MainTime) -> TimeFormat:
    """Of a column that is said to be a time."""
    numbers = times.numbers_of(raw, column)
    spelling = "" if numbers is None else dating.fitting_spelling(column, numbers, main_time)
    return times.examine(raw, column, TimeFormat(spelling or "date"), main_time.options)[0]


def _keep_as_numbers(found: Times, own: bool, main_time: MainTime) -> None:
    """Years of birth or of building are measurements, and so are a row's own counts and years."""
    for name, form in list(found.formats.items()):
        past = (
            found.values[name].quantile(0.75) or 0
        ) < main_time.start - form.period_seconds * 1e6
        of_a_thing = past and found.values[name].n_unique() > 5
        spare = of_a_thing or len(found.formats) > 1
        if (own and form.spelling in ("count", "year")) or (form.spelling == "year" and spare):
            found.years[name] = found.formats.pop(name)
            del found.values[name]


def _reached(relations: list[Relation]) -> set[str]:
    reached = {MAIN}
    while (
        new := {
            name for r in relations if {r.left, r.right} & reached for name in (r.left, r.right)
        }
        - reached
    ):
        reached |= new
    return reached


def _dated(
    schema: Schema,
    name: str,
    raw: Table,
    found: Times,
    main_time: MainTime,
    overrides: Overrides,
    left_out: dict[Place, str],
) -> TableSchema:
    """A side table with the time that dates it, and without the columns that hold the answer."""
    kinds, keys, listed = (
        schema.tables[name].columns,
        schema.key_columns(name),
        schema.is_dimension(name),
    )
    if not listed and not found.formats:  # with several rows a key, even past years date them
        for column, form in found.years.items():
            found.add(raw, column, form, main_time.options)
            kinds[column] = "time"
    for column, values in list(found.values.items()):
        if listed and found.formats[column].spelling == "year" and not values.has_nulls():
            kinds[column] = "number"  # a model's year, say, which every row has
            del found.values[column], found.formats[column]
            continue
        # That a user's last order has passed would tell that no other follows.
        rewritten = (
            listed and names.matches(names.OVERWRITTEN, column) and (values > main_time.start).any()
        )
        if (
            rewritten
            and not overrides.covers(name, column)
            and overrides.known_at.get((name, "")) != column
        ):
            kinds[column] = "ignore"
            left_out[name, column] = _OVERWRITTEN
            del found.values[column], found.formats[column]
    time = None
    if (name, "") not in overrides.known_at:
        time = dating.choose_date(name, raw, found, keys, listed, main_time)
    if time and main_time.counted and found.formats[time].spelling != "count":
        raise InputError(
            f"{raw.path}: {time!r} has dates, and the rows' {main_time.column!r} has plain numbers. Write them all one way."
        )
    described = any(
        (r.left, r.right, r.type) == (MAIN, name, "many_to_one") for r in schema.relations
    )
    if described or not (time or (name, "") in overrides.known_at):
        for column in kinds.keys() - {time, *keys}:
            if names.plain(column) == names.plain(schema.target) and not overrides.covers(
                name, column
            ):
                kinds[column] = "ignore"
                left_out[name, column] = "named like the target"
    return TableSchema(
        kinds, time, found.formats[time].period_seconds if time else 0, formats=found.formats
    )


def _doubts(
    schema: Schema, name: str, raw: Table, found: Times, main_time: MainTime, overrides: Overrides
) -> list[str]:
    """Questions on the columns that may be times, where the answer changes what is seen."""
    if (name, "") in overrides.known_at:
        return []
    time, listed = schema.tables[name].time, schema.is_dimension(name)
    dated = time and (
        listed or not dating.is_of_the_key(raw, found.values[time], schema.key_columns(name))
    )
    to_dates = {
        link.ours[0]
        for link in schema.links(name)
        if not link.many and schema.tables[link.table].time
    }
    questions = []
    for column, spelling in found.ambiguous.items():
        named = names.suggests_date(column) or names.calendar_unit(column)[0] not in ("", "hour")
        if listed and not names.suggests_date(column) and _is_of_any_year(raw, column):
            continue
        looks = spelling not in ("", "count", "year")
        is_key = column in to_dates or (column in schema.key_columns(name) and not named)
        # Of a user or a product, a `lead_time` or a count of the rows' size is a measurement.
        if (
            (looks or (not dated and (named or not listed)))
            and not is_key
            and not overrides.covers(name, column)
        ):
            questions.append(dating.question_on(name, raw, column, spelling, main_time))
    return questions


def _is_of_any_year(raw: Table, column: str) -> bool:
    """A user's `billing_day` or `birth_month`, which all have, is no moment."""
    cells = columns.given(raw.column(column))
    most = {"day": 31, "week": 53, "month": 12, "quarter": 4}.get(names.calendar_unit(column)[0], 0)
    return not cells.has_nulls() and cells.n_unique() <= most


def _answered(
    schema: Schema, raws: Mapping[str, Table], main_time: MainTime, overrides: Overrides
) -> Schema:
    """With what --known_at says."""
    tables = dict(schema.tables)
    for (name, column), when in overrides.known_at.items():
        if name not in tables or (name, column) == (MAIN, ""):
            raise InputError(
                f"--known_at: {name} is not among the tables that are linked to the rows."
            )
        raw, table = raws[name], tables[name]
        first = when if when in table.columns else re.split(r"\s*\+", when)[0]
        if table.columns.get(first, "time") != "time":
            formats = table.formats | {first: _format(raw, first, main_time)}
            table = replace(table, columns=table.columns | {first: "time"}, formats=formats)
        if column:
            tables[name] = replace(table, known_at=table.known_at | {column: when})
        elif when == known_at.ALWAYS:
            tables[name] = replace(table, time=None, known_after=0)
        else:
            tables[name] = _dated_by(table, when, f"--known_at={name}={when}")
    schema = replace(schema, tables=tables)
    _check_zones(schema, raws)
    return schema


def _dated_by(table: TableSchema, when: str, source: str) -> TableSchema:
    try:
        total = TimeExpression.parse(when, table.columns)
    except ValueError as error:
        raise InputError(f"{source}: {error}.") from None
    if total.time and not total.lengths:
        return replace(
            table, time=total.time, known_after=table.period_seconds(total) + total.seconds
        )
    formats = table.formats | {when: TimeFormat("sum")}
    kinds = table.columns | {when: "time"}
    return replace(
        table, columns=kinds, time=when, known_after=table.period_seconds(total), formats=formats
    )


def _check_zones(schema: Schema, raws: Mapping[str, Table]) -> None:
    """Times without a zone may be hours ahead of those with one. Birthdays do not matter."""
    places = {
        form.zone: f"{column!r} in {raws[name].path}"
        for name, table in schema.tables.items()
        for column, form in table.formats.items()
        if not form.period or form.period == "hour" or name == MAIN or not schema.is_dimension(name)
    }
    if schema.time_zone or not ("some" in places or {"all", "none"} <= places.keys()):
        return
    if "some" in places:
        problem = f"Only some times under {places['some']} have a zone or offset."
    else:
        problem = (
            f"The times under {places['all']} have a zone or offset, and {places['none']} has none."
        )
    raise InputError(
        f"{problem} In which zone are those without? Pass --time_zone=UTC, --time_zone=+09:00, "
        "--time_zone=Asia/Tokyo or the like."
    )
