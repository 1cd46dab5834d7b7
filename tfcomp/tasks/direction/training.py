"""The training job, from a folder of events to a finished run."""

import logging
from typing import Any

import numpy as np

from tfcomp import nets
from tfcomp.core import files
from tfcomp.core.board import Board
from tfcomp.core.budget import Budget
from tfcomp.core.run import Run
from tfcomp.nets import hardware
from tfcomp.tasks.direction import prediction
from tfcomp.tasks.direction.data import TrainingEvents
from tfcomp.tasks.direction.events import read_events
from tfcomp.tasks.direction.meta import read_meta
from tfcomp.tasks.direction.model import Model, record
from tfcomp.tasks.direction.sensors import read_geometry, read_ice
from tfcomp.tasks.direction.settings import DirectionSettings, resolve

log = logging.getLogger(__name__)


def train(settings: DirectionSettings, budget: Budget) -> Run:
    run, folder = Run(settings.required("run")), settings.required("events")
    sensors = read_geometry(folder, read_ice(folder, settings.ice))
    meta = read_meta(folder, "train", with_truth=True)
    test = (
        read_meta(folder, "test", False)
        if settings.sample_submission or (folder / "test_meta.parquet").exists()
        else None
    )
    order = prediction.sample_order(settings.sample_submission, test) if test else None
    machine = hardware.detect(settings.precision, settings.xla)
    settings = resolve(settings, len(meta), machine)
    data = TrainingEvents(settings, meta, sensors)
    fingerprints = data.fingerprints() | {"test events": files.digest(test and test.digest, order)}
    settings, missing = run.resume(settings, fingerprints)
    missing = [fold for fold in missing if fold < data.fold_count]  # a cluster offers every fold
    if not missing and (run.finished or not settings.finish):
        return run
    # A set too large to read through shows the faults of its other files when training reaches them.
    for window in data.held_out_windows:
        data.read(window)
    for window in test.windows()[:8] if test else ():
        assert test
        read_events(test, window, sensors, 1)
    log.info(
        "%d events. A transformer %d wide with %d layers, on %s.", len(meta), settings.width, settings.depth, machine
    )
    nets.start()
    from tfcomp.tasks.direction.fitting import FoldFitter

    fitter = FoldFitter(run, data, machine, budget, len(test or ())) if missing else None
    earlier_seconds = run.fold_seconds()
    with run.claim("direction", settings, fingerprints):
        if fitter:
            run.cross_validate(missing, fitter)
        if not settings.finish:
            return run
        files.write_arrays(run.path / "sensors.npz", vars(sensors))
        metrics = _score(run, settings)
        Board.summary(run, metrics)
        if test:
            prediction.write_test_results(Model(run), test, order, settings.precision)
        run.finish(metrics, earlier_seconds + budget.spent)
    return run


def _score(run: Run, settings: DirectionSettings) -> dict[str, Any]:
    folds = run.done_folds()
    results = [run.fold_result(fold) for fold in folds]
    files.write_json(
        run.path / "model.json",
        {"folds": folds, "encode": settings.encoding, "limits": [int(r["limit"]) for r in results]},
    )
    order = np.argsort(np.concatenate([result["row"] for result in results]))
    names = ("id", "count", "group", "part", "truth", "directions", "clues")
    rows = {name: np.concatenate([result[name] for result in results])[order] for name in names}
    rows["fold"] = np.repeat(folds, [len(result["id"]) for result in results])[order]
    stages = [name for name in results[0]["stages"].tolist() if all(name in result["stages"] for result in results)]
    rows["stages"] = np.array(stages)
    rows["errors"] = np.concatenate([r["errors"][np.isin(r["stages"], stages)] for r in results], axis=1)[:, order]
    return record(run, rows) | {
        "kept": {name: sum(name in result["kept"] for result in results) for name in stages[2:]}
    }
