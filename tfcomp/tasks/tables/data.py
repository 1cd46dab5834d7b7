"""Reading a training job's input: the rows, the target, the side tables and their schema."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from tfcomp.core.errors import InputError, listing
from tfcomp.core.options import Seconds
from tfcomp.inputs.findings import Finding
from tfcomp.inputs.table import Table
from tfcomp.scoring.catalogue import TABLE_METRICS, metric_class
from tfcomp.tasks.tables import columns, completion, inference, main_rows, memory, untimed
from tfcomp.tasks.tables.database import typed, typed_rows
from tfcomp.tasks.tables.earlier_runs import EarlierRun
from tfcomp.tasks.tables.inference import Inferred
from tfcomp.tasks.tables.main_rows import MainRows
from tfcomp.tasks.tables.metrics import DEFAULTS
from tfcomp.tasks.tables.overrides import Overrides, Place
from tfcomp.tasks.tables.question import Question
from tfcomp.tasks.tables.schema import MAIN, VERSION, Schema
from tfcomp.tasks.tables.settings import TableSettings
from tfcomp.tasks.tables.sources import TableFolder
from tfcomp.tasks.tables.submission import Layout
from tfcomp.tasks.tables.target import Target, read_target
from tfcomp.tasks.tables.times import DateOptions, check_zone


@dataclass(frozen=True, kw_only=True)
class Inputs:
    schema: Schema
    sides: dict[str, pl.DataFrame]  # the side tables
    main: Table  # the training rows as they were read
    rows: pl.DataFrame  # the same, converted
    target: Target
    y: np.ndarray
    test: Table | None
    layout: Layout | None
    time_budget: Seconds | None  # from the KDD Cup's info.json
    question: Question | None  # that the labels were made from
    findings: Sequence[Finding]  # about that
    is_inferred: bool  # an inferred schema still has to be checked for leaks
    earlier: EarlierRun | None  # the run that is continued, if an earlier release began it
    overrides: Overrides
    paths: dict[str, Path]  # of the tables
    files: list[str]  # how each was read, starting with the training rows
    left_out: dict[str, str]  # files, tables and columns, each with the reason
    durations: set[Place]  # the columns that are stored as lengths of time
    updated_in_place: set[str]  # the tables whose rows are known to change


def read_inputs(settings: TableSettings) -> Inputs:
    check_zone(settings.time_zone)
    # The main rows are checked first, since the side tables take longer to read.
    main = main_rows.read(settings)
    earlier = EarlierRun.find(settings)
    settings = main_rows.settings_for(main, settings)
    version = earlier.schema.version if earlier else VERSION
    schema = main.schema or (earlier.schema if earlier else None)
    target, y = _read_target(settings, main, schema, version)
    if not main.test:
        settings.refuse(["sample_submission", "reasons"], "needs --test_rows")
    layout = Layout.plan(main.test, target, settings.sample_submission) if main.test else None
    is_timed = _is_timed(settings, main.rows, schema, target.name)
    target = replace(target, timed=is_timed)

    folder = _table_folder(settings, main.rows) if settings.tables else None
    tables, left_out = _read_sides(folder, schema, main.rows, target.name)
    descriptions = [str(table) for table in (main.rows, *tables.values(), main.test) if table]
    if not is_timed:
        test = untimed.with_time(main.test, is_new=True) if main.test else None
        main = replace(main, rows=untimed.with_time(main.rows, is_new=False), test=test)
    tables = {MAIN: main.rows, **tables}
    if earlier and not main.schema:
        overrides = Overrides({}, set())  # the stored schema already has them
        others = folder.read_others(earlier.schema, main.rows) if folder else {}
        others = {name: table for name, table in others.items() if name not in settings.ignore}
        earlier.check_nothing_added(tables, others)
        found = Inferred(earlier.schema, {})
    else:
        overrides = Overrides.of(settings.known_at, _ignored(settings, tables), tables)
        if question := main.question:
            ids = frozenset((name, question.entity) for name in (MAIN, question.event))
            overrides = replace(overrides, ids=ids)
        found = _find_schema(settings, main, target.name, tables, overrides, version)
    if not (is_timed or schema or settings.time_column):
        untimed.ask_if_sides_are_dated(found.schema)
    if settings.fold_column:
        found.left_out[MAIN, main.rows.require(settings.fold_column)] = "it gives the folds"
    for (table, column), reason in found.left_out.items():
        left_out[f"{table}.{column}" if column else table] = reason

    paths = {name: table.path for name, table in tables.items()}
    durations = {
        (name, cells.name)
        for name, table in tables.items()
        for cells in table.frame
        if columns.is_duration(cells)
    }
    # Each table's text is freed as soon as it has been converted.
    sides = {
        name: typed(tables.pop(name), found.schema, name, settings.dates)
        for name in found.schema.tables
        if name != MAIN
    }
    return Inputs(
        schema=found.schema,
        sides=sides,
        main=main.rows,
        rows=typed_rows(main.rows, found.schema, settings.dates),
        target=target,
        y=y,
        test=main.test,
        layout=layout,
        time_budget=main.time_budget,
        question=main.question,
        findings=main.findings,
        is_inferred=schema is None,
        earlier=earlier,
        overrides=overrides,
        paths=paths,
        files=descriptions,
        left_out=left_out,
        durations=durations,
        updated_in_place=found.updated_in_place,
    )


def _read_target(
    settings: TableSettings, main: MainRows, schema: Schema | None, version: int
) -> tuple[Target, np.ndarray]:
    if schema:
        _check_agrees("target", settings.target, schema.target)
        _check_agrees("time_column", settings.time_column, untimed.as_flag(schema.time_column))
    name = schema.target if schema else _target_name(settings, main.rows)
    kind = metric_class(settings.metric, TABLE_METRICS)
    targets = kind.targets if kind else ("classes", "numbers")
    problem = settings.problem
    if problem == "auto" and targets == ("numbers",):
        problem = "regression"
    target, y = read_target(main.labels, name, problem, version == 1, "numbers" not in targets)
    if settings.answers != "auto" and target.problem == "regression":
        raise InputError(f"--answers needs classes, and {name!r} holds numbers.")
    target = replace(
        target,
        one_heading=version == 1,
        metric_name=settings.metric if kind else DEFAULTS[target.problem],
        answers=settings.answers,
    ).with_positive(settings.positive_class)
    target.metric.inner.check()
    return target, y


def _check_agrees(flag: str, given: str | None, in_schema: str) -> None:
    if given and given.strip().casefold() != in_schema.strip().casefold():
        raise InputError(f"--{flag}={given} contradicts the schema, which has {in_schema!r}.")


def _target_name(settings: TableSettings, rows: Table) -> str:
    target = settings.target or rows.find("target") or rows.find("label") or rows.find("y")
    if target is None:
        raise InputError(
            f"Pass --target: which column of {rows.path} is to be predicted?"
            f"{listing(rows.frame.columns, 30)}"
        )
    return rows.column(target).name


def _is_timed(settings: TableSettings, rows: Table, schema: Schema | None, target: str) -> bool:
    given = settings.time_column
    if schema:
        is_timed = schema.time_column != untimed.TIME
    elif given:
        is_timed = given.lower() != untimed.NONE
        for part in given.split("+") if is_timed and not rows.find(given) else ():
            rows.require(part)
    else:
        ignored = [rows.find(name.removeprefix(f"{MAIN}.")) for name in settings.ignore]
        is_timed = untimed.has_time(rows, [target, *filter(None, ignored)])
    if is_timed:
        settings.refuse(
            ["group_column", "fold_column"],
            "does not apply to rows with a time, whose folds run forward in it. If their order "
            f"does not matter, pass --time_column={untimed.NONE}",
        )
    elif settings.label_delay:
        raise InputError("--label_delay needs rows with a time.")
    return is_timed


def _ignored(settings: TableSettings, tables: Mapping[str, Table]) -> list[str]:
    """What is no feature. A column of the main rows may be named without its table."""
    return [
        f"{MAIN}.{name}" if name not in tables and tables[MAIN].find(name) else name
        for name in filter(None, (*settings.ignore, settings.fold_column))
    ]


def _read_sides(
    folder: TableFolder | None, schema: Schema | None, rows: Table, target: str
) -> tuple[dict[str, Table], dict[str, str]]:
    if folder:
        return folder.read_for_schema(schema) if schema else folder.read_all(rows, target)
    if schema and len(schema.tables) > 1:
        raise InputError("--tables is needed, since the schema has side tables.")
    return {}, {}


def _table_folder(settings: TableSettings, rows: Table) -> TableFolder:
    named = [settings.test_rows, settings.sample_submission, settings.schema, settings.run]
    return TableFolder(
        path=settings.required("tables"),
        taken=[rows.path, *(path for path in named if path)],
        decimal_mark=settings.decimal_mark,
        memory_limit=memory.limit_of(settings.memory_limit),
    )


def _find_schema(
    settings: TableSettings,
    main: MainRows,
    target: str,
    tables: Mapping[str, Table],
    overrides: Overrides,
    version: int,
) -> Inferred:
    options = DateOptions(settings.dates, settings.time_zone)
    if main.schema and version == 1:  # that version took a schema as it was given
        return Inferred(main.schema, {})
    if main.schema:
        completed = completion.complete(main.schema, tables, options, overrides)
        schema = replace(completed, version=version)
        return Inferred(schema, dict.fromkeys(sorted(overrides.ignored), "by --ignore"))
    time_column = untimed.TIME if main.rows.find(untimed.TIME) else settings.time_column
    optional = {main.rows.find(settings.group_column), *(one for _, one in overrides.ignored)}
    absent = _absent_from_test(main, target, time_column, optional) - overrides.ignored
    overrides = replace(overrides, ignored=overrides.ignored | absent)
    found = inference.infer_schema(tables, target, time_column, options, overrides)
    found.left_out.update(dict.fromkeys(sorted(absent), "the test rows lack it"))
    return found


def _absent_from_test(
    main: MainRows, target: str, time_column: str | None, optional: set[str | None]
) -> set[Place]:
    """Columns that only the training rows have filled in were recorded with the outcome."""
    if main.test is None:
        return set()
    rows = main.rows
    absent = set()
    for name in rows.names:
        if name == target or (time_column and name == rows.find(time_column)):
            continue
        expected_values = main.test.height * rows.frame[name].count() / rows.height
        if main.test.find(name) and (main.test.column(name).count() or expected_values < 20):
            continue
        # If a key or the only time is missing, it is the test rows that are wrong.
        is_key = columns.KEY_NAME.search(name) and name not in optional
        if is_key or (not time_column and _is_only_time(rows, name)):
            main.test.require(name)
        absent.add((MAIN, name))
    return absent


def _is_only_time(rows: Table, name: str) -> bool:
    return [one for one in rows.names if columns.infer(rows, one) == "time"] == [name]
