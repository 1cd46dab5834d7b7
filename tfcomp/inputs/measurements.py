"""Columns of numbers as targets: telling them from numbered classes, and reading them."""

import re

import numpy as np
import polars as pl

from tfcomp.core.errors import InputError
from tfcomp.inputs import tags
from tfcomp.inputs.schema import Scale
from tfcomp.inputs.table import Table

LABEL_HEADING = re.compile(
    r"(tag|label|class|category|target|grade|diagnosis)([ _]?(id|name|index|idx))?|"
    + tags.TAG_HEADING.pattern,
    re.IGNORECASE,
)
_CLASS_WORD = re.compile(r"label|class|categor|code|kind|type|species", re.IGNORECASE)
_CODE_WORD = re.compile(r"class|categor|code|diagnos|icd|version", re.IGNORECASE)
_ID_WORD = re.compile(r"(?i:(^|[ _])id)$|[a-z]I[dD]$")
_QUANTITY_WORD = re.compile(
    r"(^|[ _])((bone)?age|price|cost|count|weight|mass|height|length|area|volume|speed"
    r"|temperature|distance|duration)($|[ _])",
    re.IGNORECASE,
)
_MISSING = ["", "na", "n/a", "#n/a", "nan", "<na>", "null", "none", "\\n", "?"]
_MOST_NUMBERED_CLASSES = 20  # past this, numbers are classes only if something else says so


def are_missing(cells: pl.Series) -> np.ndarray:
    return cells.str.to_lowercase().is_in(_MISSING).to_numpy()


def missing_cells(table: Table, column: str) -> np.ndarray:
    return are_missing(pl.Series(table.text(column), dtype=pl.String))


def are_measurements(table: Table, heading: str, may_be_numbers: bool) -> bool:
    """Whether a column holds numbers to predict, and not classes. Asks if it could be either."""
    cells = table.column(heading).drop_nulls()
    if cells.dtype.is_nested() or tags.TAG_HEADING.fullmatch(heading):
        return False
    numbers = table.parse_numbers(cells).drop_nans().drop_nulls()
    if len(numbers) < 0.9 * len(cells) or not len(numbers):
        return False
    distinct = numbers.unique().sort().to_numpy()
    if (distinct % 1 != 0).any():
        are_classes = len(distinct) <= min(_MOST_NUMBERED_CLASSES, len(numbers) / 5)
        evident = not (_CODE_WORD.search(heading) or _ID_WORD.search(heading))
    else:
        counted = distinct[0] in (0, 1) and np.ptp(distinct) == len(distinct) - 1
        few = len(distinct) <= min(_MOST_NUMBERED_CLASSES, max(5, len(numbers) / 3))
        repeated = len(distinct) <= len(numbers) / 5
        if LABEL_HEADING.fullmatch(heading) and not _ID_WORD.search(heading):
            are_classes = few or counted or (repeated and heading.casefold() != "target")
        else:
            are_classes = few or bool(_ID_WORD.search(heading) or _CLASS_WORD.search(heading))
        evident = bool(_QUANTITY_WORD.search(heading))
    if are_classes:
        return False
    if evident and may_be_numbers:
        return True
    raise InputError(
        f"{table.path}: {heading!r} has {len(distinct):,} different numbers, from "
        f"{distinct[0]:g} to {distinct[-1]:g}. If they are measurements, pass --metric=rmse or "
        "another metric of numbers. If each is a class, pass --problem=multiclass. If another "
        "column has the labels, name it with --target."
    )


def any_measurements(table: Table, columns: list[str]) -> bool:
    """Whether one of several columns has too many values to be a coded tag, such as -1, 0, 1."""
    for column in columns:
        distinct = table.parse_numbers(table.column(column)).drop_nans().drop_nulls().unique()
        if len(distinct) > 5:
            return True
    return False


def read_numbers(table: Table, columns: list[str], logarithmic: bool) -> tuple[Scale, np.ndarray]:
    """The scale, and the truth `(rows, columns)` from 0 to 1, with NaN where it is missing."""
    numbers = np.column_stack([_read_column(table, name, logarithmic) for name in columns])
    if (blank := np.isnan(numbers).all(1)).any():
        raise InputError(
            f"{table.where(int(blank.argmax()))} is unlabelled. Fill in a number, or remove it."
        )
    scale = Scale(np.nanmin(numbers, 0).tolist(), np.nanmax(numbers, 0).tolist(), logarithmic)
    return scale, scale.to_outputs(numbers)


def _read_column(table: Table, column: str, logarithmic: bool) -> np.ndarray:
    numbers = table.parse_numbers(table.column(column)).to_numpy()
    missing = missing_cells(table, column)
    valid = np.isfinite(numbers) & (numbers >= 0 if logarithmic else True)
    if (bad := ~valid & ~missing).any():
        row = int(bad.argmax())
        wanted = "a number of 0 or more, as rmsle needs" if logarithmic else "a number"
        cell = table.text(column)[row]
        raise InputError(f"{table.where(row)}: {cell!r} under {column!r} is not {wanted}.")
    if len(np.unique(numbers[~missing])) < 2:
        raise InputError(f"{table.path}: {column!r} needs two different numbers to learn from.")
    return numbers
