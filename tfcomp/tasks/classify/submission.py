"""Submission files, in the layout of the training labels or of a sample submission."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tfcomp.core.errors import InputError, listing
from tfcomp.inputs import binary, tags
from tfcomp.inputs.ids import IdIndex
from tfcomp.inputs.reader import read_rows
from tfcomp.inputs.schema import Schema
from tfcomp.inputs.writing import write_table
from tfcomp.scoring.classification import ClassMetric
from tfcomp.scoring.ranking import likeliest

# A cell that is empty or may be a probability, as in "0.5", ",5", "1" or "3e-05".
PROBABILITY = re.compile(r"[01]?([.,]\d*)?|[\d.,]+e-\d+", re.IGNORECASE)
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Layout:
    """A submission's rows and columns. They are settled first, so that a bad sample shows early."""

    header: list[str]
    ids: list[str]
    rows: np.ndarray  # where each id is among the names that `plan` was given
    classes: list[int] | None  # the class under each heading; None for one column of labels
    probabilities: bool = False  # whether those classes get probabilities or numbers, or 0 and 1
    top_k: int = 0  # if not 0, the column of labels lists so many classes, the likeliest first

    def write(
        self, path: Path, schema: Schema, probabilities: np.ndarray, chosen: np.ndarray
    ) -> None:
        """The arrays are `(ids, classes)`, in the order of `ids`."""
        answers = self._cells(schema, probabilities, chosen)
        lines = ([name, *cells] for name, cells in zip(self.ids, answers, strict=True))
        write_table(path, self.header, lines)

    def _cells(
        self, schema: Schema, probabilities: np.ndarray, chosen: np.ndarray
    ) -> Iterator[Sequence[object]]:
        if self.classes is None:
            names = np.array(schema.classes, object)
            picks = likeliest(probabilities, self.top_k) if self.top_k else chosen
            separator = list_separator(schema) if self.top_k else schema.separator
            return ([tags.spell(names[row], schema.classes, separator)] for row in picks)
        if self.probabilities:
            return ([f"{p:.7g}" for p in row.tolist()] for row in probabilities[:, self.classes])
        return (row.tolist() for row in chosen[:, self.classes].astype(int))


def list_separator(schema: Schema) -> str:
    """What to put between the names of classes, in plain text."""
    if schema.separator in tags.LIST_STYLES:
        return tags.free_separator(schema.classes)
    return schema.separator


def by_class(schema: Schema, ids: list[str], id_heading: str, probabilities: bool) -> Layout:
    """The layout with one column for each class."""
    classes = list(range(len(schema.classes)))
    return Layout([id_heading, *schema.classes], ids, np.arange(len(ids)), classes, probabilities)


def with_answers(schema: Schema, answers: str, positive_class: str) -> Schema:
    """The schema with `--answers` and `--positive_class`, where they are given."""
    if schema.scale and (answers != "auto" or positive_class):
        raise InputError("--answers and --positive_class are for classes, and not for numbers.")
    if answers != "auto":
        schema = replace(schema, answers=answers)
    if positive_class:
        schema = replace(schema, positive_class=positive_class)
    return schema


def plan(
    schema: Schema,
    metric: ClassMetric,
    names: Sequence[str],
    ids: list[str],
    sample: Path | None,
    id_column: str = "",
) -> Layout:
    """`names` are what can be predicted, and `ids` how they are spelt when there is no sample."""
    if schema.positive_class and not schema.is_binary:
        raise InputError(
            f"--positive_class needs two classes, one an image. There are {len(schema.classes)}."
        )
    if schema.answers == "auto":
        probabilities = metric.judges_probabilities
    else:
        probabilities = schema.answers == "probabilities"
    top_k = 0 if schema.answers == "probabilities" else metric.top_k
    if sample:
        layout = _like_sample(schema, probabilities, IdIndex(names), sample, id_column)
        return replace(layout, top_k=top_k)
    if top_k:
        header = [schema.id_heading, schema.label_heading or "labels"]
        return Layout(header, ids, np.arange(len(ids)), None, top_k=top_k)
    return _like_labels(schema, probabilities, ids)


def _like_labels(schema: Schema, probabilities: bool, ids: list[str]) -> Layout:
    if schema.label_heading is None or (probabilities and not schema.is_binary):
        return by_class(schema, ids, schema.id_heading, probabilities)
    rows = np.arange(len(ids))
    if not probabilities:
        return Layout([schema.id_heading, schema.label_heading], ids, rows, None)
    positive = binary.positive_class(schema.classes, schema.positive_class, schema.label_heading)
    if positive is None:
        positive = 1  # either will do, since the heading names it
    heading = binary.score_heading(schema.label_heading, schema.classes, positive)
    return Layout([schema.id_heading, heading], ids, rows, [positive], probabilities=True)


def _like_sample(
    schema: Schema, probabilities: bool, index: IdIndex, sample: Path, id_column: str
) -> Layout:
    table = read_rows(sample)
    id_column = index.id_column(table, id_column, usual=schema.id_heading)
    rows = index.match(table, id_column, "the test images")
    if absent := sorted(set(range(len(index.names))) - set(rows.tolist())):
        examples = listing([index.names[row] for row in absent], 3)
        message = "%d test images are not in %s and are left out:%s"
        log.info(message, len(absent), sample.name, examples)
    columns = [name for name in table.names if name != id_column]
    header = [id_column if id_column in table.names else "", *columns]
    ids = table.text(id_column)
    cells = {cell for name in columns for cell in table.text(name)} - {""}
    numeric = all(map(PROBABILITY.fullmatch, cells))
    has_fractions = numeric and not cells <= {"0", "1", *schema.classes}
    if schema.answers == "auto" and has_fractions:
        probabilities = True

    names_only_class = len(schema.classes) == 1 and table.find(schema.classes[0])
    if schema.scale and len(columns) == len(schema.classes) == 1:
        return Layout(header, ids, rows, [0], probabilities=True)
    if len(columns) > 1 or names_only_class or schema.scale:
        class_at = {table.find(name): number for number, name in enumerate(schema.classes)}
        if unknown := [name for name in columns if name not in class_at]:
            problem = f"{sample} has columns that are not classes of the training labels:"
            raise InputError(problem + listing(unknown))
        return Layout(header, ids, rows, [class_at[name] for name in columns], probabilities)

    # If two classes have other names, a column of zeros stands for a probability, or for 0 and 1.
    wants_numbers = numeric and not cells <= set(schema.classes)
    wants_probability = schema.answers == "probabilities" or (probabilities and numeric)
    if schema.is_binary and (wants_probability or wants_numbers):
        positive = binary.positive_class(schema.classes, schema.positive_class, columns[0])
        if positive is None:
            column = f"The column {columns[0]!r} of {sample}"
            raise binary.ask_positive_class(column, schema.classes)
        return Layout(header, ids, rows, [positive], wants_probability)
    if schema.answers == "probabilities":
        raise InputError(
            f"--answers=probabilities: {sample} has one column for {len(schema.classes)} classes."
        )
    return Layout(header, ids, rows, None)
