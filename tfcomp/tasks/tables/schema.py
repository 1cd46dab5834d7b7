"""What the tables hold and how they relate: the `schema.json` that users may edit."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tfcomp.core.errors import InputError
from tfcomp.core.files import read_text
from tfcomp.core.options import Seconds
from tfcomp.tasks.tables.columns import KINDS
from tfcomp.tasks.tables.dates import LENGTHS
from tfcomp.tasks.tables.known_at import ALWAYS, TimeExpression
from tfcomp.tasks.tables.reading import safe_name
from tfcomp.tasks.tables.times import SPELLINGS, TimeFormat, check_zone

MAIN = "main"  # the table of rows to predict
VERSION = 2  # from which values mean the same in any storage, and times have formats
_ALWAYS_SHOWN = ("columns", "time", "known_after", "relations")
RELATIONS = ("one_to_one", "many_to_one", "one_to_many", "many_to_many")


@dataclass(frozen=True)
class TableSchema:
    columns: dict[str, str]  # the kind of each
    time: str | None = None  # the column that dates a row
    known_after: float = 0  # seconds from that date until a row can be seen
    known_at: dict[str, str] = field(default_factory=dict)  # for columns that are filled in later
    known_when_named: bool = (
        False  # a main row sees the row that it names from that row's first day
    )
    formats: dict[str, TimeFormat] = field(default_factory=dict)  # of the times

    def period_seconds(self, total: TimeExpression) -> float:
        """Seconds to the end of the day, or other period, that a sum leaves open."""
        if total.time is None:
            return max(min(total.lengths.values()) - 1e-3, 0)
        seconds = self.formats.get(total.time, TimeFormat()).period_seconds
        finer = any(unit < seconds for unit in total.lengths.values())
        return 0 if finer else seconds

    def format_of(self, column: str) -> TimeFormat:
        return self.formats.get(column, TimeFormat())

    def whole_column(self, name: str) -> str:
        """The list that a derived column such as `likes[length]` comes from, or else `name`."""
        return name if name in self.columns else name.rpartition("[")[0]

    def of_kind(self, kind: str) -> list[str]:
        return [name for name, its in self.columns.items() if its == kind]


@dataclass(frozen=True)
class Relation:
    left: str
    left_key: list[str]
    right: str
    right_key: list[str]
    type: str


@dataclass(frozen=True)
class Link:
    """A relation as it is followed from one table to the next."""

    table: str
    ours: tuple[str, ...]
    theirs: tuple[str, ...]
    many: bool  # of their rows for one of ours
    shared: bool  # many of ours for one of theirs


@dataclass(frozen=True)
class Schema:
    target: str
    tables: dict[str, TableSchema]
    relations: list[Relation]
    time_zone: str = ""  # of the times that have none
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

    def links(self, table: str) -> list[Link]:
        found = []
        for r in self.relations:
            left_many, right_many = r.type.startswith("many"), r.type.endswith("many")
            if r.left == table:
                found.append(
                    Link(r.right, tuple(r.left_key), tuple(r.right_key), right_many, left_many)
                )
            if r.right == table:
                found.append(
                    Link(r.left, tuple(r.right_key), tuple(r.left_key), left_many, right_many)
                )
        return [link for link in found if link.table != MAIN]

    def keys(self, table: str) -> list[str]:
        return list(dict.fromkeys(column for link in self.links(table) for column in link.ours)) + [
            column
            for r in self.relations
            if {r.left, r.right} == {table, MAIN} != {table}
            for column in (r.left_key if r.left == table else r.right_key)
        ]

    def key_columns(self, table: str) -> list[str]:
        """Those of a table that are in any relation."""
        sides = (
            side for r in self.relations for side in ((r.left, r.left_key), (r.right, r.right_key))
        )
        return list(dict.fromkeys(column for name, key in sides if name == table for column in key))

    def is_dimension(self, table: str) -> bool:
        """Whether a table has one row for each user, product or the like that the main rows lead to."""
        reached = [MAIN]
        for name in reached:  # grows as it goes
            reached += {link.table for link in self.links(name) if not link.many} - set(reached)
        return table in reached[1:]

    def as_json(self) -> dict[str, Any]:
        """Without what is empty, so that there is less to read."""
        return asdict(
            self, dict_factory=lambda pairs: {k: v for k, v in pairs if v or k in _ALWAYS_SHOWN}
        )

    def checked(self, source: object) -> "Schema":
        def need(condition: object, problem: str) -> None:
            if not condition:
                raise InputError(f"{source}: {problem}.")

        check_zone(self.time_zone)
        need(self.version <= VERSION, "it is from a later tfcomp. Upgrade tfcomp to use it")
        need(
            MAIN in self.tables and self.tables[MAIN].time,
            f"the table {MAIN!r} needs a time column",
        )
        need(
            self.target not in self.tables[MAIN].columns,
            f"the target {self.target!r} cannot also be a feature",
        )
        for name, table in self.tables.items():
            for column, kind in table.columns.items():
                need(
                    kind in KINDS,
                    f"{name}.{column} is {kind!r}; expected one of {', '.join(KINDS)}",
                )
            need(
                table.time in (None, *table.of_kind("time")),
                f"{name} is dated by {table.time!r}, which is not of kind time",
            )
            for column, form in table.formats.items():
                known = form.spelling in SPELLINGS and form.period in ("", *LENGTHS)
                need(known, f"{name}.{column} has an unknown spelling or period")
            for column, when in table.known_at.items():
                need(column in table.columns, f"known_at names the unknown column {name}.{column}")
                if when == ALWAYS:
                    continue
                fixed = (table.time, *self.key_columns(name))
                need(
                    column not in fixed,
                    f"{name}.{column} links or dates its row, and is known with it",
                )
                try:
                    TimeExpression.parse(when, table.columns)
                except ValueError as error:
                    need(False, f"{name}.{column} is known at {when}, but {error}")
            need(
                isinstance(table.known_after, int | float) and table.known_after >= 0,
                f"{name}: known_after must be 0 or more seconds",
            )
        for r in self.relations:
            need(
                r.type in RELATIONS,
                f"a relation is {r.type!r}; expected one of {', '.join(RELATIONS)}",
            )
            need(
                0 < len(r.left_key) == len(r.right_key),
                f"{r.left} and {r.right} need keys of as many columns",
            )
            for name, key in ((r.left, r.left_key), (r.right, r.right_key)):
                need(name in self.tables, f"a relation names the unknown table {name!r}")
                need(
                    set(key) <= set(self.tables[name].of_kind("category")),
                    f"the key {key} must list columns of {name} of kind category",
                )
        return self


def _with_safe_names(stored: dict[str, object]) -> dict[str, object]:
    def safe(value: object) -> object:
        if isinstance(value, list):
            return list(map(safe, value))
        return safe_name(value) if isinstance(value, str) else value

    return {safe_name(name): safe(value) for name, value in stored.items()}


def read_schema(path: Path) -> Schema:
    try:
        stored = json.loads(read_text(path), object_hook=_with_safe_names)
        tables = {}
        for name, table in stored["tables"].items():
            formats = {
                column: TimeFormat(**form) for column, form in table.pop("formats", {}).items()
            }
            tables[name] = TableSchema(**table, formats=formats)
        relations = [Relation(**relation) for relation in stored["relations"]]
        zone, version = stored.get("time_zone", ""), stored.get("version", 1)
        return Schema(stored["target"], tables, relations, zone, version).checked(path)
    except (json.JSONDecodeError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} is not a schema as runs write them ({type(error).__name__}: {error})."
        ) from None


def from_kdd(path: Path, target: str) -> tuple[Schema, Seconds | None]:
    """The schema and the time budget in an `info.json`."""
    kinds = {"num": "number", "cat": "category", "multi-cat": "multi_category", "time": "time"}
    try:
        info = json.loads(read_text(path))
        tables = {
            name: TableSchema(
                {c: kinds[kind] for c, kind in columns.items()},
                info["time_col"] if info["time_col"] in columns else None,
            )
            for name, columns in info["tables"].items()
        }
        relations = [
            Relation(r["table_A"], r["key"], r["table_B"], r["key"], r["type"])
            for r in info["relations"]
        ]
    except (json.JSONDecodeError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} is not in the KDD Cup's form ({type(error).__name__}: {error})."
        ) from None
    seconds = info.get("time_budget")
    return Schema(target, tables, relations).checked(path), Seconds(seconds) if seconds else None
