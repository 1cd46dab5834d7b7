"""Reading and checking all of a job's input, before anything is written or TensorFlow loads."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tfcomp.core import files
from tfcomp.images import decode
from tfcomp.images.records import Records, Sharder, shard_images
from tfcomp.images.splitting import Splitter
from tfcomp.images.thumbnails import Thumbnails
from tfcomp.inputs import findings
from tfcomp.inputs.findings import Finding
from tfcomp.nets import catalogue, hardware
from tfcomp.nets.backbones.own import OwnModel
from tfcomp.nets.backbones.vgg_like import VggLike
from tfcomp.runs.run import Run
from tfcomp.scoring import splits
from tfcomp.scoring.catalogue import metric_for
from tfcomp.scoring.classification import ClassMetric
from tfcomp.scoring.folds import as_strata
from tfcomp.tasks.classify import column_plan, defaults, submission, weighting
from tfcomp.tasks.classify.config import RecordsConfig
from tfcomp.tasks.classify.data import LabelledImages, read_training_images
from tfcomp.tasks.classify.new_rows import RowSource
from tfcomp.tasks.classify.prediction import ImagesToPredict, read_images_to_predict
from tfcomp.tasks.classify.settings import (
    VGG_FLAGS,
    ClassifySettings,
    DecisionSettings,
    ShardSettings,
)
from tfcomp.tasks.classify.teacher import Teacher

log = logging.getLogger(__name__)


@dataclass
class Inputs:
    """A job's input. The trials of a time limit share it, and so share one split."""

    data: LabelledImages
    test: ImagesToPredict | None
    splitter: Splitter
    hardware: hardware.Hardware
    fingerprints: dict[str, str]
    findings: list[Finding]
    sample_weights: np.ndarray | None = None
    teacher: Teacher | None = None
    split: splits.Split | None = None  # once a run has one

    @property
    def test_rows(self) -> int:
        return len(self.test.images) if self.test else 0

    def split_for(self, run: Run, read_thumbnails: Callable[[], Thumbnails]) -> splits.Split:
        if self.split:
            return splits.store(run, self.data.ids, self.split)
        self.split = self.splitter.for_run(run, read_thumbnails)
        return self.split


def read_inputs(flags: ClassifySettings) -> tuple[ClassifySettings, Inputs]:
    """The flags, with as many folds as the input gives; and the input."""
    teacher = Teacher(flags.teacher) if flags.teacher else None
    if teacher:
        flags = teacher.student_flags(flags)
        flags.check_inputs()
    backbone = catalogue.choose(flags.backbone, flags.weights)
    second = defaults.second_backbone(flags)
    reserved = (flags.group_column, flags.fold_column, flags.weight_column, *flags.features)
    data = read_training_images(flags, reserved, flags.test_images, flags.metric)
    schema = submission.with_answers(data.schema, flags.answers, flags.positive_class)
    data = column_plan.with_columns(replace(data, schema=schema), flags)
    metric = metric_for(flags.metric, schema)
    metric.check()
    if not (flags.run and Run(flags.run).started):  # a run resumes with the flags that it has
        refuse_unused_decision(flags, metric)
        if not isinstance(backbone, VggLike):
            flags.refuse(VGG_FLAGS, "needs --backbone=vgg_like")
    given = column_plan.read_given(data, flags)
    flags = given.with_fold_count(flags)
    data = replace(data, groups=given.groups)
    if teacher:
        teacher.check(schema)
        flags = teacher.for_folds(flags)

    test = None
    with decode.naming_all(data.bands, flags.images, flags.test_images):
        if flags.test_images or flags.sample_submission or flags.test_rows:
            folder = flags.required("test_images")
            rows = RowSource("test_rows", flags.test_rows, [data.columns])
            sample = flags.sample_submission
            test = read_images_to_predict(
                folder, schema, metric, data.bands, sample, flags.id_column, rows, for_folds=True
            )
        fingerprints = data.fingerprints()
        machine = hardware.detect(flags.precision, flags.xla)
        flags, evidence = _with_earlier_choices(flags, machine)
        if not (flags.orientations or evidence):
            count, reason = data.views
            evidence = [Finding("Pilot", f"{count} of the 8 orientations: {reason}")]
    test_images = test.images if test else []
    submission_rows = (test.layout.header, test.layout.ids) if test else None
    fingerprints |= {
        "local weights": backbone.fingerprint(),
        "groups": files.digest(given.groups),
        "test images": files.digest(submission_rows, [image.digest for image in test_images]),
    }
    if isinstance(second, OwnModel):
        fingerprints["second backbones"] = second.fingerprint()
    if teacher:
        fingerprints["teacher's answers"] = teacher.fingerprint()
    weights = None
    if column := flags.weight_column:
        weights = weighting.read_sample_weights(data.source, column)
        fingerprints["sample weights"] = files.digest(weights)
    if data.source and data.columns:
        of_tests = data.columns.read(*test.source) if test and test.source else ()
        fingerprints["columns"] = files.digest(data.columns.names, *data.source.read(), *of_tests)
    splitter = Splitter(
        data.ids, data.images, as_strata(data.truth), test_images, given, flags.folds, flags.seed
    )
    found = [*data.findings, *(test.findings if test else ()), *evidence]
    return flags, Inputs(data, test, splitter, machine, fingerprints, found, weights, teacher)


def _with_earlier_choices(
    flags: ClassifySettings, machine: hardware.Hardware
) -> tuple[ClassifySettings, list[Finding]]:
    """A started run keeps what was chosen for it, and the evidence for that."""
    if not (flags.run and (run := Run(flags.run)).started):
        return flags, []
    earlier = recorded_settings(run)
    names = ["orientations", "optimizer", "variances"]
    could_be_chosen = ("full",) if machine.gpus else ("fast", "middle")
    if flags.recipe == "auto" and earlier.get("recipe") in could_be_chosen:
        names += ["recipe", "image_size", "second_backbone", "second_size"]
        if earlier["second_backbone"] == catalogue.DEFAULT:  # the pilot swapped the two
            names += ["backbone", "passes"]
    evidence = [one for one in findings.load(run.path) if one.topic == "Pilot"]
    return flags.keeping(earlier, names), evidence


def recorded_settings(run: Run) -> dict[str, str]:
    """A started run's. One from before a flag existed had that flag's feature off."""
    return {"second_backbone": "none", "variances": "0"} | run.identity["settings"]


def refuse_unused_decision(flags: DecisionSettings, metric: ClassMetric) -> None:
    if metric.decision != "usual":
        flags.refuse(["decision", "restarts"], f"does not apply with --metric={metric.name}")
    flags.refuse_unused_decision(metric.multilabel)


def write_records(
    config: RecordsConfig, data: LabelledImages, unlabelled: Sequence[decode.ImageFile] = ()
) -> tuple[Records, Sharder]:
    """Records that are already there are checked and reused."""
    return shard_images(
        config.home,
        [*data.images, *unlabelled],
        config.image_size,
        config.views,
        config.store_views,
    )


def shard(flags: ShardSettings) -> Path:
    """The `shard` command."""
    data = read_training_images(flags)
    with decode.naming_all(data.bands, flags.images):
        config = defaults.resolve_records(flags, data, hardware.detect())
        records, sharder = write_records(config, data)
        sharder.read_thumbnails()  # which stores them, so that `train` decodes nothing
    log.info("%d images in %d orientations are in %s", records.rows, records.views, records.folder)
    return records.folder
