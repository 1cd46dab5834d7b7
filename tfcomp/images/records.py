"""Sharding images into TFRecords, and the manifest that lets runs reuse them.

The images are dealt at random into chunks, and each view of each chunk is one shard. A shard's
order is known, so a reader can drop held-out rows before it parses them.
"""

import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import filelock
import numpy as np
from PIL import Image

from tfcomp.core import files, tfrecord
from tfcomp.core.errors import InputError
from tfcomp.core.machine import CORES
from tfcomp.core.progress import progress
from tfcomp.core.settings import TrainSettings
from tfcomp.images import decode, thumbnails
from tfcomp.images.views import turn
from tfcomp.runs.run import Run

FORMAT_VERSION = 1
_CHUNK_BYTES = 2**25
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Records:
    """Shards of fixed-size arrays: images, or what a frozen network made of them."""

    folder: Path
    chunks: Sequence[np.ndarray]  # the row numbers in each chunk's shards, in order
    fields: Mapping[str, tuple[tuple[int, ...], str]]  # the shape and dtype of each array
    views: int
    views_stored: bool = True  # if not, only view 0 is, and readers turn it

    def shard(self, chunk: int, view: int) -> Path:
        return shard_path(self.folder, chunk, view if self.views_stored else 0)

    @property
    def rows(self) -> int:
        return sum(map(len, self.chunks))

    @property
    def record_bytes(self) -> int:
        return sum(
            math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in self.fields.values()
        )


def shard_images(
    home: Path,
    images: Sequence[decode.ImageFile],
    annotations: Sequence[tfrecord.Features],
    size: tuple[int, int],
    views: int,
    store_views: bool = True,
) -> tuple[Records, "Sharder"]:
    """Records of the images with their annotations (id, labels), and their sharder."""
    shape = (*size, 1 if all(image.grey for image in images) else 3)
    stored = range(views if store_views else 1)

    def examples(
        rows: list[int], decoded: Iterator[Image.Image]
    ) -> Iterator[Iterable[tfrecord.Features]]:
        # Moving whole pixels is several times faster than moving their bytes one by one.
        whole = np.stack([decode.resize(image, *shape) for image in decoded]).view(f"V{shape[2]}")
        for view in stored:
            yield [
                {"image": image.tobytes(), "row": [row], "view": [view], **annotations[row]}
                for row, image in zip(rows, np.ascontiguousarray(turn(whole, view)), strict=True)
            ]

    made_from = {"shape": shape, "stored_views": len(stored), "labels": files.digest(annotations)}
    sharder = Sharder(home, f"{size[0]}x{size[1]}", images, made_from, math.prod(shape), examples)
    sharder.complete()
    fields = {"image": (shape, "uint8")}
    return Records(sharder.folder, sharder.chunks, fields, views, store_views), sharder


@contextmanager
def room_in_run(
    home: Path,
    task: str,
    settings: TrainSettings,
    fingerprints: Mapping[str, str],
) -> Iterator[None]:
    """Around the work before a job claims its run, in case that puts records inside the run.

    A folder with records alone would not pass for a run, so it is marked as one first. If the input
    then proves bad, the folder is left free for the mended command.
    """
    run = Run(settings.required("run"))
    if home == run.path:
        raise InputError(f"--records and --run are the same. Pass --records={home / 'records'}.")
    if not home.is_relative_to(run.path) or (run.path / "run.json").exists():
        yield
        return
    with run.claim(task, settings, fingerprints):
        pass
    try:
        yield
    except InputError:
        for name in (home.relative_to(run.path).parts[0], "run.flags", "run.json"):
            files.remove(run.path / name)
        raise


def shard_path(folder: Path, chunk: int, view: int = 0) -> Path:
    return folder / f"chunk{chunk:05d}-view{view}.tfrecord"


class Sharder:
    """Brings one folder of records up to its manifest.

    A set of records is named after all that went into it, so changed images, labels or settings get
    their own, and no job's shards change under it. Damaged shards are written again.
    `examples(rows, their images)` gives a chunk's records, one list for each stored view.
    """

    def __init__(
        self,
        home: Path,
        size_name: str,
        images: Sequence[decode.ImageFile],
        made_from: dict[str, Any],
        record_bytes: int,
        examples: Callable[
            [list[int], Iterator[Image.Image]], Iterator[Iterable[tfrecord.Features]]
        ],
    ) -> None:
        self.images, self.record_bytes, self.examples = images, record_bytes, examples
        self.made_from = {"format_version": FORMAT_VERSION, "stored_views": 1} | made_from
        self.made_from["images"] = files.digest([image.digest for image in images])
        self.views = range(self.made_from["stored_views"])
        per_chunk = max(
            1, min(_CHUNK_BYTES // record_bytes, max(32, len(images) // max(16, 2 * CORES)))
        )
        order = np.random.default_rng(0).permutation(len(images))
        self.chunks = np.array_split(order, math.ceil(len(images) / per_chunk))
        self.folder = (
            home / f"{len(images)}x{size_name}-{files.digest(self.made_from, per_chunk)[:12]}"
        )
        self.manifest = self.folder / "manifest.json"
        self.faults: list[str] = []
        self.entries: dict[int, dict[str, Any]] = {}
        self._thumbnails = thumbnails.blank(len(images))
        self._decoded = np.zeros(len(images), bool)

    def complete(self) -> None:
        """Write what is missing."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"Cannot write records to {self.folder.parent}: {error.strerror}. Choose another --records."
            ) from None
        with filelock.FileLock(self.folder / ".lock"):
            with suppress(
                FileNotFoundError, ValueError, KeyError
            ):  # a lost manifest costs only a new sharding
                self.entries = {
                    int(chunk): entry
                    for chunk, entry in files.read_json(self.manifest)["chunks"].items()
                }
            files.remove_partials(self.folder)
            self._write_stale()

    def read_thumbnails(self) -> thumbnails.Thumbnails:
        """Of complete records. They are kept beside the shards, so no image is decoded twice."""
        digests = np.empty(len(self.images), object)
        for chunk, rows in enumerate(self.chunks):
            digests[rows] = self.entries[chunk]["pixels"]
        path = self.folder / "thumbnails.npz"
        with filelock.FileLock(self.folder / ".lock"):
            try:
                pixels = files.read_arrays(path, "pixels")["pixels"]
            except InputError:  # missing or damaged
                pixels = self._thumbnails
                rest = np.flatnonzero(~self._decoded)
                pixels[rest] = thumbnails.read([self.images[row] for row in rest.tolist()]).pixels
                files.write_arrays(path, {"pixels": pixels})
        return thumbnails.Thumbnails(pixels, digests.tolist())

    def _write_stale(self) -> None:
        chunks = range(len(self.chunks))
        with ThreadPoolExecutor(CORES) as pool:
            stale = [
                c
                for c, intact in zip(chunks, pool.map(self._is_intact, chunks), strict=True)
                if not intact
            ]
            if not stale:
                log.info("Reusing the records in %s", self.folder)
                return
            if damaged := [chunk for chunk in stale if self.entries.pop(chunk, None)]:
                log.info(
                    "%d chunk(s) of the records are damaged or missing, and are written again.",
                    len(damaged),
                )
            count = sum(len(self.chunks[chunk]) for chunk in stale)
            self._check_space(count)
            due = 0.0
            with progress("Sharding", count) as bar:
                for chunk, entry in zip(stale, pool.map(self._write_chunk, stale), strict=True):
                    if entry:
                        self.entries[chunk] = entry
                    bar.update(len(self.chunks[chunk]))
                    if (now := time.monotonic()) > due:  # as often as a fiftieth of the time allows
                        self._save()
                        due = now + 50 * (time.monotonic() - now)
        if self.faults:
            files.remove(self.folder)  # mended images will have another name
        decode.refuse(self.faults)
        self._save()

    def _save(self) -> None:
        files.write_json(self.manifest, self.made_from | {"chunks": self.entries})

    def _is_intact(self, chunk: int) -> bool:
        return chunk in self.entries and self.entries[chunk]["crc32c"] == [
            files.checksum(shard_path(self.folder, chunk, view)) for view in self.views
        ]

    def _check_space(self, count: int) -> None:
        needed = count * len(self.views) * (self.record_bytes + 200)
        free = files.free_bytes(self.folder)
        if needed > free:
            cure = (
                f"--nostore_views needs {len(self.views)} times less; or "
                if len(self.views) > 1
                else ""
            )
            raise InputError(
                f"The records need {needed / 1e9:.2f} GB and {self.folder.parent} has {free / 1e9:.2f} GB "
                f"free. {cure}choose another --records or smaller images."
            )

    def _write_chunk(self, chunk: int) -> dict[str, Any] | None:
        rows, digests = self.chunks[chunk].tolist(), []

        def decoded() -> Iterator[Image.Image]:
            for row in rows:
                # A blank stands in for a damaged image, so that the search for others goes on.
                read = partial(decode.decode, bands=self.images[row].bands)
                image = decode.attempt(read, self.images[row].path, self.faults) or Image.new(
                    "L", (1, 1)
                )
                digests.append(decode.pixel_digest(image))
                self._thumbnails[row] = thumbnails.shrink(image)
                self._decoded[row] = True
                yield image

        checksums = [
            tfrecord.write(shard_path(self.folder, chunk, view), examples)
            for view, examples in enumerate(self.examples(rows, decoded()))
            if not self.faults
        ]
        return None if self.faults else {"crc32c": checksums, "pixels": digests}
