"""The training job, from a folder of events to a finished run."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tfcomp import nets
from tfcomp.core import files
from tfcomp.inputs import findings
from tfcomp.inputs.findings import Finding
from tfcomp.nets import hardware
from tfcomp.runs.board import Board
from tfcomp.runs.run import Run
from tfcomp.tasks.direction import prediction
from tfcomp.tasks.direction.data import TrainingEvents, check_fold_flags
from tfcomp.tasks.direction.events import read_events
from tfcomp.tasks.direction.meta import Meta, read_meta
from tfcomp.tasks.direction.model import Model, record
from tfcomp.tasks.direction.sensors import GEOMETRY, read_geometry, read_ice
from tfcomp.tasks.direction.settings import DirectionSettings, resolve
from tfcomp.workflow.planning import Budget


@dataclass(frozen=True)
class _Inputs:
    """A job's input, with its tables read and checked."""

    data: TrainingEvents
    test: Meta | None
    order: np.ndarray | None  # of the test events in the sample submission
    machine: hardware.Hardware

    def read_pulses(self) -> None:
        """A set too large to read through shows the faults of its other files in training."""
        for window in self.data.held_out_windows:
            self.data.read(window)
        if self.test:
            for window in self.test.windows()[:8]:
                read_events(self.test, window, self.data.sensors, 1)


def _prepare(settings: DirectionSettings) -> _Inputs:
    check_fold_flags(settings)
    folder = settings.required("events")
    sensors = read_geometry(folder, read_ice(folder, settings.ice))
    meta = read_meta(folder, "train", with_truth=True)
    has_test = settings.sample_submission or (folder / "test_meta.parquet").exists()
    test = read_meta(folder, "test", with_truth=False) if has_test else None
    order = prediction.sample_order(settings.sample_submission, test) if test else None
    machine = hardware.detect(settings.precision, settings.xla)
    data = TrainingEvents(resolve(settings, len(meta), machine), meta, sensors)
    return _Inputs(data, test, order, machine)


def _describe(inputs: _Inputs) -> list[Finding]:
    settings = inputs.data.settings
    sensors = inputs.data.sensors
    folder = settings.required("events")
    read = {folder / GEOMETRY, settings.ice, settings.groups, settings.sample_submission}
    found = [Finding("Files", f"{GEOMETRY}: {len(sensors.ids):,} sensors")]
    if len(sensors.ice):
        ice = settings.ice or min(folder.glob("ice_transparency.*"))
        read.add(ice)
        found.append(Finding("Files", f"{ice.name}: the ice at {len(sensors.ice):,} depths"))
    for meta in filter(None, (inputs.data.meta, inputs.test)):
        table = folder / f"{meta.folder.name}_meta.parquet"
        read |= {table, meta.folder, *map(meta.path, meta.counts)}
        summary = f"{table.name}: {len(meta):,} events in {len(meta.counts):,} file(s) of pulses"
        found.append(Finding("Files", summary))
    subfolders = [path for path in (folder / "train", folder / "test") if path in read]
    unread = [path for one in (folder, *subfolders) for path in one.iterdir() if path not in read]
    names = sorted(path.relative_to(folder).as_posix() + "/" * path.is_dir() for path in unread)
    found += findings.left_out(names, f"file(s) in {folder.name} are not read")

    folds = f"{settings.folds} folds by {'group' if settings.groups else 'event id'}"
    if settings.held_out:
        folds = f"the last files, with at least {settings.held_out:,} events, are held out"
    plan = f"a transformer {settings.width} wide with {settings.depth} layers, on {inputs.machine}"
    return [*found, Finding("Folds", folds), Finding("Plan", plan)]


def check(settings: DirectionSettings) -> list[Finding]:
    inputs = _prepare(settings)
    inputs.read_pulses()
    return _describe(inputs)


def train(settings: DirectionSettings, budget: Budget) -> Run:
    run = Run(settings.required("run"))
    inputs = _prepare(settings)
    data = inputs.data
    test = inputs.test
    fingerprints = data.fingerprints()
    fingerprints["test events"] = files.digest(test and test.digest, inputs.order)
    settings, missing = run.resume(data.settings, fingerprints)
    missing = [fold for fold in missing if fold < data.fold_count]  # a cluster offers every fold
    if not missing and (run.finished or not settings.finish):
        return run
    inputs.read_pulses()
    found = _describe(inputs)
    findings.show(found)
    nets.start()
    from tfcomp.tasks.direction.fitting import FoldFitter

    fitter = FoldFitter(run, data, inputs.machine, budget, len(test or ())) if missing else None
    earlier_seconds = run.fold_seconds()
    with run.claim("direction", settings, fingerprints):
        findings.save(run.path, found)
        if fitter:
            run.cross_validate(missing, fitter)
        if not settings.finish:
            return run
        files.write_arrays(run.path / "sensors.npz", vars(data.sensors))
        metrics = _score(run, settings)
        Board.summary(run, metrics)
        if test:
            prediction.write_test_results(Model(run), test, inputs.order, settings.precision)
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
    stages = [
        name
        for name in results[0]["stages"].tolist()
        if all(name in result["stages"] for result in results)
    ]
    rows["stages"] = np.array(stages)
    rows["errors"] = np.concatenate(
        [r["errors"][np.isin(r["stages"], stages)] for r in results], axis=1
    )[:, order]
    return record(run, rows) | {
        "kept": {name: sum(name in result["kept"] for result in results) for name in stages[2:]}
    }
