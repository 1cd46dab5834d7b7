"""What the flags ask of the training table beside its labels: features, pooling and folds."""

from dataclasses import replace

import numpy as np

from tfcomp.core.errors import InputError, listing
from tfcomp.core.fold_settings import FoldSettings
from tfcomp.inputs.findings import Finding
from tfcomp.inputs.reader import read_rows
from tfcomp.scoring import splits
from tfcomp.scoring.folds import link
from tfcomp.tasks.classify.columns import label_columns, rows_differ
from tfcomp.tasks.classify.data import LabelledImages
from tfcomp.tasks.classify.settings import ClassifySettings


def with_columns(data: LabelledImages, flags: ClassifySettings) -> LabelledImages:
    """The data with the features that the flags name, and with its groups if they can be pooled."""
    source = data.source
    if source is None:
        flags.refuse(["features"], "names columns of --labels. Give that table")
        return data
    source = source.with_features(flags.features, label_columns(data.schema))
    findings = list(data.findings)
    if source.columns.features:
        described = ", ".join(map(str, source.columns.features))
        findings.append(Finding("Columns", f"features: {described}"))

    key = source.table.find(flags.group_column) if flags.group_column else None
    if key and flags.test_rows and not source.columns.key:
        pooled = source.pooled_by(key)
        pools = pooled.pools()
        if not read_rows(flags.test_rows).find(key):
            verdict = f"are not pooled, since {flags.test_rows.name} lacks that column"
        elif len(np.unique(pools)) == len(pools):
            verdict = "are not pooled, since there is only one of each"
        elif rows_differ(data.truth, data.truth[pools]).any():
            verdict = "are not pooled, since their labels differ"
        else:
            verdict = "have the same labels, and are pooled if that helps out of fold"
            source = pooled
        findings.append(Finding("Columns", f"the images of a {key!r} {verdict}"))
    return replace(data, source=source, findings=findings)


def read_given(data: LabelledImages, flags: ClassifySettings) -> splits.Given:
    """The images' groups and given folds. The images of one row always share a fold."""
    source = data.source
    if source is None or not source.columns.image_columns:
        return splits.read_given(data.names, flags, flags.labels, flags.id_column)

    key = source.columns.key
    firsts, rows = np.unique(source.pools(), return_inverse=True)
    of_rows = replace(flags, folds_from=None)
    if flags.group_column and source.table.find(flags.group_column) == key:
        of_rows = replace(of_rows, group_column="")
    given = splits.read_given(source.keys()[firsts].tolist(), of_rows, flags.labels, key)
    groups = link(len(rows), given.groups[rows].tolist())
    split = given.split and replace(given.split, folds=given.split.folds[rows], groups=groups)
    if flags.folds_from:  # a run stores the folds of its images
        of_images = FoldSettings(folds_from=flags.folds_from, fold_column=flags.fold_column)
        split = splits.read_given(data.names, of_images, None, "").split
    if split is None:
        return splits.Given(groups)
    if parted := np.flatnonzero(splits.in_several_folds(groups, split.folds)).tolist():
        raise InputError(
            "The given folds part these images from others of their row or group:"
            + listing([data.names[image] for image in parted])
        )
    linked = link(len(rows), groups.tolist(), split.groups.tolist())
    return splits.Given(groups, replace(split, groups=linked))
