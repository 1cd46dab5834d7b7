"""Rows that have several images: in several columns, in a folder, or on lines that share an id."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfcomp.core.errors import InputError, listing
from tfcomp.inputs.ids import IdIndex
from tfcomp.inputs.table import Table


@dataclass(frozen=True)
class ImageRows:
    """Which images the rows of a table have. The arrays have an entry for each image."""

    ids: list[str]  # of the rows, in the order of the table
    images: np.ndarray  # the place among the folder's files, in ascending order
    lines: np.ndarray  # the line of the table that names it, counted from 0
    rows: np.ndarray  # its place in `ids`

    def __str__(self) -> str:
        sizes = np.bincount(self.rows)
        spread = f"{sizes.min()} to {sizes.max()}" if np.ptp(sizes) else str(sizes.max())
        return f"{len(self.ids):,} rows have {spread} image(s) each"


def folders_of(names: Sequence[str]) -> dict[str, list[int]]:
    """Each folder at any depth, with the places of the files under it."""
    folders: dict[str, list[int]] = {}
    for place, name in enumerate(names):
        while name := name.rpartition("/")[0]:
            folders.setdefault(name, []).append(place)
    return folders


def folder_column(table: Table, names: Sequence[str]) -> str | None:
    """The column that names a folder on each line, if no column names the files themselves."""
    folders = list(folders_of(names))
    if len(folders) < table.height:
        return None
    of_folders = IdIndex(folders)
    of_files = IdIndex(names)
    fitting = []
    for column in table.names:
        cells = table.text(column)
        if None not in map(of_files.position, cells):
            return None
        if of_folders.count_known(cells) > 0.9 * table.height:
            fitting.append(column)
    return fitting[0] if len(fitting) == 1 else None


def id_column(table: Table, image_columns: Sequence[str], given: str) -> str:
    """The column that names the rows."""
    if given:
        return table.require(given)
    first = table.names[0]
    if first not in image_columns and len(set(table.text(first))) == table.height:
        return first
    if len(image_columns) == 1:
        return image_columns[0]
    raise InputError(
        f"{table.path}: name the column of the rows' ids with --id_column. Lines that share an id "
        f"are one row. It has:{listing(table.names)}"
    )


def match_one_each(table: Table, id_column: str, index: IdIndex, among: str) -> ImageRows:
    """Each line is a row, whose id names its one image."""
    image_of_line = index.match(table, id_column, among)
    lines = np.argsort(image_of_line)
    return ImageRows(table.text(id_column), image_of_line[lines], lines, lines)


def match(
    table: Table, id_column: str, image_columns: Sequence[str], names: Sequence[str], among: str
) -> ImageRows:
    """A cell of `image_columns` names a file or a folder among `names`, or is empty."""
    cells = table.text(id_column)
    if "" in cells:
        raise InputError(f"{table.where(cells.index(''))} has no id under {id_column!r}.")
    row_of_id = {name: row for row, name in enumerate(dict.fromkeys(cells))}
    line_of_image: dict[int, int] = {}
    for line, image in _named_images(table, image_columns, names, among):
        earlier = line_of_image.setdefault(image, line)
        if cells[earlier] != cells[line]:
            raise InputError(
                f"{table.where(line)}: {names[image]} also belongs to {cells[earlier]!r} on "
                f"{table.line(earlier)}. Give each image to one row."
            )
    images = sorted(line_of_image)
    lines = [line_of_image[image] for image in images]
    if empty := sorted(row_of_id.keys() - {cells[line] for line in lines}):
        raise InputError(f"{table.path}: these rows name no image. Remove them:{listing(empty)}")
    rows = [row_of_id[cells[line]] for line in lines]
    return ImageRows(list(row_of_id), np.array(images), np.array(lines), np.array(rows))


def _named_images(
    table: Table, columns: Sequence[str], names: Sequence[str], among: str
) -> list[tuple[int, int]]:
    """Pairs of a line and an image."""
    folders = folders_of(names)
    readings = [
        (IdIndex(names), [[place] for place in range(len(names))]),
        (IdIndex(list(folders)), list(folders.values())),
    ]
    pairs = []
    for column in columns:
        cells = {line: cell.rstrip("/\\") for line, cell in enumerate(table.text(column)) if cell}
        # A column is read in one way throughout: "1" may fit both 1/ and 7/1.png.
        found = [
            {
                line: contents[place]
                for line, cell in cells.items()
                if (place := index.position(cell)) is not None
            }
            for index, contents in readings
        ]
        images = max(found, key=len)
        if unknown := [
            f"{table.line(line)}: {cells[line]!r}" for line in cells if line not in images
        ]:
            raise InputError(
                f"{table.path}: these cells under {column!r} name no single file or folder among "
                f"{among}. Correct them, or leave them empty:{listing(unknown)}"
            )
        pairs += [(line, image) for line, own in images.items() for image in own]
    return pairs
