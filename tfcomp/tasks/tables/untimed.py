"""Rows without a time: noticing that they have none, and their folds and target encodings.

Such rows get a column with one time, far in the future. They then see all of every side table and
none of each other, so features need no second way of being built. The rows to predict come a second
later, and so see the labels of the training rows.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from tfcomp.core.errors import InputError, listing
from tfcomp.inputs.table import Table
from tfcomp.tasks.tables import columns, names, texts, time_columns
from tfcomp.tasks.tables.as_of import ALWAYS, NEVER
from tfcomp.tasks.tables.builder import Builder
from tfcomp.tasks.tables.database import Labels
from tfcomp.tasks.tables.features import Feature
from tfcomp.tasks.tables.schema import MAIN, Schema

if TYPE_CHECKING:
    from tfcomp.tasks.tables.rows import TrainingRows

TIME = "tfcomp:time"
NONE = "none"  # as --time_column
_FUTURE = 4_000_000_000  # seconds since 1970
_BIRTH = re.compile(r"birth|\b(born|dob)\b")
_FEW_VALUES = 32  # the trees tell this many values of a category apart by themselves
_ENCODED_CLASSES = 8
_ENCODING_PARTS = 5


def with_time(rows: Table, is_new: bool) -> Table:
    times = pl.Series(TIME, np.full(rows.height, _FUTURE + is_new))
    return replace(rows, frame=rows.frame.hstack([times]))


def date_of(age: float) -> str:
    """The day that lies this many seconds before the rows. A float32 age is some minutes out."""
    return str(np.datetime64(round((_FUTURE - age + 600) // 86_400), "D"))


def as_flag(time_column: str) -> str:
    return NONE if time_column == TIME else time_column


def has_time(rows: Table, skipped: Sequence[str]) -> bool:
    """Whether a column can be the rows' time. Asks if one is only named like a time."""
    kinds = {
        name: columns.infer(rows, name)
        for name in rows.names
        if name not in skipped and not names.matches(_BIRTH, name)
    }
    plain = [name for name, kind in kinds.items() if kind in ("number", "category")]
    if "time" in kinds.values() or time_columns.dates_in_parts(rows, plain):
        return True
    suspects = [name for name in plain if names.suggests_time(name)]
    for name in filter(names.suggests_date, suspects):
        if time_columns.main_format(rows, name).spelling not in ("count", "date"):
            return True  # such as 20241231
    if suspects:
        raise InputError(
            f"Pass --time_column: which column of {rows.path} says when a prediction is made? If "
            f"the rows have no order in time, pass --time_column={NONE}.{listing(suspects)}"
        )
    return False


def ask_if_sides_are_dated(schema: Schema) -> None:
    """Rows without a time would see the events that followed their outcome."""
    dated = [
        name
        for name, table in schema.tables.items()
        if name != MAIN and table.time and not schema.is_dimension(name)
    ]
    if dated:
        raise InputError(
            "These tables have times, and the rows of --labels have none. Add the time of each "
            "prediction to the rows or, if all that the tables hold was known by then, pass "
            f"--time_column={NONE}.{listing(dated)}"
        )


def require_features(rows: pl.DataFrame, schema: Schema, path: Path) -> None:
    """A table of image ids and labels must not pass for a table job."""
    useful = [
        cells.name
        for cells in rows
        if 1 < cells.n_unique() < len(cells) + (cells.dtype != pl.Categorical)
    ]
    if not useful and len(schema.tables) == 1:
        raise InputError(
            f"{path} has no column to learn from. Pass the data that its rows refer to, with "
            "--images, --events or --tables."
        )


def target_encodings(rows: pl.DataFrame, classes: int) -> list[Feature]:
    """The mean target by each category that has many recurring values, and by a text's words."""
    keys = []
    for cells in rows.select(pl.col(pl.Categorical)):
        if _FEW_VALUES < cells.n_unique() < 0.8 * len(cells):
            keys.append(Feature("category", column=cells.name))
        if texts.is_text(cells):
            keys.append(Feature("words", column=cells.name))
    labels = [None] if classes <= 2 else list(map(str, range(min(classes, _ENCODED_CLASSES))))
    return [Feature("target", keys=(key,), equals=label) for key in keys for label in labels]


def encode_out_of_fold(
    data: TrainingRows, encoding: Feature, train: np.ndarray, others: np.ndarray
) -> np.ndarray:
    """Its values for `train` and then `others`, from the labels of `train` alone.

    A training row's value comes from the other parts of `train`, so neither from its own label nor
    from those of its group.
    """

    def encode(rows: np.ndarray, seen: np.ndarray) -> np.ndarray:
        known = np.full(len(data.labels.values), NEVER)
        known[seen] = ALWAYS
        return Builder(data.database, Labels(data.labels.values, known), rows).build(encoding)

    parts = np.unique(data.groups[train], return_inverse=True)[1] % _ENCODING_PARTS
    values = np.empty(len(train), np.float32)
    for part in np.unique(parts):
        values[parts == part] = encode(train[parts == part], train[parts != part])
    return np.append(values, encode(others, train)) if len(others) else values
