"""Another tool's table of out-of-fold probabilities, as a member of an ensemble."""

import re
from pathlib import Path

import numpy as np

from tfcomp.core.errors import InputError, listing
from tfcomp.inputs import binary
from tfcomp.inputs.ids import IdIndex, without_suffix
from tfcomp.inputs.reader import read_rows, uncompressed
from tfcomp.inputs.schema import Schema
from tfcomp.inputs.table import Table
from tfcomp.tasks.classify.submission import PROBABILITY
from tfcomp.workflow.members import Member

_FOLD_HEADINGS = ("fold", "kfold", "fold_id")
_INDEX_HEADINGS = ("index", "idx", "level_0")
_SAMPLE_ROWS = 200


class TableSource:
    """The table, and the table of test predictions beside it, if there is one."""

    def __init__(
        self, path: Path, known: IdIndex, id_column: str, fold_column: str, positive_class: str
    ) -> None:
        self.positive_class = positive_class
        self.table = read_rows(path)
        id_column = known.id_column(_without_probabilities(self.table), id_column)
        ids = np.array(self.table.text(id_column))
        folds = _folds(self.table, fold_column)
        test_path = _test_file(path)
        self.test = read_rows(test_path) if test_path else None
        test_ids = None
        if self.test:
            test_column = self.test.find(id_column) or guess_id_column(self.test)
            test_ids = np.array(self.test.text(test_column))
        self.member = Member(path, None, ids, folds, test_ids=test_ids)

    def probabilities(self, schema: Schema, test: bool) -> np.ndarray:
        """`(rows, classes)`, in the order of the schema's classes."""
        table = self.test if test and self.test else self.table
        if schema.scale:
            return schema.to_outputs(np.column_stack(list(map(table.numbers, schema.classes))))
        missing = [name for name in schema.classes if table.find(name) is None]
        if missing and schema.is_binary:
            return _from_one_column(table, schema.classes, self.positive_class)
        if missing:
            problem = f"{table.path} needs a column of probabilities for each class."
            raise InputError(f"{problem} It lacks:{listing(missing)}")
        values = np.column_stack([_probability_column(table, name) for name in schema.classes])
        if schema.multilabel:
            return values
        return values / np.maximum(values.sum(1, keepdims=True), 1e-30)


def guess_id_column(table: Table) -> str:
    """The column of ids, in a table that there is nothing to match with."""

    def rank(name: str) -> tuple[bool, bool, bool]:
        cells = table.text(name, _SAMPLE_ROWS)
        distinct = len(set(cells)) > 0.9 * len(cells)
        file_names = without_suffix(cells[0]) != cells[0]
        counts_rows = cells == [str(row) for row in range(len(cells))]
        named_as_index = name not in table.names or name.casefold() in _INDEX_HEADINGS
        return distinct, file_names, not (counts_rows and named_as_index)

    return max(_without_probabilities(table).frame.columns, key=rank)


def _without_probabilities(table: Table) -> Table:
    names = [
        name
        for name in table.frame.columns
        if not all(map(PROBABILITY.fullmatch, table.text(name, _SAMPLE_ROWS)))
    ]
    return table.only(names or table.frame.columns)


def _folds(table: Table, fold_column: str) -> np.ndarray | None:
    headings = [fold_column, *_FOLD_HEADINGS] if fold_column else _FOLD_HEADINGS
    column = next(filter(None, map(table.find, headings)), None)
    if column is None:
        return None
    if any(re.search(r"[.,]", cell) for cell in table.text(column, 20)):
        return None  # these are the probabilities of a class that is called "fold"
    return np.array(table.text(column))


def _test_file(path: Path) -> Path | None:
    """`a_test.csv` beside `a.csv` or `a_oof.csv`; `test_a.csv` beside `oof_a.csv`."""
    stem = uncompressed(path).stem
    suffix = path.name.removeprefix(stem)
    renamed = re.sub(r"(?<![a-z])oof(?![a-z])", "test", stem, flags=re.IGNORECASE)
    for other in (renamed, f"{stem}_test", f"{stem}.test"):
        candidate = path.with_name(other + suffix)
        if candidate != path and candidate.exists():
            return candidate
    return None


def _from_one_column(table: Table, classes: list[str], positive_class: str) -> np.ndarray:
    """Of two classes, a table may give the probability of only one."""
    fractional = [name for name in table.names if not set(table.text(name)) <= {"0", "1"}]
    columns = [name for name in fractional if all(map(PROBABILITY.fullmatch, table.text(name)))]
    if len(columns) != 1:
        raise InputError(
            f"{table.path} needs one column of probabilities, or one for each of {classes}."
        )
    column = columns[0]
    positive = binary.positive_class(classes, positive_class, column)
    if positive is None:
        raise binary.ask_positive_class(f"The column {column!r} of {table.path}", classes)
    values = _probability_column(table, column)
    return np.column_stack([1 - values, values] if positive == 1 else [values, 1 - values])


def _probability_column(table: Table, name: str) -> np.ndarray:
    values = table.numbers(name)
    valid = (values >= 0) & (values <= 1 + 1e-6)
    if not valid.all():
        row = int(valid.argmin())
        raise InputError(f"{table.where(row)}: {values[row]} under {name!r} is not a probability.")
    return np.minimum(values, 1).astype(np.float32)
