"""Masks as image files: one an image, or one folder a class."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import ImageOps

from tfcomp.core.errors import InputError, listing
from tfcomp.images import decode
from tfcomp.inputs.ids import IdIndex, without_suffix
from tfcomp.tasks.segment import rle
from tfcomp.tasks.segment.mask_table import ONE_CLASS, Masks, sort_classes
from tfcomp.tasks.segment.settings import ShardSettings

MAX_CLASSES = 64
_MARK = re.compile(r"[_. -](mask|label|gt|seg|segmentation)$", re.IGNORECASE)


@dataclass(frozen=True)
class _MaskFile:
    """A file read both ways, since only all the files together tell which is meant."""

    size: tuple[int, int]
    bright: np.ndarray  # the runs of the pixels above mid-grey
    values: dict[int, np.ndarray] | None  # the runs of each value but 0; None where there are too many
    top: int
    coded: str  # "grey", "palette" or "colour"
    mid_grey_area: bool  # more of it than an edge would leave


def _read(path: Path) -> _MaskFile:
    with decode.open_image(path.read_bytes()) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I;16"):
            values, coded = np.asarray(image), "grey"
            grey = (values >> 8).astype(np.uint8) if values.max() > 255 else values.astype(np.uint8)
        else:
            rgba = np.asarray(image.convert("RGBA"))
            rgb = rgba[..., :3] * (rgba[..., 3:] > 127)
            values = grey = rgb.max(2)
            coded = "grey" if np.array_equal(grey, rgb.min(2)) else "palette" if image.mode == "P" else "colour"
            if coded != "grey":
                values = np.asarray(image) * (grey > 0) if coded == "palette" else rgb @ np.array([2**16, 2**8, 1])
    present = np.unique(values[values > 0]).tolist()
    by_value = {value: rle.encode(values == value) for value in present} if len(present) <= MAX_CLASSES else None
    block = np.ones((5, 5), np.uint8)
    flat = (cv2.erode(grey, block) == cv2.dilate(grey, block)) & (grey > 15) & (grey < 240)
    return _MaskFile(grey.shape, rle.encode(grey > 127), by_value, max(present, default=0), coded, bool(flat.any()))


def _holds_classes(read: Sequence[_MaskFile], folder: Path, wanted: str) -> bool:
    """Whether values stand for classes, and not for a binary mask with grey edges."""
    if wanted != "auto":
        return wanted == "classes"
    values = sorted({value for file in read for value in (range(256) if file.values is None else file.values)})
    if any(file.coded != "grey" for file in read) or max(values, default=0) < 128:
        return True
    # Grey edges take many values; a few beside white may as well be classes.
    if len(values) > 1 and (len(values) < 8 or any(file.mid_grey_area for file in read)):
        raise InputError(
            f"The masks in {folder} hold the values {', '.join(map(str, values[:8]))}{' ...' * (len(values) > 8)}. "
            "Pass --mask_values=classes if each is a class, or --mask_values=binary if the bright ones are the defect."
        )
    return False


def _in_class_folders(settings: ShardSettings, masks: list[str], names: Sequence[str]) -> bool:
    if settings.mask_folders != "auto":
        return settings.mask_folders == "classes"
    if not all("/" in name for name in masks):
        return False
    if {name.split("/")[0] for name in masks} <= {name.split("/")[0] for name in names}:
        raise InputError(
            f"{settings.masks} has the same folders as the images. Pass --mask_folders=classes if each is a class "
            "of defect, or --mask_folders=nested if not."
        )
    return True


def read_masks(
    settings: ShardSettings, names: Sequence[str], images: Sequence[decode.ImageFile]
) -> tuple[list[str], list[Masks], str]:
    """The classes, the masks of every image, and `--masks_fit` as far as the masks' sizes settle it."""
    folder, index = settings.required("masks"), IdIndex(names)
    found = decode.list_images(folder)
    by_folder = _in_class_folders(settings, found, names)
    rows = []
    for name in found:
        spellings = [name, name.partition("/")[2]] if by_folder else [name]
        spellings += [_MARK.sub("", without_suffix(spelling)) for spelling in spellings]
        rows.append(next((row for row in map(index.position, spellings) if row is not None), -1))
    if strays := [name for name, row in zip(found, rows, strict=True) if row < 0]:
        raise InputError(f"These masks in {folder} fit no one image by name. Rename or remove them:{listing(strays)}")
    read = decode.read_all(_read, [folder / name for name in found])
    fit = settings.masks_fit
    # A quarter turn swaps the sides, which tells.
    telling = [
        (file, images[row])
        for row, file in zip(rows, read, strict=True)
        if images[row].view & 4 and file.size[0] != file.size[1]
    ]
    if fit == "auto" and telling:
        fit = "shown" if telling[0][0].size[0] == telling[0][1].height else "stored"
    if misfits := [
        f"{name} is {file.size[0]} x {file.size[1]} and {names[row]} is {images[row].height} x {images[row].width}"
        for name, row, file in zip(found, rows, read, strict=True)
        if file.size[:: -1 if fit == "stored" and images[row].view & 4 else 1]
        != (images[row].height, images[row].width)
    ]:
        raise InputError(f"These masks in {folder} do not have their image's size:{listing(misfits)}")

    plain = by_folder and all(file.values is not None and len(file.values) < 2 for file in read)
    indexed = plain or _holds_classes(read, folder, settings.mask_values)
    single = len({value for file in read for value in file.values or ()}) == 1
    parts: dict[str, dict[int, list[np.ndarray]]] = {}
    for name, row, file in zip(found, rows, read, strict=True):
        if indexed and file.values is None:
            raise InputError(
                f"{folder / name} has over {MAX_CLASSES} values or colours, too many for classes. "
                "Save masks as PNG without smoothing, or pass --mask_values=binary."
            )
        # In a binary mask of 0 and 1, nothing is bright.
        binary = {0: file.values[1] if file.top == 1 and file.values else file.bright}
        for value, runs in (file.values or {}).items() if indexed else binary.items():
            kind = f"#{value:06x}" if file.coded == "colour" else str(value)
            kind = name.split("/")[0] if by_folder else kind if indexed and not single else ONE_CLASS
            parts.setdefault(kind, {}).setdefault(row, []).append(runs)
    classes = sort_classes(set(parts))
    masks: list[dict[int, np.ndarray]] = [{} for _ in names]
    for number, kind in enumerate(classes):
        for row, pieces in parts[kind].items():
            if len(runs := rle.union(np.concatenate(pieces))):
                masks[row][number] = runs
    return classes, list(masks), fit
