"""The table of events, streamed into a temporary file and read back for one file of pulses at a time."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile
from threading import Lock
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tfcomp.core.errors import NO_ROOM, InputError, listing

# `row` is the place in the meta table; `first` and `count` locate the pulses in their file.
EVENT = np.dtype(
    [
        ("row", "i8"),
        ("id", "i8"),
        ("first", "i8"),
        ("count", "i4"),
        ("azimuth", "f4"),
        ("zenith", "f4"),
    ]
)
PULSE_COLUMNS = ("sensor_id", "time", "charge", "auxiliary")
MAX_EVENT_PULSES = 2_000_000
MAX_FILE_PULSES = 200_000_000  # a file is read whole
_ROWS_AT_ONCE = 2**18
_WINDOW = 50_000  # small files are read together, until they hold this many events


@contextmanager
def parquet(path: Path, wanted: Sequence[str]) -> Iterator[tuple[pq.ParquetFile, dict[str, str]]]:
    """A file that has these columns, and how it spells each of its own."""
    try:
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            spelling = {name.lower(): name for name in file.schema_arrow.names}
            if missing := [name for name in wanted if name not in spelling]:
                raise InputError(
                    f"{path} lacks the column {missing[0]!r}. It has:{listing(file.schema_arrow.names)}"
                )
            yield file, spelling
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None) in NO_ROOM:  # of the temporary file
            raise
        raise InputError(f"Cannot read {path} as Parquet: {str(error)[:200]}") from None


def numbers(column: pa.Array | pa.ChunkedArray, name: str, path: Path) -> np.ndarray:
    values = column.to_numpy(zero_copy_only=False)
    if (
        values.dtype.kind not in "biuf"
        or column.null_count
        or (values.dtype.kind == "f" and not np.isfinite(values).all())
    ):
        raise InputError(f"{path}: the column {name!r} must hold a number in every row.")
    return values


@dataclass(frozen=True)
class Meta:
    """The events of one part, `train` or `test`."""

    folder: Path  # of the pulses
    counts: dict[int, int]  # events by batch number, in rising order
    digest: str
    scratch: IO[bytes]  # without a name, so that a killed job leaves nothing behind
    spans: dict[
        int, list[tuple[int, int]]
    ]  # by batch: where its pieces start in `scratch`, and their bytes
    lock: Lock = field(default_factory=Lock)

    def __len__(self) -> int:
        return sum(self.counts.values())

    def path(self, batch: int) -> Path:
        return self.folder / f"batch_{batch}.parquet"

    def events(self, batch: int) -> np.ndarray:
        pieces = bytearray()
        with self.lock:
            for start, size in self.spans[batch]:
                self.scratch.seek(start)
                pieces += self.scratch.read(size)
        return np.frombuffer(pieces, EVENT)

    def windows(self, batches: Sequence[int] | None = None) -> list[tuple[int, ...]]:
        """The batches in groups that are read and shuffled together."""
        windows: list[tuple[int, ...]] = [()]
        held = 0
        for batch in self.counts if batches is None else batches:
            if held >= _WINDOW:
                windows, held = [*windows, ()], 0
            windows[-1], held = (*windows[-1], batch), held + self.counts[batch]
        return windows

    def window_events(self, window: Sequence[int]) -> np.ndarray:
        return np.concatenate([self.events(batch) for batch in window])


def read_meta(folder: Path, part: str, with_truth: bool) -> Meta:
    """Read `PART_meta.parquet`, and check it against the footers of the files of pulses."""
    path, scratch = folder / f"{part}_meta.parquet", TemporaryFile()  # noqa: SIM115
    if not path.is_file():
        raise InputError(
            f"{folder} has no {path.name}. --events takes a folder in the layout of Kaggle's IceCube data."
        )
    wanted = [
        "batch_id",
        "event_id",
        "first_pulse_index",
        "last_pulse_index",
        *(("azimuth", "zenith") * with_truth),
    ]
    counts: Counter[int] = Counter()
    ends: dict[int, int] = {}
    spans: dict[int, list[tuple[int, int]]] = {}
    state = hashlib.sha256()
    with parquet(path, wanted) as (file, spelling):
        for chunk in file.iter_batches(_ROWS_AT_ONCE, columns=[spelling[name] for name in wanted]):
            batches, ids, first, last, *truth = (
                numbers(chunk[spelling[name]], name, path) for name in wanted
            )
            events = np.zeros(len(ids), EVENT)
            events["row"], events["id"], events["first"] = (
                counts.total() + np.arange(len(ids)),
                ids,
                first,
            )
            events["count"] = np.clip(
                last.astype(np.int64) - events["first"] + 1, 0, MAX_EVENT_PULSES + 1
            )
            faults = {
                "has no pulses; the last index is inclusive": (events["count"] < 1)
                | (events["first"] < 0)
            }
            faults[f"has more pulses than the limit of {MAX_EVENT_PULSES:,}"] = (
                events["count"] > MAX_EVENT_PULSES
            )
            if truth:
                events["azimuth"], events["zenith"] = truth
                outside = (
                    (np.abs(truth[0]) > 2 * np.pi + 1e-3)
                    | (truth[1] < 0)
                    | (truth[1] > np.pi + 1e-3)
                )
                faults["has angles that are not radians, with the zenith from 0 to pi"] = outside
            for fault, which in faults.items():
                if which.any():
                    raise InputError(f"{path}: event {ids[which][0]} {fault}.")
            state.update(events.tobytes() + batches.astype(np.int64).tobytes())
            order = np.argsort(batches, kind="stable")
            for rows in np.split(order, np.flatnonzero(np.diff(batches[order])) + 1):
                batch = int(batches[rows[0]])
                counts[batch] += len(rows)
                ends[batch] = max(ends.get(batch, 0), int(last[rows].max()))
                spans.setdefault(batch, []).append(
                    (scratch.tell(), scratch.write(events[rows].tobytes()))
                )
    if not counts:
        raise InputError(f"{path} has no events.")
    paths = {batch: folder / part / f"batch_{batch}.parquet" for batch in sorted(counts)}
    if missing := [one for one in paths.values() if not one.is_file()]:
        raise InputError(
            f"{path} names files of pulses that are not there. Add them, or drop their rows:{listing(missing)}"
        )
    for batch, one in paths.items():
        with parquet(one, PULSE_COLUMNS) as (file, _):
            if file.metadata.num_rows > MAX_FILE_PULSES:
                raise InputError(
                    f"{one} has more pulses than the limit of {MAX_FILE_PULSES:,}. Split it."
                )
            if ends[batch] >= file.metadata.num_rows:
                raise InputError(
                    f"{path} points to pulse {ends[batch]} of {one}, which has {file.metadata.num_rows}. "
                    "Indices count from 0, and the last one is inclusive."
                )
        # The footer holds each column's sizes and ranges, and stands for pulses too many to read for this.
        with one.open("rb") as tail:
            tail.seek(max(0, one.stat().st_size - 2**16))
            state.update(tail.read())
    return Meta(folder / part, dict(sorted(counts.items())), state.hexdigest()[:32], scratch, spans)
