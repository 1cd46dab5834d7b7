"""A folder of images with their masks, read and checked."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path

import numpy as np

from tfcomp.core import files
from tfcomp.core.errors import InputError
from tfcomp.images import decode, levels
from tfcomp.images.bands import Bands
from tfcomp.images.views import turn
from tfcomp.inputs.findings import Finding, class_counts, left_out
from tfcomp.inputs.ids import ids_for
from tfcomp.tasks.segment import mask_sources, rle, shapes
from tfcomp.tasks.segment.annotations import (
    UNSURE,
    Masks,
    areas_of,
    defects,
    exclude_each_other,
    stored_size,
)
from tfcomp.tasks.segment.file_settings import TOOLS, MaskSettings
from tfcomp.tasks.segment.mask_files import read_masks
from tfcomp.tasks.segment.mask_pixels import MAX_CLASSES
from tfcomp.tasks.segment.mask_rows import read_annotations
from tfcomp.tasks.segment.mask_table import Form, read_mask_table
from tfcomp.tasks.segment.mask_tools import READERS
from tfcomp.tasks.segment.unannotated import are_clean

_FILES = ("pictures", *TOOLS)
# The flags that only some kinds of source take, with those kinds.
_OWN_FLAGS = {
    ("mask_column", "class_column", "run_order", "run_start"): ("table",),
    ("background", "unsure_value", "without_image"): _FILES,
    ("mask_values", "mask_folders"): ("pictures",),
    ("class_names",): ("pictures", "yolo"),
    ("boxes",): tuple(TOOLS),
    ("line_width",): ("labelme",),
}
_KINDS = {"table": "a table", "pictures": "image files"} | {
    tool: f"{name} files" for tool, name in TOOLS.items()
}


@dataclass(frozen=True)
class MaskedImages:
    """The annotated images in the folder, sorted by file name. Clean ones have no masks."""

    folder: Path
    ids: list[str]
    names: list[str]
    images: list[decode.ImageFile]
    masks: list[Masks]
    classes: list[str]
    form: Form
    findings: Sequence[Finding]
    table: Path | None = None  # --labels, if it is a table

    @property
    def bands(self) -> Bands:
        return self.images[0].bands

    @cached_property
    def channels(self) -> int:
        return 1 if all(image.grey for image in self.images) else 3

    @cached_property
    def sizes(self) -> np.ndarray:
        return sizes_of(self.images)

    @cached_property
    def areas(self) -> np.ndarray:
        """Pixels in each mask, `(images, classes)`."""
        return areas_of(self.masks, len(self.classes))

    @cached_property
    def has_defect(self) -> np.ndarray:
        return self.areas.sum(1) > 0

    @cached_property
    def has_unsure(self) -> bool:
        return any(UNSURE in masks for masks in self.masks)

    @cached_property
    def exclusive_classes(self) -> bool:
        """Whether there are several classes, and hardly any pixel has two of them."""
        return exclude_each_other(self.masks, len(self.classes))

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        runs = (masks[class_id] for masks in self.masks for class_id in sorted(masks))
        return {
            "images": files.digest([image.digest for image in self.images]),
            "masks": files.digest(self.ids, self.classes, self.areas, *runs),
        }


def sizes_of(images: list[decode.ImageFile]) -> np.ndarray:
    return np.array([(image.height, image.width) for image in images]).reshape(-1, 2)


def read_training_images(settings: MaskSettings) -> MaskedImages:
    folder = settings.required("images")
    if settings.masks and settings.labels:
        raise InputError("Give the masks once: with --masks or with --labels.")
    names, skipped = decode.scan_folder(folder)
    source = mask_sources.find(settings, names)
    _check_flags(settings, source.kind)
    names, skipped = _without_masks(folder, source, names, skipped)
    table = None
    if source.kind == "table":
        table = read_mask_table(
            settings.source,
            names,
            among=f"the images in {folder}",
            id_column=settings.id_column,
            class_column=settings.class_column,
            mask_column=settings.mask_column,
        )
        _check_classes(set(table.classes) - {""}, settings.source)
    paths = [folder / name for name in names]
    bands = levels.fit(paths, settings.tiff_bands)
    images = decode.survey(paths, bands)
    if table:
        read, form = read_annotations(table, settings, images)
    else:
        if source.kind == "pictures":
            read = read_masks(source, settings, names, images)
        else:
            export = READERS[source.kind](source, names, settings)
            read = shapes.annotate(export, source, settings, images)
        form = Form(class_numbers=read.numbers, masks_beside=source.beside)
    masks = [_upright(one, image, read.fit) for one, image in zip(read.masks, images, strict=True)]
    if not any(map(defects, masks)):
        raise InputError(f"Every mask in {settings.source} is empty, so there is nothing to learn.")
    _check_classes(read.classes, settings.source)

    findings = [
        Finding("Files", f"{folder.name}: {len(names):,} images"),
        *left_out(skipped, f"files in {folder.name} are not images"),
        *levels.findings(bands),
        *read.findings,
    ]
    ids = ids_for(names, form.suffixed_ids)
    if not read.listed.all():
        clean, reason = are_clean(settings, names, images, replace(read, masks=masks))
        unlisted = list(compress(names, ~read.listed))
        lacking = f"images have no {'row' if table else 'mask'}"
        if clean:
            summary = f"{len(unlisted):,} {lacking} and count as clean ({reason})"
            findings.append(Finding("Classes", summary))
        else:
            findings += left_out(unlisted, f"{lacking} and count as not annotated yet ({reason})")
            ids = list(compress(ids, read.listed))
            names = list(compress(names, read.listed))
            images = list(compress(images, read.listed))
            masks = list(compress(masks, read.listed))
    findings += _counts(masks, read.classes)
    labels = settings.labels if table else None
    return MaskedImages(folder, ids, names, images, masks, read.classes, form, findings, labels)


def _check_flags(settings: MaskSettings, kind: str) -> None:
    wanted = settings.mask_format
    format_fits = (wanted,) if wanted in TOOLS else ("table",)
    for flags, kinds in [*_OWN_FLAGS.items(), (("mask_format",), format_fits)]:
        if kind not in kinds:
            fitting = " or ".join(_KINDS[one] for one in kinds)
            settings.refuse(flags, f"applies only to masks in {fitting}, not in {_KINDS[kind]}")


def _without_masks(
    folder: Path, source: mask_sources.Source, names: list[str], skipped: list[str]
) -> tuple[list[str], list[str]]:
    """The images and the other files in `--images`, which may hold the masks too."""
    if not (source.folder.is_relative_to(folder) or folder.is_relative_to(source.folder)):
        return names, skipped
    taken = {source.folder / name for name in (*source.files, *source.skipped)}
    names = [name for name in names if folder / name not in taken]
    if not names:
        raise InputError(f"{folder} holds masks, and no images.")
    return names, [name for name in skipped if folder / name not in taken]


def _counts(masks: list[Masks], classes: list[str]) -> list[Finding]:
    present = areas_of(masks, len(classes)) > 0
    clean = int((~present.any(1)).sum())
    findings = [
        class_counts(dict(zip(classes, present.sum(0).tolist(), strict=True))),
        Finding("Classes", f"{len(masks) - clean:,} images have defects, and {clean:,} are clean"),
    ]
    if unsure := [rle.area(one[UNSURE]) for one in masks if UNSURE in one]:
        summary = f"{sum(unsure):,} unsure pixels in {len(unsure):,} images"
        summary += " count neither in the loss nor in the score"
        findings.append(Finding("Left out", summary))
    return findings


def _check_classes(classes: Collection[str], source: object) -> None:
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"{source} has {len(classes)} classes of masks, and the limit is {MAX_CLASSES}."
        )


def _upright(masks: Masks, image: decode.ImageFile, fit: str) -> Masks:
    if not (masks and image.view) or fit == "shown":
        return masks
    if fit == "auto":
        raise InputError(
            f"{image.path} has an EXIF orientation. Pass --masks_fit=shown if the masks were drawn "
            "on the images as viewers show them, or --masks_fit=stored if they were drawn on the "
            "pixels as they are stored."
        )
    size = stored_size(image)
    return {
        class_id: rle.encode(turn(rle.decode(runs, *size)[None], image.view)[0])
        for class_id, runs in masks.items()
    }
