"""The training job of every task: read, split, fit a model a fold, score, and predict the test."""

import gc
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from tfcomp.core import files
from tfcomp.core.errors import InputError, plain_errors
from tfcomp.core.settings import TrainSettings
from tfcomp.inputs import findings
from tfcomp.inputs.findings import Finding
from tfcomp.runs.run import Run
from tfcomp.workflow import ensembling, results
from tfcomp.workflow.planning import Budget, training_seconds
from tfcomp.workflow.task import AnyTask, FoldFitter, Job, Trial

_SHORTEST_TRIAL = 15  # seconds
log = logging.getLogger(__name__)


def check(task: AnyTask, settings: TrainSettings) -> list[Finding]:
    settings.check_inputs()
    job = task.prepare(settings)
    return [*job.findings, *job.split(None)]


def train(task: AnyTask, settings: TrainSettings) -> Run:
    budget = Budget()
    run = Run(settings.required("run"))
    run.check_free(shared=not settings.finish)
    settings.check_inputs()
    job = task.prepare(settings)
    budget.set_limit(job.settings.time_limit)
    if job.has_trials:
        _train_trials(task, run, job, budget)
    else:
        _train(task, run, job.within(run, budget), budget)
    return run


def _train(task: AnyTask, run: Run, job: Job, budget: Budget, only_plan: bool = False) -> None:
    run.check_same(job.settings, job.fingerprints)
    settings, wanted = _folds_to_have(run, job)
    done = run.done_folds()
    missing = [fold for fold in wanted if fold not in done]
    if not missing and (run.finished or not settings.finish):
        job.split(run)  # it refuses other given folds
        log.info("%s is already finished.", run.path)
        return
    for fold in done if settings.finish else ():
        log.info("Fold %d is already done.", fold)
    earlier_seconds = run.fold_seconds()

    shared = not settings.finish
    is_new = not run.started and not shared
    locked = wanted if shared else job.folds()
    with run.claim(task.name, settings, job.fingerprints, locked, shared):
        with _left_free_if_refused(run, is_new):
            found = [*job.findings, *job.split(run)]
            findings.show([one for one in found if one.topic == "Plan" or not only_plan])
            findings.save(run.path, found)
            fitter = job.start(run, budget) if missing else None
        if fitter:
            _fit_folds(run, fitter, missing, budget)
            del fitter  # its memory is needed for what follows
        if settings.finish:
            files.remove(run.scratch_path)
            result = job.finish(run, budget)
            results.record(run, result, job.write_test, lambda: earlier_seconds + budget.spent)


def _folds_to_have(run: Run, job: Job) -> tuple[TrainSettings, list[int]]:
    """The settings for run.flags, and the folds that the run is to have when this job ends."""
    settings = job.settings
    wanted = set(settings.only_folds or job.folds())
    if settings.finish:
        had = set(run.done_folds())
        if run.finished:
            had |= set(run.metrics["fold_numbers"])  # with any that were deleted
        wanted |= had
        same_command = run.finished and run.flags["only_folds"] == settings.as_flags()["only_folds"]
        if same_command and settings.time_limit:
            wanted = had  # it has the folds that there was time for
        only_folds = tuple(sorted(wanted)) if wanted < set(job.folds()) else ()
        settings = replace(settings, only_folds=only_folds)
    return settings, [fold for fold in job.folds() if fold in wanted]


@contextmanager
def _left_free_if_refused(run: Run, is_new: bool) -> Iterator[None]:
    """Input that proves bad must not claim a new folder: the mended command needs it."""
    try:
        yield
    except InputError:
        if is_new:
            run.clear()
        raise


def _fit_folds(run: Run, fitter: FoldFitter, folds: Sequence[int], budget: Budget) -> None:
    for place, fold in enumerate(folds):
        done = run.done_folds()
        if fold in done:  # by a job that ended while this one started
            continue
        started = time.perf_counter()
        waiting = len(folds) - place
        seconds = training_seconds(
            fitter.costs, budget.left, waiting, len(done), run.fold_seconds()
        )
        arrays = None if seconds is None else fitter.fit(fold, seconds)
        if arrays is None:
            log.warning("There is no time for fold %d and those after it.", fold)
            return
        run.save_fold(fold, arrays, time.perf_counter() - started)


def _train_trials(task: AnyTask, run: Run, job: Job, budget: Budget) -> None:
    """Each trial is a run of its own under `trials/`, so a killed job keeps those that finished."""
    run.check_same(job.settings, job.fingerprints)
    if run.finished:
        job.split(run)  # it refuses other given folds
        log.info("%s is already finished.", run.path)
        return
    is_new = not run.started
    with run.claim(task.name, job.settings, job.fingerprints, job.folds()):
        first = None
        try:
            first, *others = job.trials()
            finished = [_train_trial(task, run, first, job.settings.only_folds, budget, [])]
        except InputError:
            if is_new and not (first and _trial_folder(run, first).started):
                run.clear()  # as in `_left_free_if_refused`
            raise
        # The first trial has made the split, from the input that it had to read anyway.
        findings.save(run.path, [*job.findings, *job.split(run)])
        folds = finished[0].done_folds()
        for trial in others:
            if not (_trial_folder(run, trial).finished or _has_time(trial, budget, finished)):
                continue
            try:
                with plain_errors():  # a lack of memory must not cost the earlier trials
                    folder = _train_trial(task, run, trial, folds, budget, finished)
            except InputError as error:
                log.warning("The trial is left out. %s", error)
                continue
            if folder.done_folds() == folds:  # a member with fewer would shrink the ensemble
                finished.append(folder)
        ensembling.blend(run, job.blender(finished), "auto", budget)


def _trial_folder(run: Run, trial: Trial) -> Run:
    return Run(run.path / "trials" / trial.name)


def _has_time(trial: Trial, budget: Budget, finished: Sequence[Run]) -> bool:
    usual = sum(one.metrics["seconds"] for one in finished) / len(finished)
    seconds = budget.left - ensembling.expected_seconds(finished)
    return seconds >= max(_SHORTEST_TRIAL, trial.cost * usual)


def _train_trial(
    task: AnyTask,
    run: Run,
    trial: Trial,
    folds: Sequence[int],
    budget: Budget,
    finished: Sequence[Run],
) -> Run:
    folder = _trial_folder(run, trial)
    log.info("\nTrial %s, with %.0f s left.", trial.name, budget.left)
    own_budget = Budget(trial.share * (budget.left - ensembling.expected_seconds(finished)))
    _train(task, folder, trial.job(folder, folds, own_budget), own_budget, only_plan=bool(finished))
    log.info("Out-of-fold %s %.4f", folder.metrics["metric"], folder.metrics["oof"])
    gc.collect()
    return folder
