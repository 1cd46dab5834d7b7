"""Masks as image files: one for each image, or a folder of them for each class."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tfcomp.core.errors import InputError, listing
from tfcomp.images import decode
from tfcomp.inputs.findings import Finding, left_out
from tfcomp.inputs.ids import IdIndex, without_suffix
from tfcomp.tasks.segment import mask_coding, mask_legend
from tfcomp.tasks.segment.annotations import (
    ONE_CLASS,
    UNSURE,
    Annotations,
    gather,
    sort_classes,
    stored_size,
)
from tfcomp.tasks.segment.file_settings import MaskSettings
from tfcomp.tasks.segment.mask_pixels import Histogram, read_histogram, spell

_MASK_SUFFIX = re.compile(r"[_. -](mask|label|gt|seg|segmentation)$", re.IGNORECASE)


def _in_class_folders(settings: MaskSettings, masks: list[str], names: Sequence[str]) -> bool:
    if settings.mask_folders != "auto":
        return settings.mask_folders == "classes"
    if not all("/" in name for name in masks):
        return False
    if {name.split("/")[0] for name in masks} <= {name.split("/")[0] for name in names}:
        raise InputError(
            f"{settings.masks} has the same folders as the images. Pass --mask_folders=classes "
            "if each is a class of defect, or --mask_folders=nested if not."
        )
    return True


def _image_of(name: str, index: IdIndex, by_folder: bool) -> int:
    spellings = [name, name.partition("/")[2]] if by_folder else [name]
    spellings += [_MASK_SUFFIX.sub("", without_suffix(spelling)) for spelling in spellings]
    return next((row for row in map(index.position, spellings) if row is not None), -1)


def _fit(
    settings: MaskSettings,
    found: Sequence[str],
    files: Sequence[Histogram],
    images: Sequence[decode.ImageFile],
) -> str:
    """`--masks_fit` as far as the sizes settle it. `images` holds the image of each mask."""
    fit = settings.masks_fit
    misfits = []
    for name, file, image in zip(found, files, images, strict=True):
        height, width = file.size
        is_transposed = image.view & 4
        if fit == "auto" and is_transposed and height != width:
            fit = "shown" if height == image.height else "stored"
        expected = stored_size(image) if fit == "stored" else (image.height, image.width)
        if file.size != expected:
            theirs = f"{image.path.name} is {image.height} x {image.width}"
            misfits.append(f"{name} is {height} x {width} and {theirs}")
    if misfits:
        problem = f"These masks in {settings.masks} do not have their image's size"
        raise InputError(f"{problem}:{listing(misfits)}")
    return fit


def _describe(legend: mask_legend.Legend, by_folder: bool) -> Finding:
    values = ", ".join(map(spell, legend.classes))
    if by_folder:
        meaning = f"the class of the mask's folder is {values}"
    elif legend.merged:
        meaning = f"the defect is {values}"
    else:
        meaning = f"the classes are {values}"
    unsure = "" if legend.unsure is None else f"; {spell(legend.unsure)} is unsure"
    return Finding("Classes", f"The background is {spell(legend.background)}; {meaning}{unsure}")


def read_masks(
    settings: MaskSettings,
    names: Sequence[str],
    images: Sequence[decode.ImageFile],
) -> Annotations:
    folder = settings.required("masks")
    found, skipped = decode.scan_folder(folder)
    by_folder = _in_class_folders(settings, found, names)
    index = IdIndex(names)
    rows = [_image_of(name, index, by_folder) for name in found]
    if strays := [name for name, row in zip(found, rows, strict=True) if row < 0]:
        problem = f"These masks in {folder} do not match exactly one image by name"
        raise InputError(f"{problem}. Rename or remove them:{listing(strays)}")
    paths = [folder / name for name in found]
    files = decode.read_all(read_histogram, paths)
    fit = _fit(settings, found, files, [images[row] for row in rows])

    if by_folder and settings.mask_values == "auto" and all(len(f.shown) <= 2 for f in files):
        # Each class may be drawn in a value of its own, which then tells nothing more.
        unsure = "none" if settings.unsure_value == "auto" else settings.unsure_value
        settings = replace(settings, mask_values="classes", unsure_value=unsure)
    coding = mask_coding.choose(files, folder, settings.mask_values, settings.unsure_value)
    regions = decode.read_all(partial(mask_legend.read_regions, coding=coding), paths)
    legend = mask_legend.choose(regions, settings)

    def class_of(name: str, value: int) -> str:
        if by_folder:
            return name.split("/")[0]
        return ONE_CLASS if legend.merged else spell(value)

    marks = [
        (row, class_of(name, value), runs)
        for name, row, file in zip(found, rows, regions, strict=True)
        for value, runs in file.runs.items()
        if value in legend.classes
    ]
    classes = sort_classes({class_name for _, class_name, _ in marks})
    pieces = [(row, classes.index(class_name), runs) for row, class_name, runs in marks]
    pieces += [
        (row, UNSURE, file.runs[legend.unsure])
        for row, file in zip(rows, regions, strict=True)
        if legend.unsure in file.runs
    ]
    layout = "in a folder for each class" if by_folder else "one for each image"
    unused = sorted({name.split("/")[0] for name in found} - set(classes)) if by_folder else []
    findings = [
        Finding("Files", f"{folder.name}: {len(found):,} masks, {layout}, read {coding}"),
        _describe(legend, by_folder),
        *left_out(skipped, f"files in {folder.name} are not masks"),
        *left_out(unused, "folders hold only empty masks, and are not classes"),
    ]
    listed = np.isin(np.arange(len(names)), rows)
    return Annotations(classes, gather(pieces, len(names)), listed, by_folder, fit, findings)
