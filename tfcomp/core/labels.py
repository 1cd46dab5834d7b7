"""Class labels, from a column of tags or from one 0/1 column a class."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tfcomp.core.errors import InputError, listing
from tfcomp.core.table import Table, one_spelling

MAX_CLASSES = 20_000
MAX_CELLS = 100_000_000  # rows times classes: every row's predictions are held in memory
_WORDS = {"": False, "false": False, "no": False, "true": True, "yes": True}
_TAG_HEADINGS = ("tags", "labels", "classes", "categories", "targets", "attributes")
_LABEL_HEADINGS = (*_TAG_HEADINGS, "tag", "label", "class", "category", "target")


@dataclass(frozen=True)
class Schema:
    """What the classes are, and how the user writes them; submissions are written the same way."""

    classes: list[str]
    multilabel: bool
    id_heading: str = "id"
    label_heading: str | None = "label"  # None: one 0/1 column a class
    separator: str = " "
    suffixed_ids: bool = False


def read_labels(
    table: Table, id_column: int, label_column: str = "", separator: str = "auto", problem: str = "auto"
) -> tuple[Schema, np.ndarray]:
    """The schema, and the truth as booleans `(rows, classes)` in the table's order."""
    columns = [table.require(label_column)] if label_column else _label_columns(table, id_column)
    if len(columns) == 1:
        heading = table.names[columns[0]]
        cells = table.columns[columns[0]]
        separator = _separator(table, heading, cells) if separator == "auto" else separator
        separator = {"space": " ", "none": ""}.get(separator, separator)
        tags = [_split(cell, separator) for cell in cells]
        _refuse_two_spellings(table, tags)
        classes, truth = encode(tags)
    else:
        heading, separator = None, ""
        classes = [table.names[c] for c in columns]
        _check_size(len(table.lines), len(classes))
        truth = np.array([[_bit(cell) for cell in table.columns[c]] for c in columns], bool).T
        if blank := [
            r for r in np.flatnonzero(~truth.any(1)).tolist() if not any(table.columns[c][r] for c in columns)
        ]:
            raise InputError(f"{table.where(blank[0])} is unlabelled. Fill in 0 or 1, or remove it.")

    counts = truth.sum(1)
    if problem == "auto":
        may_be_empty = heading is None or heading.casefold() in _TAG_HEADINGS
        multilabel = bool(counts.max() > 1 or (may_be_empty and counts.min() == 0))
    else:
        multilabel = problem == "multilabel"
    if not multilabel and (odd := np.flatnonzero(counts != 1)).size:
        raise InputError(
            f"{table.where(odd[0])} has {counts[odd[0]]} labels, where each row needs one. "
            "Correct it, or pass --problem=multilabel."
        )
    if len(classes) < (1 if multilabel else 2):
        raise InputError(f"{table.path} has too few classes to learn from: {classes}.")
    if not separator:
        separator = ";" if any(" " in name for name in classes) else " "
    return Schema(classes, multilabel, table.names[id_column] or "id", heading, separator), truth


def encode(tags: Sequence[Sequence[str]]) -> tuple[list[str], np.ndarray]:
    """The sorted class names, and booleans `(rows, classes)`."""
    classes = sorted({tag for row in tags for tag in row})
    _check_size(len(tags), len(classes))
    position = {name: i for i, name in enumerate(classes)}
    truth = np.zeros((len(tags), len(classes)), bool)
    for row, names in enumerate(tags):
        truth[row, [position[name] for name in names]] = True
    return classes, truth


def _check_size(rows: int, classes: int) -> None:
    if classes > MAX_CLASSES or rows * classes > MAX_CELLS:
        raise InputError(
            f"The labels have {rows:,} rows and {classes:,} classes. The limits are {MAX_CLASSES:,} classes and "
            f"{MAX_CELLS:,} for rows times classes. If that is the wrong column, name another with --label_column."
        )


@lru_cache
def _bit(cell: str) -> bool | None:
    """A 0 or 1 in any spelling; None for anything else."""
    try:
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".")))
    except ValueError:
        return _WORDS.get(cell.lower())


def _label_columns(table: Table, id_column: int) -> list[int]:
    columns = table.others(id_column)
    bits = [c for c in columns if all(_bit(cell) is not None for cell in table.columns[c])]
    if len(columns) == 1 or len(bits) == len(columns) > 1:
        return columns
    named = [c for c in columns if table.names[c].casefold() in _LABEL_HEADINGS]
    if len(named) == 1:
        return named
    reasons = []
    for column in (c for c in columns if c not in bits):
        row = next(r for r, cell in enumerate(table.columns[column]) if _bit(cell) is None)
        reasons.append(f"{table.names[column]!r} has {table.columns[column][row]!r} on line {table.lines[row]}")
    raise InputError(
        f"{table.path}: cannot tell which columns hold the labels. Name one with --label_column, "
        f"or leave only 0/1 columns beside the id:{listing(reasons)}"
    )


def _separator(table: Table, heading: str, cells: list[str]) -> str:
    """Tell "cat dog" (two tags) from "sea lion" (one class), or ask."""
    values = set(cells) - {""}
    mark = next((m for m in "|;," if any(m in value for value in values)), " ")
    parts = [part for value in values for part in set(_split(value, mark))]
    if len(parts) == len(values):
        return mark
    combinations = len(values) > len(set(parts)) or all(part.isdigit() for part in parts)
    if combinations or heading.casefold() in _TAG_HEADINGS:
        return mark
    if len(parts) == len(set(parts)):  # no word is shared, so these are names
        return ""
    row = next(r for r, cell in enumerate(cells) if len(_split(cell, mark)) > 1)
    raise InputError(
        f"{table.where(row)}: is {cells[row]!r} one class or several tags? "
        f"Pass --tag_separator=none or --tag_separator={'space' if mark == ' ' else repr(mark)}."
    )


def _split(cell: str, separator: str) -> list[str]:
    parts = cell.split(None if separator == " " else separator) if separator else [cell]
    return [one_spelling(part) for part in parts if part.strip()]


def _refuse_two_spellings(table: Table, tags: list[list[str]]) -> None:
    first: dict[str, str] = {}
    for row, names in enumerate(tags):
        for name in names:
            # Single letters are exempt: "a" and "A" are classes in character sets.
            if len(name) > 1 and first.setdefault(name.casefold(), name) != name:
                raise InputError(
                    f"{table.where(row)}: {name!r} and {first[name.casefold()]!r} differ only in "
                    "letter case. Spell one class one way, or give two classes different names."
                )
