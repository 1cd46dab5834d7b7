"""What was made of a job's tables, as findings."""

import numpy as np

from tfcomp.inputs import findings
from tfcomp.inputs.findings import Finding
from tfcomp.tasks.tables import keys, known_at
from tfcomp.tasks.tables.columns import KINDS
from tfcomp.tasks.tables.data import Inputs
from tfcomp.tasks.tables.database import Database
from tfcomp.tasks.tables.dates import DAY
from tfcomp.tasks.tables.rows import TrainingRows
from tfcomp.tasks.tables.schema import MAIN, TableSchema
from tfcomp.tasks.tables.settings import TableSettings

_TABLES_IN_SHORT = 12


def describe(settings: TableSettings, inputs: Inputs, data: TrainingRows) -> list[Finding]:
    schema = data.database.schema
    columns = [_table(data.database, name) for name in schema.tables]
    if len(columns) > _TABLES_IN_SHORT:
        lines = [
            line for one in columns for line in (one.summary, *(f"  {d}" for d in one.details))
        ]
        columns = [
            Finding(
                "Columns", f"{len(columns)} tables, {len(data.database.dated)} of them dated", lines
            )
        ]
    relations = [
        f"{keys.describe(r)}: {r.type.replace('_', ' ')}; {data.key_matches[keys.describe(r)]:.0%} match"
        for r in schema.relations
    ]
    return [
        Finding(
            "Files", f"{len(inputs.files)} tables were read; {inputs.files[0]}", inputs.files[1:]
        ),
        *columns,
        Finding("Columns", f"{len(relations)} relations", relations),
        *(Finding("Columns", f"In the test rows, {line}") for line in data.key_drops),
        *_left_out(inputs),
        _target(data),
        _folds(settings, data),
        Finding(
            "Plan",
            f"up to {settings.max_features} features and {settings.max_models} LightGBM models, "
            f"scored by {data.target.metric}"
            + (f", within {settings.time_limit:g} s" if settings.time_limit else "")
            + (f"; {len(data.test_places):,} test rows" if data.layout else ""),
        ),
    ]


def _length(seconds: float) -> str:
    size, unit = next(
        (s, u) for s, u in ((DAY, "d"), (3600, "h"), (1, "s")) if round(seconds) % s == 0
    )
    return f"{round(seconds) // size}{unit}"


def _time(table: TableSchema, column: str) -> str:
    form = table.formats.get(column)
    if form is None:
        return column
    facts = [
        form.spelling * (form.spelling != "date"),
        form.order,
        form.period and f"whole {form.period}s",
    ]
    return f"{column} ({', '.join(filter(None, facts))})" if any(facts) else column


def _table(database: Database, name: str) -> Finding:
    table = database.schema.tables[name]
    if table.time:
        dating = f"dated by {table.time}"
        dating += f", seen {_length(table.known_after)} later" if table.known_after else ""
        dating += ", or at once by the rows that name it" if table.known_when_named else ""
    else:
        dating = (
            "dated by the rows that it points to" if name in database.dated else "without dates"
        )
    late = [
        f"{c} from {when}" for c, when in table.known_at.items() if when not in (c, known_at.ALWAYS)
    ]
    details = [
        f"{kind}: {', '.join(_time(table, column) for column in columns)}"
        for kind in KINDS
        if (columns := table.of_kind(kind))
    ]
    if table.time and (undated := database.frames[name][table.time].null_count()):
        dating += f"; {undated:,} rows without a time are never seen"
    return Finding("Columns", "; ".join([f"{name}: {dating}", *late]), details)


def _left_out(inputs: Inputs) -> list[Finding]:
    by_reason: dict[str, list[str]] = {}
    for name, reason in inputs.left_out.items():
        by_reason.setdefault(reason, []).append(name)
    return [
        one
        for reason, names in by_reason.items()
        for one in findings.left_out(names, f"({reason})")
    ]


def _target(data: TrainingRows) -> Finding:
    target = data.target
    if target.problem == "regression":
        return Finding(
            "Classes", f"{target.name} is a number, from {data.y.min():g} to {data.y.max():g}"
        )
    counts = dict(zip(target.classes, np.bincount(data.y.astype(int)).tolist(), strict=True))
    found = findings.class_counts(counts, f"classes of {target.name}")
    if target.problem == "multiclass":
        return found
    scored = target.scored(data.layout.headings[0] if data.layout else target.heading)
    return Finding(
        "Classes",
        f"{found.summary}; scores are for {target.classes[1 if scored is None else scored]}",
    )


def _moment(time: int, counted: bool) -> str:
    return f"{time / 1e6:g}" if counted else str(np.datetime64(int(time) // 60_000_000, "m"))


def _folds(settings: TableSettings, data: TrainingRows) -> Finding:
    timeline, main = data.timeline, data.database.schema.tables[MAIN]
    counted = main.formats[main.time or ""].spelling == "count"
    lines = [
        f"fold {fold}: {(timeline.folds == fold).sum():,} rows from "
        f"{_moment(start, counted)}, "
        f"predicted from {len(timeline.training_rows(fold)):,}"
        for fold, start in enumerate(timeline.starts)
    ]
    delay = (
        f"{_length(settings.label_delay)} after their rows" if settings.label_delay else "at once"
    )
    return Finding("Folds", f"{len(lines)} folds forward in time; labels are known {delay}", lines)
