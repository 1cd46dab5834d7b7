"""Training events, streamed window by window, and their folds."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from tfcomp.core import files
from tfcomp.core.errors import InputError
from tfcomp.scoring.folds import link, read_groups
from tfcomp.tasks.direction.angles import to_vectors
from tfcomp.tasks.direction.events import Events, by_length, read_events
from tfcomp.tasks.direction.meta import Meta
from tfcomp.tasks.direction.sensors import Sensors
from tfcomp.tasks.direction.settings import DirectionSettings
from tfcomp.tasks.direction.stages import PARTS

_LEAST = 10  # events in each part of a fold
Window = tuple[int, ...]


def scramble(keys: np.ndarray, seed: int) -> np.ndarray:
    """SplitMix64: random-looking numbers that depend on nothing but each key and the seed."""
    x = keys.astype(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x = (x ^ x >> np.uint64(shift)) * np.uint64(factor)
    return ((x ^ x >> np.uint64(31)) >> np.uint64(1)).astype(np.int64)


def check_fold_flags(settings: DirectionSettings) -> None:
    if settings.fold_column or settings.folds_from:
        flag = "fold_column" if settings.fold_column else "folds_from"
        raise InputError(
            f"--{flag} does not apply to directions: an event's fold follows from its id. Runs "
            "with the same --folds, --seed and --groups have the same folds."
        )
    if settings.group_column and not settings.groups:
        raise InputError("For directions, --group_column names a column of --groups. Give both.")


class TrainingEvents:
    """An event's fold follows from its id, or its group's, so no table of all events is needed."""

    def __init__(self, settings: DirectionSettings, meta: Meta, sensors: Sensors) -> None:
        self.settings, self.meta, self.sensors = settings, meta, sensors
        self.windows = self.held_out_windows = meta.windows()
        self.group_of_row: np.ndarray | None = None
        if settings.held_out:
            batches = list(meta.counts)
            count = (
                np.searchsorted(
                    np.cumsum([meta.counts[batch] for batch in batches[::-1]]), settings.held_out
                )
                + 1
            )
            if count >= len(batches):
                raise InputError(
                    f"Holding out whole files with {settings.held_out} events leaves none to train on."
                )
            self.windows, self.held_out_windows = (
                meta.windows(batches[:-count]),
                meta.windows(batches[-count:]),
            )
        events = meta.window_events([batch for window in self.held_out_windows for batch in window])
        ids, counts = np.unique(events["id"], return_counts=True)
        if counts.max() > 1:
            raise InputError(
                f"The meta table has the event {ids[counts > 1][0]} twice. Keep one row for each."
            )
        if settings.groups:
            spelt = list(map(str, ids.tolist()))
            names = read_groups(settings.groups, spelt, column=settings.group_column)
            self.group_of_row = np.empty(len(meta), np.int64)
            firsts = ids[link(len(ids), names)]
            self.group_of_row[events["row"]] = firsts[np.searchsorted(ids, events["id"])]
        cells = np.bincount(
            self.folds(events) * PARTS + self.parts(events), minlength=PARTS * self.fold_count
        )
        if cells.min() < _LEAST:
            raise InputError(
                f"{len(events)} events, or their groups, are too few for {self.fold_count} folds. Lower --folds."
            )
        limit = max(settings.max_pulses, settings.long_pulses or 0)
        self.read = lru_cache(2)(lambda window: read_events(meta, window, sensors, limit))

    @property
    def fold_count(self) -> int:
        return 1 if self.settings.held_out else self.settings.folds

    def fingerprints(self) -> dict[str, str]:
        return {
            "events": self.meta.digest,
            "sensors": files.digest(self.sensors.table),
            "groups": files.digest(self.group_of_row),
        }

    def groups(self, events: np.ndarray) -> np.ndarray:
        return events["id"] if self.group_of_row is None else self.group_of_row[events["row"]]

    def folds(self, events: np.ndarray) -> np.ndarray:
        return scramble(self.groups(events), self.settings.seed) % self.fold_count

    def parts(self, events: np.ndarray) -> np.ndarray:
        return scramble(self.groups(events), self.settings.seed) // self.fold_count % PARTS

    def held_out(self, fold: int) -> Iterator[tuple[Events, np.ndarray]]:
        for window in self.held_out_windows:
            events = self.read(window)
            if len(rows := np.flatnonzero(self.folds(events.meta) == fold)):
                yield events, rows

    def plan(
        self, window: Window, fold: int, long: bool, random: np.random.Generator
    ) -> list[tuple[np.ndarray, int, int]]:
        """A window's training batches for one pass, shuffled. `long` takes the long events and as many others."""
        settings, events = self.settings, self.meta.window_events(window)
        rows = (
            np.arange(len(events))
            if settings.held_out
            else np.flatnonzero(self.folds(events) != fold)
        )
        rows = random.permutation(rows)
        if long:
            over = events["count"][rows] > settings.max_pulses
            rows = np.concatenate([rows[over], rows[~over][: over.sum()]])
        limit = (settings.long_pulses or 0) if long else settings.max_pulses
        batches = list(by_length(events["count"], rows, limit, settings.batch_size or 1))
        return [batches[number] for number in random.permutation(len(batches))]

    def steps_in_a_pass(self, fold: int, long: bool) -> int:
        """From a few windows, where there are many."""
        sample = self.windows[:: -(-len(self.windows) // 8)]
        steps = sum(
            len(self.plan(window, fold, long, np.random.default_rng(0))) for window in sample
        )
        return round(steps * len(self.windows) / len(sample))

    def batches(
        self, fold: int, long: bool, replicas: int, first: int
    ) -> Iterator[dict[str, np.ndarray]]:
        """Endless batches of `pulses`, `truth` and `share`, from step `first` on. Skipped files are not read."""
        settings, step = self.settings, 0
        seed = (settings.model_seed or 0, fold, long)
        order = np.random.default_rng(seed)
        # Each new shape costs a compilation or memory, and each window would bring some.
        # Rows that fill a batch up have no share in the loss.
        fill = settings.xla == "on" or len(self.windows) > 1
        while True:
            for number in order.permutation(len(self.windows)):
                for rows, length, full in self.plan(self.windows[number], fold, long, order):
                    step += 1
                    if step > first:
                        events, wanted = (
                            self.read(self.windows[number]),
                            full if fill else len(rows),
                        )
                        size = -(-wanted // replicas) * replicas
                        share = (np.arange(size) < len(rows)) / np.float32(settings.batch_size or 1)
                        yield self._changed(
                            events,
                            np.resize(rows, size),
                            length,
                            np.random.default_rng([*seed, step]),
                        ) | {"share": share}

    def _changed(
        self, events: Events, rows: np.ndarray, length: int, random: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """With some pulses hidden and, where events are aligned, half of them mirrored."""
        pulses = events.padded(rows, length, length)
        truth = to_vectors(events.meta["azimuth"][rows], events.meta["zenith"][rows])
        hidden = random.random(pulses.shape[:2]) < self.settings.pulse_dropout * 2 * random.random(
            (len(rows), 1)
        )
        hidden[:, 0] = False
        pulses[hidden] = 0
        if self.settings.align:
            mirror = random.choice(np.array([1, -1], np.float32), len(rows))
            pulses[..., 1] *= mirror[:, None]
            truth[:, 1] *= mirror
        return {"pulses": pulses, "truth": truth}
