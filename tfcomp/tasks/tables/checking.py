"""The findings that `check` prints: how the tables were read, and what training will do."""

import numpy as np

from tfcomp.inputs import findings
from tfcomp.inputs.findings import Finding
from tfcomp.tasks.tables import keys, known_at, objectives, staleness
from tfcomp.tasks.tables.columns import KINDS
from tfcomp.tasks.tables.data import Inputs
from tfcomp.tasks.tables.database import Database
from tfcomp.tasks.tables.dates import DAY
from tfcomp.tasks.tables.dealing import Deal
from tfcomp.tasks.tables.rows import TrainingRows
from tfcomp.tasks.tables.schema import TableSchema
from tfcomp.tasks.tables.settings import Config
from tfcomp.tasks.tables.untimed import TIME

_MAX_TABLES_IN_SUMMARY = 12


def describe(
    inputs: Inputs, data: TrainingRows, config: Config, time_limit: float | None
) -> list[Finding]:
    first_file, *other_files = inputs.files
    count = f"{len(inputs.files)} tables were read; " if other_files else ""
    return [
        Finding("Files", count + first_file, other_files),
        *_tables(data.database),
        *([_relations(data)] if inputs.sides else []),
        *(Finding("Columns", f"In the test rows, {line}") for line in data.key_drops),
        *_left_out(inputs),
        *inputs.findings,
        _target(data),
        _folds(data, config.label_delay),
        *staleness.findings(data.database, len(data.y), data.test_positions),
        _plan(data, config, time_limit),
    ]


def _tables(database: Database) -> list[Finding]:
    each = [_table(database, name) for name in database.schema.tables]
    if len(each) <= _MAX_TABLES_IN_SUMMARY:
        return each
    lines = []
    for finding in each:
        lines.append(finding.summary)
        lines += [f"  {line}" for line in finding.details]
    return [Finding("Columns", f"{len(each)} tables, {len(database.dated)} of them dated", lines)]


def _table(database: Database, name: str) -> Finding:
    table = database.schema.tables[name]
    facts = [f"{name}: {_dating(database, name)}"]
    for column, when in table.known_at.items():
        if when not in (column, known_at.ALWAYS):
            facts.append(f"{column} from {when}")
    details = []
    for kind in KINDS:
        if columns := [_with_format(table, one) for one in table.of_kind(kind) if one != TIME]:
            details.append(f"{kind}: {', '.join(columns)}")
    return Finding("Columns", "; ".join(facts), details)


def _dating(database: Database, name: str) -> str:
    table = database.schema.tables[name]
    if table.time == TIME:
        return "without a time"
    if not table.time:
        return "dated by the rows that it points to" if name in database.dated else "without dates"
    text = f"dated by {table.time}"
    if table.known_after:
        text += f", seen {_duration(table.known_after)} later"
    if table.known_when_named:
        text += ", or at once by the rows that name it"
    if undated := database.frames[name][table.time].null_count():
        text += f"; {undated:,} rows without a time are never seen"
    return text


def _with_format(table: TableSchema, column: str) -> str:
    form = table.formats.get(column)
    if form is None:
        return column
    facts = []
    if form.spelling != "date":
        facts.append(form.spelling)
    if form.order:
        facts.append(form.order)
    if form.period:
        facts.append(f"whole {form.period}s")
    return f"{column} ({', '.join(facts)})" if facts else column


def _duration(seconds: float) -> str:
    whole = round(seconds)
    for size, unit in ((DAY, "d"), (3600, "h")):
        if whole % size == 0:
            return f"{whole // size}{unit}"
    return f"{whole}s"


def _relations(data: TrainingRows) -> Finding:
    lines = []
    for relation in data.database.schema.relations:
        name = keys.describe(relation)
        kind = relation.type.replace("_", " ")
        lines.append(f"{name}: {kind}; {data.key_matches[name]:.0%} match")
    by_values = [keys.describe(one) for one in data.database.schema.relations if one.found_by]
    found = f", of which the values showed: {'; '.join(by_values)}" if by_values else ""
    return Finding("Columns", f"{len(lines)} relations{found}", lines)


def _left_out(inputs: Inputs) -> list[Finding]:
    by_reason: dict[str, list[str]] = {}
    for name, reason in inputs.left_out.items():
        by_reason.setdefault(reason, []).append(name)
    found = []
    for reason, names in by_reason.items():
        found += findings.left_out(names, f"({reason})")
    return found


def _target(data: TrainingRows) -> Finding:
    target = data.target
    if target.problem == "regression":
        span = f"from {data.y.min():g} to {data.y.max():g}"
        return Finding("Classes", f"{target.name} is a number, {span}")
    counts = dict(zip(target.classes, np.bincount(data.y.astype(int)).tolist(), strict=True))
    found = findings.class_counts(counts, f"classes of {target.name}")
    if target.problem == "multiclass":
        return found
    headings = data.layout.headings if data.layout else target.headings
    scored = target.classes[target.scored_class(headings[0])]
    return Finding("Classes", f"{found.summary}; scores are for {scored}")


def _folds(data: TrainingRows, label_delay: float) -> Finding:
    timeline = data.split
    if isinstance(timeline, Deal):
        return timeline.finding
    lines = []
    for fold, start in enumerate(timeline.starts):
        if data.database.schema.counts_time:
            first = f"{start / 1e6:g}"
        else:
            first = str(np.datetime64(int(start) // 60_000_000, "m"))
        held_out = (timeline.folds == fold).sum()
        training = len(timeline.training_rows(fold))
        lines.append(f"fold {fold}: {held_out:,} rows from {first}, predicted from {training:,}")
    delay = f"{_duration(label_delay)} after their rows" if label_delay else "at once"
    return Finding("Folds", f"{len(lines)} folds forward in time; labels are known {delay}", lines)


def _plan(data: TrainingRows, config: Config, time_limit: float | None) -> Finding:
    text = (
        f"up to {config.max_features} features and {config.max_models} LightGBM models, "
        f"scored by {data.target.metric.name}"
    )
    losses = [objectives.DESCRIPTIONS[name] for name in objectives.to_try(data.target)]
    if not data.target.classes:
        text += f" and trained on {' and '.join(losses)}"
    if time_limit:
        text += f", within {time_limit:g} s"
    if data.layout:
        text += f"; {len(data.test_positions):,} test rows"
    return Finding("Plan", text)
