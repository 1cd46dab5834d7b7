"""Submissions: their rows, and masks in the notation of the labels."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np

from tfcomp.core.errors import InputError, listing
from tfcomp.inputs.reader import column_names, format_of
from tfcomp.inputs.writing import write_table
from tfcomp.tasks.segment import rle
from tfcomp.tasks.segment.annotations import ONE_CLASS, Masks
from tfcomp.tasks.segment.mask_sources import JSON, ImageFinder
from tfcomp.tasks.segment.mask_table import Form, read_mask_table
from tfcomp.tasks.segment.mask_tools import read_coco_images


def _spell(runs: np.ndarray, form: Form, height: int, width: int) -> str:
    if not len(runs):
        return ""
    if form.order == "rows":
        runs = rle.encode(rle.decode(runs, height, width).T)
    if not form.counts:
        return rle.spell(runs, form.first_pixel)
    return " ".join(map(str, rle.to_counts(runs, height * width)))


def _in_coco(sample: Path, names: Sequence[str]) -> dict[int, int]:
    """For each of a COCO file's image ids, the position among the names."""
    finder = ImageFinder(names)
    listed = read_coco_images(sample)
    rows = {key: finder.named(name) for key, name in listed.items()}
    counts = Counter(rows.values())
    if misfits := [listed[key] for key, row in rows.items() if row < 0 or counts[row] > 1]:
        raise InputError(f"{sample}: these do not each match one test image:{listing(misfits)}")
    if not rows:
        raise InputError(f"{sample} lists no images.")
    return rows


@dataclass(frozen=True)
class Layout:
    """A submission's rows. They are settled before training, so that a bad sample shows early."""

    form: Form
    ids: list[str]
    images: np.ndarray  # each id's position among the names of the files
    lines: list[tuple[int, int]]  # each line's position in `ids`, and its class
    coco_ids: Sequence[int] = ()  # of the images, if the sample is a COCO file

    @classmethod
    def plan(
        cls,
        form: Form,
        classes: list[str],
        names: Sequence[str],
        ids: list[str],
        sample: Path | None,
        id_column: str = "",
    ) -> Layout:
        if sample is None or format_of(sample) in JSON:
            found = _in_coco(sample, names) if sample else {}
            images = np.array(list(found.values()) or range(len(ids)))
            lines = list(product(range(len(images)), range(len(classes))))
            return cls(form, [ids[row] for row in images], images, lines, list(found))
        # The labels' headings hold for the sample too, where it has them.
        headings = column_names(sample)
        class_column = next((name for name in form.header[1:-1] if name in headings), "")
        mask_column = form.header[-1] if form.header[-1] in headings else ""
        read = read_mask_table(
            sample,
            names,
            "the test images",
            id_column,
            class_column,
            mask_column,
            usual_id=form.header[0],
        )
        form = replace(form, header=read.form.header, joined=read.form.joined)
        images, first, image_of_line = np.unique(
            read.images, return_index=True, return_inverse=True
        )
        ids = [read.ids[row] for row in first]
        if len(classes) == 1 and set(read.classes) == {ONE_CLASS}:
            lines = [(image, 0) for image in image_of_line.tolist()]
        elif set(read.classes) <= set(classes) and len(image_of_line) > len(images):
            lines = list(zip(image_of_line.tolist(), map(classes.index, read.classes), strict=True))
        elif len(image_of_line) == len(images) and set(read.classes) != {ONE_CLASS}:
            # One line an image, with a dummy class.
            lines = [
                (image, class_id)
                for image in image_of_line.tolist()
                for class_id in range(len(classes))
            ]
        else:
            raise InputError(f"{sample} needs the classes of the training masks:{listing(classes)}")
        return cls(form, ids, images, lines)

    def write(
        self,
        path: Path,
        classes: list[str],
        masks: Sequence[Masks],
        sizes: np.ndarray,
    ) -> None:
        """`masks` and `sizes` are in the order of `ids`."""

        def rows() -> Iterator[list[str]]:
            for image, class_id in self.lines:
                cell = _spell(
                    masks[image].get(class_id, rle.EMPTY), self.form, *sizes[image].tolist()
                )
                yield [*self.form.cells(self.ids[image], classes[class_id]), cell]

        write_table(path, self.form.header, rows())
