"""From the rows of a mask table to the masks of the images."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tfcomp.core.errors import InputError, listing
from tfcomp.images import decode
from tfcomp.inputs.findings import Finding, left_out
from tfcomp.tasks.segment import mask_cells, rle
from tfcomp.tasks.segment.annotations import Annotations, checked_classes, gather, stored_size
from tfcomp.tasks.segment.file_settings import MaskSettings
from tfcomp.tasks.segment.mask_cells import Cell
from tfcomp.tasks.segment.mask_table import Form, MaskTable
from tfcomp.tasks.segment.run_order import RunConventions

_FORMAT_NAMES = {"runs": "run lengths", "counts": "alternating counts", "polygons": "polygons"}


def _each[T](read: MaskTable, rows: Iterable[int], step: Callable[[int], T]) -> dict[int, T]:
    """`step` for each row, naming all that fail together."""
    results = {}
    faults = []
    for row in rows:
        try:
            results[row] = step(row)
        except ValueError as error:
            faults.append(f"{read.table.line(row)}, {read.ids[row]}: {error}")
    if faults:
        path = read.table.path
        raise InputError(f"{path} has masks that do not fit. Correct them:{listing(faults)}")
    return results


def _parse(read: MaskTable, sizes: np.ndarray) -> dict[int, Cell]:
    """The cells that are not empty, by row."""
    sides = {}  # by axis, the cells of a column that gives the images' height or width
    for name in read.table.names:
        if side := re.fullmatch(r"(?:image|img)[ _]?(width|height)", name, re.IGNORECASE):
            axis = ("height", "width").index(side[1].lower())
            sides[axis] = read.table.text(name)

    def step(row: int) -> Cell | None:
        size = sizes[read.images[row]]
        if any(cells[row] not in ("", str(size[axis])) for axis, cells in sides.items()):
            raise ValueError(f"the image is {size[1]} wide and {size[0]} high, unlike the row says")
        cell = mask_cells.parse(read.cells[row])
        if cell and not read.classes[row]:
            raise ValueError("the mask has no class")
        return cell

    return {row: cell for row, cell in _each(read, range(len(read.cells)), step).items() if cell}


def _formats(
    read: MaskTable,
    cells: dict[int, Cell],
    sizes: np.ndarray,
    wanted: str,
    where: str,
) -> dict[int, str]:
    bare = [row for row, cell in cells.items() if not cell.format]
    if bare and wanted == "auto":
        wanted = mask_cells.choose_format([cells[r] for r in bare], sizes[read.images[bare]], where)
    return {row: cell.format or wanted for row, cell in cells.items()}


def _describe_columns(read: MaskTable, formats: Iterable[str]) -> list[Finding]:
    header = read.form.header
    named = "the image and the class" if read.form.joined else "the image"
    classes = f"{header[1]!r} the class, " if len(header) == 3 else ""
    notations = " and ".join(sorted({_FORMAT_NAMES.get(one, "boxes") for one in formats}))
    summary = f"{header[0]!r} names {named}, {classes}and {header[-1]!r} holds {notations}"
    unused = [name for name in read.table.frame.columns if name not in header]
    return [
        Finding("Files", str(read.table)),
        Finding("Columns", summary),
        *left_out(unused, "columns are not used"),
    ]


def _form_of_runs(
    form: Form,
    cells: Mapping[int, Cell],
    formats: Mapping[int, str],
    conventions: RunConventions,
    settings: MaskSettings,
    where: str,
) -> tuple[Form, Finding]:
    """The order and the first pixel of these cells, which all hold runs or counts."""
    if settings.run_order != "auto":
        order = settings.run_order
        reason = "--run_order"
    elif all(cell.format for cell in cells.values()):
        order = "columns"
        reason = "as COCO defines"
    else:
        order, reason = conventions.order(where)
    direction = "down the columns" if order == "columns" else "along the rows"
    summary = f"Runs go {direction} ({reason})"
    if all(formats[row] == "counts" for row in cells):
        return replace(form, order=order, first_pixel=0, counts=True), Finding("Columns", summary)
    if settings.run_start == "auto":
        first_pixel = conventions.first_pixel(order)
    else:
        first_pixel = int(settings.run_start)
    finding = Finding("Columns", f"{summary}, and count from {first_pixel}")
    return replace(form, order=order, first_pixel=first_pixel), finding


def read_annotations(
    read: MaskTable, settings: MaskSettings, images: Sequence[decode.ImageFile]
) -> tuple[Annotations, Form]:
    """The masks, and the form for submissions. Several rows for one image and class are joined."""
    classes = checked_classes(set(read.classes) - {""}, read.table.path)
    stored = settings.masks_fit == "stored"
    sizes = np.array([stored_size(one) if stored else (one.height, one.width) for one in images])
    where = f"the column {read.form.header[-1]!r} in {read.table.path}"
    cells = _parse(read, sizes)
    formats = _formats(read, cells, sizes, settings.mask_format, where)
    findings = _describe_columns(read, formats.values())

    def size(row: int) -> list[int]:
        return sizes[read.images[row]].tolist()

    coded = {row: cell for row, cell in cells.items() if formats[row] in ("runs", "counts")}
    pairs = _each(read, coded, lambda row: mask_cells.pairs(cells[row], formats[row], *size(row)))
    if pairs:
        united = gather(((read.images[row], 0, runs) for row, runs in pairs.items()), len(images))
        by_image = {image: masks[0] for image, masks in enumerate(united) if masks}
        conventions = RunConventions(by_image, images, sizes, stored)
        form, finding = _form_of_runs(read.form, coded, formats, conventions, settings, where)
        findings.append(finding)
    else:  # polygons and boxes are submitted as run lengths
        form = replace(read.form, header=[*read.form.header[:-1], "EncodedPixels"])

    def runs_of(row: int) -> np.ndarray:
        height, width = size(row)
        if row not in pairs:
            return mask_cells.draw(cells[row], formats[row], height, width)
        first = form.first_pixel if formats[row] == "runs" else 0
        runs = rle.from_pairs(pairs[row], height * width, first)
        return rle.to_columns(runs, form.order, height, width)

    number = {name: position for position, name in enumerate(classes)}
    drawn = _each(read, cells, runs_of)
    pieces = ((read.images[row], number[read.classes[row]], runs) for row, runs in drawn.items())
    annotations = Annotations(
        classes,
        gather(pieces, len(images)),
        listed=np.isin(np.arange(len(images)), read.images),
        # Severstal's layout: a row for each defect, with its class and its runs.
        lists_defects_only=bool(pairs) and (form.joined or len(form.header) == 3),
        fit=settings.masks_fit,
        findings=findings,
    )
    return annotations, form
