"""The training events: their folds, and the order of their batches."""

import math
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfcomp.core import files
from tfcomp.core.errors import InputError
from tfcomp.scoring.folds import link, read_groups
from tfcomp.tasks.direction.config import Config
from tfcomp.tasks.direction.events import Bucket, Events, by_length, read_events
from tfcomp.tasks.direction.meta import Meta, Window
from tfcomp.tasks.direction.sensors import Sensors
from tfcomp.tasks.direction.stages import INNER_FOLDS

_LEAST_EVENTS = 10  # in each inner fold
_SAMPLED_WINDOWS = 8  # for counting the steps of an epoch


def split_mix(keys: np.ndarray, seed: int) -> np.ndarray:
    """SplitMix64: random-looking numbers that depend on nothing but each key and the seed."""
    x = keys.astype(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x = (x ^ (x >> np.uint64(shift))) * np.uint64(factor)
    x ^= x >> np.uint64(31)
    return (x >> np.uint64(1)).astype(np.int64)


class Visit(NamedTuple):
    """The batches that one epoch takes from one window."""

    events: Events
    buckets: list[Bucket]
    first_step: int  # counted from 0


class TrainingEvents:
    """An event's fold follows from its id, or its group's, so no table of all events is needed.

    With `config.held_out` there is one fold, whose held-out events are in windows of their own.
    """

    def __init__(
        self,
        meta: Meta,
        sensors: Sensors,
        config: Config,
        groups: Path | None = None,
        group_column: str = "",
    ) -> None:
        self.meta = meta
        self.sensors = sensors
        self.config = config
        self.fold_count = config.training.folds
        self.training_windows, self.held_out_windows = _split_files(meta, config.held_out)
        # An epoch of one or two windows reads no file again. Of more, keeping one saves nothing.
        self.read = lru_cache(maxsize=2 if len(self.training_windows) <= 2 else 0)(self._read)

        events = meta.events(number for window in self.held_out_windows for number in window)
        ids, counts = np.unique(events["id"], return_counts=True)
        if counts.max() > 1:
            raise InputError(
                f"The meta table has the event {ids[counts > 1][0]} twice. Keep one row for each."
            )
        self.group_of_row: np.ndarray | None = None
        if groups:
            names = read_groups(groups, list(map(str, ids.tolist())), column=group_column)
            group_of_id = ids[link(len(ids), names)]  # a group goes by the id of one of its events
            self.group_of_row = np.empty(len(meta), np.int64)
            self.group_of_row[events["row"]] = group_of_id[np.searchsorted(ids, events["id"])]

        sizes = np.bincount(
            self.folds(events) * INNER_FOLDS + self.inner_folds(events),
            minlength=self.fold_count * INNER_FOLDS,
        )
        if sizes.min() < _LEAST_EVENTS:
            cure = "Raise --held_out" if config.held_out else "Lower --folds"
            raise InputError(
                f"{len(events)} events, or their groups, are too few for {self.fold_count} "
                f"fold(s). {cure}."
            )
        self.fold_sizes = np.bincount(self.folds(events))

    def _read(self, window: Window) -> Events:
        limit = max(self.config.max_pulses, self.config.long_pulses)
        return read_events(self.meta, window, self.sensors, limit)

    def fingerprints(self) -> dict[str, str]:
        return {
            "events": self.meta.digest,
            "sensors": files.digest(self.sensors.table),
            "groups": files.digest(self.group_of_row),
        }

    def groups(self, events: np.ndarray) -> np.ndarray:
        return events["id"] if self.group_of_row is None else self.group_of_row[events["row"]]

    def folds(self, events: np.ndarray) -> np.ndarray:
        return split_mix(self.groups(events), self.config.fold_seed) % self.fold_count

    def inner_folds(self, events: np.ndarray) -> np.ndarray:
        mixed = split_mix(self.groups(events), self.config.fold_seed)
        return mixed // self.fold_count % INNER_FOLDS

    def held_out(self, fold: int) -> Iterator[tuple[Events, np.ndarray]]:
        """Each window that has held-out events of this fold, with their rows in it."""
        for window in self.held_out_windows:
            events = self.read(window)
            rows = np.flatnonzero(self.folds(events.meta) == fold)
            if len(rows):
                yield events, rows

    def steps_per_epoch(self, fold: int, long: bool) -> int:
        """If there are many windows, this is estimated from a few."""
        windows = self.training_windows
        sample = windows[:: math.ceil(len(windows) / _SAMPLED_WINDOWS)]
        steps = sum(len(self._plan(one, fold, long, np.random.default_rng(0))) for one in sample)
        return round(steps * len(windows) / len(sample))

    def visits(self, fold: int, long: bool, first_step: int) -> Iterator[Visit]:
        """The batches of endless epochs from `first_step` on. Skipped windows are not read."""
        random = np.random.default_rng([self.config.training.seed, fold, long])
        step = 0
        while True:
            for number in random.permutation(len(self.training_windows)):
                window = self.training_windows[number]
                buckets = self._plan(window, fold, long, random)
                skipped = max(0, first_step - step)
                if skipped < len(buckets):
                    yield Visit(self.read(window), buckets[skipped:], step + skipped)
                step += len(buckets)

    def _plan(
        self, window: Window, fold: int, long: bool, random: np.random.Generator
    ) -> list[Bucket]:
        """A window's shuffled batches. `long` takes only the long events, and as many others."""
        config = self.config
        events = self.meta.events(window)
        rows = np.arange(len(events))
        if not config.held_out:
            rows = rows[self.folds(events) != fold]
        rows = random.permutation(rows)
        if long:
            is_long = events["count"][rows] > config.max_pulses
            rows = np.concatenate([rows[is_long], rows[~is_long][: is_long.sum()]])
        limit = config.long_pulses if long else config.max_pulses
        buckets = list(by_length(events["count"], rows, limit, config.training.batch_size))
        return [buckets[number] for number in random.permutation(len(buckets))]


def _split_files(meta: Meta, held_out: int) -> tuple[list[Window], list[Window]]:
    """The windows with training events, and those with held-out events."""
    if not held_out:
        return meta.windows(), meta.windows()
    numbers = list(meta.counts)
    from_the_end = np.cumsum([meta.counts[number] for number in reversed(numbers)])
    count = int(np.searchsorted(from_the_end, held_out)) + 1
    if count >= len(numbers):
        raise InputError(f"Holding out whole files with {held_out} events leaves none to train on.")
    return meta.windows(numbers[:-count]), meta.windows(numbers[-count:])
