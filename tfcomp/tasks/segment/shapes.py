"""From the shapes that an annotation tool saved to the masks of the images."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from tfcomp.core.errors import InputError, listing
from tfcomp.images import decode
from tfcomp.inputs.findings import Finding, left_out
from tfcomp.tasks.segment import rle
from tfcomp.tasks.segment.annotations import (
    UNSURE,
    Annotations,
    Masks,
    checked_classes,
    settle_fit,
    stored_size,
)
from tfcomp.tasks.segment.class_names import means
from tfcomp.tasks.segment.file_settings import TOOLS, MaskSettings
from tfcomp.tasks.segment.mask_sources import Source, without_image

# What a file of the wrong structure raises in the code that takes it apart.
MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError)


@dataclass(frozen=True)
class Shape:
    label: str
    draw: Callable[[int, int], np.ndarray]  # its runs, from the image's height and width
    kind: Literal["mask", "box", "line"] = "mask"


@dataclass(frozen=True)
class Drawing:
    """The shapes on one image."""

    name: str  # of its file, or of its image in a file that has many
    row: int  # its image, or -1
    shapes: list[Shape]
    size: tuple[int, int] | None = None  # the image's, if the tool noted it


@dataclass(frozen=True)
class Export:
    drawings: list[Drawing]
    numbers: Mapping[str, int] = field(default_factory=dict)  # of the classes that it lists
    lists_defects_only: bool = False
    is_upright: bool = False  # whether the format applies the EXIF orientation
    has_holes: bool = False  # whether a shape of background erases the shapes before it
    findings: Sequence[Finding] = ()


def fault(error: Exception) -> str:
    return f"{error} is missing" if isinstance(error, KeyError) else str(error)


def _check_one_for_each_image(drawings: Sequence[Drawing], settings: MaskSettings) -> None:
    counts = Counter(drawing.row for drawing in drawings)
    shared = sorted((one.row, one.name) for one in drawings if counts[one.row] > 1)
    if shared:
        raise InputError(
            f"Several annotations in {settings.source} fit the same image. Keep one for each, or "
            f"pass only the file or folder that belongs to {settings.images}:"
            f"{listing([name for _, name in shared])}"
        )


def _check_boxes(drawings: Sequence[Drawing], settings: MaskSettings) -> list[Finding]:
    boxed = [one.name for one in drawings for shape in one.shapes if shape.kind == "box"]
    if not boxed:
        return []
    shapes = sum(len(one.shapes) for one in drawings)
    if len(boxed) == shapes and settings.boxes != "fill":
        raise InputError(
            f"{settings.source} holds only boxes, as for object detection, and no polygons or "
            "masks. Export it in a segmentation format, or pass --boxes=fill to take each whole "
            "box as a defect."
        )
    if settings.boxes == "auto":
        raise InputError(
            f"{len(boxed):,} of the {shapes:,} annotations in {settings.source} are boxes without "
            "an outline. Pass --boxes=fill to take each whole box as a defect, or --boxes=unsure "
            f"to leave its pixels out of the loss and the score:{listing(sorted(set(boxed)), 3)}"
        )
    treatment = "are filled" if settings.boxes == "fill" else "count as unsure"
    return [Finding("Classes", f"{len(boxed):,} boxes {treatment}")]


def _classes(labels: set[str], settings: MaskSettings) -> tuple[list[str], set[str], set[str]]:
    """The labels of defects, of the background, and of unsure areas."""
    for flag in ("background", "unsure_value"):
        if (name := getattr(settings, flag)) not in ("auto", "none", *labels):
            held = listing(sorted(labels))
            raise InputError(f"--{flag}={name}: the classes in {settings.source} are:{held}")
    background = {name for name in labels if means("background", name, settings.background)}
    unsure = {name for name in labels if means("unsure", name, settings.unsure_value)}
    return checked_classes(labels - background - unsure, settings.source), background, unsure


def _paint(
    drawing: Drawing,
    size: tuple[int, int],
    class_of: Callable[[Shape], int | None],
    has_holes: bool,
) -> Masks:
    """`class_of` gives None for a shape of background."""
    masks: dict[int, np.ndarray] = {}
    for shape in drawing.shapes:
        if not shape.label:
            raise ValueError("a shape has no class")
        if (class_id := class_of(shape)) is not None:
            earlier = masks.get(class_id, rle.EMPTY)
            masks[class_id] = rle.union(np.concatenate([earlier, shape.draw(*size)]))
        elif has_holes:
            hole = shape.draw(*size)
            masks = {key: rle.without(runs, hole) for key, runs in masks.items()}
    if UNSURE in masks:  # an unsure area is often drawn around a defect
        marked = [runs for class_id, runs in masks.items() if class_id != UNSURE]
        masks[UNSURE] = rle.without(masks[UNSURE], np.concatenate([rle.EMPTY, *marked]))
    return {class_id: runs for class_id, runs in sorted(masks.items()) if len(runs)}


def annotate(
    export: Export, source: Source, settings: MaskSettings, images: Sequence[decode.ImageFile]
) -> Annotations:
    strays = [one.name for one in export.drawings if one.row < 0 and one.shapes]
    findings = without_image(strays, settings)
    drawings = [one for one in export.drawings if one.row >= 0]
    _check_one_for_each_image(drawings, settings)
    findings += _check_boxes(drawings, settings)
    sized = [(one.name, one.size, images[one.row]) for one in drawings if one.size]
    fit = settle_fit(settings.masks_fit, sized, settings.source)
    if fit == "auto" and export.is_upright:
        fit = "shown"

    def is_unsure_box(shape: Shape) -> bool:
        return shape.kind == "box" and settings.boxes == "unsure"

    shapes = [shape for one in drawings for shape in one.shapes]
    labels = {shape.label for shape in shapes if shape.label and not is_unsure_box(shape)}
    classes, background, unsure = _classes(labels, settings)

    def class_of(shape: Shape) -> int | None:
        if shape.label in unsure or is_unsure_box(shape):
            return UNSURE
        return None if shape.label in background else classes.index(shape.label)

    masks: list[Masks] = [{} for _ in images]
    faults = []
    for drawing in drawings:
        image = images[drawing.row]
        size = stored_size(image) if fit == "stored" else (image.height, image.width)
        try:
            masks[drawing.row] = _paint(drawing, size, class_of, export.has_holes)
        except MALFORMED as error:
            faults.append(f"{drawing.name}: {fault(error)}")
    if faults:
        problem = f"{settings.source} has masks that do not fit"
        raise InputError(f"{problem}. Correct them:{listing(faults)}")

    summary = (
        f"{len(shapes):,} shapes on {len(drawings):,} images, in {TOOLS[source.kind]}'s format"
    )
    findings += [Finding("Files", f"{settings.source.name}: {summary}"), *export.findings]
    findings += [Finding("Classes", f"{name!r} is the background") for name in sorted(background)]
    findings += [Finding("Classes", f"{name!r} is unsure") for name in sorted(unsure)]
    if lines := sum(shape.kind == "line" for shape in shapes):
        summary = f"{lines:,} lines and points are {settings.line_width} pixels wide (--line_width)"
        findings.append(Finding("Classes", summary))
    findings += left_out(sorted(set(export.numbers) - labels), "classes have no mask")
    findings += left_out(source.skipped, f"files in {source.folder.name} hold no masks")
    listed = np.isin(np.arange(len(images)), [one.row for one in drawings])
    numbers = [export.numbers[name] for name in classes if name in export.numbers]
    return Annotations(classes, masks, listed, export.lists_defects_only, fit, findings, numbers)
