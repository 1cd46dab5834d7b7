"""What the tables hold and how they are related: the `schema.json` that users may edit."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from tfcomp.core.errors import InputError
from tfcomp.core.files import read_text
from tfcomp.core.options import Seconds
from tfcomp.inputs.table import safe_name
from tfcomp.tasks.tables.columns import KINDS
from tfcomp.tasks.tables.dates import PERIOD_SECONDS
from tfcomp.tasks.tables.known_at import ALWAYS, TimeExpression
from tfcomp.tasks.tables.times import SPELLINGS, TimeFormat, check_zone

MAIN = "main"  # the table of rows to predict; all others are side tables
# Raise the version whenever the same files would give another schema or other values. Runs keep
# the version that they began with. Since version 2, times have formats, and a value means the same
# however a file stores it. Since version 3, more spellings of months are read, and categories
# match in any letter case. Since version 4, relations are also found by values, and stale tables
# are noticed.
VERSION = 4
RELATIONS = ("one_to_one", "many_to_one", "one_to_many", "many_to_many")
_WRITTEN_IF_EMPTY = ("columns", "time", "known_after", "relations")
_KDD_KINDS = {"num": "number", "cat": "category", "multi-cat": "multi_category", "time": "time"}
_MALFORMED = (json.JSONDecodeError, KeyError, TypeError, AttributeError)


@dataclass(frozen=True)
class TableSchema:
    columns: dict[str, str]  # the kind of each
    time: str | None = None  # the column that dates a row
    known_after: float = 0  # seconds from that date until the row is visible
    known_at: dict[str, str] = field(default_factory=dict)  # for columns that are filled in later
    # Whether a main row that has a row's key sees it from the start of that row's day.
    known_when_named: bool = False
    formats: dict[str, TimeFormat] = field(default_factory=dict)  # of the times
    stale: bool = False  # whether features count from its latest row, and not from the main row

    def of_kind(self, kind: str) -> list[str]:
        return [name for name in self.columns if self.columns[name] == kind]

    def format_of(self, column: str) -> TimeFormat:
        return self.formats.get(column, TimeFormat())

    def whole_column(self, name: str) -> str:
        """The list that a derived column such as `likes[length]` comes from, or else `name`."""
        return name if name in self.columns else name.rpartition("[")[0]

    def period_seconds(self, expression: TimeExpression) -> float:
        """How much later than its value a time may be, because it names only a day or the like."""
        units = expression.durations.values()
        if expression.time is None:
            return max(min(units) - 1e-3, 0)
        seconds = self.format_of(expression.time).period_seconds
        return 0 if any(unit < seconds for unit in units) else seconds


@dataclass(frozen=True)
class Relation:
    left: str
    left_key: list[str]
    right: str
    right_key: list[str]
    type: str
    found_by: str = ""  # "values", if the names alone did not suggest it


@dataclass(frozen=True)
class Link:
    """A relation as it is followed from our table to theirs."""

    table: str  # theirs
    ours: tuple[str, ...]  # the columns of the key
    theirs: tuple[str, ...]
    many: bool  # whether one of our rows can have many of theirs
    shared: bool  # whether many of our rows can have the same one of theirs


def last_table(path: Sequence[Link]) -> str:
    """The table that a chain of links from the main rows ends in."""
    return path[-1].table if path else MAIN


@dataclass(frozen=True)
class Schema:
    target: str
    tables: dict[str, TableSchema]
    relations: list[Relation]
    time_zone: str = ""  # of the times that are written without one
    version: int = 1

    @property
    def time_column(self) -> str:
        """The column of the main rows that says when each prediction is made."""
        time = self.tables[MAIN].time
        if not time:
            raise InputError(f"The table {MAIN!r} needs a time column.")
        return time

    @property
    def counts_time(self) -> bool:
        """Whether the main rows' times are plain numbers, such as day 1, 2 and 3."""
        return self.tables[MAIN].format_of(self.time_column).spelling == "count"

    def _all_links(self, table: str) -> Iterator[Link]:
        for relation in self.relations:
            left_key = tuple(relation.left_key)
            right_key = tuple(relation.right_key)
            many_left = relation.type.startswith("many")
            many_right = relation.type.endswith("many")
            if relation.left == table:
                yield Link(relation.right, left_key, right_key, many_right, many_left)
            if relation.right == table:
                yield Link(relation.left, right_key, left_key, many_left, many_right)

    def links(self, table: str) -> list[Link]:
        """The links that features can follow from a table. None leads back to the main rows."""
        return [link for link in self._all_links(table) if link.table != MAIN]

    def keys(self, table: str) -> list[str]:
        """The columns of a table that are in any relation."""
        columns = [column for link in self._all_links(table) for column in link.ours]
        return list(dict.fromkeys(columns))

    def is_dimension(self, table: str) -> bool:
        """Whether a table has one row for each user, product or the like of the main rows."""
        reached = [MAIN]
        for name in reached:  # the list grows during the loop
            reached += {link.table for link in self.links(name) if not link.many} - set(reached)
        return table in reached[1:]

    def as_json(self) -> dict[str, object]:
        """Most empty fields are left out, so that the file is easier to read."""

        def without_empty(fields: list[tuple[str, object]]) -> dict[str, object]:
            return {name: value for name, value in fields if value or name in _WRITTEN_IF_EMPTY}

        return asdict(self, dict_factory=without_empty)

    def checked(self, source: object) -> Schema:
        """This schema, if it is valid. `source` names it in the message if it is not."""
        check_zone(self.time_zone)
        if problem := next(self._problems(), None):
            raise InputError(f"{source}: {problem}.")
        return self

    def _problems(self) -> Iterator[str]:
        if self.version > VERSION:
            yield "it is from a later tfcomp. Upgrade tfcomp to use it"
        if MAIN not in self.tables or not self.tables[MAIN].time:
            yield f"the table {MAIN!r} needs a time column"
        elif self.target in self.tables[MAIN].columns:
            yield f"the target {self.target!r} cannot also be a feature"
        for name in self.tables:
            yield from self._table_problems(name)
        for relation in self.relations:
            yield from self._relation_problems(relation)

    def _table_problems(self, name: str) -> Iterator[str]:
        table = self.tables[name]
        for column, kind in table.columns.items():
            if kind not in KINDS:
                yield f"{name}.{column} is {kind!r}; expected one of {', '.join(KINDS)}"
        if table.time is not None and table.time not in table.of_kind("time"):
            yield f"{name} is dated by {table.time!r}, which is not of kind time"
        for column, form in table.formats.items():
            if form.spelling not in SPELLINGS or form.period not in ("", *PERIOD_SECONDS):
                yield f"{name}.{column} has an unknown spelling or period"
        for column, when in table.known_at.items():
            if column not in table.columns:
                yield f"known_at names the unknown column {name}.{column}"
            if when == ALWAYS:
                continue
            if column == table.time or column in self.keys(name):
                yield f"{name}.{column} links or dates its row, and is known with it"
            try:
                TimeExpression.parse(when, table.columns)
            except ValueError as error:
                yield f"{name}.{column} is known at {when}, but {error}"
        if table.stale and name == MAIN:
            yield f"the table {MAIN!r} cannot be stale"
        if not (isinstance(table.known_after, int | float) and table.known_after >= 0):
            yield f"{name}: known_after must be 0 or more seconds"

    def _relation_problems(self, relation: Relation) -> Iterator[str]:
        if relation.type not in RELATIONS:
            yield f"a relation is {relation.type!r}; expected one of {', '.join(RELATIONS)}"
        if not relation.left_key or len(relation.left_key) != len(relation.right_key):
            yield f"{relation.left} and {relation.right} need keys of as many columns"
        for name, key in ((relation.left, relation.left_key), (relation.right, relation.right_key)):
            if name not in self.tables:
                yield f"a relation names the unknown table {name!r}"
            elif not set(key) <= set(self.tables[name].of_kind("category")):
                yield f"the key {key} must list columns of {name} of kind category"


def _with_safe_names(stored: dict[str, object]) -> dict[str, object]:
    def safe(value: object) -> object:
        if isinstance(value, list):
            return [safe(item) for item in value]
        return safe_name(value) if isinstance(value, str) else value

    return {safe_name(name): safe(value) for name, value in stored.items()}


def read_schema(path: Path) -> Schema:
    try:
        stored = json.loads(read_text(path), object_hook=_with_safe_names)
        tables = {}
        for name, table in stored["tables"].items():
            stored_formats = table.pop("formats", {})
            formats = {column: TimeFormat(**form) for column, form in stored_formats.items()}
            tables[name] = TableSchema(**table, formats=formats)
        schema = Schema(
            target=stored["target"],
            tables=tables,
            relations=[Relation(**relation) for relation in stored["relations"]],
            time_zone=stored.get("time_zone", ""),
            version=stored.get("version", 1),
        )
        return schema.checked(path)
    except _MALFORMED as error:
        raise InputError(
            f"{path} is not a schema as runs write them ({type(error).__name__}: {error})."
        ) from None


def from_kdd(path: Path, target: str) -> tuple[Schema, Seconds | None]:
    """The schema and the time budget in the KDD Cup's `info.json`."""
    try:
        info = json.loads(read_text(path))
        time = info["time_col"]
        tables = {}
        for name, columns in info["tables"].items():
            kinds = {column: _KDD_KINDS[kind] for column, kind in columns.items()}
            tables[name] = TableSchema(kinds, time if time in columns else None)
        relations = [
            Relation(one["table_A"], one["key"], one["table_B"], one["key"], one["type"])
            for one in info["relations"]
        ]
    except _MALFORMED as error:
        raise InputError(
            f"{path} is not in the KDD Cup's form ({type(error).__name__}: {error})."
        ) from None
    seconds = info.get("time_budget")
    return Schema(target, tables, relations).checked(path), Seconds(seconds) if seconds else None
