"""The training job, from a folder of images to a finished run."""

import logging
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from tfcomp import nets
from tfcomp.core import files
from tfcomp.images import decode, thumbnails
from tfcomp.images.records import Records, Sharder, room_in_run, shard_images
from tfcomp.images.splitting import Splitter, describe_tests
from tfcomp.inputs import findings
from tfcomp.inputs.findings import Finding
from tfcomp.nets import catalogue, hardware
from tfcomp.runs.run import Run
from tfcomp.scoring import splits
from tfcomp.scoring.classification import Metric
from tfcomp.tasks.classify import defaults, pacing, prediction
from tfcomp.tasks.classify.data import LabelledImages, read_training_images
from tfcomp.tasks.classify.model import Model, Rows, compact, describe
from tfcomp.tasks.classify.settings import ClassifySettings, ShardSettings
from tfcomp.tasks.classify.submission import Layout
from tfcomp.workflow.planning import Budget, FoldClock

log = logging.getLogger(__name__)


def shard(settings: ShardSettings) -> Path:
    data = read_training_images(settings)
    with decode.naming_all(data.bands, settings.images):
        records, sharder = _shard(defaults.resolve_records(settings, data, hardware.detect()), data)
        sharder.read_thumbnails()
    log.info("%d images in %d orientations are in %s", records.rows, records.views, records.folder)
    return records.folder


def _shard(settings: ShardSettings, data: LabelledImages) -> tuple[Records, Sharder]:
    assert settings.orientations
    annotations = [
        {"id": name.encode(), "labels": np.flatnonzero(row).tolist()}
        for name, row in zip(data.ids, data.truth, strict=True)
    ]
    return shard_images(
        settings.records,
        data.images,
        annotations,
        settings.size,
        settings.orientations,
        settings.store_views,
    )


@dataclass(frozen=True)
class _Inputs:
    """A job's input, read and checked. The trials of a time limit share it."""

    data: LabelledImages
    layout: Layout | None
    tests: list[decode.ImageFile]
    splitter: Splitter
    fingerprints: dict[str, str]
    findings: list[Finding]


def _prepare(settings: ClassifySettings) -> tuple[ClassifySettings, _Inputs]:
    """The settings with the number of folds that the input has, and the input."""
    choice = catalogue.choose(settings.backbone, settings.weights)
    data = read_training_images(settings)
    given = splits.read_given(data.names, settings, settings.labels, settings.id_column)
    settings = given.with_fold_count(settings)
    metric = Metric.named(settings.metric.lower(), data.schema.multilabel).name
    with decode.naming_all(data.bands, settings.images, settings.test_images):
        layout, tests = _plan_test(settings, data, metric)
        fingerprints = data.fingerprints()
    fingerprints |= {
        "local weights": files.digest_files(choice.local),
        "groups": files.digest(given.groups),
        "test images": files.digest(
            layout and (layout.header, layout.ids), [image.digest for image in tests]
        ),
    }
    splitter = Splitter(
        data.ids,
        data.images,
        data.truth,
        tests,
        given,
        settings.folds,
        settings.seed,
    )
    found = [*data.findings, *describe_tests(settings.test_images, tests)]
    return settings, _Inputs(data, layout, tests, splitter, fingerprints, found)


def _plan(settings: ClassifySettings, machine: hardware.Hardware) -> Finding:
    return Finding(
        "Plan",
        f"recipe {settings.recipe} with {settings.backbone} at {settings.image_size} pixels in "
        f"{settings.orientations} orientations, on {machine}; scored by {settings.metric}",
    )


def check(settings: ClassifySettings) -> list[Finding]:
    given, inputs = _prepare(settings)
    machine = hardware.detect(given.precision, given.xla)
    settings = defaults.resolve(given, inputs.data, machine)
    with decode.naming_all(inputs.data.bands, settings.images):
        split = inputs.splitter.split(thumbnails.read(inputs.data.images))
    plan = pacing.trials_plan(settings) if pacing.wants_trials(given) else _plan(settings, machine)
    return [*inputs.findings, *split.findings, plan]


def train(settings: ClassifySettings, budget: Budget) -> Run:
    given, inputs = _prepare(settings)
    if not pacing.wants_trials(given):
        return _train_recipe(given, inputs, budget, pacing.Aim())
    from tfcomp.tasks.classify.trials import train_trials

    usual = defaults.resolve(given, inputs.data, hardware.detect(given.precision, given.xla))
    run = Run(given.required("run"))
    run.check_free_for(given, inputs.fingerprints)
    split = splits.load(run, inputs.splitter.given)

    def train_trial(trial: ClassifySettings, part: Budget, aim: pacing.Aim) -> Run:
        """The first trial makes the split, from its records, and the others take it."""
        nonlocal split
        done = _train_recipe(trial, inputs, part, aim, split)
        split = splits.load(done, inputs.splitter.given)
        assert split
        splits.store(run, inputs.data.ids, split, [*inputs.findings, pacing.trials_plan(usual)])
        return done

    return train_trials(given, usual, inputs.fingerprints, budget, train_trial)


def _train_recipe(
    given: ClassifySettings,
    inputs: _Inputs,
    budget: Budget,
    aim: pacing.Aim,
    shared_split: splits.Split | None = None,
) -> Run:
    run = Run(given.required("run"))
    data = inputs.data
    machine = hardware.detect(given.precision, given.xla)
    settings = defaults.resolve(given, data, machine)
    settings, pace = pacing.fit_to_limit(
        run,
        given,
        settings,
        data,
        len(inputs.tests),
        machine,
        budget,
        aim,
    )
    settings, missing = run.resume(settings, inputs.fingerprints)
    splits.load(run, inputs.splitter.given)  # refuses other given folds
    if run.finished and not missing:
        return run
    if missing:
        catalogue.fetch(catalogue.choose(settings.backbone, settings.weights))

    with room_in_run(settings.records, "classify", settings, inputs.fingerprints):
        records, sharder = _shard(settings, data)
        split = shared_split or inputs.splitter.for_run(run, sharder.read_thumbnails)
        plan = _plan(settings, machine)
        findings.show([plan] if aim.optional else [*inputs.findings, *split.findings, plan])
        nets.start()
        from tfcomp.tasks.classify.fitting import FoldFitter

        # Its faults must not claim the folder.
        fitter = FoldFitter(settings, data, machine) if missing else None
    earlier_seconds = run.fold_seconds()
    with run.claim("classify", settings, inputs.fingerprints):
        split = splits.store(run, data.ids, split, [*inputs.findings, plan])
        rows = Rows(np.array(data.ids), data.truth, split.folds, split.groups)
        if fitter:
            clock = FoldClock(budget, missing, **pace)
            with fitter.working_on(run, records, rows.folds, len(inputs.tests), clock):
                run.cross_validate(missing, fitter)
        if not settings.finish:
            return run
        files.remove(run.scratch_path)
        describe(
            run,
            data.schema,
            settings.metric,
            run.done_folds(),
            size=settings.size,
            views=records.views,
        )
        metrics = _score(run, settings, data, rows)
        _show_in_tensorboard(run, settings, data, rows, metrics)
        if inputs.layout:
            _predict_test(Model(run), inputs.layout, inputs.tests, settings.precision)
        run.finish(metrics, earlier_seconds + budget.spent)
    return run


def _plan_test(
    settings: ClassifySettings, data: LabelledImages, metric: str
) -> tuple[Layout | None, list[decode.ImageFile]]:
    if not (settings.test_images or settings.sample_submission):
        return None, []
    folder = settings.required("test_images")
    return prediction.plan_folder(
        folder, data.schema, metric, settings.sample_submission, data.bands, settings.id_column
    )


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
    judge, combiner = (
        Judge(rows, data.schema, settings),
        LogisticStack() if settings.calibrate else Average(),
    )
    result = judge.cross_fit(combiner, branches, views)
    fitted, decision = judge.fit(combiner, branches, views)
    fitted.save(run.path / "combiner.npz")
    files.write_arrays(run.path / "oof_views.npz", {"views": result.views})
    return judge.record(run, result, everything, decision)


def _show_in_tensorboard(
    run: Run, settings: ClassifySettings, data: LabelledImages, rows: Rows, metrics: dict
) -> None:
    from tfcomp.runs.board import Board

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


def _predict_test(
    model: Model, layout: Layout, images: list[decode.ImageFile], precision: str
) -> None:
    keep_codes = model.has_codes
    probabilities, views, codes = [], [], []
    for part in prediction.run_networks(model, images, precision):
        probabilities.append(model.probabilities(part.__getitem__))
        views.append(np.stack([model.combiners[0].apply(view) for view in part[model].branches]))
        if keep_codes:
            codes.append(compact(part[model].codes))
    files.write_arrays(model.run.path / "test_views.npz", {"views": np.concatenate(views, axis=1)})
    if keep_codes:
        files.write_arrays(
            model.run.path / "test_codes.npz", {"codes": np.concatenate(codes, axis=1)}
        )
    prediction.write_test_results(model, layout, np.concatenate(probabilities))
