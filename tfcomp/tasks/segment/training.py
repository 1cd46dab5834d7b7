"""The training job, from a folder of images with masks to a finished run."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from tfcomp import nets
from tfcomp.core import files
from tfcomp.core.board import Board
from tfcomp.core.budget import Budget
from tfcomp.core.folds import link, make_folds, read_groups
from tfcomp.core.run import Run
from tfcomp.images import decode
from tfcomp.nets import catalogue, hardware
from tfcomp.tasks.segment import defaults, pictures, prediction, scoring, search
from tfcomp.tasks.segment.data import MaskedImages, make_sharder, read_training_images, sizes_of
from tfcomp.tasks.segment.maps import MapStore
from tfcomp.tasks.segment.model import Model, Rows, decide, describe
from tfcomp.tasks.segment.settings import LOOKS, SegmentSettings, ShardSettings

log = logging.getLogger(__name__)


def shard(settings: ShardSettings) -> Path:
    with decode.naming_all(settings.tiff_bands, settings.images):
        data = read_training_images(settings)
    records = make_sharder(defaults.resolve_records(settings, data, hardware.detect()), data)
    records.complete()
    log.info("%d images with their masks are in %s", len(data.ids), records.folder)
    return records.folder


def train(settings: SegmentSettings, budget: Budget) -> Run:
    run = Run(settings.required("run"))
    choice = catalogue.choose(settings.backbone, settings.weights)
    with decode.naming_all(settings.tiff_bands, settings.images, settings.test_images):
        data, test = read_training_images(settings), None
        groups = read_groups(settings.groups, data.names) if settings.groups else []
        if settings.test_images or settings.sample_submission:
            folder, sample = settings.required("test_images"), settings.sample_submission
            test = prediction.plan_folder(folder, data.classes, data.form, sample, settings.tiff_bands)
    machine = hardware.detect(settings.precision, settings.xla)
    settings = defaults.resolve(settings, data, machine)
    fingerprints = data.fingerprints | {
        "local weights": files.digest_files(choice.local),
        "groups": files.digest(link(len(data.ids), groups)),
        "test images": files.digest(test and (test.layout.lines, test.layout.ids, [i.digest for i in test.images])),
    }
    settings, missing = run.resume(settings, fingerprints)
    if run.finished and not missing:
        return run
    if missing:
        catalogue.fetch(choice)

    records = make_sharder(settings, data)
    linked = link(len(data.ids), groups, records.complete())
    folds = make_folds(data.ids, data.areas > 0, settings.folds, settings.seed, linked)
    rows = Rows(np.array(data.ids), data.sizes, folds, linked, data.masks)
    log.info(
        "%d images, %d with defects of %d classes. Recipe %s with %s at scale %g, on %s.",
        *(len(data.ids), data.areas.any(1).sum(), len(data.classes)),
        *(settings.recipe, settings.backbone, settings.scale, machine),
    )
    nets.start()
    from tfcomp.tasks.segment.crops import Crops
    from tfcomp.tasks.segment.fitting import FoldFitter

    # Its faults must not claim the folder.
    fitter = FoldFitter(run, settings, Crops(settings, data, records), folds, machine) if missing else None
    earlier_seconds = run.fold_seconds()
    with run.claim("segment", settings, fingerprints):
        if fitter:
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
    finder, numbers = scoring.make_search(store, rows, scored, gate, settings.total_area), np.unique(parts).tolist()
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
        decide([store[row]], [without[part]], rows.sizes[row]) for row, part in zip(scored.tolist(), parts, strict=True)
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
