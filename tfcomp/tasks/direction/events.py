"""Events with their pulses, which are ranked so that the first N are the best N to keep."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfcomp.core.errors import InputError
from tfcomp.tasks.direction import angles
from tfcomp.tasks.direction.meta import PULSE_COLUMNS, Meta, numbers, open_parquet
from tfcomp.tasks.direction.sensors import Sensors

# What the network gets of each pulse.
COLUMNS = (
    "x",
    "y",
    "z",
    "scattering",
    "absorption",
    "time",  # since the event's first pulse
    "charge",
    "auxiliary",
    "first",  # whether it is its sensor's earliest pulse
    "total",  # the number of pulses in the whole event
)
# 2**16 over the golden ratio. Sorting 0, 1, 2, ... by their products with it, modulo 2**16, gives
# an order in which every prefix is spread evenly.
GOLDEN_STEP = 40503
_PADDED_LENGTHS = np.array(
    [*range(16, 128, 8), *(step << power for power in range(5, 11) for step in (4, 5, 6, 7))]
)
_PULSES_AT_ONCE = 2**17  # so that the work stays in the processor's cache


@dataclass(frozen=True)
class Events:
    meta: np.ndarray  # `meta.EVENT` records
    starts: np.ndarray  # (events + 1,): where each event's pulses are in the next two arrays
    sensors: np.ndarray  # (pulses,): rows of `sensor_table`
    pulses: np.ndarray  # (pulses, 4): time, charge, auxiliary and first
    line_fit: np.ndarray  # (events, 3)
    sensor_table: np.ndarray  # (sensors, 5)

    def __len__(self) -> int:
        return len(self.meta)

    def padded(self, rows: np.ndarray, length: int) -> np.ndarray:
        """`(rows, length, COLUMNS)`. Longer events are cut, and padding is all zeros."""
        real = np.arange(length) < (self.starts[rows + 1] - self.starts[rows])[:, None]
        places = np.where(real, self.starts[rows, None] + np.arange(length), 0)
        columns = [
            self.sensor_table.take(self.sensors[places], axis=0),
            self.pulses.take(places, axis=0),
            np.broadcast_to(self.meta["count"][rows, None, None], (len(rows), length, 1)),
        ]
        padded = np.concatenate(columns, axis=2, dtype=np.float32)
        padded[~real] = 0
        return padded


def true_directions(meta: np.ndarray) -> np.ndarray:
    """`(events, 3)`, from `meta.EVENT` records."""
    azimuth = np.ascontiguousarray(meta["azimuth"])
    zenith = np.ascontiguousarray(meta["zenith"])
    return angles.to_vectors(azimuth, zenith)


class Bucket(NamedTuple):
    """One batch of events of similar length."""

    rows: np.ndarray
    length: int  # to pad them to
    full_size: int  # of a batch of this length; the last such batch may have fewer rows


def by_length(counts: np.ndarray, rows: np.ndarray, limit: int, size: int) -> Iterator[Bucket]:
    """Batches of the `rows`, whose events have `counts[rows]` pulses and are cut at `limit`.

    Lengths come from a short list, which bounds the number of shapes. Past 256 pulses, batches get
    smaller than `size`, so that attention needs no more memory.
    """
    rounded_up = _PADDED_LENGTHS[np.searchsorted(_PADDED_LENGTHS, np.minimum(counts[rows], limit))]
    lengths = np.minimum(rounded_up, limit)
    for length in np.unique(lengths).tolist():
        alike = rows[lengths == length]
        full_size = max(1, min(size, size * 256**2 // length**2))
        for start in range(0, len(alike), full_size):
            yield Bucket(alike[start : start + full_size], length, full_size)


class _Pulses(NamedTuple):
    """Columns of equal length."""

    sensors: np.ndarray  # rows of the sensor table
    time: np.ndarray
    charge: np.ndarray
    auxiliary: np.ndarray


def read_events(meta: Meta, window: Sequence[int], sensors: Sensors, limit: int) -> Events:
    """The events of some files, with at most `limit` pulses each."""
    table = sensors.table
    kept_sensors = []
    kept_pulses = []
    line_fits = []
    for number in window:
        events = meta.events([number])
        in_file = _read_pulses(meta.pulses_path(number), events, sensors)
        cuts = np.flatnonzero(np.diff(np.cumsum(events["count"]) // _PULSES_AT_ONCE)) + 1
        for some in np.split(events, cuts):
            chunk = _Chunk(some, in_file)
            sensor_rows, pulses = chunk.best_pulses(limit)
            kept_sensors.append(sensor_rows)
            kept_pulses.append(pulses)
            line_fits.append(chunk.line_fit(table))
        del in_file
        pa.default_memory_pool().release_unused()  # or it would keep a file's worth
    events = meta.events(window)
    return Events(
        meta=events,
        starts=np.append(0, np.cumsum(np.minimum(events["count"], limit), dtype=np.int64)),
        sensors=np.concatenate(kept_sensors),
        pulses=np.concatenate(kept_pulses),
        line_fit=np.concatenate(line_fits),
        sensor_table=table,
    )


def _read_pulses(path: Path, events: np.ndarray, sensors: Sensors) -> _Pulses:
    with open_parquet(path, PULSE_COLUMNS) as (file, spelling):

        def column(name: str) -> np.ndarray:
            return numbers(file.read([spelling[name]])[0], name, path)

        if "event_id" in spelling:
            _check_ranges(events, column("event_id"), path)
        rows = sensors.rows(column("sensor_id"), path).astype(np.int32)
        charge = column("charge").astype(np.float32)
        return _Pulses(rows, column("time"), charge, column("auxiliary"))


def _check_ranges(events: np.ndarray, event_of_pulse: np.ndarray, path: Path) -> None:
    at_first = event_of_pulse[events["first"]]
    at_last = event_of_pulse[events["first"] + events["count"] - 1]
    wrong = events["id"][(at_first != events["id"]) | (at_last != events["id"])]
    if len(wrong):
        raise InputError(
            f"{path}: the meta table's range for event {wrong[0]} holds another event's pulses. "
            "Indices count from 0, and the last one is inclusive."
        )


class _Chunk:
    """The pulses of some events, one event after another, and in order of time within each."""

    def __init__(self, events: np.ndarray, in_file: _Pulses) -> None:
        counts = events["count"].astype(np.int64)
        self.starts = np.cumsum(counts) - counts
        self.event = np.repeat(np.arange(len(events)), counts)  # of each pulse
        self.place = np.arange(len(self.event)) - self.starts[self.event]  # within its event

        rows = events["first"][self.event] + self.place
        time = in_file.time[rows]
        if ((time[1:] < time[:-1]) & (self.place[1:] > 0)).any():
            rows = rows[np.lexsort((time, self.event))]
            time = in_file.time[rows]
        self.time = (time - time[self.starts][self.event]).astype(np.float32)
        self.sensors = in_file.sensors[rows]
        self.charge = in_file.charge[rows]
        self.auxiliary = in_file.auxiliary[rows].astype(bool)

    def best_pulses(self, limit: int) -> tuple[np.ndarray, np.ndarray]:
        """Each event's best `limit` pulses, as `Events.sensors` and `Events.pulses`.

        Ordinary pulses rank before auxiliary ones. Within both, each sensor's first pulse ranks
        before its later ones. Within those, the order is spread evenly over time.
        """
        keys, order = self._sort_within_events(self.sensors)
        first = np.empty(len(order), bool)
        first[order] = np.append(True, keys[1:] != keys[:-1])
        tier = 2 * self.auxiliary.astype(np.int64) + ~first
        spread = (self.place * GOLDEN_STEP) & 0xFFFF
        _, order = self._sort_within_events(tier * 2**16 + spread)
        kept = order[self.place < limit]
        columns = [self.time[kept], self.charge[kept], self.auxiliary[kept], first[kept]]
        return self.sensors[kept], np.column_stack(columns)

    def _sort_within_events(self, key: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A stable sort: one sorted number for each pair of event and key, and the order.

        Sorting numbers that carry their own position is several times faster than `argsort`.
        """
        count = len(key)
        pairs = self.event * (int(key.max()) + 1) + key
        return np.divmod(np.sort(pairs * count + np.arange(count)), count)

    def line_fit(self, sensor_table: np.ndarray) -> np.ndarray:
        """Directions `(events, 3)` by least squares of position on time.

        It uses an event's ordinary pulses or, if there are fewer than two, all its pulses.
        """

        def sums(values: np.ndarray) -> np.ndarray:
            return np.add.reduceat(values, self.starts, dtype=float)

        ordinary = ~self.auxiliary
        used = ordinary | (sums(ordinary) < 2)[self.event]
        mean_time = sums(np.where(used, self.time, 0)) / sums(used)
        lag = np.where(used, self.time - mean_time[self.event], 0)
        positions = (sensor_table[:, axis].take(self.sensors) for axis in range(3))
        velocity = np.column_stack([sums(position * lag) for position in positions])
        # Without rounding, an event that does not move would get a direction from rounding errors.
        return angles.unit(-velocity.round(3)).astype(np.float32)
