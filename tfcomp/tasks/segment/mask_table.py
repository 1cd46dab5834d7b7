"""Tables of masks: which columns hold the image, the class and the mask."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from tfcomp.core.errors import InputError, listing
from tfcomp.inputs.ids import IdIndex, without_suffix
from tfcomp.inputs.reader import column_names, read_rows
from tfcomp.inputs.table import Table, is_name
from tfcomp.tasks.segment.annotations import ONE_CLASS
from tfcomp.tasks.segment.mask_sources import is_export


def _heading(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns).replace("_", "[ _-]?"), re.IGNORECASE)


_MASKS = _heading(
    "encoded_pixels|(mask_)?rle(_mask)?|run_lengths?",
    "segmentation|(multi)?polygons?(_wkt)?|wkt",
)
# These also occur in tables of classes, so their cells must look like masks.
_MAYBE_MASKS = _heading(
    ".*(mask|rle|polygon|segment).*",
    "points|geometry|counts|annotations?|contours?|coord.*",
)
_MASK_CELL = re.compile(r"(?is)\W*(\d[\d.]*[^\w.]+){5}\d.*|\w*polygon\s*\(.*|\{.*counts.*")
_CLASS = _heading("(class|category|label|defect)_(id|name|type)?")
_EXTRA = _heading("(image_|img_)?(width|height)|area|b_box|bounding_box|is_crowd|annotation_id")
_INDEX = _heading(r"index|idx|level_0|row.*|#|n[or]?\.?")


@dataclass(frozen=True)
class Form:
    """How the user writes masks; submissions are written the same way."""

    header: Sequence[str] = ("ImageId", "ClassId", "EncodedPixels")
    joined: bool = False  # image and class share the first column, as in "a.jpg_1"
    suffixed_ids: bool = True
    order: str = "columns"  # or "rows"
    first_pixel: int = 1
    counts: bool = False  # COCO's lengths of background and defect in turn, in place of pairs
    class_numbers: Sequence[int] = ()  # those of the annotation tool, if it gave any
    masks_beside: bool = False  # whether a folder of images may hold their masks too

    def cells(self, image: str, class_name: str) -> list[str]:
        """The cells of a row that come before its mask."""
        if self.joined:
            return [f"{image}_{class_name}"]
        return [image, class_name] if len(self.header) == 3 else [image]


@dataclass(frozen=True)
class MaskTable:
    table: Table
    form: Form
    ids: list[str]  # each row's image, as the file spells it
    images: np.ndarray  # and its position among the files
    classes: list[str]
    cells: list[str]


def _mask_columns(table: Table) -> list[str]:
    return list(filter(_MASKS.fullmatch, table.names)) or [
        name
        for name in filter(_MAYBE_MASKS.fullmatch, table.names)
        if any(map(_MASK_CELL.fullmatch, table.text(name, 2000)))
    ]


def has_masks(path: Path) -> bool:
    """Whether a label file is this task's to read, or to refuse."""
    if not path.exists():
        return False
    if is_export(path):
        return True
    names = column_names(path)
    if any(map(_MASKS.fullmatch, names)):
        return True
    return any(map(_MAYBE_MASKS.fullmatch, names)) and bool(_mask_columns(read_rows(path)))


def _mask_column(table: Table, given: str) -> str:
    if given:
        return table.require(given)
    found = _mask_columns(table)
    if len(found) > 1:
        flags = " or ".join(f"--mask_column={name}" for name in found)
        raise InputError(f"{table.path}: several columns could be the masks. Pass {flags}.")
    if not found:
        advice = "Name it EncodedPixels, or pass --mask_column=NAME"
        raise InputError(f"{table.path} has no column of masks. {advice}:{listing(table.names)}")
    return found[0]


def _is_saved_index(table: Table, name: str) -> bool:
    """Row numbers, which fit numbered images by chance. They may have been filtered or shuffled."""
    cells = table.text(name)
    if not all(map(str.isdigit, cells)):
        return False
    return not is_name(name) or (bool(_INDEX.fullmatch(name)) and len(set(cells)) == len(cells))


def _id_column(
    table: Table,
    columns: list[str],
    index: IdIndex,
    given: str,
    usual: str,
) -> tuple[str, bool]:
    """The column that names the images, and whether the class follows after an underscore."""
    if given and (column := table.find(given)):
        columns = [column]
    columns = [name for name in columns if not _CLASS.fullmatch(name)] or columns
    columns = [name for name in columns if not _EXTRA.fullmatch(name)] or columns
    columns = [name for name in columns if not _is_saved_index(table, name)] or columns

    def known(cells: list[str]) -> float:
        return float(np.mean([index.count_known([cell]) for cell in cells]))

    ids: dict[str, list[str]] = {}
    joined: dict[str, bool] = {}
    for name in columns:
        whole = table.text(name, 200)
        stems = [cell.rpartition("_")[0] for cell in whole]
        joined[name] = known(stems) > known(whole)
        ids[name] = stems if joined[name] else whole
    fitting = [name for name in columns if known(ids[name]) > 0.5]
    fitting = fitting or [max(columns, key=lambda name: known(ids[name]))]
    # An image has a row for each mask. `id_column` expects one row, and would favour row numbers.
    frame = pl.DataFrame({name: ids[name] for name in fitting})
    for name in fitting:
        frame = frame.filter(frame[name].is_first_distinct())
    column = index.id_column(Table(table.path, frame), given, usual)
    return column, joined[column]


def _class_column(table: Table, rest: list[str], given: str) -> str | None:
    if given:
        return None if given.lower() == "none" and not table.find(given) else table.require(given)
    named = list(filter(_CLASS.fullmatch, rest))
    if named:
        distinct = len(set(zip(*map(table.text, named), strict=True)))
        if all(len(set(table.text(name))) == distinct for name in named):  # a number and its name
            return named[0]
    unknown = [name for name in rest if name.lower() != "id" and not _EXTRA.fullmatch(name)]
    candidates = named or [name for name in unknown if not _is_saved_index(table, name)]
    if not candidates:
        return None
    flags = ", ".join(f"--class_column={name}" for name in candidates)
    question = f"{table.path}: which column holds the classes?"
    raise InputError(f"{question} Pass {flags}, or --class_column=none for one class.")


def read_mask_table(
    path: Path,
    names: Sequence[str],
    among: str,
    id_column: str = "",
    class_column: str = "",
    mask_column: str = "",
    usual_id: str = "",
) -> MaskTable:
    """Read `id_class,mask`, `id,class,mask` or `id,mask`, and find the images among `names`."""
    table = read_rows(path)
    index = IdIndex(names)
    masks = _mask_column(table, mask_column)
    others = [name for name in table.frame.columns if name != masks]
    column, joined = _id_column(table, others, index, id_column, usual_id)
    ids = table.text(column)
    if joined:
        classes = [cell.rpartition("_")[2] for cell in ids]
        ids = [cell.rpartition("_")[0] for cell in ids]
    only_ids = replace(table, frame=pl.DataFrame({column: ids}))
    images = index.match(only_ids, column, among, repeats_ok=True)
    header = [column, masks]
    if not joined:
        rest = [name for name in others if name != column and is_name(name)]
        if found := _class_column(table, rest, class_column):
            classes = table.text(found)
            header.insert(1, found)
        else:
            classes = [ONE_CLASS] * table.height
    # A column with empty cells comes back from pandas as "1.0".
    classes = [re.sub(r"^(\d+)[.,]0$", r"\1", name) for name in classes]
    form = Form(header, joined, all(without_suffix(name) != name for name in ids))
    return MaskTable(table, form, ids, images, classes, table.text(masks))
