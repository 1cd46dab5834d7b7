"""What the tables hold and how they relate: the `schema.json` that users may edit."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tfcomp.core.errors import InputError
from tfcomp.core.files import read_text
from tfcomp.tasks.tables.columns import KINDS

MAIN = "main"  # the table of rows to predict
RELATIONS = ("one_to_one", "many_to_one", "one_to_many", "many_to_many")


@dataclass(frozen=True)
class TableSchema:
    columns: dict[str, str]  # the kind of each
    time: str | None = None  # the column that dates a row
    known_after: float = 0  # seconds from that date until a row can be seen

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

    def links(self, table: str) -> list[Link]:
        found = []
        for r in self.relations:
            left_many, right_many = r.type.startswith("many"), r.type.endswith("many")
            if r.left == table:
                found.append(Link(r.right, tuple(r.left_key), tuple(r.right_key), right_many, left_many))
            if r.right == table:
                found.append(Link(r.left, tuple(r.right_key), tuple(r.left_key), left_many, right_many))
        return [link for link in found if link.table != MAIN]

    def keys(self, table: str) -> list[str]:
        return list(dict.fromkeys(column for link in self.links(table) for column in link.ours)) + [
            column
            for r in self.relations
            if {r.left, r.right} == {table, MAIN} != {table}
            for column in (r.left_key if r.left == table else r.right_key)
        ]

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        lines = []
        for name, table in self.tables.items():
            lines.append(f"{name}, {f'dated by {table.time}' if table.time else 'without dates'}")
            lines += [f"  {kind}: {', '.join(names)}" for kind in KINDS if (names := table.of_kind(kind))]
        lines += [
            f"{r.left}.{'+'.join(r.left_key)} is {r.type.replace('_', ' ')} with {r.right}.{'+'.join(r.right_key)}"
            for r in self.relations
        ]
        return "\n".join(lines)

    def checked(self, source: object) -> "Schema":
        def need(condition: object, problem: str) -> None:
            if not condition:
                raise InputError(f"{source}: {problem}.")

        need(MAIN in self.tables and self.tables[MAIN].time, f"the table {MAIN!r} needs a time column")
        need(self.target not in self.tables[MAIN].columns, f"the target {self.target!r} cannot also be a feature")
        for name, table in self.tables.items():
            for column, kind in table.columns.items():
                need(kind in KINDS, f"{name}.{column} is {kind!r}; expected one of {', '.join(KINDS)}")
            need(
                table.time in (None, *table.of_kind("time")),
                f"{name} is dated by {table.time!r}, which is not of kind time",
            )
            need(
                isinstance(table.known_after, int | float) and table.known_after >= 0,
                f"{name}: known_after must be 0 or more seconds",
            )
        for r in self.relations:
            need(r.type in RELATIONS, f"a relation is {r.type!r}; expected one of {', '.join(RELATIONS)}")
            need(0 < len(r.left_key) == len(r.right_key), f"{r.left} and {r.right} need keys of as many columns")
            for name, key in ((r.left, r.left_key), (r.right, r.right_key)):
                need(name in self.tables, f"a relation names the unknown table {name!r}")
                need(
                    set(key) <= set(self.tables[name].of_kind("category")),
                    f"the key {key} must list columns of {name} of kind category",
                )
        return self


def read_schema(path: Path) -> Schema:
    try:
        stored = json.loads(read_text(path))
        tables = {name: TableSchema(**table) for name, table in stored["tables"].items()}
        return Schema(stored["target"], tables, [Relation(**relation) for relation in stored["relations"]]).checked(
            path
        )
    except (json.JSONDecodeError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a schema as runs write them ({type(error).__name__}: {error}).") from None


def from_kdd(path: Path, target: str) -> tuple[Schema, float | None]:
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
        relations = [Relation(r["table_A"], r["key"], r["table_B"], r["key"], r["type"]) for r in info["relations"]]
    except (json.JSONDecodeError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not in the KDD Cup's form ({type(error).__name__}: {error}).") from None
    return Schema(target, tables, relations).checked(path), info.get("time_budget")
