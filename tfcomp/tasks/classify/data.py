"""A folder of images with their labels, and a folder to predict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from tfcomp.core import files
from tfcomp.core.errors import InputError
from tfcomp.images import decode, levels
from tfcomp.images.tiff import Bands
from tfcomp.inputs.class_folders import read_class_folders
from tfcomp.inputs.findings import Finding, class_counts, left_out
from tfcomp.inputs.ids import IdIndex, ids_for, without_suffix
from tfcomp.inputs.labels import Schema, encode, read_labels
from tfcomp.inputs.reader import read_rows
from tfcomp.inputs.tags import free_separator
from tfcomp.tasks.classify.settings import ClassifySettings, ShardSettings


@dataclass(frozen=True)
class LabelledImages:
    """Rows are sorted by file name, so the order of a label file changes nothing."""

    ids: list[str]
    names: list[str]  # paths within the folder
    truth: np.ndarray  # booleans (rows, classes)
    schema: Schema
    folder: Path
    bands: Bands
    findings: Sequence[Finding]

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
            "labels": files.digest(
                self.ids, self.schema.classes, self.schema.multilabel, self.truth
            ),
        }


def read_training_images(settings: ShardSettings) -> LabelledImages:
    folder = settings.required("images")
    names, skipped = decode.scan_folder(folder)
    data = _from_table(settings, names) if settings.labels else _from_folders(settings, names)
    schema = data.schema
    if isinstance(settings, ClassifySettings):
        schema = replace(schema, answers=settings.answers, positive_class=settings.positive_class)
    counts = dict(zip(schema.classes, data.truth.sum(0).tolist(), strict=True))
    bands = levels.fit([folder / name for name in data.names], data.bands)
    findings = [
        Finding("Files", f"{folder.name}: {len(data.ids):,} labelled images"),
        *levels.findings(bands),
        *data.findings,
        *left_out(skipped, f"file(s) in {folder.name} are hidden or not images"),
        class_counts(counts, "tags" if schema.multilabel else "classes"),
    ]
    return replace(data, schema=schema, bands=bands, findings=findings)


def _from_table(settings: ShardSettings, names: list[str]) -> LabelledImages:
    folder = settings.required("images")
    if settings.class_level:
        raise InputError(
            "--class_level takes the classes from folders, so it does not go with --labels."
        )
    table = read_rows(settings.required("labels"))
    index = IdIndex(names)
    column = index.id_column(table, settings.id_column and table.require(settings.id_column))
    found = index.match(table, column, f"the images in {folder}")
    reserved = (
        (settings.group_column, settings.fold_column)
        if isinstance(settings, ClassifySettings)
        else ()
    )
    schema, truth = read_labels(table, column, settings, reserved)
    order = np.argsort(found)
    cells = table.text(column)
    ids = [cells[row] for row in order]
    schema = replace(schema, suffixed_ids=all(without_suffix(name) != name for name in ids))

    label_columns = [schema.label_heading] if schema.label_heading else schema.classes
    used = {column, *label_columns, *map(table.find, filter(None, reserved))}
    kind = "tags" if schema.multilabel else "class"
    labels = (
        f"{schema.label_heading!r} has the {kind}"
        if schema.label_heading
        else "each class has a 0/1 column"
    )
    labelled = [names[position] for position in found[order]]
    findings = [
        Finding("Files", str(table)),
        Finding(
            "Columns", f"{column!r} names the images, as {ids[0]!r} does {labelled[0]}; {labels}"
        ),
        *left_out(
            [name for name in table.frame.columns if name not in used],
            f"column(s) of {table.path.name}",
        ),
        *left_out(sorted(set(names) - set(labelled)), f"image(s) have no row in {table.path.name}"),
    ]
    return LabelledImages(
        ids, labelled, truth[order], schema, folder, settings.tiff_bands, findings
    )


def _from_folders(settings: ShardSettings, names: list[str]) -> LabelledImages:
    folder = settings.required("images")
    if settings.label_column or settings.tag_separator != "auto":
        raise InputError("--label_column and --tag_separator need --labels.")
    tests = settings.test_images if isinstance(settings, ClassifySettings) else None
    if tests and folder in tests.parents:
        names = [name for name in names if tests not in (folder / name).parents]
    class_of = dict(
        zip(names, read_class_folders(folder, names, settings.class_level), strict=True)
    )
    labelled = {name: kind for name, kind in class_of.items() if kind is not None}
    classes, truth = encode([[kind] for kind in labelled.values()])
    schema = Schema(classes, settings.problem == "multilabel", separator=free_separator(classes))
    name, kind = next(iter(labelled.items()))
    findings = [
        Finding("Columns", f"folders name the classes, as {kind!r} for {name}"),
        *left_out(
            [name for name in names if name not in labelled],
            "image(s) in test folders (see --test_images)",
        ),
    ]
    names = list(labelled)
    return LabelledImages(
        ids_for(names, suffixed=False), names, truth, schema, folder, settings.tiff_bands, findings
    )
