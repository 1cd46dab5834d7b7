"""Class labels, from a column of classes or tags, or from one 0/1 column a class."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tfcomp.core.errors import InputError, listing
from tfcomp.inputs import tags as tag_cells
from tfcomp.inputs import values
from tfcomp.inputs.settings import LabelSettings
from tfcomp.inputs.table import Table

MAX_CLASSES = 20_000
MAX_CELLS = 100_000_000  # rows times classes: every row's predictions are held in memory
_WORDS = {"": False, "false": False, "no": False, "n": False, "true": True, "yes": True, "y": True}
_LABEL_HEADING = re.compile(
    r"(tag|label|class|category|target|grade|diagnosis)([ _]?(id|name|index|idx))?|"
    + tag_cells.TAG_HEADING.pattern,
    re.IGNORECASE,
)
_CLASS_WORD = re.compile(r"label|class|categor|code|kind|type|species", re.IGNORECASE)
_ID_WORD = re.compile(r"(?i:(^|[ _])id)$|[a-z]I[dD]$")
# Columns that are kept beside labels, and are hardly ever the labels.
_SPLIT = re.compile(r"k?fold([ _]?id)?|is[ _]?(train|test|val|valid)", re.IGNORECASE)
_BOOKKEEPING = re.compile(
    r"index|idx|level_0|row([ _]?(id|number))?|split|(sub)?set|usage|group"
    r"|remarks?|notes?|comments?|(patient|subject|study|case|group|lesion)[ _]?id",
    re.IGNORECASE,
)
_DESCRIPTIVE = re.compile(
    r"(.*[ _])?(id|age|sex|gender|male|female|side|site|source|view|width|height|date|path|url)",
    re.IGNORECASE,
)
_MOST_NUMBERED_CLASSES = 20  # past this, numbers are classes only if something else says so


@dataclass(frozen=True)
class Schema:
    """What the classes are, and how the user writes them; submissions are written the same way."""

    classes: list[str]
    multilabel: bool
    id_heading: str = "id"
    label_heading: str | None = "label"  # None: one 0/1 column a class
    separator: str = " "  # between tags, or one of `tags.LIST_STYLES`
    suffixed_ids: bool = False
    answers: str = "auto"  # as the flag
    positive_class: str = ""  # as the flag


def read_labels(
    table: Table, id_column: str, settings: LabelSettings, reserved: Collection[str | None] = ()
) -> tuple[Schema, np.ndarray]:
    """The schema, and the truth as booleans `(rows, classes)` in the table's order.

    `reserved` names the columns that other flags have taken.
    """
    columns = _label_columns(table, id_column, settings.label_column, reserved)
    heading = columns[0] if len(columns) == 1 else None
    if heading is None:
        classes = columns
        separator = ""
        truth = _read_bit_columns(table, columns)
    else:
        if settings.problem == "auto":
            _refuse_measurements(table, heading)
        tags, separator = tag_cells.read_tags(table, heading, settings.tag_separator)
        classes, truth = encode(tags)

    counts = truth.sum(1)
    multilabel = settings.problem == "multilabel"
    if settings.problem == "auto":
        may_be_empty = (
            heading is None
            or separator in tag_cells.LIST_STYLES
            or tag_cells.TAG_HEADING.fullmatch(heading)
        )
        multilabel = bool(counts.max() > 1 or (may_be_empty and counts.min() == 0))
    if not multilabel and (odd := np.flatnonzero(counts != 1)).size:
        raise InputError(
            f"{table.where(odd[0])} has {counts[odd[0]]} labels, where each row needs one. "
            "Correct it, or pass --problem=multilabel."
        )
    if len(classes) < (1 if multilabel else 2):
        raise InputError(f"{table.path} has too few classes to learn from: {classes}.")
    id_heading = id_column if id_column in table.names else "id"
    return Schema(
        classes, multilabel, id_heading, heading, separator or tag_cells.free_separator(classes)
    ), truth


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
            f"The labels have {rows:,} rows and {classes:,} classes. The limits are "
            f"{MAX_CLASSES:,} classes and {MAX_CELLS:,} for rows times classes. If that is the "
            "wrong column, name another with --label_column."
        )


@lru_cache
def _bit(cell: str) -> bool | None:
    """A 0 or 1 in any spelling; None for anything else."""
    try:
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".")))
    except ValueError:
        return _WORDS.get(cell.lower())


def _spellings(table: Table, column: str) -> list[str]:
    return values.as_text(table.column(column).unique()).fill_null("").to_list()


def _first_non_bit(table: Table, column: str) -> str | None:
    """The first cell that is no 0 or 1, with its place."""
    if all(_bit(cell) is not None for cell in _spellings(table, column)):
        return None
    cells = table.text(column)
    row = next(row for row, cell in enumerate(cells) if _bit(cell) is None)
    return f"{column!r} has {cells[row]!r} on {table.line(row)}"


def _read_bit_columns(table: Table, columns: list[str]) -> np.ndarray:
    _check_size(table.height, len(columns))
    truth = np.empty((len(columns), table.height), bool)
    blank = np.ones(table.height, bool)
    for number, column in enumerate(columns):
        cells = table.column(column)
        distinct = cells.unique()
        bits = list(map(_bit, values.as_text(distinct).fill_null("")))
        if None in bits:
            raise InputError(
                f"{table.path}: several columns of labels must each hold 0 or 1, and "
                f"{_first_non_bit(table, column)}."
            )
        truth[number] = (
            cells.is_in(distinct.filter(list(map(bool, bits))).implode())
            .fill_null(False)
            .to_numpy()
        )
        blank &= cells.is_null().to_numpy()
    if blank.any():
        raise InputError(
            f"{table.where(int(blank.argmax()))} is unlabelled. Fill in 0 or 1, or remove it."
        )
    return truth.T.copy()


def _label_columns(
    table: Table, id_column: str, given: str, reserved: Collection[str | None]
) -> list[str]:
    if given:
        return [
            table.require(name.strip())
            for name in ([given] if table.find(given) else given.split(","))
        ]
    taken = {id_column, *(table.find(name) for name in reserved if name)}
    columns = [name for name in table.names if name not in taken]
    columns = [name for name in columns if not _SPLIT.fullmatch(name)] or columns
    non_bits = {name: reason for name in columns if (reason := _first_non_bit(table, name))}
    bits = [name for name in columns if name not in non_bits]
    if len(bits) > 3:  # among these, one called "group" or "target" is a class like the others
        if not non_bits:
            return bits
        described = all(
            _DESCRIPTIVE.fullmatch(name) or _BOOKKEEPING.fullmatch(name) for name in non_bits
        )
        if described and not any(map(_LABEL_HEADING.fullmatch, columns)):
            return [name for name in bits if name.casefold() not in ("sex", "gender")]
    columns = [
        name for name in columns if table.column(name).count() and not _BOOKKEEPING.fullmatch(name)
    ] or columns
    if len(headed := list(filter(_LABEL_HEADING.fullmatch, columns))) == 1:
        return headed
    all_bits = not non_bits.keys() & columns and not any(map(_DESCRIPTIVE.fullmatch, columns))
    if len(columns) == 1 or (columns and all_bits):
        return columns
    candidates = [*(non_bits[name] for name in columns if name in non_bits), *bits]
    raise InputError(
        f"{table.path}: cannot tell which columns hold the labels. Name one with "
        "--label_column=NAME, or several 0/1 columns with "
        f"--label_column=A,B,C:{listing(candidates)}"
    )


def _refuse_measurements(table: Table, heading: str) -> None:
    """Ages and prices would each become a class of their own."""
    cells = table.column(heading).drop_nulls()
    if cells.dtype.is_nested() or tag_cells.TAG_HEADING.fullmatch(heading):
        return
    numbers = table.parse_numbers(cells).drop_nans().drop_nulls()
    if len(numbers) < 0.9 * len(cells) or not len(numbers):
        return
    distinct = numbers.unique().sort().to_numpy()
    if (distinct % 1 != 0).any():
        are_classes = len(distinct) <= min(_MOST_NUMBERED_CLASSES, len(numbers) / 5)
    else:
        counted = distinct[0] in (0, 1) and np.ptp(distinct) == len(distinct) - 1
        few = len(distinct) <= min(_MOST_NUMBERED_CLASSES, max(5, len(numbers) / 3))
        repeated = len(distinct) <= len(numbers) / 5
        if _LABEL_HEADING.fullmatch(heading) and not _ID_WORD.search(heading):
            are_classes = few or counted or (repeated and heading.casefold() != "target")
        else:
            are_classes = few or bool(_ID_WORD.search(heading) or _CLASS_WORD.search(heading))
    if not are_classes:
        raise InputError(
            f"{table.path}: {heading!r} has {len(distinct):,} different numbers, from "
            f"{distinct[0]:g} to {distinct[-1]:g}. They look like measurements, and tfcomp does "
            "not predict numbers from images. If each is a class, pass --problem=multiclass; if "
            "another column has the labels, pass --label_column."
        )
