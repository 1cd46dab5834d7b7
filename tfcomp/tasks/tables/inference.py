"""Inferring a schema from a folder of tables: kinds of column, times, relations and dating."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from tfcomp.core.errors import InputError, listing
from tfcomp.inputs.table import Table
from tfcomp.tasks.tables import columns, completion, dating, known_at, names, time_columns
from tfcomp.tasks.tables.overrides import Overrides, Place, ask
from tfcomp.tasks.tables.relations import infer_relations, linked_tables
from tfcomp.tasks.tables.schema import MAIN, VERSION, Schema, TableSchema
from tfcomp.tasks.tables.time_columns import MainTime, TimeColumns
from tfcomp.tasks.tables.times import DateOptions, TimeFormat

_OVERWRITTEN = "a time that is overwritten"
_VALUES_IN_A_CYCLE = {"day": 31, "week": 53, "month": 12, "quarter": 4}


@dataclass(frozen=True)
class Inferred:
    schema: Schema
    left_out: dict[Place, str]  # each with the reason

    @property
    def updated_in_place(self) -> set[str]:
        """The tables whose rows are known to change."""
        return {table for (table, _), reason in self.left_out.items() if reason == _OVERWRITTEN}


class _Draft:
    """One table's schema while it is being inferred."""

    def __init__(self, name: str, raw: Table, overrides: Overrides) -> None:
        self.name = name
        self.raw = raw
        self.overrides = overrides
        self.kinds = {
            column: "ignore" if (name, column) in overrides.ignored else columns.infer(raw, column)
            for column in raw.names
        }
        self.kinds |= {column: "category" for table, column in overrides.ids if table == name}
        self.times = TimeColumns()
        self.numeric_years: dict[str, TimeFormat] = {}  # they date the table if nothing else does
        self.time: str | None = None
        self.left_out: dict[Place, str] = {}

    def schema(self) -> TableSchema:
        table = TableSchema(self.kinds, self.time, formats=self.times.formats)
        if self.time and self.name != MAIN:
            return replace(table, known_after=table.format_of(self.time).period_seconds)
        return table

    def find_times(self, main_time: MainTime) -> None:
        candidates = {}
        for column, kind in self.kinds.items():
            place = (self.name, column)
            # A number that the user has declared to be always known stays a number.
            is_no_time = kind != "time" and self.overrides.known_at.get(place) == known_at.ALWAYS
            if place != (MAIN, main_time.column) and not is_no_time:
                candidates[column] = kind
        self.times = time_columns.find_times(self.raw, candidates, main_time)
        for column in list(self.times.formats):
            if self._is_measurement(column, main_time):
                self.numeric_years[column] = self.times.remove(column)
        self.kinds |= dict.fromkeys(self.times.formats, "time")

    def _is_measurement(self, column: str, main_time: MainTime) -> bool:
        """Years of birth or of building are features, and so are a main row's counts and years."""
        form = self.times.formats[column]
        if self.name == MAIN:
            return form.spelling in ("count", "year")
        if form.spelling != "year":
            return False
        values = self.times.values[column]
        mostly_past = (values.quantile(0.75) or 0) < main_time.start - form.period_seconds * 1e6
        return (mostly_past and values.n_unique() > 5) or len(self.times.formats) > 1

    def choose_date(self, schema: Schema, main_time: MainTime) -> None:
        is_dimension = schema.is_dimension(self.name)
        if is_dimension:
            self._drop_times_that_date_nothing(main_time)
        elif not self.times.formats:  # with several rows for a key, even past years date them
            for column, form in self.numeric_years.items():
                self.times.add(self.raw, column, form, main_time.options)
                self.kinds[column] = "time"
        if self.overrides.dates(self.name):
            return
        keys = schema.keys(self.name)
        time = dating.choose_date(self.name, self.raw, self.times, keys, is_dimension, main_time)
        if time and main_time.is_count and self.times.formats[time].spelling != "count":
            raise InputError(
                f"{self.raw.path}: {time!r} has dates, and the rows' {main_time.column!r} has "
                "plain numbers. Write them all one way."
            )
        self.time = time

    def _drop_times_that_date_nothing(self, main_time: MainTime) -> None:
        """In a table of users or products."""
        for column, values in list(self.times.values.items()):
            is_given = (
                self.overrides.covers(self.name, column)
                or self.overrides.known_at.get((self.name, "")) == column
            )
            if self.times.formats[column].spelling == "year" and not values.has_nulls():
                self.times.remove(column)
                self.kinds[column] = "number"  # such as a car's model year
            elif (
                names.matches(names.OVERWRITTEN, column)
                and (values > main_time.start).any()
                and not is_given
            ):
                # Seeing that a user's last order is in the past would tell that no other follows.
                self.times.remove(column)
                self._leave_out(column, _OVERWRITTEN)

    def drop_copies_of_target(self, schema: Schema) -> None:
        """Such a column is safe only in a table of dated events, where it holds earlier labels."""
        describes_main_rows = any(
            (relation.left, relation.right, relation.type) == (MAIN, self.name, "many_to_one")
            for relation in schema.relations
        )
        if (self.time or self.overrides.dates(self.name)) and not describes_main_rows:
            return
        for column in self.kinds:
            if column == self.time or column in schema.keys(self.name):
                continue
            is_copy = names.plain(column) == names.plain(schema.target)
            if is_copy and not self.overrides.covers(self.name, column):
                self._leave_out(column, "named like the target")

    def _leave_out(self, column: str, reason: str) -> None:
        self.kinds[column] = "ignore"
        self.left_out[self.name, column] = reason

    def questions(self, schema: Schema, main_time: MainTime) -> list[str]:
        """About the columns that may be times, where the answer changes what a row can see."""
        if self.overrides.dates(self.name):
            return []
        return [
            dating.is_it_a_time(self.name, self.raw, column, spelling, main_time)
            for column, spelling in self.times.ambiguous.items()
            if not self.overrides.covers(self.name, column) and self._needs_question(column, schema)
        ]

    def _needs_question(self, column: str, schema: Schema) -> bool:
        is_dimension = schema.is_dimension(self.name)
        keys = schema.keys(self.name)
        if is_dimension and not names.suggests_date(column) and self._is_cyclic(column):
            return False
        has_date_unit = names.calendar_unit(column) not in ("", "hour")
        named_as_date = names.suggests_date(column) or has_date_unit
        leads_to_a_date = any(
            link.ours[0] == column and not link.many and schema.tables[link.table].time
            for link in schema.links(self.name)
        )
        if leads_to_a_date or (column in keys and not named_as_date):
            return False
        spelling = self.times.ambiguous[column]
        if spelling not in ("", "count", "year", time_columns.UNKNOWN_PERIOD):  # it reads as a date
            return True
        if is_dimension:  # here, a column such as `lead_time` is a measurement
            return not self.time and (named_as_date or spelling == time_columns.UNKNOWN_PERIOD)
        if self.time is None:
            return True
        return dating.is_constant_per_key(self.raw, self.times.values[self.time], keys)

    def _is_cyclic(self, column: str) -> bool:
        """A `billing_day` or `birth_month` that every user has is not a point in time."""
        cells = columns.without_blanks(self.raw.column(column))
        cycle = _VALUES_IN_A_CYCLE.get(names.calendar_unit(column), 0)
        return not cells.has_nulls() and cells.n_unique() <= cycle


def infer_schema(
    tables: Mapping[str, Table],
    target: str,
    time_column: str | None,
    options: DateOptions,
    overrides: Overrides,
) -> Inferred:
    drafts = {
        name: _Draft(name, raw, overrides)
        for name, raw in tables.items()
        if (name, "") not in overrides.ignored
    }
    main = drafts[MAIN]
    del main.kinds[target]
    time, form = _main_time_column(main.raw, main.kinds, target, time_column)
    main_time = MainTime.of(main.raw, time, form, options)
    for draft in drafts.values():
        draft.find_times(main_time)
    main.times.add(main.raw, time, form, options)
    main.kinds[time] = "time"
    main.time = time

    kinds = {name: draft.kinds for name, draft in drafts.items()}
    relations = infer_relations({name: tables[name] for name in drafts}, kinds)
    linked = linked_tables(relations)
    left_out = dict.fromkeys(sorted(overrides.ignored), "by --ignore")
    for name in sorted(linked):
        for column, kind in kinds[name].items():
            if kind == "ignore":
                left_out.setdefault((name, column), "empty, or of a type that is not read")
    left_out |= {(name, ""): "no key links it to the rows" for name in drafts if name not in linked}
    relations = [relation for relation in relations if relation.left in linked]
    for relation in relations:
        kinds[relation.left] |= dict.fromkeys(relation.left_key, "category")
        kinds[relation.right] |= dict.fromkeys(relation.right_key, "category")

    def current_schema() -> Schema:
        schemas = {name: draft.schema() for name, draft in drafts.items() if name in linked}
        return Schema(target, schemas, relations, options.zone, VERSION)

    sides = [draft for name, draft in drafts.items() if name in linked and name != MAIN]
    undated = current_schema()
    for draft in sides:
        draft.choose_date(undated, main_time)
        draft.drop_copies_of_target(undated)
        left_out |= draft.left_out
    schema = current_schema()
    ask([question for draft in sides for question in draft.questions(schema, main_time)])
    schema = completion.with_known_at(schema, tables, main_time, overrides)
    return Inferred(schema.checked("The inferred schema"), left_out)


def _main_time_column(
    main: Table, kinds: Mapping[str, str], target: str, given: str | None
) -> tuple[str, TimeFormat]:
    plain = [column for column, kind in kinds.items() if kind in ("number", "category")]
    in_parts = time_columns.dates_in_parts(main, plain)
    if given:
        candidates = [given if given in in_parts else main.require(given)]
    else:
        candidates = [column for column, kind in kinds.items() if kind == "time"] or list(in_parts)
    if not candidates:
        candidates = [
            column
            for column, kind in kinds.items()
            if kind != "ignore"
            and names.suggests_date(column)
            and time_columns.main_format(main, column).spelling not in ("count", "date")
        ]
    if len(candidates) != 1 or candidates[0] == target:
        raise InputError(
            f"Pass --time_column: which column of {main.path} says when a prediction is made? If "
            "the rows have no order in time, pass --time_column=none."
            f"{listing(candidates or list(kinds))}"
        )
    time = candidates[0]
    return time, in_parts.get(time) or time_columns.main_format(main, time)
