"""A direction run as a model: its folds vote, or an ensemble's method combines its members."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Self

import numpy as np

from tfcomp import nets
from tfcomp.core import files
from tfcomp.core.progress import progress
from tfcomp.core.settings import ExportSettings
from tfcomp.nets import hardware
from tfcomp.runs.run import Run
from tfcomp.tasks.direction import stages, submission
from tfcomp.tasks.direction.combining import Directions, combine
from tfcomp.tasks.direction.events import read_events
from tfcomp.tasks.direction.meta import Meta, read_meta
from tfcomp.tasks.direction.sensors import Sensors, find_geometry, read_sensors
from tfcomp.tasks.direction.settings import DirectionPredictSettings
from tfcomp.tasks.direction.submission import Chunk, DirectionPrediction
from tfcomp.tasks.direction.trees import Trees
from tfcomp.workflow.model import Model

if TYPE_CHECKING:
    from tfcomp.tasks.direction.predictor import FoldNetworks

_EVENTS_AT_ONCE = 2**15


class DirectionModel(Model[DirectionPredictSettings]):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._networks: dict[str, list[FoldNetworks]] = {}  # by precision

    @cached_property
    def sensors(self) -> Sensors:
        return Sensors(**files.read_arrays(self.run.path / "sensors.npz"))

    @cached_property
    def post_processors(self) -> list[stages.PostProcessor]:
        paths = [self.run.fold_path(fold) / "chain.npz" for fold in self.folds]
        return list(map(stages.PostProcessor.load, paths))

    @cached_property
    def arbiter(self) -> Trees | None:
        """An ensemble's arbiter, if that is its method."""
        if self.description["method"] != "arbiter":
            return None
        return Trees.from_arrays(files.read_arrays(self.run.path / "arbiter.npz"), "arbiter")

    @property
    def pulse_limits(self) -> list[int]:
        """For each fold, how many of an event's pulses its transformer takes."""
        return self.description["limits"]

    def load_networks(self, precision: str) -> list[FoldNetworks]:
        nets.start()
        from tfcomp.tasks.direction.predictor import FoldNetworks

        return [
            FoldNetworks(self.run.fold_path(fold), self.description["encode"], limit, precision)
            for fold, limit in zip(self.folds, self.pulse_limits, strict=True)
        ]

    def _loaded_networks(self, precision: str) -> list[FoldNetworks]:
        """Loaded once, onto every device."""
        if precision not in self._networks:
            nets.start()
            with hardware.strategy().scope():
                self._networks[precision] = self.load_networks(precision)
        return self._networks[precision]

    def directions(
        self, estimates_of: Callable[[Self], Sequence[stages.Estimates]], xp: ModuleType = np
    ) -> Directions:
        """The final directions, given the estimates of each trained model's folds."""
        if self.is_ensemble:
            members = [member.directions(estimates_of, xp) for member in self.members]
            return combine(self.description["method"], members, self.arbiter, xp)
        folds = [
            Directions(post_processor.apply(estimates, xp), estimates.meta_features)
            for post_processor, estimates in zip(
                self.post_processors, estimates_of(self), strict=True
            )
        ]
        return combine("vote", folds, xp=xp)

    def predict(self, settings: DirectionPredictSettings) -> DirectionPrediction:
        folder = settings.required("events")
        meta = read_meta(folder, "test")
        order = submission.sample_order(settings.sample_submission, meta)
        geometry_path = find_geometry(folder)
        geometry = read_sensors(geometry_path) if geometry_path else None
        precision = hardware.detect(settings.precision).precision
        return submission.collect(self.predict_chunks(meta, precision, geometry), len(meta), order)

    def predict_chunks(
        self, meta: Meta, precision: str, geometry: Sensors | None = None
    ) -> Iterator[Chunk]:
        """Predict some events at a time. A `geometry` replaces the run's, but its ice does not."""
        models = list(self.trained_models())
        sensors = [
            replace(geometry, ice=model.sensors.ice) if geometry else model.sensors
            for model in models
        ]
        limit = max(max(model.pulse_limits) for model in models)
        with progress("Predicting", len(meta), "event") as bar:
            for window in meta.windows():
                events = read_events(meta, window, sensors[0], limit)
                # Only now, so that bad input is refused before TensorFlow loads.
                networks = [model._loaded_networks(precision) for model in models]
                for start in range(0, len(events), _EVENTS_AT_ONCE):
                    rows = np.arange(start, min(start + _EVENTS_AT_ONCE, len(events)))
                    estimates = {}
                    for model, own_sensors, folds in zip(models, sensors, networks, strict=True):
                        own_events = replace(events, sensor_table=own_sensors.table)
                        estimates[model] = [fold.predict(own_events, rows) for fold in folds]
                    yield events.meta[rows], self.directions(estimates.__getitem__)
                    bar.update(len(rows))

    def test_ids(self) -> np.ndarray | None:
        path = self.run.path / submission.TEST_FILE
        return files.read_arrays(path, "id")["id"] if path.exists() else None

    def export(self, folder: Path, settings: ExportSettings) -> str:
        settings.refuse(["format"], "is for runs on images")
        precision = hardware.detect(settings.precision).precision
        nets.start()
        from tfcomp.tasks.direction import serving

        serving.save(self, precision, folder)
        return serving.check(self, precision, folder)
