"""The table of the rows to predict. Only the ids and the columns that the model needs are read."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from tfcomp.core.errors import InputError
from tfcomp.images.new_images import NewImages
from tfcomp.inputs import image_rows
from tfcomp.inputs.ids import IdIndex, without_suffix
from tfcomp.inputs.image_rows import ImageRows
from tfcomp.inputs.reader import read_rows
from tfcomp.inputs.schema import Schema
from tfcomp.inputs.table import Table
from tfcomp.tasks.classify.columns import Columns, label_columns


@dataclass(frozen=True)
class RowSource:
    """Where the rows to predict are, and what the models need of them."""

    flag: str  # that gives `path`
    path: Path | None
    needs: Sequence[Columns]  # of each trained model

    def read(
        self, images: NewImages, schema: Schema, id_column: str
    ) -> tuple[Table, ImageRows] | None:
        """None if there is no table and none is needed, so that each image is a row."""
        needed = list(dict.fromkeys(name for columns in self.needs for name in columns.names))
        first = self.needs[0]
        if self.path:
            table = _without_labels(read_rows(self.path), schema, needed)
        elif not needed:
            return None
        elif needed == list(first.image_columns) == [first.key]:
            table = _table_of_folders(images, first.key)
        else:
            raise InputError(
                f"--{self.flag} is needed: a table of the rows to predict, with the columns "
                f"{', '.join(needed)}."
            )
        for columns in self.needs:
            columns.warn_of_unknown_values(table)

        among = f"the images in {images.folder}"
        if first.image_columns:
            matched = image_rows.match(table, first.key, first.image_columns, images.names, among)
            return table, matched
        index = IdIndex(images.names)
        id_column = index.id_column(table, id_column, schema.id_heading)
        return table, image_rows.match_one_each(table, id_column, index, among)


def _without_labels(table: Table, schema: Schema, needed: list[str]) -> Table:
    labels = set(map(table.find, label_columns(schema))) - set(map(table.require, needed))
    return table.only([name for name in table.frame.columns if name not in labels])


def _table_of_folders(images: NewImages, key: str) -> Table:
    """Each folder at the top is a row."""
    ids = dict.fromkeys(without_suffix(name.partition("/")[0]) for name in images.names)
    return Table(images.folder, pl.DataFrame({key: list(ids)}))
