"""The training job, from a folder of images to a finished run."""

import logging
from itertools import chain
from pathlib import Path

import numpy as np

from tfcomp import nets
from tfcomp.core import files
from tfcomp.core.budget import Budget, FoldClock
from tfcomp.core.folds import link, make_folds, read_groups
from tfcomp.core.metrics import Metric
from tfcomp.core.run import Run
from tfcomp.images import decode
from tfcomp.images.records import Records, shard_images
from tfcomp.nets import catalogue, hardware
from tfcomp.tasks.classify import defaults, pacing, prediction
from tfcomp.tasks.classify.data import LabelledImages, read_training_images
from tfcomp.tasks.classify.model import Model, Rows, compact, describe
from tfcomp.tasks.classify.settings import ClassifySettings, ShardSettings
from tfcomp.tasks.classify.submission import Layout

log = logging.getLogger(__name__)


def shard(settings: ShardSettings) -> Path:
    data = read_training_images(settings)
    with decode.naming_all(data.bands, settings.images):
        records, _ = _shard(defaults.resolve_records(settings, data, hardware.detect()), data)
    log.info("%d images in %d orientations are in %s", records.rows, records.views, records.folder)
    return records.folder


def _shard(settings: ShardSettings, data: LabelledImages) -> tuple[Records, list[str]]:
    assert settings.orientations
    annotations = [
        {"id": name.encode(), "labels": np.flatnonzero(row).tolist()}
        for name, row in zip(data.ids, data.truth, strict=True)
    ]
    return shard_images(
        settings.records, data.images, annotations, settings.size, settings.orientations, settings.store_views
    )


def train(settings: ClassifySettings, budget: Budget, aim: pacing.Aim | None = None) -> Run:
    run = Run(settings.required("run"))
    choice = catalogue.choose(settings.backbone, settings.weights)
    data = read_training_images(settings)
    groups = read_groups(settings.groups, data.names) if settings.groups else []
    machine = hardware.detect(settings.precision, settings.xla)
    metric = Metric.named(settings.metric.lower(), data.schema.multilabel).name
    with decode.naming_all(data.bands, settings.images, settings.test_images):
        layout, tests = _plan_test(settings, data, metric)
        given, settings = settings, defaults.resolve(settings, data, machine)
        fingerprints = data.fingerprints()
    fingerprints |= {
        "local weights": files.digest_files(choice.local),
        "groups": files.digest(link(len(data.ids), groups)),
        "test images": files.digest(layout and (layout.header, layout.ids), [image.digest for image in tests]),
    }
    if pacing.wants_trials(given):
        from tfcomp.tasks.classify.trials import train_trials

        return train_trials(given, settings, fingerprints, budget, train)
    settings, pace = pacing.fit_to_limit(run, given, settings, data, len(tests), machine, budget, aim or pacing.Aim())
    settings, missing = run.resume(settings, fingerprints)
    if run.finished and not missing:
        return run
    if missing:
        catalogue.fetch(choice)

    records, pixel_digests = _shard(settings, data)
    linked = link(len(data.ids), groups, pixel_digests)
    rows = Rows(
        np.array(data.ids), data.truth, make_folds(data.ids, data.truth, settings.folds, settings.seed, linked), linked
    )
    log.info(
        "%d images, %d %s. Recipe %s with %s at %s pixels in %d orientations, on %s.",
        *(len(data.ids), len(data.schema.classes), "tags" if data.schema.multilabel else "classes"),
        *(settings.recipe, settings.backbone, settings.image_size, records.views, machine),
    )
    nets.start()
    from tfcomp.tasks.classify.fitting import FoldFitter

    fitter = FoldFitter(settings, data, machine) if missing else None  # its faults must not claim the folder
    earlier_seconds = run.fold_seconds()
    with run.claim("classify", settings, fingerprints):
        if fitter:
            with fitter.working_on(run, records, rows.folds, len(tests), FoldClock(budget, missing, **pace)):
                run.cross_validate(missing, fitter)
        if not settings.finish:
            return run
        files.remove(run.scratch_path)
        describe(run, data.schema, settings.metric, run.done_folds(), size=settings.size, views=records.views)
        metrics = _score(run, settings, data, rows)
        _show_in_tensorboard(run, settings, data, rows, metrics)
        if layout:
            _predict_test(Model(run), layout, tests, settings.precision)
        run.finish(metrics, earlier_seconds + budget.spent)
    return run


def _plan_test(
    settings: ClassifySettings, data: LabelledImages, metric: str
) -> tuple[Layout | None, list[decode.ImageFile]]:
    if not (settings.test_images or settings.sample_submission):
        return None, []
    folder = settings.required("test_images")
    return prediction.plan_folder(folder, data.schema, metric, settings.sample_submission, data.bands)


def _score(run: Run, settings: ClassifySettings, data: LabelledImages, everything: Rows) -> dict:
    """Tune the combiner and the decision on the out-of-fold predictions, and record the honest result."""
    from tfcomp.blend import Average, LogisticStack
    from tfcomp.tasks.classify.scoring import Judge

    folds = run.done_folds()
    rows = everything[np.isin(everything.folds, folds)]
    parts = (run.fold_result(fold, "branches")["branches"] for fold in folds)
    first = next(parts)
    views = np.empty((*first.shape[:2], *rows.truth.shape), np.float32)
    for fold, part in zip(folds, chain([first], parts), strict=True):
        views[:, :, rows.folds == fold] = part
    branches = views.mean(0)
    judge, combiner = Judge(rows, data.schema, settings), LogisticStack() if settings.calibrate else Average()
    result = judge.cross_fit(combiner, branches, views)
    fitted, decision = judge.fit(combiner, branches, views)
    fitted.save(run.path / "combiner.npz")
    files.write_arrays(run.path / "oof_views.npz", {"views": result.views})
    return judge.record(run, result, everything, decision)


def _show_in_tensorboard(run: Run, settings: ClassifySettings, data: LabelledImages, rows: Rows, metrics: dict) -> None:
    from tfcomp.core.board import Board

    folds = metrics["fold_numbers"]
    classes = np.array(data.schema.classes)
    board = Board.summary(run, metrics)
    for row in np.unique(np.linspace(0, len(data.ids) - 1, 8).astype(int)):
        pixels = decode.resize(data.images[row].decode(), *settings.size)
        board.image(f"samples/{data.ids[row]}: {', '.join(classes[data.truth[row]])}", pixels)
    # One fold only: the code vectors of different fold models lie in different spaces.
    codes = run.fold_result(folds[0], "sample_codes")["sample_codes"]
    shown = rows[np.flatnonzero(rows.folds == folds[0])[: len(codes)]]
    notes = {"id": shown.ids.tolist(), "label": [", ".join(classes[row]) for row in shown.truth]}
    board.projector(codes, notes)


def _predict_test(model: Model, layout: Layout, images: list[decode.ImageFile], precision: str) -> None:
    keep_codes = model.has_codes
    probabilities, views, codes = [], [], []
    for part in prediction.run_networks(model, images, precision):
        probabilities.append(model.probabilities(part.__getitem__))
        views.append(np.stack([model.combiners[0].apply(view) for view in part[model].branches]))
        if keep_codes:
            codes.append(compact(part[model].codes))
    files.write_arrays(model.run.path / "test_views.npz", {"views": np.concatenate(views, axis=1)})
    if keep_codes:
        files.write_arrays(model.run.path / "test_codes.npz", {"codes": np.concatenate(codes, axis=1)})
    prediction.write_test_results(model, layout, np.concatenate(probabilities))
