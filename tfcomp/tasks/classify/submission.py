"""Submission files, in the layout of the training labels or of a sample submission."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tfcomp.core.errors import InputError, listing
from tfcomp.core.settings import AnswerSettings
from tfcomp.inputs import binary, tags
from tfcomp.inputs.ids import IdIndex
from tfcomp.inputs.labels import Schema
from tfcomp.inputs.reader import read_rows
from tfcomp.inputs.writing import write_table

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Layout:
    """What a submission will look like. It is settled before the long work, so a bad sample shows early."""

    header: list[str]
    ids: list[str]
    rows: np.ndarray  # where each id is among the names that were on offer
    classes: list[int] | None  # the class under each heading; None for one column of labels
    probabilities: bool = False

    def write(
        self, path: Path, schema: Schema, probabilities: np.ndarray, chosen: np.ndarray
    ) -> None:
        """The arrays are `(ids, classes)`, in the order of `ids`."""
        if self.classes is None:
            names = np.array(schema.classes, object)
            answers = ([tags.spell(names[row], schema.classes, schema.separator)] for row in chosen)
        elif self.probabilities:
            answers = ([f"{p:.7g}" for p in row.tolist()] for row in probabilities[:, self.classes])
        else:
            answers = (row.tolist() for row in chosen[:, self.classes].astype(int))
        write_table(
            path,
            self.header,
            ([name, *answer] for name, answer in zip(self.ids, answers, strict=True)),
        )


def by_class(schema: Schema, ids: list[str], id_heading: str, probabilities: bool) -> Layout:
    return Layout(
        [id_heading, *schema.classes],
        ids,
        np.arange(len(ids)),
        list(range(len(schema.classes))),
        probabilities,
    )


def with_answers(schema: Schema, settings: AnswerSettings) -> Schema:
    """A run's schema, with what later flags say of its submissions."""
    answers = schema.answers if settings.answers == "auto" else settings.answers
    return replace(
        schema, answers=answers, positive_class=settings.positive_class or schema.positive_class
    )


def plan(
    schema: Schema,
    metric: str,
    names: Sequence[str],
    ids: list[str],
    sample: Path | None,
    id_column: str = "",
) -> Layout:
    """`names` are what can be predicted, and `ids` how they are spelt when there is no sample."""
    probabilities = schema.answers == "probabilities" or (
        schema.answers == "auto" and metric == "log_loss"
    )
    if schema.positive_class and not _is_binary(schema):
        raise InputError(
            f"--positive_class needs two classes, one an image. There are {len(schema.classes)}."
        )
    if sample:
        return _like_sample(schema, probabilities, IdIndex(names), sample, id_column)
    if schema.label_heading is None or (probabilities and not _is_binary(schema)):
        return by_class(schema, ids, schema.id_heading, probabilities)
    if not probabilities:
        return Layout([schema.id_heading, schema.label_heading], ids, np.arange(len(ids)), None)
    positive = binary.positive_class(schema.classes, schema.positive_class, schema.label_heading)
    positive = 1 if positive is None else positive
    heading = binary.score_heading(schema.label_heading, schema.classes, positive)
    return Layout([schema.id_heading, heading], ids, np.arange(len(ids)), [positive], True)


def _is_binary(schema: Schema) -> bool:
    return len(schema.classes) == 2 and not schema.multilabel


def _like_sample(
    schema: Schema, probabilities: bool, index: IdIndex, sample: Path, id_column: str
) -> Layout:
    table = read_rows(sample)
    id_column = index.id_column(table, id_column, usual=schema.id_heading)
    rows = index.match(table, id_column, "the test images")
    if absent := sorted(set(range(len(index.names))) - set(rows.tolist())):
        names = [index.names[row] for row in absent]
        log.info(
            "%d test images are not in %s and are left out:%s",
            len(names),
            sample.name,
            listing(names, 3),
        )
    columns = [name for name in table.names if name != id_column]
    header = [id_column if id_column in table.names else "", *columns]
    ids = table.text(id_column)
    cells = {cell for name in columns for cell in table.text(name)} - {""}
    numeric = all(
        re.fullmatch(r"[01]?([.,]\d*)?|[\d.,]+e-\d+", cell, re.IGNORECASE) for cell in cells
    )
    if schema.answers == "auto" and numeric and not cells <= {"0", "1", *schema.classes}:
        probabilities = True

    if len(columns) > 1 or (len(schema.classes) == 1 and table.find(schema.classes[0])):
        class_at = {table.find(name): number for number, name in enumerate(schema.classes)}
        if unknown := [name for name in columns if name not in class_at]:
            raise InputError(
                f"{sample} has columns that are not classes of the training labels:{listing(unknown)}"
            )
        return Layout(header, ids, rows, [class_at[name] for name in columns], probabilities)

    # Zeros under two classes that have other names stand for a score, or for a 0 or 1.
    coded = bool(cells) and numeric and not cells <= set(schema.classes)
    scored = schema.answers == "probabilities" or (probabilities and numeric)
    if _is_binary(schema) and (scored or coded):
        positive = binary.positive_class(schema.classes, schema.positive_class, columns[0])
        if positive is None:
            raise binary.ask_positive_class(
                f"The column {columns[0]!r} of {sample}", schema.classes
            )
        return Layout(header, ids, rows, [positive], scored)
    if schema.answers == "probabilities":
        raise InputError(
            f"--answers=probabilities: {sample} has one column for {len(schema.classes)} classes."
        )
    return Layout(header, ids, rows, None)
