"""A folder of images with their masks, and its records."""

import logging
import zlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from PIL import Image

from tfcomp.core import files, tfrecord
from tfcomp.core.errors import InputError
from tfcomp.core.findings import Finding
from tfcomp.images import decode
from tfcomp.images.records import Sharder
from tfcomp.images.views import turn
from tfcomp.inputs.ids import ids_for
from tfcomp.tasks.segment import rle
from tfcomp.tasks.segment.mask_files import MAX_CLASSES, read_masks
from tfcomp.tasks.segment.mask_table import Form, Masks, read_mask_table, read_runs
from tfcomp.tasks.segment.preparation import working_size
from tfcomp.tasks.segment.settings import ShardSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class MaskedImages:
    """Every image in the folder, sorted by file name. One without a mask has no defect."""

    ids: list[str]
    names: list[str]
    images: list[decode.ImageFile]
    masks: list[Masks]
    classes: list[str]
    form: Form
    findings: Sequence[Finding] = ()

    @cached_property
    def sizes(self) -> np.ndarray:
        return sizes_of(self.images)

    @cached_property
    def areas(self) -> np.ndarray:
        """Pixels in each mask, `(images, classes)`."""
        return areas_of(self.masks, len(self.classes))

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        runs = (masks[kind] for masks in self.masks for kind in sorted(masks))
        return {
            "images": files.digest([image.digest for image in self.images]),
            "masks": files.digest(self.ids, self.classes, self.areas, *runs),
        }


def sizes_of(images: list[decode.ImageFile]) -> np.ndarray:
    return np.array([(image.height, image.width) for image in images]).reshape(-1, 2)


def areas_of(masks: list[Masks], classes: int) -> np.ndarray:
    return np.array([[rle.area(one.get(kind, rle.EMPTY)) for kind in range(classes)] for one in masks])


def read_training_images(settings: ShardSettings) -> MaskedImages:
    folder = settings.required("images")
    if settings.masks and settings.labels:
        raise InputError("Give the masks once: with --masks or with --labels.")
    names = decode.list_images(folder)
    if settings.masks and settings.masks.is_relative_to(folder):
        names = [name for name in names if not (folder / name).is_relative_to(settings.masks)]
        if not names:
            raise InputError("--masks and --images need folders of their own.")
    table = read_mask_table(settings.labels, names, f"the images in {folder}") if settings.labels else None
    if table:
        _check_classes(set(table.classes) - {""}, table.table.path)
    images = decode.survey([folder / name for name in names], settings.tiff_bands)
    classes, masks, fit = (
        (*read_runs(table, sizes_of(images)), settings.masks_fit) if table else read_masks(settings, names, images)
    )
    masks = [_upright(one, image, fit) for one, image in zip(masks, images, strict=True)]
    source = settings.labels or settings.masks
    if not any(masks):
        raise InputError(f"Every mask in {source} is empty, so there is nothing to learn.")
    _check_classes(classes, source)
    form = table.form if table else Form()
    return MaskedImages(ids_for(names, form.suffixed_ids), names, images, masks, classes, form)


def _check_classes(classes: Collection[str], source: object) -> None:
    if len(classes) > MAX_CLASSES:
        raise InputError(f"{source} has {len(classes)} classes of masks, and the limit is {MAX_CLASSES}.")


def _upright(masks: Masks, image: decode.ImageFile, fit: str) -> Masks:
    if not (masks and image.view) or fit == "shown":
        return masks
    if fit == "auto":
        raise InputError(
            f"{image.path} has an EXIF turn. Pass --masks_fit=shown if the masks were drawn on the images as viewers "
            "show them, or --masks_fit=stored if on the unturned pixels."
        )
    size = (image.width, image.height) if image.view & 4 else (image.height, image.width)
    return {kind: rle.encode(turn(rle.decode(runs, *size)[None], image.view)[0]) for kind, runs in masks.items()}


def make_sharder(settings: ShardSettings, data: MaskedImages) -> Sharder:
    """Records at the working size. `masks` is the zlib of uint8 `(len(classes), height, width)`, with soft edges."""
    assert settings.scale
    sizes = working_size(data.sizes, settings.scale)
    channels = 1 if all(image.grey for image in data.images) else 3

    def example(row: int, image: Image.Image) -> tfrecord.Features:
        height, width = sizes[row].tolist()
        planes = (
            rle.decode(runs, *data.sizes[row]).T.view(np.uint8) * 255 for _, runs in sorted(data.masks[row].items())
        )
        soft = [cv2.resize(plane, (height, width), interpolation=cv2.INTER_AREA).T for plane in planes]
        return {
            "id": data.ids[row].encode(),
            "row": [row],
            "shape": [height, width, channels],
            "image": decode.resize(image, height, width, channels).tobytes(),
            "classes": sorted(data.masks[row]),
            "masks": zlib.compress(np.array(soft, np.uint8).tobytes(), 1),
        }

    def examples(rows: list[int], decoded: Iterator[Image.Image]) -> Iterator[list[tfrecord.Features]]:
        yield list(map(example, rows, decoded))

    made_from = {"scale": settings.scale, "labels": data.fingerprints["masks"]}
    record_bytes = int(sizes.prod(1).mean()) * channels
    return Sharder(settings.records, f"scale{settings.scale:g}", data.images, made_from, record_bytes, examples)
