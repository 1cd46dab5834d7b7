"""Exporting a run, with only those columns of the training rows that its features read."""

import logging
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from tfcomp.core import files
from tfcomp.tasks.tables.features import AGGREGATES, Feature, with_parts
from tfcomp.tasks.tables.schema import MAIN, Schema
from tfcomp.tasks.tables.timeline import HISTORY_FILE, KNOWN, LABEL

if TYPE_CHECKING:
    from tfcomp.tasks.tables.model import TableModel

log = logging.getLogger(__name__)


def checksums(folder: Path) -> dict[str, int | None]:
    return {path.name: files.checksum(path) for path in sorted(folder.iterdir())}


def history_columns(features: Iterable[Feature], schema: Schema) -> list[str]:
    """The columns of earlier main rows that these features read."""
    main = schema.tables[MAIN]
    over_rows = [one for one in with_parts(features) if one.op in AGGREGATES and not one.source]
    if not over_rows:
        return []
    read = {schema.time_column}
    for part in with_parts(over_rows):
        if part.path:
            read.update(part.path[0].ours)
        else:
            read.add(main.whole_column(part.column))
    expressions = " ".join(when for column, when in main.known_at.items() if column in read)
    needed = [column for column in main.columns if column in read or column in expressions]
    if any(feature.op == "target" for feature in over_rows):
        needed += [LABEL, KNOWN]
    return needed


def write(model: TableModel, folder: Path) -> set[str]:
    """Returns the columns of the training rows that the export contains."""
    if model.is_ensemble:
        exported = set()
        for member, entry in zip(model.members, model.description["members"], strict=True):
            exported |= write(member, folder / entry["folder"])
        files.write_json(folder / "model.json", model.description)
        return exported

    shutil.copytree(model.folder, folder, ignore=shutil.ignore_patterns(HISTORY_FILE))
    needed = history_columns(model.planned_features, model.schema)
    if needed:
        history = pl.read_parquet(model.folder / HISTORY_FILE, glob=False)
        kept = pl.DataFrame([cells for cells in history if cells.name in needed])
        kept.write_parquet(folder / HISTORY_FILE, compression="lz4")
    written = checksums(folder)
    description = model.description | {"crc32c": written, "history_columns": needed}
    for name, checksum in model.description["crc32c"].items():
        if name != HISTORY_FILE and written.get(name) != checksum:
            raise files.damaged(folder / name)  # the same bytes give the same predictions
    files.write_json(folder / "model.json", description)
    return set(needed)


def log_training_data(columns: set[str]) -> None:
    if not columns:
        log.info("The export holds no training rows or labels.")
        return
    log.warning(
        "The model's features read earlier rows, so %s holds these columns of the training rows: "
        "%s; %s.",
        HISTORY_FILE,
        ", ".join(sorted(columns - {LABEL, KNOWN})),
        "and their labels" if LABEL in columns else "but no labels",
    )
