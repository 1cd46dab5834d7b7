"""The training job, from a folder of images with masks to a finished run."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property, partial

import numpy as np

from tfcomp import nets
from tfcomp.core import files
from tfcomp.core.errors import InputError
from tfcomp.core.fold_settings import FoldSettings
from tfcomp.core.progress import counted
from tfcomp.images import decode, thumbnails
from tfcomp.images.records import Sharder
from tfcomp.images.splitting import Splitter
from tfcomp.inputs.findings import Finding
from tfcomp.nets import catalogue, hardware
from tfcomp.runs.board import Board
from tfcomp.runs.run import Run
from tfcomp.scoring import splits
from tfcomp.tasks.segment import defaults, maps, pictures, tuning
from tfcomp.tasks.segment.annotations import Masks
from tfcomp.tasks.segment.config import SearchConfig
from tfcomp.tasks.segment.data import MaskedImages, read_training_images, sizes_of
from tfcomp.tasks.segment.model import SegmentModel
from tfcomp.tasks.segment.prediction import Folder, MaskPrediction, read_folder
from tfcomp.tasks.segment.records import write_records
from tfcomp.tasks.segment.scoring import UNMEASURED, Rows, make_result
from tfcomp.tasks.segment.settings import SegmentSettings
from tfcomp.workflow.planning import Budget
from tfcomp.workflow.results import Result
from tfcomp.workflow.task import FoldFitter, Job

_BOARD_SAMPLES = 8
log = logging.getLogger(__name__)


class SegmentJob(Job):
    def __init__(self, settings: SegmentSettings) -> None:
        _refuse_ignored_flags(settings)
        settings = _with_earlier_defaults(settings)
        backbone = catalogue.choose(settings.backbone, settings.weights)
        with decode.naming_all(settings.tiff_bands, settings.images, settings.test_images):
            self.data = read_training_images(settings)
        usual_folds = replace(settings, folds=settings.folds or FoldSettings.folds)
        given = splits.read_given(self.data.names, usual_folds, self.data.table, settings.id_column)
        self.test = _read_test(settings, self.data)
        self.test_images = self.test.images if self.test else []
        machine = hardware.detect(settings.precision, settings.xla)
        asked = settings
        settings = defaults.resolve_folds(settings, self.data, machine, given)
        self.settings, self.config = defaults.resolve(settings, self.data, machine)
        self.records_home = settings.records
        self.splitter = Splitter(
            ids=self.data.ids,
            images=self.data.images,
            strata=self.data.areas > 0,
            tests=self.test_images,
            given=given,
            count=settings.folds,
            seed=settings.seed,
        )

        test_rows = None
        self.findings = list(self.data.findings)
        if self.test:
            digests = [image.digest for image in self.test.images]
            test_rows = (self.test.layout.lines, self.test.layout.ids, digests)
            self.findings += self.test.findings
        self.fingerprints = self.data.fingerprints | {
            "local weights": backbone.fingerprint(),
            "groups": files.digest(given.groups),
            "test images": files.digest(test_rows),
        }
        plan = (
            f"recipe {self.config.network.recipe} with {backbone.name} "
            f"at scale {self.config.inference.scale:g}, on {machine}; "
            f"scored by {self.config.search.metric.name}"
        )
        self.findings.append(Finding("Plan", plan))
        self.findings += defaults.explain(asked, self.settings, self.data)

    @cached_property
    def records(self) -> Sharder:
        self.config.network.backbone.fetch()  # a failed download should show before the long work
        return write_records(self.records_home, self.data, self.config.inference.scale)

    def split(self, run: Run | None) -> Sequence[Finding]:
        data = self.data
        if run is None:
            with decode.naming_all(data.bands, data.folder):
                split = self.splitter.split(thumbnails.read(data.images))
        else:
            split = self.splitter.for_run(run, lambda: self.records.read_thumbnails())
        self.rows = Rows(np.array(data.ids), data.sizes, split.folds, split.groups, data.masks)
        return split.findings

    def start(self, run: Run, budget: Budget) -> FoldFitter:
        records = self.records  # this refuses damaged images, so it comes before TensorFlow
        nets.start()
        from tfcomp.tasks.segment.crops import ImageReader
        from tfcomp.tasks.segment.fitting import SegmentFitter

        reader = ImageReader(self.data, records, self.config.inference.scale)
        test_sizes = sizes_of(self.test_images)
        return SegmentFitter(run, self.config, reader, self.rows.folds, test_sizes, budget)

    def finish(self, run: Run, budget: Budget) -> Result:
        config = self.config
        classes = self.data.classes
        scored = self.rows.in_folds(run.done_folds())
        exclusive = config.inference.exclusive_classes
        tuned = tuning.tune(run, self.rows, scored, config.search, exclusive)
        model = {
            "classes": classes,
            "form": asdict(self.data.form),
            **asdict(config.inference),
            **tuned.describe(),
        }
        metric = config.search.metric
        result = make_result(run, metric, self.rows, scored, tuned.out_of_fold, classes, model)
        _warn_of_misses(result.other_scores, config.search)
        rules = dict(zip(classes, map(asdict, tuned.rules), strict=True))
        return replace(
            result,
            details={**result.details, "rules": rules},
            draw=partial(self._draw_samples, scored, tuned.out_of_fold),
        )

    def _draw_samples(self, scored: np.ndarray, predicted: Sequence[Masks], board: Board) -> None:
        for position in np.flatnonzero(self.data.has_defect[scored])[:_BOARD_SAMPLES].tolist():
            row = int(scored[position])
            image = self.data.images[row].decode()
            true = self.data.masks[row]
            overlay = pictures.overlay(image, predicted[position], true, longest=512)
            board.image(f"samples/{self.data.ids[row]}", np.asarray(overlay))

    def write_test(self, run: Run) -> None:
        if self.test is None:
            return
        model = SegmentModel(run)
        sizes = self.test.sizes
        # No image skips the U-Net, since the gates of an ensemble may outvote this run's.
        precision = self.config.hardware.precision
        predicted = model.predict_maps(self.test.images, precision, gated=False)
        path = run.path / "test_maps.npz"
        maps.write(path, enumerate(counted("Predicting", predicted, len(sizes))))
        self.test.save(run)
        store = maps.MapStore([path])
        by_image = ([store[row]] for row in range(len(sizes)))
        MaskPrediction.from_maps(self.test, model.classes, by_image, model.decide).write_to_run(run)


def _warn_of_misses(scores: Mapping[str, float], wanted: SearchConfig) -> None:
    recall = scores.get("defect_recall", 1)
    flagged = scores.get("clean_images_flagged")
    if wanted.min_recall and recall < wanted.min_recall:
        log.warning("Out of fold, the recall is %.3f, which is below --min_recall.", recall)
    if flagged is None:
        log.warning("Out of fold, %s.", UNMEASURED)
    elif wanted.max_false_alarms is not None and flagged > wanted.max_false_alarms:
        log.warning(
            "Out of fold, %.3f of the clean images have a mask, which is above --max_false_alarms.",
            flagged,
        )


def _with_earlier_defaults(settings: SegmentSettings) -> SegmentSettings:
    """A run of an earlier release goes on as it began, whatever the defaults are now."""
    if not (settings.run and (run := Run(settings.run)).started):
        return settings
    earlier = run.identity["settings"]
    settings = settings.keeping({"joint_gate": False} | earlier, ["joint_gate"])
    if "whiten" in earlier:
        return settings
    added = {"whiten": False, "exclusive_classes": False, "tile_size": 0}
    changed = ["folds", "scale", "gate", "clean_share", "output_stride", "batch_size"]
    return settings.keeping(earlier | added, [*added, *changed, "passes", "gate_passes"])


def _refuse_ignored_flags(settings: SegmentSettings) -> None:
    if settings.run and Run(settings.run).started:
        return  # a run of format version 1 may have been started with them
    if settings.gate == "none":
        settings.refuse(["gate_threshold"], "does not apply with --gate=none")
        for flag in ("rival_classes", "joint_gate"):
            if getattr(settings, flag):  # run.flags records them as false
                raise InputError(f"--{flag} does not apply with --gate=none.")
    if not (settings.labels or settings.groups or settings.sample_submission):
        settings.refuse(
            ["id_column"], "names a column of --labels, --groups or --sample_submission"
        )


def _read_test(settings: SegmentSettings, data: MaskedImages) -> Folder | None:
    if not (settings.test_images or settings.sample_submission):
        return None
    path = settings.required("test_images")
    sample = settings.sample_submission
    with decode.naming_all(data.bands, data.folder, path):
        return read_folder(
            path, data.classes, data.form, data.bands, sample, settings.id_column, for_folds=True
        )
