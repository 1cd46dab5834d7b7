"""A folder of training images, with their labels from a table or from class folders."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from tfcomp.core import files
from tfcomp.core.errors import InputError
from tfcomp.images import decode, levels, symmetry
from tfcomp.images.bands import Bands
from tfcomp.images.sample import FEWEST_IMAGES, Sample, draw
from tfcomp.inputs import image_rows
from tfcomp.inputs.class_folders import read_class_folders
from tfcomp.inputs.findings import Finding, class_counts, left_out
from tfcomp.inputs.ids import IdIndex, ids_for, without_suffix
from tfcomp.inputs.labels import encode, read_labels
from tfcomp.inputs.reader import read_rows
from tfcomp.inputs.schema import Schema
from tfcomp.inputs.settings import LabelSettings
from tfcomp.inputs.table import Table
from tfcomp.inputs.tags import free_separator
from tfcomp.scoring.catalogue import metric_class
from tfcomp.tasks.classify.columns import Columns, TrainingColumns, label_columns, rows_differ
from tfcomp.tasks.classify.settings import ShardSettings


@dataclass(frozen=True)
class LabelledImages:
    """Rows are sorted by file name, so the order of a label file changes nothing."""

    ids: list[str]
    names: list[str]  # paths within the folder
    truth: np.ndarray  # (rows, classes), as from `read_labels`
    schema: Schema
    folder: Path
    bands: Bands
    findings: Sequence[Finding]
    source: TrainingColumns | None = None  # if the labels come from a table
    groups: np.ndarray | None = None  # if they are given

    @property
    def columns(self) -> Columns:
        return self.source.columns if self.source else Columns()

    @cached_property
    def images(self) -> list[decode.ImageFile]:
        """Read only when asked for, so that faults of the other inputs show first."""
        return decode.survey([self.folder / name for name in self.names], self.bands)

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.array([(image.height, image.width) for image in self.images], np.float32)

    @cached_property
    def sample(self) -> Sample:
        groups = np.arange(len(self.ids)) if self.groups is None else self.groups
        with decode.naming_all(self.bands, self.folder):
            return draw(self.images, self.truth, self.schema.multilabel, groups)

    @cached_property
    def views(self) -> symmetry.Views:
        if len(self.ids) < FEWEST_IMAGES:
            return symmetry.Views(8, "the images are too few to show that a flip does harm")
        return symmetry.choose_views(self.sample)

    def fingerprints(self) -> dict[str, str]:
        schema = self.schema
        kind = repr(schema.scale) if schema.scale else schema.multilabel
        return {
            "images": files.digest([image.digest for image in self.images]),
            "labels": files.digest(self.ids, schema.classes, kind, self.truth),
        }


def read_labels_for(
    metric: str, table: Table, id_column: str, flags: LabelSettings, reserved: Collection[str]
) -> tuple[Schema, np.ndarray]:
    """The metric's name may settle whether a column holds classes or numbers."""
    named = metric_class(metric)
    if named is None:
        return read_labels(table, id_column, flags, reserved)
    return read_labels(table, id_column, flags, reserved, named.targets, named.logarithmic)


def read_training_images(
    flags: ShardSettings,
    reserved: Collection[str] = (),
    test_folder: Path | None = None,
    metric: str = "auto",
) -> LabelledImages:
    """`reserved` names columns that hold no labels. Images in `test_folder` make no class."""
    folder = flags.required("images")
    names, skipped = decode.scan_folder(folder)
    if flags.labels:
        data = _from_table(flags, names, reserved, metric)
    else:
        if test_folder and folder in test_folder.parents:
            names = [name for name in names if test_folder not in (folder / name).parents]
        data = _from_folders(flags, names)
    bands = levels.fit([folder / name for name in data.names], data.bands)
    findings = [
        Finding("Files", f"{folder.name}: {len(data.ids):,} labelled images"),
        *levels.findings(bands),
        *data.findings,
        *left_out(skipped, f"file(s) in {folder.name} are hidden or not images"),
        *_label_findings(data.schema, data.truth),
    ]
    return replace(data, bands=bands, findings=findings)


def _label_findings(schema: Schema, truth: np.ndarray) -> list[Finding]:
    names = schema.classes
    counts = dict(zip(names, (truth == 1).sum(0).tolist(), strict=True))
    findings = [class_counts(counts, schema.kind)]
    if schema.scale:
        ranges = zip(names, schema.scale.least, schema.scale.most, strict=True)
        details = [f"{name!r} from {least:g} to {most:g}" for name, least, most in ranges]
        findings = [Finding(findings[0].topic, f"{len(names)} number(s) to predict", details)]
    gaps = np.isnan(truth).sum(0)
    if gaps.any():
        details = [f"{name!r}: {count:,}" for name, count in zip(names, gaps, strict=True) if count]
        summary = f"{gaps.sum():,} labels are missing, and are neither trained on nor scored"
        findings.append(Finding(findings[0].topic, summary, details))
    return findings


def _from_table(
    flags: ShardSettings, names: list[str], reserved: Collection[str], metric: str
) -> LabelledImages:
    folder = flags.required("images")
    if flags.class_level:
        raise InputError(
            "--class_level takes the classes from folders, so it does not go with --labels."
        )
    table = read_rows(flags.required("labels"))
    id_column, image_columns, matched = _match_images(table, names, flags)
    reserved = [*reserved, *image_columns]
    schema, truth = read_labels_for(metric, table, id_column, flags, reserved)
    truth = truth[matched.lines]
    labelled = [names[image] for image in matched.images]
    source = TrainingColumns(table, matched.lines)
    if image_columns:
        source = replace(source, columns=Columns((), id_column, image_columns))
        _refuse_mixed_labels(source, truth)
        ids = ids_for(labelled, suffixed=False)
        named_by = ", ".join(map(repr, image_columns))
        naming = f"{matched} under {named_by}, and get one answer for each {id_column!r}"
    else:
        ids = [matched.ids[row] for row in matched.rows]
        schema = replace(schema, suffixed_ids=all(without_suffix(name) != name for name in ids))
        naming = f"{id_column!r} names the images, as {ids[0]!r} does {labelled[0]}"

    if schema.label_heading:
        layout = f"{schema.label_heading!r} has the {'tags' if schema.multilabel else 'class'}"
    else:
        layout = "each number has a column" if schema.scale else "each class has a 0/1 column"
    used = {id_column, *label_columns(schema), *(table.find(name) for name in reserved if name)}
    unused = [name for name in table.frame.columns if name not in used]
    unlabelled = sorted(set(names) - set(labelled))
    findings = [
        Finding("Files", str(table)),
        Finding("Columns", f"{naming}; {layout}"),
        *left_out(unused, f"column(s) of {table.path.name}"),
        *left_out(unlabelled, f"image(s) have no row in {table.path.name}"),
    ]
    return LabelledImages(ids, labelled, truth, schema, folder, flags.tiff_bands, findings, source)


def _match_images(
    table: Table, names: list[str], flags: ShardSettings
) -> tuple[str, list[str], image_rows.ImageRows]:
    """The column of ids; the columns that name images, if a row may have several; and the match."""
    among = f"the images in {flags.images}"
    given = flags.id_column and table.require(flags.id_column)
    columns = [table.require(name) for name in flags.image_columns]
    if not columns and (folders := image_rows.folder_column(table, names)):
        columns = [folders]
        given = given or folders
    if columns:
        id_column = image_rows.id_column(table, columns, given)
        return id_column, columns, image_rows.match(table, id_column, columns, names, among)
    index = IdIndex(names)
    try:
        id_column = index.id_column(table, given)
    except InputError as error:
        hint = "If a row has several images, name their columns with --image_columns."
        raise InputError(f"{error} {hint}") from None
    return id_column, [], image_rows.match_one_each(table, id_column, index, among)


def _refuse_mixed_labels(source: TrainingColumns, truth: np.ndarray) -> None:
    differing = np.flatnonzero(rows_differ(truth, truth[source.pools()]))
    if differing.size:
        image = differing[0]
        raise InputError(
            f"{source.table.where(source.lines[image])}: {source.keys()[image].item()!r} has other "
            "labels on another line, but a row gets one answer. Correct them. For one answer an "
            f"image, leave out --image_columns, and pass --group_column={source.columns.key}."
        )


def _from_folders(flags: ShardSettings, names: list[str]) -> LabelledImages:
    folder = flags.required("images")
    flags.refuse(["target", "label_column", "tag_separator", "image_columns"], "needs --labels")
    if flags.problem == "regression":
        raise InputError("--problem=regression needs --labels.")
    labels = read_class_folders(folder, names, flags.class_level)
    label_of = {name: label for name, label in zip(names, labels, strict=True) if label is not None}
    labelled = list(label_of)
    classes, truth = encode([[label] for label in label_of.values()])
    schema = Schema(classes, flags.problem == "multilabel", separator=free_separator(classes))
    first = labelled[0]
    unlabelled = [name for name in names if name not in label_of]
    findings = [
        Finding("Columns", f"folders name the classes, as {label_of[first]!r} for {first}"),
        *left_out(unlabelled, "image(s) in test folders (see --test_images)"),
    ]
    ids = ids_for(labelled, suffixed=False)
    return LabelledImages(ids, labelled, truth, schema, folder, flags.tiff_bands, findings)
