"""Events with their pulses, ranked so that any prefix is the best choice of that many."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tfcomp.core.errors import InputError
from tfcomp.tasks.direction import angles
from tfcomp.tasks.direction.meta import PULSE_COLUMNS, Meta, numbers, parquet
from tfcomp.tasks.direction.sensors import Sensors

# What the network gets of a pulse. `first` marks a sensor's earliest pulse, and `total` is the event's count.
COLUMNS = (
    "x",
    "y",
    "z",
    "scattering",
    "absorption",
    "time",
    "charge",
    "auxiliary",
    "first",
    "total",
)
SCATTER = 40503  # times 0, 1, 2, ... modulo 2**16: an order whose every prefix is spread evenly
_LADDER = np.array(
    [*range(16, 128, 8), *(step << power for power in range(5, 11) for step in (4, 5, 6, 7))]
)
_PULSES_AT_ONCE = 2**17  # so that the work stays in the processor's cache


@dataclass(frozen=True)
class Events:
    meta: np.ndarray  # of `meta.EVENT`
    starts: np.ndarray  # (events + 1,): where each event's pulses are in the next two
    sensors: np.ndarray  # rows of `table`
    pulses: np.ndarray  # (pulses, 4): time since the event's first, charge, auxiliary, first
    line_fit: np.ndarray  # (events, 3)
    table: np.ndarray

    def __len__(self) -> int:
        return len(self.meta)

    @property
    def truth(self) -> np.ndarray:
        return angles.to_vectors(self.meta["azimuth"], self.meta["zenith"])

    def padded(self, rows: np.ndarray, limit: int, length: int) -> np.ndarray:
        """`(rows, length, COLUMNS)` with at most `limit` pulses an event. Padding is all zeros."""
        real = (
            np.arange(length)
            < np.minimum(self.starts[rows + 1] - self.starts[rows], limit)[:, None]
        )
        places = np.where(real, self.starts[rows, None] + np.arange(length), 0)
        total = np.broadcast_to(self.meta["count"][rows, None, None], (*places.shape, 1))
        parts = [
            self.table.take(self.sensors[places], axis=0),
            self.pulses.take(places, axis=0),
            total,
        ]
        return np.concatenate(parts, axis=2, dtype=np.float32) * real[..., None]


def by_length(
    counts: np.ndarray, rows: np.ndarray, limit: int, size: int
) -> Iterator[tuple[np.ndarray, int, int]]:
    """Batches of `rows` in their order, each with its padded length and its full size.

    Lengths come from a short ladder, which bounds the number of shapes. Past 256 pulses, batches shrink
    so that attention's memory does not grow.
    """
    lengths = np.minimum(_LADDER[np.searchsorted(_LADDER, np.minimum(counts[rows], limit))], limit)
    for length in np.unique(lengths).tolist():
        alike, full = rows[lengths == length], max(1, min(size, size * 256**2 // length**2))
        for start in range(0, len(alike), full):
            yield alike[start : start + full], length, full


def read_events(meta: Meta, window: Sequence[int], sensors: Sensors, limit: int) -> Events:
    """The events of some files, with at most `limit` pulses each."""
    parts, table = [], sensors.table
    for batch in window:
        path, events = meta.path(batch), meta.events(batch)
        with parquet(path, PULSE_COLUMNS) as (file, spelling):
            if "event_id" in spelling:
                owners = numbers(file.read([spelling["event_id"]])[0], "event_id", path)
                ends = owners[events["first"]], owners[events["first"] + events["count"] - 1]
                for event in events["id"][(ends[0] != events["id"]) | (ends[1] != events["id"])][
                    :1
                ]:
                    raise InputError(
                        f"{path}: the meta table's range for event {event} holds another event's pulses. "
                        "Indices count from 0, and the last one is inclusive."
                    )
                del owners
            ids, time, charge, auxiliary = (
                numbers(file.read([spelling[name]])[0], name, path) for name in PULSE_COLUMNS
            )
        rows = sensors.rows(ids, path)
        cuts = np.flatnonzero(np.diff(np.cumsum(events["count"]) // _PULSES_AT_ONCE)) + 1
        parts += [
            _prepare(some, rows, time, charge, auxiliary, table, limit)
            for some in np.split(events, cuts)
        ]
    counts, kept_sensors, pulses, line_fit = map(np.concatenate, zip(*parts, strict=True))
    return Events(
        meta.window_events(window),
        np.append(0, np.cumsum(counts)),
        kept_sensors,
        pulses,
        line_fit,
        table,
    )


def _prepare(
    events: np.ndarray,
    sensors: np.ndarray,
    time: np.ndarray,
    charge: np.ndarray,
    auxiliary: np.ndarray,
    table: np.ndarray,
    limit: int,
) -> tuple[np.ndarray, ...]:
    """Rank each event's pulses: ordinary before auxiliary, a sensor's first before later ones, then spread in time."""
    counts = events["count"].astype(np.int64)
    starts, owner = np.cumsum(counts) - counts, np.repeat(np.arange(len(events)), counts)
    place = np.arange(len(owner)) - starts[owner]
    source = events["first"][owner] + place
    times = time[source]
    if ((times[1:] < times[:-1]) & (place[1:] > 0)).any():
        source = source[np.lexsort((times, owner))]
        times = time[source]
    times = (times - times[starts][owner]).astype(np.float32)
    sensors, auxiliary = sensors[source].astype(np.int32), auxiliary[source].astype(bool)

    def order_by(key: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A stable sort within events. Numbers that carry their place sort several times faster than by argsort."""
        spans = int(key.max()) + 1, len(owner)
        packed = np.sort((owner * spans[0] + key) * spans[1] + np.arange(len(owner)))
        return np.divmod(packed, spans[1])

    keys, order = order_by(sensors)
    first = np.empty(len(owner), bool)
    first[order] = np.append(True, keys[1:] != keys[:-1])
    kept = order_by((2 * auxiliary + ~first) * 2**16 + (place * SCATTER & 0xFFFF))[1][place < limit]
    pulses = np.column_stack(
        [times[kept], charge[source[kept]].astype(np.float32), auxiliary[kept], first[kept]]
    )
    return (
        np.minimum(counts, limit),
        sensors[kept],
        pulses,
        _line_fit(table, sensors, times, auxiliary, starts, owner),
    )


def _line_fit(
    table: np.ndarray,
    sensors: np.ndarray,
    times: np.ndarray,
    auxiliary: np.ndarray,
    starts: np.ndarray,
    owner: np.ndarray,
) -> np.ndarray:
    """Least squares of position on time, over the ordinary pulses or, with fewer than two, over all."""
    used = ~auxiliary | (np.add.reduceat(~auxiliary, starts, dtype=int) < 2)[owner]
    mean = np.add.reduceat(times * used, starts, dtype=float) / np.add.reduceat(
        used, starts, dtype=int
    )
    lag = (times - mean[owner]) * used
    velocity = np.column_stack(
        [np.add.reduceat(table[:, axis].take(sensors) * lag, starts) for axis in range(3)]
    )
    return angles.unit(-velocity.round(3)).astype(
        np.float32
    )  # rounded, so that noise is no direction
