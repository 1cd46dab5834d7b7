"""The rows to train on and to predict: from files, the KDD Cup's layout or a question."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tfcomp.core.errors import InputError
from tfcomp.core.options import Seconds
from tfcomp.inputs.findings import Finding
from tfcomp.inputs.reader import Source
from tfcomp.inputs.table import Table
from tfcomp.tasks.tables import memory, reading, sources
from tfcomp.tasks.tables.events import DATE, Events
from tfcomp.tasks.tables.question import Question
from tfcomp.tasks.tables.schema import Schema, from_kdd, read_schema
from tfcomp.tasks.tables.settings import TableSettings
from tfcomp.tasks.tables.sources import RESERVED_PREFIX
from tfcomp.tasks.tables.times import DateOptions


@dataclass(frozen=True)
class MainRows:
    rows: Table
    labels: Table  # the same table, except in the KDD Cup's layout
    test: Table | None
    schema: Schema | None  # from --schema or info.json
    time_budget: Seconds | None = None
    question: Question | None = None  # that the labels were made from
    findings: Sequence[Finding] = ()


def read(settings: TableSettings) -> MainRows:
    folder = settings.tables
    schema = read_schema(settings.schema) if settings.schema else None
    if question := Question.of(settings):
        return _from_question(question, settings, schema)
    kdd = sources.kdd_folder(folder) if folder and not settings.labels else None
    if folder and kdd:
        path = kdd / "main_train.data"
        test_path = settings.test_rows or sources.kdd_test_rows(folder)
    else:
        path = settings.required("labels")
        test_path = settings.test_rows
    both = [Source.of(one) for one in (path, test_path) if one]
    memory.check_room(both, memory.limit_of(settings.memory_limit))

    rows = reading.read(path, settings.decimal_mark)
    if reserved := [name for name in rows.names if name.startswith(RESERVED_PREFIX)]:
        raise InputError(
            f"{path}: rename {reserved[0]!r}. Names that start with {RESERVED_PREFIX!r} are "
            "tfcomp's own."
        )
    test = reading.read(test_path, settings.decimal_mark) if test_path else None
    main = MainRows(rows, rows, test, schema)
    if kdd:
        main = _with_kdd_labels(main, kdd, settings.decimal_mark)
    return main


def _with_kdd_labels(main: MainRows, folder: Path, decimal_mark: str) -> MainRows:
    labels = reading.read(folder / "main_train.solution", decimal_mark)
    if labels.height != main.rows.height:
        raise InputError(
            f"{labels.path} has {labels.height} labels for the {main.rows.height} rows of "
            f"{main.rows.path.name}."
        )
    schema, time_budget = from_kdd(folder / "info.json", labels.frame.columns[0])
    return replace(main, labels=labels, schema=main.schema or schema, time_budget=time_budget)


def _from_question(question: Question, settings: TableSettings, schema: Schema | None) -> MainRows:
    options = DateOptions(settings.dates, settings.time_zone)
    events = Events(question, settings.required("tables"), settings.decimal_mark, options)
    question = events.question
    now = events.now(settings.as_of)
    target = settings.target or question.target_name
    cut_offs = events.cut_offs(now, settings.every, settings.folds)
    rows = events.labelled_rows(cut_offs, target)
    if settings.test_rows:
        test = reading.read(settings.test_rows, settings.decimal_mark)
        scored = ""
    else:
        test = events.rows_to_score(now)
        scored = f"; {test.height:,} are scored as of {events.spell(now)}"
    dates = rows.column(DATE).unique(maintain_order=True)
    finding = Finding(
        "Classes",
        f"{target} is {question.describe(events.is_count)}, at {len(dates)} cut-offs from "
        f"{dates[0]} to {dates[-1]}{scored}",
    )
    return MainRows(rows, rows, test, schema, question=question, findings=[finding])


def settings_for(main: MainRows, settings: TableSettings) -> TableSettings:
    """The flags that the labels of a question would need if they came from a file."""
    question = main.question
    if question is None:
        return settings
    problem = "binary" if question.has_classes else "regression"
    return replace(
        settings,
        target=main.rows.names[-1],
        time_column=DATE,
        problem=problem if settings.problem == "auto" else settings.problem,
        # Were the events dated by another column, features could see those that make the labels.
        known_at=(f"{question.event}={question.time_column}", *settings.known_at),
    )
