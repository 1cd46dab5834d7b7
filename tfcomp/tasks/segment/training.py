"""The training job, from a folder of images with masks to a finished run."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tfcomp import nets
from tfcomp.core import files
from tfcomp.images import decode, thumbnails
from tfcomp.images.records import room_in_run
from tfcomp.images.splitting import Splitter
from tfcomp.inputs import findings
from tfcomp.inputs.findings import Finding
from tfcomp.nets import catalogue, hardware
from tfcomp.runs.board import Board
from tfcomp.runs.run import Run
from tfcomp.scoring import splits
from tfcomp.tasks.segment import defaults, pictures, prediction, scoring, search
from tfcomp.tasks.segment.data import MaskedImages, make_sharder, read_training_images, sizes_of
from tfcomp.tasks.segment.maps import MapStore
from tfcomp.tasks.segment.model import Model, Rows, decide, describe
from tfcomp.tasks.segment.settings import LOOKS, SegmentSettings, ShardSettings
from tfcomp.workflow.planning import Budget

log = logging.getLogger(__name__)


def shard(settings: ShardSettings) -> Path:
    with decode.naming_all(settings.tiff_bands, settings.images):
        data = read_training_images(settings)
    records = make_sharder(defaults.resolve_records(settings, data, hardware.detect()), data)
    records.complete()
    records.read_thumbnails()
    log.info("%d images with their masks are in %s", len(data.ids), records.folder)
    return records.folder


@dataclass(frozen=True)
class _Inputs:
    """A job's input, read and checked."""

    data: MaskedImages
    test: prediction.Folder | None
    splitter: Splitter
    machine: hardware.Hardware
    fingerprints: dict[str, str]
    findings: list[Finding]


def _prepare(settings: SegmentSettings) -> tuple[SegmentSettings, _Inputs]:
    """The settings with nothing left open, and the input."""
    choice = catalogue.choose(settings.backbone, settings.weights)
    with decode.naming_all(settings.tiff_bands, settings.images, settings.test_images):
        data = read_training_images(settings)
    given = splits.read_given(data.names, settings, settings.labels, settings.id_column)
    bands = data.images[0].bands
    test = None
    if settings.test_images or settings.sample_submission:
        folder = settings.required("test_images")
        sample = settings.sample_submission
        with decode.naming_all(bands, settings.images, folder):
            test = prediction.plan_folder(
                folder, data.classes, data.form, sample, bands, settings.id_column
            )
    tests = test.images if test else []
    machine = hardware.detect(settings.precision, settings.xla)
    settings = defaults.resolve(given.with_fold_count(settings), data, machine)
    layout = test and (test.layout.lines, test.layout.ids, [image.digest for image in tests])
    fingerprints = data.fingerprints | {
        "local weights": files.digest_files(choice.local),
        "groups": files.digest(given.groups),
        "test images": files.digest(layout),
    }
    splitter = Splitter(
        data.ids,
        data.images,
        data.areas > 0,
        tests,
        given,
        settings.folds,
        settings.seed,
    )
    model = f"recipe {settings.recipe} with {settings.backbone} at scale {settings.scale:g}"
    plan = Finding("Plan", f"{model}, on {machine}; scored by dice")
    found = [*data.findings, *(test.findings if test else ()), plan]
    return settings, _Inputs(data, test, splitter, machine, fingerprints, found)


def check(settings: SegmentSettings) -> list[Finding]:
    settings, inputs = _prepare(settings)
    images = inputs.data.images
    with decode.naming_all(images[0].bands, settings.images):
        split = inputs.splitter.split(thumbnails.read(images))
    return [*inputs.findings, *split.findings]


def train(settings: SegmentSettings, budget: Budget) -> Run:
    run = Run(settings.required("run"))
    settings, inputs = _prepare(settings)
    data = inputs.data
    test = inputs.test
    settings, missing = run.resume(settings, inputs.fingerprints)
    splits.load(run, inputs.splitter.given)  # refuses other given folds
    if run.finished and not missing:
        return run
    if missing:
        catalogue.fetch(catalogue.choose(settings.backbone, settings.weights))

    with room_in_run(settings.records, "segment", settings, inputs.fingerprints):
        records = make_sharder(settings, data)
        records.complete()
        split = inputs.splitter.for_run(run, records.read_thumbnails)
        findings.show([*inputs.findings, *split.findings])
        nets.start()
        from tfcomp.tasks.segment.crops import Crops
        from tfcomp.tasks.segment.fitting import FoldFitter

        # Its faults must not claim the folder.
        crops = Crops(settings, data, records)
        fitter = FoldFitter(run, settings, crops, split.folds, inputs.machine) if missing else None
    earlier_seconds = run.fold_seconds()
    with run.claim("segment", settings, inputs.fingerprints):
        split = splits.store(run, data.ids, split, inputs.findings)
        rows = Rows(np.array(data.ids), data.sizes, split.folds, split.groups, data.masks)
        if fitter:
            fitter.folds = split.folds  # a job beside this one may have stored its split first
            fitter.plan(budget, missing, sizes_of(test.images if test else []))
            run.cross_validate(missing, fitter)
        if not settings.finish:
            return run
        metrics = _score(run, settings, data, rows)
        if test:
            prediction.write_test_results(Model(run), test, settings.precision)
        run.finish(metrics, earlier_seconds + budget.spent)
    return run


def _score(run: Run, settings: SegmentSettings, data: MaskedImages, rows: Rows) -> dict[str, Any]:
    """Tune the rules on the out-of-fold maps, and record the honest result."""
    folds, classes = run.done_folds(), data.classes
    store = MapStore(run.fold_path(fold) / "maps.npz" for fold in folds)
    scored, parts = scoring.scored_parts(rows, folds, len(classes))
    gate = 0 if settings.gate == "none" else settings.gate_threshold
    finder, numbers = (
        scoring.make_search(store, rows, scored, gate, settings.total_area),
        np.unique(parts).tolist(),
    )
    everything = np.ones(len(scored), bool)
    final, *others = finder.rules([everything, *(parts != part for part in numbers)])
    without = dict(zip(numbers, others, strict=True))
    describe(
        *(run, classes, data.form, folds),
        **{name: getattr(settings, name) for name in ("scale", *LOOKS)},
        rules=[rule._asdict() for rule in final],
        fold_rules={part: [rule._asdict() for rule in rules] for part, rules in without.items()},
    )
    found = [
        decide([store[row]], [without[part]], rows.sizes[row])
        for row, part in zip(scored.tolist(), parts, strict=True)
    ]
    metrics = scoring.record(run, rows, scored, found, classes)
    metrics["rules"] = {name: rule._asdict() for name, rule in zip(classes, final, strict=True)}
    surfaces = [finder.surface(kind, rule) for kind, rule in enumerate(final)]
    grids = {"thresholds": search.THRESHOLDS[::2], "areas": search.AREAS[::2]}
    files.write_arrays(run.path / "surface.npz", {"dice": np.array(surfaces), **grids})

    board = Board.summary(run, metrics)
    for place in np.flatnonzero(data.areas[scored].any(1))[:8]:
        image = data.images[scored[place]].decode()
        drawn = pictures.overlay(image, found[place], rows.masks[scored[place]], longest=512)
        board.image(f"samples/{data.ids[scored[place]]}", np.asarray(drawn))
    return metrics
