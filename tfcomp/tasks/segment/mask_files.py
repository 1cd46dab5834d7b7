"""Masks as image files: one for each image, or a folder of them for each class."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from tfcomp.core.errors import InputError, listing
from tfcomp.images import decode
from tfcomp.inputs.findings import Finding, left_out
from tfcomp.tasks.segment import class_names, mask_coding, mask_legend
from tfcomp.tasks.segment.annotations import (
    ONE_CLASS,
    UNSURE,
    Annotations,
    gather,
    settle_fit,
    sort_classes,
)
from tfcomp.tasks.segment.file_settings import MaskSettings
from tfcomp.tasks.segment.mask_pixels import COLOUR, Histogram, read_histogram, spell
from tfcomp.tasks.segment.mask_sources import ImageFinder, Source, without_image, without_roles


def _path(name: str, source: Source) -> str:
    """In a folder that holds both, subfolders such as "masks" and "images" are no classes."""
    return without_roles(name) if source.beside else name


def _top(name: str, source: Source) -> str:
    return _path(name, source).partition("/")[0]


def _in_class_folders(settings: MaskSettings, source: Source, names: Sequence[str]) -> bool:
    if settings.mask_folders != "auto":
        return settings.mask_folders == "classes"
    if not all("/" in _path(name, source) for name in source.files):
        return False
    if {_top(name, source) for name in source.files} <= {_top(name, source) for name in names}:
        raise InputError(
            f"{settings.source} has the same folders as the images. Pass --mask_folders=classes "
            "if each is a class of defect, or --mask_folders=nested if not."
        )
    return True


def _images_of(source: Source, names: Sequence[str], by_folder: bool) -> dict[str, int]:
    """The image of each mask, or -1."""
    finder = ImageFinder(names)

    def image_of(name: str) -> int:
        if by_folder:
            return finder.of_mask(name, _path(name, source).partition("/")[2])
        return finder.of_mask(name)

    return {name: image_of(name) for name in source.files}


def _names_file(settings: MaskSettings, source: Source, by_folder: bool) -> Path | None:
    if by_folder or settings.mask_values == "binary":
        settings.refuse(["class_names"], "applies only to masks whose values are the classes")
        return None
    folders = [source.paths[0].parent, source.folder, source.folder.parent]
    return settings.class_names or class_names.find(folders, class_names.BESIDE_PICTURES)


def _read_values(
    settings: MaskSettings,
    paths: Sequence[Path],
    files: Sequence[Histogram],
    names: Mapping[int, str],
) -> tuple[mask_coding.Coding, list[mask_legend.Regions]]:
    shown = {value for file in files for value in file.shown}
    if settings.mask_values == "auto" and max(shown) >= COLOUR and shown <= {*names}:
        coding = mask_coding.Coding("exact")
    else:
        wanted = settings.mask_values
        coding = mask_coding.choose(files, settings.source, wanted, settings.unsure_value)
    return coding, decode.read_all(partial(mask_legend.read_regions, coding=coding), paths)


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
    source: Source,
    settings: MaskSettings,
    names: Sequence[str],
    images: Sequence[decode.ImageFile],
) -> Annotations:
    folder = source.folder
    by_folder = _in_class_folders(settings, source, names)
    row_of = _images_of(source, names, by_folder)
    findings = without_image([name for name, row in row_of.items() if row < 0], settings)
    found = [name for name, row in row_of.items() if row >= 0]
    if not found:
        raise InputError(f"No mask in {folder} is named like an image in {settings.images}.")
    rows = [row_of[name] for name in found]
    paths = [folder / name for name in found]
    files = decode.read_all(read_histogram, paths)
    sizes = [file.size for file in files]
    sized = zip(found, sizes, [images[row] for row in rows], strict=True)
    fit = settle_fit(settings.masks_fit, sized, folder)

    names_file = _names_file(settings, source, by_folder)
    labels = class_names.read(names_file) if names_file else {}
    if by_folder and settings.mask_values == "auto" and all(len(f.shown) <= 2 for f in files):
        # Each class may be drawn in a value of its own, which then tells nothing more.
        unsure = "none" if settings.unsure_value == "auto" else settings.unsure_value
        settings = replace(settings, mask_values="classes", unsure_value=unsure)
    coding, regions = _read_values(settings, paths, files, labels)
    values = {value for file in regions for value in file.runs}
    if labels and mask_legend.names_all(labels, values):
        settings = mask_legend.by_names(settings, labels, values)
        findings.append(Finding("Classes", f"The names of the classes are from {names_file}"))
    elif names_file:
        problem = f"{names_file} does not name all the values of the masks"
        if settings.class_names:
            raise InputError(f"{problem}:{listing([spell(v) for v in sorted(values - {*labels})])}")
        findings.append(Finding("Left out", problem))
        labels = {}
    legend = mask_legend.choose(regions, settings)

    def class_of(name: str, value: int) -> str:
        if by_folder:
            return _top(name, source)
        return labels.get(value, ONE_CLASS if legend.merged else spell(value))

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
    unused = sorted({_top(name, source) for name in found} - set(classes)) if by_folder else []
    findings += [
        Finding("Files", f"{folder.name}: {len(found):,} masks, {layout}, read {coding}"),
        _describe(legend, by_folder),
        *left_out(source.skipped, f"files in {folder.name} are not masks"),
        *left_out(unused, "folders hold only empty masks, and are not classes"),
    ]
    listed = np.isin(np.arange(len(names)), rows)
    number_of = {labels[value]: value for value in legend.classes if value in labels}
    numbers = [number_of[name] for name in classes if number_of.get(name, COLOUR) < COLOUR]
    masks = gather(pieces, len(names))
    return Annotations(classes, masks, listed, by_folder, fit, findings, numbers)
