"""Labels, from a column of classes or tags, from one 0/1 column a class, or from numbers."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache

import numpy as np

from tfcomp.core.errors import InputError, listing
from tfcomp.inputs import measurements, values
from tfcomp.inputs import tags as tag_cells
from tfcomp.inputs.measurements import LABEL_HEADING
from tfcomp.inputs.schema import Kind, Schema
from tfcomp.inputs.settings import LabelSettings
from tfcomp.inputs.table import Table

MAX_CLASSES = 20_000
MAX_CELLS = 100_000_000  # rows times classes: every row's predictions are held in memory
_WORDS = {"": False, "false": False, "no": False, "n": False, "true": True, "yes": True, "y": True}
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


def read_labels(
    table: Table,
    id_column: str,
    settings: LabelSettings,
    reserved: Collection[str | None] = (),
    kinds: Collection[Kind] = ("classes", "tags", "numbers"),
    logarithmic: bool = False,
) -> tuple[Schema, np.ndarray]:
    """The schema, and the truth `(rows, classes)` in the table's order.

    The truth is booleans; for numbers, and for tags of which some are missing, it is floats from 0
    to 1 with NaN for a gap. `reserved` names the columns that other flags have taken. `kinds` are
    those that the metric can score, and it may want numbers on a `logarithmic` scale.
    """
    columns = _label_columns(table, id_column, settings.named_target, reserved)
    id_heading = id_column if id_column in table.names else "id"
    if _are_numbers(table, columns, settings, kinds):
        settings.refuse(["tag_separator"], "is for tags, and the targets are numbers")
        scale, truth = measurements.read_numbers(table, columns, logarithmic)
        return Schema(columns, True, id_heading, None, scale=scale), truth

    heading = columns[0] if len(columns) == 1 else None
    if heading is None:
        classes = columns
        separator = ""
        truth = _read_bit_columns(table, columns)
    else:
        tags, separator = tag_cells.read_tags(table, heading, settings.tag_separator)
        classes, truth = encode(tags)

    counts = (truth == 1).sum(1)
    multilabel = settings.problem == "multilabel"
    if settings.problem == "auto":
        may_be_empty = (
            heading is None
            or separator in tag_cells.LIST_STYLES
            or tag_cells.TAG_HEADING.fullmatch(heading)
        )
        multilabel = bool(counts.max() > 1 or (may_be_empty and counts.min() == 0))
    if not multilabel and (odd := np.flatnonzero(counts != 1).tolist()):
        raise InputError(
            f"{table.where(odd[0])} has {counts[odd[0]]} labels, where each row needs one. "
            "Correct it, or pass --problem=multilabel."
        )
    if len(classes) < (1 if multilabel else 2):
        raise InputError(f"{table.path} has too few classes to learn from: {classes}.")
    separator = separator or tag_cells.free_separator(classes)
    schema = Schema(classes, multilabel, id_heading, heading, separator)
    return schema, truth if multilabel else truth == 1


def _are_numbers(
    table: Table, columns: list[str], settings: LabelSettings, kinds: Collection[Kind]
) -> bool:
    if settings.problem != "auto":
        return settings.problem == "regression"
    if set(kinds) == {"numbers"}:
        return True
    if len(columns) > 1:
        return "numbers" in kinds and measurements.any_measurements(table, columns)
    return measurements.are_measurements(table, columns[0], "numbers" in kinds)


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
            "wrong column, name another with --target."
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
    """An empty cell is a missing label, unless its column has no 0: then it stands for 0."""
    _check_size(table.height, len(columns))
    truth = np.empty((len(columns), table.height), bool)
    missing = np.zeros_like(truth)
    blank = np.ones(table.height, bool)
    for number, column in enumerate(columns):
        cells = table.column(column)
        distinct = cells.unique()
        spellings = values.as_text(distinct).fill_null("")
        gaps = measurements.are_missing(spellings)
        bits = list(map(_bit, spellings))
        written = {bit for bit, gap in zip(bits, gaps, strict=True) if not gap}
        if None in written:
            raise InputError(
                f"{table.path}: several columns of labels must each hold 0 or 1, and "
                f"{_first_non_bit(table, column)}. If they are numbers to predict, pass "
                "--metric=rmse or another metric of numbers."
            )
        ones = distinct.filter(list(map(bool, bits)))
        truth[number] = cells.is_in(ones.implode()).fill_null(False).to_numpy()
        empty = measurements.missing_cells(table, column) if gaps.any() else False
        missing[number] = empty if False in written else False
        blank &= empty
    if blank.any():
        raise InputError(
            f"{table.where(int(blank.argmax()))} is unlabelled. Fill in 0 or 1, or remove it."
        )
    if missing.any():
        return np.where(missing, np.float32("nan"), truth).T.copy()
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
        if described and not any(map(LABEL_HEADING.fullmatch, columns)):
            return [name for name in bits if name.casefold() not in ("sex", "gender")]
    columns = [
        name for name in columns if table.column(name).count() and not _BOOKKEEPING.fullmatch(name)
    ] or columns
    if len(headed := list(filter(LABEL_HEADING.fullmatch, columns))) == 1:
        return headed
    all_bits = not non_bits.keys() & columns and not any(map(_DESCRIPTIVE.fullmatch, columns))
    if len(columns) == 1 or (columns and all_bits):
        return columns
    candidates = [*(non_bits[name] for name in columns if name in non_bits), *bits]
    raise InputError(
        f"{table.path}: cannot tell which columns hold the labels. Name one with "
        "--target=NAME, or several with "
        f"--target=A,B,C:{listing(candidates)}"
    )
