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
from tfcomp.tasks.segment import rle
from tfcomp.tasks.segment.annotations import (
    UNSURE,
    Masks,
    areas_of,
    defects,
    exclude_each_other,
    stored_size,
)
from tfcomp.tasks.segment.file_settings import MaskSettings
from tfcomp.tasks.segment.mask_files import read_masks
from tfcomp.tasks.segment.mask_pixels import MAX_CLASSES
from tfcomp.tasks.segment.mask_rows import read_annotations
from tfcomp.tasks.segment.mask_table import Form, read_mask_table, refuse_json
from tfcomp.tasks.segment.unannotated import are_clean

_TABLE_FLAGS = ("mask_column", "class_column", "mask_format", "run_order", "run_start")
_FILE_FLAGS = ("mask_values", "mask_folders", "background", "unsure_value")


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
    _check_flags(settings)
    names, skipped = decode.scan_folder(folder)
    if settings.masks and settings.masks.is_relative_to(folder):
        inner = settings.masks
        names = [name for name in names if not (folder / name).is_relative_to(inner)]
        skipped = [name for name in skipped if not (folder / name).is_relative_to(inner)]
        if not names:
            raise InputError("--masks and --images need folders of their own.")
    table = None
    if settings.labels:
        table = read_mask_table(
            settings.labels,
            names,
            among=f"the images in {folder}",
            id_column=settings.id_column,
            class_column=settings.class_column,
            mask_column=settings.mask_column,
        )
        _check_classes(set(table.classes) - {""}, settings.labels)
    paths = [folder / name for name in names]
    bands = levels.fit(paths, settings.tiff_bands)
    images = decode.survey(paths, bands)
    if table:
        read, form = read_annotations(table, settings, images)
    else:
        read = read_masks(settings, names, images)
        form = Form()
    masks = [_upright(one, image, read.fit) for one, image in zip(read.masks, images, strict=True)]
    source = settings.labels or settings.masks
    if not any(map(defects, masks)):
        raise InputError(f"Every mask in {source} is empty, so there is nothing to learn.")
    _check_classes(read.classes, source)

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
    return MaskedImages(folder, ids, names, images, masks, read.classes, form, findings)


def _check_flags(settings: MaskSettings) -> None:
    if settings.masks and settings.labels:
        raise InputError("Give the masks once: with --masks or with --labels.")
    if settings.masks:
        refuse_json(settings.masks)
        settings.refuse(_TABLE_FLAGS, "applies only to masks that are given with --labels")
    else:
        settings.refuse(_FILE_FLAGS, "applies only to masks that are given with --masks")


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
