"""The meta table, which lists the events and says where their pulses are.

It can have over 100 million rows. So it is streamed into a temporary file, and read back for one
file of pulses at a time. Those files are numbered by the table's `batch_id`.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile
from threading import Lock
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tfcomp.core.errors import NO_ROOM, InputError, listing

EVENT = np.dtype(
    [
        ("row", "i8"),  # in the meta table
        ("id", "i8"),
        ("first", "i8"),  # the row of its first pulse in its file
        ("count", "i4"),  # of pulses
        ("azimuth", "f4"),
        ("zenith", "f4"),
    ]
)
PULSE_COLUMNS = ("sensor_id", "time", "charge", "auxiliary")
MAX_EVENT_PULSES = 2_000_000
MAX_FILE_PULSES = 200_000_000  # a file is read whole
_ROWS_AT_ONCE = 2**18
_WINDOW_EVENTS = 50_000

# The numbers of files that are read and shuffled together.
type Window = tuple[int, ...]


@contextmanager
def open_parquet(
    path: Path, wanted: Sequence[str]
) -> Iterator[tuple[pq.ParquetFile, dict[str, str]]]:
    """A file that has the `wanted` columns, and its own spelling of each lower-case name."""
    try:
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            names = file.schema_arrow.names
            spelling = {name.lower(): name for name in names}
            if missing := [name for name in wanted if name not in spelling]:
                raise InputError(f"{path} lacks the column {missing[0]!r}. It has:{listing(names)}")
            yield file, spelling
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None) in NO_ROOM:  # from writing the temporary file
            raise
        raise InputError(f"Cannot read {path} as Parquet: {str(error)[:200]}") from None


def numbers(column: pa.Array | pa.ChunkedArray, name: str, path: Path) -> np.ndarray:
    """A column that must have a finite number in every row, in its own dtype."""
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
    """The training events or the test events."""

    path: Path  # of the meta table
    folder: Path  # of the files of pulses
    counts: dict[int, int]  # of events, by file number in rising order
    digest: str
    scratch: IO[bytes]  # it has no name, so a killed job leaves nothing behind
    spans: dict[int, list[tuple[int, int]]]  # by file number: offsets and sizes in `scratch`
    lock: Lock = field(default_factory=Lock)

    def __len__(self) -> int:
        return sum(self.counts.values())

    def pulses_path(self, number: int) -> Path:
        return _pulses_path(self.folder, number)

    def events(self, file_numbers: Iterable[int]) -> np.ndarray:
        """The `EVENT` records of these files."""
        records = bytearray()
        with self.lock:
            for number in file_numbers:
                for offset, size in self.spans[number]:
                    self.scratch.seek(offset)
                    records += self.scratch.read(size)
        return np.frombuffer(records, EVENT)

    def windows(self, file_numbers: Sequence[int] | None = None) -> list[Window]:
        """These files, or all of them. Small files share a window until it has enough events."""
        windows: list[list[int]] = [[]]
        events = 0
        for number in self.counts if file_numbers is None else file_numbers:
            if events >= _WINDOW_EVENTS:
                windows.append([])
                events = 0
            windows[-1].append(number)
            events += self.counts[number]
        return list(map(tuple, windows))


def read_meta(folder: Path, part: str) -> Meta:
    """Read the `train` or `test` table, and check it against the footers of the files of pulses."""
    path = folder / f"{part}_meta.parquet"
    if not path.is_file():
        raise InputError(
            f"{folder} has no {path.name}. "
            "--events takes a folder in the layout of Kaggle's IceCube data."
        )
    with ExitStack() as on_failure:
        scratch = on_failure.enter_context(TemporaryFile())
        meta = _streamed(path, folder, part, scratch)
        scratch.flush()
        on_failure.pop_all()
    return meta


def _streamed(path: Path, folder: Path, part: str, scratch: IO[bytes]) -> Meta:
    counts: Counter[int] = Counter()
    last_pulses: dict[int, int] = defaultdict(int)
    spans: dict[int, list[tuple[int, int]]] = defaultdict(list)
    digest = hashlib.sha256()
    wanted = ["batch_id", "event_id", "first_pulse_index", "last_pulse_index"]
    if part == "train":
        wanted += ["azimuth", "zenith"]
    with open_parquet(path, wanted) as (file, spelling):
        for chunk in file.iter_batches(_ROWS_AT_ONCE, columns=[spelling[name] for name in wanted]):
            columns = {name: numbers(chunk[spelling[name]], name, path) for name in wanted}
            events = _checked_events(columns, counts.total(), path)
            file_numbers = columns["batch_id"].astype(np.int64)
            digest.update(events.tobytes() + file_numbers.tobytes())
            order = np.argsort(file_numbers, kind="stable")
            for rows in np.split(order, np.flatnonzero(np.diff(file_numbers[order])) + 1):
                number = int(file_numbers[rows[0]])
                counts[number] += len(rows)
                last_pulse = int(columns["last_pulse_index"][rows].max())
                last_pulses[number] = max(last_pulses[number], last_pulse)
                offset = scratch.tell()
                size = scratch.write(events[rows].tobytes())
                spans[number].append((offset, size))
    if not counts:
        raise InputError(f"{path} has no events.")

    paths = {number: _pulses_path(folder / part, number) for number in sorted(counts)}
    if missing := [one for one in paths.values() if not one.is_file()]:
        raise InputError(
            f"{path} names files of pulses that are not there. "
            f"Add them, or drop their rows:{listing(missing)}"
        )
    for number, pulses_path in paths.items():
        _check_size(pulses_path, last_pulses[number], path)
        digest.update(_footer(pulses_path))
    sorted_counts = dict(sorted(counts.items()))
    return Meta(path, folder / part, sorted_counts, digest.hexdigest()[:32], scratch, spans)


def _pulses_path(folder: Path, number: int) -> Path:
    return folder / f"batch_{number}.parquet"


def _checked_events(columns: Mapping[str, np.ndarray], first_row: int, path: Path) -> np.ndarray:
    """Some rows of the table as `EVENT` records."""
    ids = columns["event_id"]

    def refuse(faulty: np.ndarray, fault: str) -> None:
        if faulty.any():
            raise InputError(f"{path}: event {ids[faulty][0]} {fault}.")

    events = np.zeros(len(ids), EVENT)
    events["row"] = first_row + np.arange(len(ids))
    events["id"] = ids
    refuse(events["id"] != ids, "has an id that is not a whole number below 2**63")
    events["first"] = columns["first_pulse_index"]
    counts = columns["last_pulse_index"].astype(np.int64) - events["first"] + 1
    refuse((counts < 1) | (events["first"] < 0), "has no pulses; the last index is inclusive")
    refuse(counts > MAX_EVENT_PULSES, f"has more pulses than the limit of {MAX_EVENT_PULSES:,}")
    events["count"] = counts
    if "zenith" in columns:
        azimuth = columns["azimuth"]
        zenith = columns["zenith"]
        outside = (np.abs(azimuth) > 2 * np.pi + 1e-3) | (zenith < 0) | (zenith > np.pi + 1e-3)
        refuse(outside, "has angles that are not radians, with the zenith from 0 to pi")
        events["azimuth"] = azimuth
        events["zenith"] = zenith
    return events


def _check_size(path: Path, last_pulse: int, meta_path: Path) -> None:
    with open_parquet(path, PULSE_COLUMNS) as (file, _):
        pulses = file.metadata.num_rows
    if pulses > MAX_FILE_PULSES:
        raise InputError(f"{path} has more pulses than the limit of {MAX_FILE_PULSES:,}. Split it.")
    if last_pulse >= pulses:
        raise InputError(
            f"{meta_path} points to pulse {last_pulse} of {path}, which has {pulses}. "
            "Indices count from 0, and the last one is inclusive."
        )


def _footer(path: Path) -> bytes:
    """The end of a Parquet file, which holds each column's sizes and ranges.

    It stands for the pulses in the fingerprint, since reading them all could take hours.
    """
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 2**16))
        return file.read()
