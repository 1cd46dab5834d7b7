"""Finding a job's files, in a plain folder of tables or in the KDD Cup's layout."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from tfcomp.core.errors import InputError, listing
from tfcomp.inputs.folders import find_tables
from tfcomp.inputs.reader import PARQUET, TEXT, Source
from tfcomp.inputs.table import Table
from tfcomp.tasks.tables import memory, reading
from tfcomp.tasks.tables.database import typed
from tfcomp.tasks.tables.schema import MAIN, Schema

RESERVED_PREFIX = "tfcomp:"  # of the columns that this task adds


def kdd_folder(folder: Path) -> Path | None:
    """The `train` folder of the KDD Cup's layout, if `folder` is that folder or its parent."""
    for train in (folder / "train", folder):
        if (train / "info.json").is_file():
            return train
    return None


def kdd_test_rows(folder: Path) -> Path | None:
    train = kdd_folder(folder)
    if train is None:
        return None
    path = train.parent / "test/main_test.data"
    return path if path.is_file() else None


def _in_schema(folder: Path, schema: Schema) -> dict[str, Source]:
    found = find_tables(kdd_folder(folder) or folder, schema.tables).tables
    by_name = {name.casefold(): source for name, source in found.items()}
    wanted = [name for name in schema.tables if name != MAIN]
    if missing := [name for name in wanted if name.casefold() not in by_name]:
        raise InputError(f"{folder} lacks these tables of the schema:{listing(missing)}")
    return {name: by_name[name.casefold()] for name in wanted}


def read_side_tables(
    folder: Path, schema: Schema, dates: str, decimal_mark: str
) -> dict[str, pl.DataFrame]:
    """The tables of a schema other than the main one, converted to the schema's kinds."""
    sources = _in_schema(folder, schema)
    memory.check_room(sources.values())
    return {
        name: typed(reading.read(source, decimal_mark), schema, name, dates)
        for name, source in sources.items()
    }


@dataclass(frozen=True)
class TableFolder:
    """The folder of a training job.

    Its methods return the side tables by name, and the reason for each file that is left out.
    """

    path: Path
    taken: Sequence[Path]  # files and folders that other flags name
    decimal_mark: str
    memory_limit: float

    def read_for_schema(self, schema: Schema) -> tuple[dict[str, Table], dict[str, str]]:
        home = kdd_folder(self.path) or self.path
        found, left_out = self._find(home, list(schema.tables))
        sources = _in_schema(self.path, schema)
        wanted = {name.casefold() for name in sources}
        for name, source in found.items():
            if name.casefold() not in wanted:
                left_out[source.path.name] = "not in the schema"
        return self._read(sources), left_out

    def read_all(self, main: Table, target: str) -> tuple[dict[str, Table], dict[str, str]]:
        sources, left_out = self._find(self.path, [])
        tables = {}
        for name, table in self._read(sources).items():
            if reason := _reason_to_leave_out(name, table, main, target):
                left_out[sources[name].path.name] = reason
            elif name == MAIN:
                raise InputError(
                    f"Rename {table.path}: in a schema, {MAIN!r} stands for the rows of --labels."
                )
            else:
                tables[name] = table
        return tables, left_out

    def read_others(self, schema: Schema, main: Table) -> dict[str, Table]:
        """The single CSV and Parquet files that could be side tables, and are not in the schema."""
        found, _ = self._find(self.path, list(schema.tables))
        in_schema = {name.casefold() for name in schema.tables}
        sources = {
            name: source
            for name, source in found.items()
            if name.casefold() not in in_schema
            and source.files == (self.path / source.path.name,)
            and source.path.suffix.lower() in (*TEXT, *PARQUET)
        }
        return {
            name: table
            for name, table in self._read(sources).items()
            if not _reason_to_leave_out(name, table, main, schema.target)
        }

    def _find(self, home: Path, names: list[str]) -> tuple[dict[str, Source], dict[str, str]]:
        taken = [*self.taken, home / "main_train.solution", home / "info.json"]
        found = find_tables(home, names, taken)
        left_out = {str(path.relative_to(home)): why for path, why in found.left_out.items()}
        return dict(found.tables), left_out

    def _read(self, sources: dict[str, Source]) -> dict[str, Table]:
        memory.check_room(sources.values(), self.memory_limit)
        return {name: reading.read(source, self.decimal_mark) for name, source in sources.items()}


def _reason_to_leave_out(name: str, table: Table, main: Table, target: str) -> str:
    """As a side table, a copy of the main rows or of their labels would leak the answers."""
    target = target.casefold()
    ours = {column.casefold() for column in main.names}
    theirs = {column.casefold() for column in table.names}
    scores = {column for column in theirs if column.startswith(f"{target}_")}
    named_like_rows = re.search("train|valid|test|submission", name, re.IGNORECASE)
    if theirs - scores <= ours and (target in theirs or named_like_rows):
        return "rows or labels like those of --labels"
    if any(column.startswith(RESERVED_PREFIX) for column in theirs):
        return "an export of tfcomp's"
    if not theirs:
        return "no column has a name"
    return ""
