"""The training job: from a folder of events to fitted folds, their score and a submission."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfcomp import nets
from tfcomp.core import files
from tfcomp.core.errors import InputError
from tfcomp.inputs.findings import Finding, left_out
from tfcomp.nets import hardware
from tfcomp.runs.run import Run
from tfcomp.tasks.direction import scoring, submission
from tfcomp.tasks.direction.config import resolve
from tfcomp.tasks.direction.data import TrainingEvents
from tfcomp.tasks.direction.events import read_events
from tfcomp.tasks.direction.meta import Meta, read_meta
from tfcomp.tasks.direction.model import DirectionModel
from tfcomp.tasks.direction.sensors import GEOMETRY, find_geometry, find_ice, read_sensors
from tfcomp.tasks.direction.settings import DirectionSettings
from tfcomp.workflow.planning import Budget
from tfcomp.workflow.results import Result
from tfcomp.workflow.task import FoldFitter, Job

_CHECKED_TEST_WINDOWS = 8


class DirectionJob(Job):
    def __init__(self, given: DirectionSettings) -> None:
        _check_fold_flags(given)
        folder = given.required("events")
        geometry = find_geometry(folder)
        if geometry is None:
            raise InputError(f"{folder} has no {GEOMETRY}, nor that table in another format.")
        ice = given.ice or find_ice(folder)
        sensors = read_sensors(geometry, ice)
        meta = read_meta(folder, "train")

        self.test: Meta | None = None
        self.test_order: np.ndarray | None = None  # the sample submission's rows in `test`
        if given.sample_submission or (folder / "test_meta.parquet").exists():
            self.test = read_meta(folder, "test")
            self.test_order = submission.sample_order(given.sample_submission, self.test)

        machine = hardware.detect(given.precision, given.xla)
        self.settings, self.config = resolve(given, len(meta), machine)
        started = given.run is not None and Run(given.run).started
        if self.config.held_out:
            _check_held_out_flags(given, started)
        self.data = TrainingEvents(meta, sensors, self.config, given.groups, given.group_column)

        test_digest = self.test.digest if self.test else None
        self.fingerprints = {
            **self.data.fingerprints(),
            "test events": files.digest(test_digest, self.test_order),
        }
        if not (started and Run(given.required("run")).identity["data"] == self.fingerprints):
            self._check_pulses()
        self.findings = [
            *self._describe_files(folder, geometry, ice, [given.groups, given.sample_submission]),
            *self._describe_plan(),
        ]

    def _check_pulses(self) -> None:
        """In a set too large to read through, faults in the other files show in training."""
        for window in self.data.held_out_windows:
            self.data.read(window)
        if self.test:
            for window in self.test.windows()[:_CHECKED_TEST_WINDOWS]:
                read_events(self.test, window, self.data.sensors, limit=1)

    def _describe_files(
        self, folder: Path, geometry: Path, ice: Path | None, others: Sequence[Path | None]
    ) -> list[Finding]:
        sensors = self.data.sensors
        found = [Finding("Files", f"{geometry.name}: {len(sensors.ids):,} sensors")]
        if ice:
            found.append(Finding("Files", f"{ice.name}: the ice at {len(sensors.ice):,} depths"))
        read = {geometry, ice, *others}
        present = list(folder.iterdir())
        for meta in filter(None, (self.data.meta, self.test)):
            summary = f"{len(meta):,} events in {len(meta.counts):,} file(s) of pulses"
            found.append(Finding("Files", f"{meta.path.name}: {summary}"))
            read |= {meta.path, meta.folder, *map(meta.pulses_path, meta.counts)}
            present += meta.folder.iterdir()
        unread = [
            path.relative_to(folder).as_posix() + ("/" if path.is_dir() else "")
            for path in present
            if path not in read
        ]
        return found + left_out(sorted(unread), f"file(s) in {folder.name} are not read")

    def _describe_plan(self) -> list[Finding]:
        config = self.config
        unit = "event id" if self.data.group_of_row is None else "group"
        folds = f"{self.data.fold_count} folds by {unit}"
        if config.held_out:
            folds = f"the last files, with at least {config.held_out:,} events, are held out"
        network = f"a transformer {config.width} wide with {config.depth} layers"
        return [Finding("Folds", folds), Finding("Plan", f"{network}, on {config.hardware}")]

    def folds(self) -> Sequence[int]:
        return range(self.data.fold_count)

    def start(self, run: Run, budget: Budget) -> FoldFitter:
        nets.start()
        from tfcomp.tasks.direction.fitting import DirectionFitter

        fitter = DirectionFitter(run, self.data)
        if np.isfinite(budget.left):
            fitter.costs = fitter.measure_costs(test_events=len(self.test) if self.test else 0)
        return fitter

    def finish(self, run: Run, budget: Budget) -> Result:
        files.write_arrays(run.path / "sensors.npz", vars(self.data.sensors))
        held_out = scoring.join_folds(run)
        folds = [run.fold_result(fold, "limit", "kept") for fold in run.done_folds()]
        model = {"encode": self.config.encoding, "limits": [int(fold["limit"]) for fold in folds]}
        kept = {
            stage: sum(stage in fold["kept"] for fold in folds)
            for stage in held_out.errors
            if stage not in ("line_fit", "transformer")
        }
        return scoring.result(run, held_out, model, details={"kept": kept})

    def write_test(self, run: Run) -> None:
        if self.test:
            precision = self.config.hardware.precision
            chunks = DirectionModel(run).predict_chunks(self.test, precision)
            ids, directions = submission.collect_test(chunks, len(self.test), self.test_order)
            submission.save_test(run, ids, directions)


def _check_fold_flags(given: DirectionSettings) -> None:
    given.refuse(
        ["fold_column", "folds_from"],
        "does not apply to directions: an event's fold follows from its id. Runs with the same "
        "--folds, --seed and --groups have the same folds",
    )
    if given.group_column and not given.groups:
        raise InputError("For directions, --group_column names a column of --groups. Give both.")


def _check_held_out_flags(given: DirectionSettings, started: bool) -> None:
    reason = "does not apply with --held_out, which over a million events imply: there is one fold"
    given.refuse(["groups"], reason)
    if not started:  # a run of format version 1 may have recorded it
        given.refuse(["folds"], reason)
    # A cluster starts a --nofinish job for each of --folds. All but the first have nothing to do.
    if given.finish and set(given.only_folds) - {0}:
        given.refuse(["only_folds"], f"{reason}, with the number 0")
