"""Finding and loading a job's tables, in either layout."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from tfcomp.core.errors import InputError, listing
from tfcomp.inputs.folders import find_tables
from tfcomp.inputs.reader import Source, cell_count
from tfcomp.inputs.table import Table
from tfcomp.tasks.tables import columns, reading
from tfcomp.tasks.tables.answers import Answers, Place
from tfcomp.tasks.tables.database import typed, typed_rows
from tfcomp.tasks.tables.inference import complete, infer_schema
from tfcomp.tasks.tables.schema import MAIN, Schema, from_kdd, read_schema
from tfcomp.tasks.tables.settings import TableSettings
from tfcomp.tasks.tables.submission import Layout
from tfcomp.tasks.tables.target import Target, read_target
from tfcomp.tasks.tables.times import Calendar, check_zone

_BYTES_A_CELL = 40  # at the worst moment of reading, typing and sorting
_OURS = "tfcomp:"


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
    inferred: bool  # whether the schema was, and so still needs its review
    answers: Answers
    paths: dict[str, Path]  # of the tables
    files: list[str]  # how each was read, the training rows first
    left_out: dict[str, str]  # files, tables and columns, with the reason
    durations: set[Place]  # the columns that are stored as lengths of time
    rewritten: set[str]  # the tables whose rows are known to change


def kdd_folder(folder: Path) -> Path | None:
    """The `train` folder of the KDD Cup's layout."""
    return next(
        (place for place in (folder / "train", folder) if (place / "info.json").is_file()), None
    )


def kdd_test_rows(folder: Path) -> Path | None:
    home = kdd_folder(folder)
    return (
        home.parent / "test/main_test.data"
        if home and (home.parent / "test/main_test.data").is_file()
        else None
    )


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
        name.casefold(): path
        for name, path in find_tables(kdd_folder(folder) or folder, schema.tables).tables.items()
    }
    if missing := [name for name in schema.tables if name != MAIN and name.casefold() not in found]:
        raise InputError(f"{folder} lacks these tables of the schema:{listing(missing)}")
    return {name: found[name.casefold()] for name in schema.tables if name != MAIN}


def read_sides(
    folder: Path, schema: Schema, dates: str, decimal_mark: str
) -> dict[str, pl.DataFrame]:
    paths = side_paths(folder, schema)
    _check_room(paths.values(), None)
    return {
        name: typed(reading.read(path, decimal_mark), schema, name, dates)
        for name, path in paths.items()
    }


def read_inputs(settings: TableSettings) -> Inputs:
    folder, mark = settings.required("tables"), settings.decimal_mark
    kdd, time_budget = None if settings.labels else kdd_folder(folder), None
    check_zone(settings.time_zone)
    schema = read_schema(settings.schema) if settings.schema else None
    path = kdd / "main_train.data" if kdd else settings.required("labels")
    test_path = settings.test_rows or (kdd and kdd_test_rows(folder))
    _check_room(map(Source.of, filter(None, (path, test_path))), settings.memory_limit)
    main = labelled = reading.read(path, mark)
    if kdd:
        labelled = reading.read(kdd / "main_train.solution", mark)
        if len(labelled.frame) != len(main.frame):
            raise InputError(
                f"{labelled.path} has {len(labelled.frame)} labels for the {len(main.frame)} rows of {path.name}."
            )
        given, time_budget = from_kdd(kdd / "info.json", labelled.frame.columns[0])
        schema = schema or given
    if schema:
        _check_agreement(settings, schema)
    if clashing := [name for name in main.names if name.startswith(_OURS)]:
        raise InputError(
            f"{path}: rename {clashing[0]!r}. Names that start with {_OURS!r} are tfcomp's own."
        )
    # What concerns the rows alone is checked first: the tables take longer to read.
    target, y = read_target(
        labelled, schema.target if schema else _target_name(settings, main), settings.problem
    )
    target = target.with_positive(settings.positive_class)
    test = reading.read(test_path, mark) if test_path else None
    if settings.sample_submission and not test:
        raise InputError("--sample_submission needs --test_rows.")
    layout = Layout.plan(test, target, settings.sample_submission) if test else None

    raws, left_out = _read_tables(settings, schema, main, target.name)
    answers = Answers.of(settings.known_at, settings.ignore, raws)
    calendar = Calendar(settings.dates, settings.time_zone)
    if schema:
        found = complete(schema, raws, calendar, answers)
    else:
        absent = _absent_from(test, main, target.name, settings.time_column)
        without = replace(answers, ignored=answers.ignored | absent)
        found = infer_schema(raws, target.name, settings.time_column, calendar, without)
        found.left_out.update(dict.fromkeys(sorted(absent), "the test rows lack it"))
    left_out |= {".".join(filter(None, place)): reason for place, reason in found.left_out.items()}
    paths = {name: raw.path for name, raw in raws.items()}
    described = [str(raw) for raw in (*raws.values(), test) if raw]
    durations = {
        (name, c.name) for name, raw in raws.items() for c in raw.frame if columns.is_duration(c)
    }
    sides = {
        name: typed(raws.pop(name), found.schema, name, settings.dates)
        for name in found.schema.tables
        if name != MAIN
    }
    return Inputs(
        schema=found.schema,
        sides=sides,
        rows=typed_rows(main, found.schema, settings.dates),
        target=target,
        y=y,
        test=test,
        layout=layout,
        time_budget=time_budget,
        inferred=schema is None,
        answers=answers,
        paths=paths,
        files=described,
        left_out=left_out,
        durations=durations,
        rewritten=found.rewritten,
    )


def _check_agreement(settings: TableSettings, schema: Schema) -> None:
    for flag, ours, theirs in (
        ("target", settings.target, schema.target),
        ("time_column", settings.time_column, schema.tables[MAIN].time),
    ):
        if ours and ours.strip().casefold() != (theirs or "").strip().casefold():
            raise InputError(f"--{flag}={ours} contradicts the schema, which has {theirs!r}.")


def _absent_from(test: Table | None, main: Table, target: str, time: str | None) -> set[Place]:
    """The columns that only the training rows have filled in. They come with the outcome."""
    if test is None:
        return set()
    absent = set()
    for name in set(main.names) - {target, main.find(time or "")}:
        empty = test.find(name) and not test.column(name).count()
        expected = test.height * main.frame[name].count() / main.height
        if not test.find(name) or (empty and expected >= 20):
            # Without a key or the only time, it is the test rows that are wrong.
            if columns.KEY_NAME.search(name) or (not time and _is_only_time(main, name)):
                test.require(name)
            absent.add((MAIN, name))
    return absent


def _is_only_time(main: Table, name: str) -> bool:
    return [one for one in main.names if columns.infer(main, one) == "time"] == [name]


def _target_name(settings: TableSettings, main: Table) -> str:
    target = settings.target or next(filter(None, map(main.find, ("target", "label", "y"))), None)
    if target is None:
        raise InputError(
            f"Pass --target: which column of {main.path} is to be predicted?{listing(main.frame.columns, 30)}"
        )
    if settings.time_column and not main.find(settings.time_column):
        for part in settings.time_column.split("+"):
            main.require(part)
    return main.column(target).name


def _read_tables(
    settings: TableSettings, schema: Schema | None, main: Table, target: str
) -> tuple[dict[str, Table], dict[str, str]]:
    """The tables with the main rows first, and the files that are left out with the reason."""
    folder = settings.required("tables")
    home = (kdd_folder(folder) if schema else None) or folder
    given = (main.path, home / "main_train.solution", home / "info.json", settings.test_rows)
    taken = [
        path for path in (*given, settings.sample_submission, settings.schema, settings.run) if path
    ]
    found = find_tables(home, schema.tables if schema else (), taken)
    left_out = {str(path.relative_to(home)): reason for path, reason in found.left_out.items()}
    sources = side_paths(folder, schema) if schema else dict(found.tables)
    for name, source in found.tables.items():
        if schema and name.casefold() not in map(str.casefold, sources):
            left_out[source.path.name] = "not in the schema"
        elif not schema and any(_is_in_a_run(path, home) for path in source.files):
            left_out[sources.pop(name).path.name] = "a folder of tfcomp's runs"
    _check_room(sources.values(), settings.memory_limit)
    ours = {name.casefold() for name in main.names}
    raws = {MAIN: main}
    for name, source in sources.items():
        raw = reading.read(source, settings.decimal_mark)
        theirs = {column.casefold() for column in raw.names}
        scores = {column for column in theirs if column.startswith(f"{target.casefold()}_")}
        if schema:
            raws[name] = raw
        # As a side table, a file of rows or their labels would give answers away.
        elif theirs - scores <= ours and (
            target.casefold() in theirs
            or re.search("train|valid|test|submission", name, re.IGNORECASE)
        ):
            left_out[source.path.name] = "rows or labels like those of --labels"
        elif any(column.startswith(_OURS) for column in theirs):
            left_out[source.path.name] = "an export of tfcomp's"
        elif name == MAIN:
            raise InputError(
                f"Rename {source.path}: in a schema, {MAIN!r} stands for the rows of --labels."
            )
        elif not theirs:
            left_out[source.path.name] = "no column has a name"
        else:
            raws[name] = raw
    return raws, left_out


def _is_in_a_run(path: Path, home: Path) -> bool:
    inside = (folder for folder in path.parents if home in folder.parents)
    return any((folder / "run.json").exists() for folder in inside)
