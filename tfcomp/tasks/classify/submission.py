"""Submission files, in the layout of the training labels or of a sample submission."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tfcomp.core.errors import InputError, listing
from tfcomp.core.ids import IdIndex
from tfcomp.core.labels import Schema
from tfcomp.core.table import read_table, write_table

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Layout:
    """What a submission will look like. It is settled before the long work, so a bad sample shows early."""

    header: list[str]
    ids: list[str]
    rows: np.ndarray  # where each id is among the names that were on offer
    classes: list[int] | None  # the class under each heading; None for one column of labels
    probabilities: bool = False

    def write(self, path: Path, schema: Schema, probabilities: np.ndarray, chosen: np.ndarray) -> None:
        """The arrays are `(ids, classes)`, in the order of `ids`."""
        if self.classes is None:
            names = np.array(schema.classes, object)
            answers = ([schema.separator.join(names[row])] for row in chosen)
        elif self.probabilities:
            answers = ([f"{p:.7g}" for p in row.tolist()] for row in probabilities[:, self.classes])
        else:
            answers = (row.tolist() for row in chosen[:, self.classes].astype(int))
        write_table(path, self.header, ([name, *answer] for name, answer in zip(self.ids, answers, strict=True)))


def by_class(schema: Schema, ids: list[str], id_heading: str, probabilities: bool) -> Layout:
    return Layout(
        [id_heading, *schema.classes], ids, np.arange(len(ids)), list(range(len(schema.classes))), probabilities
    )


def plan(schema: Schema, metric: str, names: Sequence[str], ids: list[str], sample: Path | None) -> Layout:
    """`names` are what can be predicted, and `ids` how they are spelt when there is no sample."""
    if sample is None:
        if schema.label_heading is None:
            return by_class(schema, ids, schema.id_heading, metric == "log_loss")
        return Layout([schema.id_heading, schema.label_heading], ids, np.arange(len(ids)), None)

    table, index = read_table(sample), IdIndex(names)
    id_column = index.id_column(table)
    rows = index.match(table, id_column, "the test images")
    if len(rows) < len(names):
        log.info("%d test images are not in %s and are left out.", len(names) - len(rows), sample.name)
    columns = table.others(id_column)
    header = [table.names[c] for c in (id_column, *columns)]
    fractions = not {cell for c in columns for cell in table.columns[c]} <= {"0", "1", "", *schema.classes}
    if len(columns) == 1:
        # Two classes and a column of fractions: the competition wants the second class's probability.
        binary = len(schema.classes) == 2 and not schema.multilabel and fractions
        if binary and all(cell.replace(",", ".").replace(".", "", 1).isdigit() for cell in table.columns[columns[0]]):
            named = schema.classes.index(header[1]) if header[1] in schema.classes else 1
            return Layout(header, table.columns[id_column], rows, [named], True)
        return Layout(header, table.columns[id_column], rows, None)

    class_at = {table.find(name): number for number, name in enumerate(schema.classes)}
    if unknown := [table.names[c] for c in columns if c not in class_at]:
        raise InputError(f"{sample} has columns that are not classes of the training labels:{listing(unknown)}")
    return Layout(
        header, table.columns[id_column], rows, [class_at[c] for c in columns], fractions or metric == "log_loss"
    )
