"""A folder of images with their labels, and a folder to predict."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from tfcomp.core import files
from tfcomp.core.errors import InputError, listing
from tfcomp.core.ids import IdIndex, ids_for, without_suffix
from tfcomp.core.labels import Schema, encode, read_labels
from tfcomp.core.table import read_table
from tfcomp.images import decode
from tfcomp.images.tiff import Bands
from tfcomp.tasks.classify.settings import ShardSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabelledImages:
    """Rows are sorted by file name, so the order of a label file changes nothing."""

    ids: list[str]
    names: list[str]  # paths within the folder
    truth: np.ndarray  # booleans (rows, classes)
    schema: Schema
    folder: Path
    bands: Bands

    @cached_property
    def images(self) -> list[decode.ImageFile]:
        """Read only when asked for, so that faults of the other inputs show first."""
        return decode.survey([self.folder / name for name in self.names], self.bands)

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.array([(image.height, image.width) for image in self.images], np.float32)

    def fingerprints(self) -> dict[str, str]:
        return {
            "images": files.digest([image.digest for image in self.images]),
            "labels": files.digest(self.ids, self.schema.classes, self.schema.multilabel, self.truth),
        }


def read_training_images(settings: ShardSettings) -> LabelledImages:
    folder = settings.required("images")
    names = decode.list_images(folder)
    if settings.labels:
        table, index = read_table(settings.labels), IdIndex(names)
        column = index.id_column(table)
        found = index.match(table, column, f"the images in {folder}")
        schema, truth = read_labels(table, column, settings.label_column, settings.tag_separator, settings.problem)
        if len(found) < len(names):
            log.info(
                "%d images in %s have no row in %s and are not used.", len(names) - len(found), folder, table.path.name
            )
        order = np.argsort(found)
        ids, names, truth = [table.columns[column][r] for r in order], [names[f] for f in found[order]], truth[order]
        schema = replace(schema, suffixed_ids=all(without_suffix(name) != name for name in ids))
    else:
        ids = ids_for(names, suffixed=False)
        classes, truth = encode(_class_folders(folder, names))
        schema = Schema(
            classes, settings.problem == "multilabel", separator=";" if any(" " in c for c in classes) else " "
        )
    return LabelledImages(ids, names, truth, schema, folder, settings.tiff_bands)


def _class_folders(folder: Path, names: list[str]) -> list[list[str]]:
    if loose := [name for name in names if "/" not in name]:
        raise InputError(
            f"Without --labels, each image in {folder} must be in its class's folder. These are not:{listing(loose, 3)}"
        )
    tags = [name.split("/")[:1] for name in names]
    classes = sorted({tag for (tag,) in tags})
    if len(classes) < 2 or ("train" in classes and set(classes) <= {"train", "test", "val", "valid", "validation"}):
        raise InputError(
            f"{folder} holds {', '.join(classes)}, and not one folder a class. Point --images at the folder that does."
        )
    return tags
