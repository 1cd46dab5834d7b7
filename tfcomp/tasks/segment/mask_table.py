"""CSV files of run-length masks: labels, sample submissions and submissions."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from tfcomp.core.errors import InputError, listing
from tfcomp.inputs.ids import IdIndex, without_suffix
from tfcomp.inputs.reader import column_names, read_rows
from tfcomp.inputs.table import Table
from tfcomp.inputs.writing import write_table
from tfcomp.tasks.segment import rle

ONE_CLASS = "defect"
RUNS_HEADING = re.compile(
    r"encoded[ _]?pixels|(mask[ _]?)?rle([ _]?mask)?|run[ _]?lengths?|segmentation", re.IGNORECASE
)
_CLASS_HEADING = re.compile(r"(class|category|label|defect)[ _]?(id|name)?", re.IGNORECASE)
Masks = Mapping[int, np.ndarray]  # one image's runs, by the number of the class; empty ones are left out


@dataclass(frozen=True)
class Form:
    """How the user writes masks; submissions are written the same way."""

    header: Sequence[str] = ("ImageId", "ClassId", "EncodedPixels")
    joined: bool = False  # image and class share the first column, as in "a.jpg_1"
    suffixed_ids: bool = True

    def cells(self, image: str, kind: str) -> list[str]:
        return [f"{image}_{kind}"] if self.joined else [image, kind][: len(self.header) - 1]


@dataclass(frozen=True)
class MaskTable:
    table: Table
    form: Form
    ids: list[str]  # each row's image, as the file spells it
    images: np.ndarray  # and its position among the images on offer
    classes: list[str]
    cells: list[str]


def has_runs(path: Path) -> bool:
    """Whether a label file has a column of run lengths, by its first lines."""
    if not path.exists():
        return False
    return any(map(RUNS_HEADING.fullmatch, column_names(path)))


def read_mask_table(path: Path, names: Sequence[str], among: str) -> MaskTable:
    """Read `id_class,runs`, `id,class,runs` or `id,runs`, and find the images among `names`."""
    table, index = read_rows(path), IdIndex(names)
    runs = next(filter(RUNS_HEADING.fullmatch, table.names), None)
    if runs is None:
        raise InputError(f"{path} needs a column EncodedPixels. It has:{listing(table.names)}")
    others = [name for name in table.names if name != runs] or [name for name in table.frame.columns if name != runs]
    parts = {c: [cell.rpartition("_") for cell in table.text(c)] for c in others}
    readings = {(c, False): table.text(c) for c in others} | {(c, True): [p[0] for p in parts[c]] for c in others}
    column, joined = max(readings, key=lambda key: index.count_known(readings[key][:200]))
    rest = [c for c in others if c != column]
    named = [c for c in rest if _CLASS_HEADING.fullmatch(c)]
    if joined:
        classes, header = [part[2] for part in parts[column]], [column, runs]
    elif len(named) == 1:
        classes, header = table.text(named[0]), [column, named[0], runs]
    elif rest:
        raise InputError(
            f"{path}: name the column of classes ClassId, or leave only the id and the runs. "
            f"It has:{listing(table.names)}"
        )
    else:
        classes, header = [ONE_CLASS] * table.height, [column, runs]
    ids = readings[column, joined]
    images = index.match(replace(table, frame=pl.DataFrame({column: ids})), column, among, repeats_ok=True)
    # A column with empty cells comes back from pandas as "1.0".
    classes = [re.sub(r"^(\d+)[.,]0$", r"\1", kind) for kind in classes]
    form = Form(header, joined, all(without_suffix(name) != name for name in ids))
    return MaskTable(table, form, ids, images, classes, table.text(runs))


def read_runs(read: MaskTable, sizes: np.ndarray) -> tuple[list[str], list[Masks]]:
    """The classes, and the masks of every image. Several rows for one image and class are joined."""
    classes = sort_classes(set(read.classes) - {""})
    if twice := [a for a in classes for b in classes if a < b and len(a) > 1 and a.casefold() == b.casefold()]:
        raise InputError(f"{read.table.path}: the class {twice[0]!r} is also spelt in another letter case.")
    number = {name: position for position, name in enumerate(classes)}
    masks: list[dict[int, np.ndarray]] = [{} for _ in sizes]
    faults = []
    for row, (image, kind, cell) in enumerate(zip(read.images.tolist(), read.classes, read.cells, strict=True)):
        try:
            runs = rle.parse(cell, int(sizes[image].prod()))
            if len(runs) and not kind:
                raise ValueError("the mask has no class")
        except ValueError as error:
            faults.append(f"{read.table.line(row)}, {read.ids[row]}: {error}")
            continue
        if len(runs):
            before = masks[image].get(number[kind])
            masks[image][number[kind]] = runs if before is None else rle.union(np.concatenate([before, runs]))
    if faults:
        raise InputError(f"{read.table.path} has masks that do not fit. Correct them:{listing(faults)}")
    return classes, list(masks)


def sort_classes(names: set[str]) -> list[str]:
    return sorted(names, key=lambda name: (len(name) if name.isdigit() else np.inf, name))


@dataclass(frozen=True)
class Layout:
    """What a submission will look like. It is settled before the long work, so a bad sample shows early."""

    form: Form
    ids: list[str]
    images: np.ndarray  # where each id is among the names that were on offer
    lines: list[tuple[int, int]]  # each line's place in `ids`, and its class

    @classmethod
    def plan(
        cls, form: Form, classes: list[str], names: Sequence[str], ids: list[str], sample: Path | None
    ) -> "Layout":
        if sample is None:
            lines = [(image, kind) for image in range(len(ids)) for kind in range(len(classes))]
            return cls(form, ids, np.arange(len(ids)), lines)
        read = read_mask_table(sample, names, "the test images")
        images, first, place = np.unique(read.images, return_index=True, return_inverse=True)
        ids = [read.ids[row] for row in first]
        if len(classes) == 1 and set(read.classes) == {ONE_CLASS}:
            return cls(read.form, ids, images, [(image, 0) for image in place.tolist()])
        if set(read.classes) <= set(classes) and len(place) > len(images):
            return cls(read.form, ids, images, list(zip(place.tolist(), map(classes.index, read.classes), strict=True)))
        if len(place) == len(images) and set(read.classes) != {ONE_CLASS}:  # one line an image, with a dummy class
            return cls(
                read.form, ids, images, [(image, kind) for image in place.tolist() for kind in range(len(classes))]
            )
        raise InputError(f"{sample} needs the classes of the training masks:{listing(classes)}")

    def write(self, path: Path, classes: list[str], masks: Sequence[Masks]) -> None:
        """`masks` are in the order of `ids`."""

        def rows() -> Iterator[list[str]]:
            for image, kind in self.lines:
                yield [*self.form.cells(self.ids[image], classes[kind]), rle.spell(masks[image].get(kind, rle.EMPTY))]

        write_table(path, self.form.header, rows())
