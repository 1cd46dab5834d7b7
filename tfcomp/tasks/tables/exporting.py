"""Exporting a run, with no more of the training rows than its features read."""

import logging
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import polars as pl

from tfcomp.core import files
from tfcomp.tasks.tables.features import AGGREGATES, Feature
from tfcomp.tasks.tables.model import Model
from tfcomp.tasks.tables.schema import MAIN, Schema, read_schema
from tfcomp.tasks.tables.timeline import KNOWN, LABEL

_HISTORY = "history.parquet"
log = logging.getLogger(__name__)


def _with_parts(features: Iterable[Feature]) -> Iterator[Feature]:
    for feature in features:
        yield feature
        yield from _with_parts((*feature.keys, *feature.inputs))


def history_columns(features: Iterable[Feature], schema: Schema) -> list[str]:
    """The columns of earlier main rows that some features read."""
    main = schema.tables[MAIN]
    over_rows = [one for one in _with_parts(features) if one.op in AGGREGATES and not one.source]
    if not over_rows:
        return []
    read = {main.time}
    for part in _with_parts(over_rows):
        path = (*part.hops, *part.source)
        read |= set(path[0].ours) if path else {part.column, part.column.rpartition("[")[0]}
    late = " ".join(when for column, when in main.known_at.items() if column in read)
    labels = [LABEL, KNOWN] if any(one.op == "target" for one in over_rows) else []
    return [column for column in main.columns if column in read or column in late] + labels


def write(model: Model, folder: Path) -> set[str]:
    """Returns the columns of the training rows that the export holds."""
    description = dict(model.description)
    held: set[str] = set()
    for (member, _), entry in zip(model.members, description.get("members", []), strict=True):
        held |= write(member, folder / entry["folder"])
    if not model.members:
        shutil.copytree(model.home, folder, ignore=shutil.ignore_patterns(_HISTORY))
        needed = history_columns(model.plan, read_schema(folder / "schema.json"))
        if needed:
            history = pl.read_parquet(model.home / _HISTORY, glob=False)
            kept = pl.DataFrame([cells for cells in history if cells.name in needed])
            kept.write_parquet(folder / _HISTORY, compression="lz4")
            held |= set(kept.columns)
        description["crc32c"] = {
            path.name: files.checksum(path) for path in sorted(folder.iterdir())
        }
        description["history_columns"] = needed
    files.write_json(folder / "model.json", description)
    return held


def say_what_is_held(columns: set[str]) -> None:
    if not columns:
        log.info("It holds no training rows or labels.")
        return
    log.warning(
        "Its features read earlier rows, so %s holds these columns of the training rows: %s; %s.",
        _HISTORY,
        ", ".join(sorted(columns - {LABEL, KNOWN})),
        "and their labels" if LABEL in columns else "but no labels",
    )
