"""Finding and loading a job's tables, in either layout."""

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from tfcomp.core.errors import InputError, listing
from tfcomp.inputs.folders import find_tables
from tfcomp.inputs.reader import Source, cell_count
from tfcomp.inputs.table import Table
from tfcomp.tasks.tables import reading
from tfcomp.tasks.tables.database import typed, typed_rows
from tfcomp.tasks.tables.inference import infer_schema
from tfcomp.tasks.tables.schema import MAIN, Schema, from_kdd, read_schema
from tfcomp.tasks.tables.settings import TableSettings
from tfcomp.tasks.tables.submission import Layout
from tfcomp.tasks.tables.target import Target, read_target

_BYTES_A_CELL = 40  # at the worst moment of reading, typing and sorting
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inputs:
    schema: Schema
    sides: dict[str, pl.DataFrame]
    rows: pl.DataFrame  # in the order of the file
    target: Target
    y: np.ndarray
    test: Table | None
    layout: Layout | None
    time_budget: float | None


def kdd_folder(folder: Path) -> Path | None:
    """The `train` folder of the KDD Cup's layout."""
    return next((place for place in (folder / "train", folder) if (place / "info.json").is_file()), None)


def kdd_test_rows(folder: Path) -> Path | None:
    home = kdd_folder(folder)
    return home.parent / "test/main_test.data" if home and (home.parent / "test/main_test.data").is_file() else None


def spare_bytes(limit: float | None) -> float:
    """What this process may still take."""
    free = 0.9 * psutil.virtual_memory().available
    return min(free, limit * 1e9 - psutil.Process().memory_info().rss) if limit else free


def _check_room(paths: Iterable[Source], limit: float | None) -> None:
    needed, spare = _BYTES_A_CELL * sum(map(cell_count, paths)), spare_bytes(limit)
    if needed > spare:
        raise InputError(
            f"The tables need about {needed / 1e9:.1f} GB of memory, and {spare / 1e9:.1f} GB are to be had. "
            "Raise --memory_limit, or leave out tables, columns or old rows."
        )


def side_paths(folder: Path, schema: Schema) -> dict[str, Source]:
    found = {
        name.casefold(): path for name, path in find_tables(kdd_folder(folder) or folder, schema.tables).tables.items()
    }
    if missing := [name for name in schema.tables if name != MAIN and name.casefold() not in found]:
        raise InputError(f"{folder} lacks these tables of the schema:{listing(missing)}")
    return {name: found[name.casefold()] for name in schema.tables if name != MAIN}


def read_sides(folder: Path, schema: Schema, dates: str, limit: float | None = None) -> dict[str, pl.DataFrame]:
    paths = side_paths(folder, schema)
    _check_room(paths.values(), limit)
    return {name: typed(reading.read(path), schema.tables[name], dates) for name, path in paths.items()}


def read_inputs(settings: TableSettings) -> Inputs:
    folder = settings.required("tables")
    kdd, time_budget = None if settings.labels else kdd_folder(folder), None
    schema = read_schema(settings.schema) if settings.schema else None
    path = kdd / "main_train.data" if kdd else settings.required("labels")
    test_path = settings.test_rows or (kdd and kdd_test_rows(folder))
    _check_room(map(Source.of, filter(None, (path, test_path))), settings.memory_limit)
    main = labelled = reading.read(path)
    if kdd:
        labelled = reading.read(kdd / "main_train.solution")
        if len(labelled.frame) != len(main.frame):
            raise InputError(
                f"{labelled.path} has {len(labelled.frame)} labels for the {len(main.frame)} rows of {path.name}."
            )
        given, time_budget = from_kdd(kdd / "info.json", labelled.frame.columns[0])
        schema = schema or given
    if schema:
        for flag, ours, theirs in (
            ("target", settings.target, schema.target),
            ("time_column", settings.time_column, schema.tables[MAIN].time),
        ):
            if ours and ours.casefold() != (theirs or "").casefold():
                raise InputError(f"--{flag}={ours} contradicts the schema, which has {theirs!r}.")
    # What concerns the rows alone is checked first: the tables take longer to read.
    target, y = read_target(labelled, schema.target if schema else _target_name(settings, main), settings.problem)
    test = reading.read(test_path) if test_path else None
    if settings.sample_submission and not test:
        raise InputError("--sample_submission needs --test_rows.")
    layout = Layout.plan(test, target, settings.sample_submission) if test else None
    if schema:
        sides = read_sides(folder, schema, settings.dates, settings.memory_limit)
    else:
        schema, sides = _infer(settings, folder, main, target.name)
    return Inputs(schema, sides, typed_rows(main, schema, settings.dates), target, y, test, layout, time_budget)


def _target_name(settings: TableSettings, main: Table) -> str:
    target = settings.target or next(filter(None, map(main.find, ("target", "label", "y"))), None)
    if target is None:
        raise InputError(
            f"Pass --target: which column of {main.path} is to be predicted?{listing(main.frame.columns, 30)}"
        )
    if settings.time_column:
        main.column(settings.time_column)  # refuses a wrong name
    return main.column(target).name


def _infer(settings: TableSettings, folder: Path, main: Table, target: str) -> tuple[Schema, dict[str, pl.DataFrame]]:
    taken = [path for path in (main.path, settings.test_rows, settings.sample_submission) if path]
    paths = find_tables(folder, taken=taken).tables
    _check_room(paths.values(), settings.memory_limit)
    ours = {name.casefold() for name in main.frame.columns}
    raws = {MAIN: main}
    for name, path in paths.items():
        raw = reading.read(path)
        theirs = {column.casefold() for column in raw.frame.columns}
        # As a side table, a file of rows or their labels would give answers away.
        if theirs <= ours and (target.casefold() in theirs or re.search("train|valid|test", name, re.IGNORECASE)):
            log.info("%s holds rows or labels like those of --labels, and is not used as a table.", path.path.name)
        elif name == MAIN:
            raise InputError(f"Rename {path.path}: in a schema, {MAIN!r} stands for the rows of --labels.")
        elif raw.frame.width:
            raws[name] = raw
    schema = infer_schema(raws, target, settings.time_column, settings.dates)
    return schema, {
        name: typed(raws.pop(name), table, settings.dates) for name, table in schema.tables.items() if name != MAIN
    }
