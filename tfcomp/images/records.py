"""Sharding images into TFRecords, and the manifest that lets runs reuse them.

The images are dealt at random into chunks, and each view of each chunk is one shard. A shard's
order is known, so a reader can drop held-out rows before it parses them.
"""

import logging
import math
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from tfcomp.core import files, tfrecord
from tfcomp.core.errors import InputError
from tfcomp.core.machine import CORES
from tfcomp.core.progress import progress
from tfcomp.images import decode
from tfcomp.images.views import turn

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
        return self.folder / f"chunk{chunk:05d}-view{view if self.views_stored else 0}.tfrecord"

    @property
    def rows(self) -> int:
        return sum(map(len, self.chunks))

    @property
    def record_bytes(self) -> int:
        return sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in self.fields.values())


def shard_images(
    home: Path,
    images: Sequence[decode.ImageFile],
    annotations: Sequence[tfrecord.Features],
    size: tuple[int, int],
    views: int,
    store_views: bool = True,
) -> tuple[Records, list[str]]:
    """Records of the images with their annotations (id, labels), and a digest of each image's pixels.

    A set of records is named after all that went into it, so changed images, labels or settings get
    their own, and no job's shards change under it. Damaged shards are written again.
    """
    shape = (*size, 1 if all(image.grey for image in images) else 3)
    made_from = {
        "format_version": FORMAT_VERSION,
        "shape": shape,
        "stored_views": views if store_views else 1,
        "images": files.digest([image.digest for image in images]),
        "labels": files.digest(annotations),
    }
    per_chunk = max(1, min(_CHUNK_BYTES // math.prod(shape), max(32, len(images) // max(16, 2 * CORES))))
    order = np.random.default_rng(0).permutation(len(images))
    folder = home / f"{len(images)}x{size[0]}x{size[1]}-{files.digest(made_from, per_chunk)[:12]}"
    chunks = np.array_split(order, math.ceil(len(images) / per_chunk))
    records = Records(folder, chunks, {"image": (shape, "uint8")}, views, store_views)

    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write records to {home}: {error.strerror}. Choose another --records.") from None
    with filelock.FileLock(folder / ".lock"):
        entries = _Sharder(records, images, annotations, made_from).complete()
    pixel_digests = np.empty(len(images), object)
    pixel_digests[order] = [digest for chunk in range(len(chunks)) for digest in entries[chunk]["pixels"]]
    return records, pixel_digests.tolist()


class _Sharder:
    """Brings one folder of records up to its manifest."""

    def __init__(
        self,
        records: Records,
        images: Sequence[decode.ImageFile],
        annotations: Sequence[tfrecord.Features],
        made_from: dict[str, Any],
    ) -> None:
        self.records, self.images, self.annotations, self.made_from = records, images, annotations, made_from
        self.manifest = records.folder / "manifest.json"
        self.views = range(made_from["stored_views"])
        self.faults: list[str] = []
        self.entries: dict[int, dict[str, Any]] = {}
        with suppress(FileNotFoundError, ValueError, KeyError):  # a lost manifest costs only a new sharding
            self.entries = {int(chunk): entry for chunk, entry in files.read_json(self.manifest)["chunks"].items()}

    def complete(self) -> dict[int, dict[str, Any]]:
        chunks = range(len(self.records.chunks))
        with ThreadPoolExecutor(CORES) as pool:
            stale = [c for c, intact in zip(chunks, pool.map(self._is_intact, chunks), strict=True) if not intact]
            if not stale:
                log.info("Reusing the records in %s", self.records.folder)
                return self.entries
            if damaged := [chunk for chunk in stale if self.entries.pop(chunk, None)]:
                log.info("%d chunk(s) of the records are damaged or missing, and are written again.", len(damaged))
            count = sum(len(self.records.chunks[chunk]) for chunk in stale)
            self._check_space(count)
            saved = time.monotonic()
            with progress("Sharding", count) as bar:
                for chunk, entry in zip(stale, pool.map(self._write_chunk, stale), strict=True):
                    if entry:
                        self.entries[chunk] = entry
                    bar.update(len(self.records.chunks[chunk]))
                    if time.monotonic() - saved > 20:
                        self._save()
                        saved = time.monotonic()
        if self.faults:
            files.remove(self.records.folder)  # mended images will have another name
        decode.refuse(self.faults)
        self._save()
        return self.entries

    def _save(self) -> None:
        files.write_json(self.manifest, self.made_from | {"chunks": self.entries})

    def _is_intact(self, chunk: int) -> bool:
        return chunk in self.entries and self.entries[chunk]["crc32c"] == [
            tfrecord.checksum(self.records.shard(chunk, view)) for view in self.views
        ]

    def _check_space(self, count: int) -> None:
        needed = count * len(self.views) * (self.records.record_bytes + 200)
        free = files.free_bytes(self.records.folder)
        if needed > free:
            cure = f"--nostore_views needs {len(self.views)} times less; or " if len(self.views) > 1 else ""
            raise InputError(
                f"The records need {needed / 1e9:.2f} GB and {self.records.folder.parent} has {free / 1e9:.2f} GB "
                f"free. {cure}choose another --records or a smaller --image_size."
            )

    def _write_chunk(self, chunk: int) -> dict[str, Any] | None:
        rows = self.records.chunks[chunk].tolist()
        shape = self.made_from["shape"]
        pixels, digests = np.empty((len(rows), *shape), np.uint8), []
        for position, row in enumerate(rows):
            if image := decode.attempt(decode.decode, self.images[row].path, self.faults):
                pixels[position] = decode.resize(image, *shape)
                digests.append(decode.pixel_digest(image))
        if self.faults:
            return None
        # Moving whole pixels is several times faster than moving their bytes one by one.
        whole = pixels.view(f"V{shape[2]}")
        checksums = []
        for view in self.views:
            turned = np.ascontiguousarray(turn(whole, view))
            examples = (
                {"image": image.tobytes(), "row": [row], "view": [view], **self.annotations[row]}
                for row, image in zip(rows, turned, strict=True)
            )
            checksums.append(tfrecord.write(self.records.shard(chunk, view), examples))
        return {"crc32c": checksums, "pixels": digests}
