"""Sharding images into TFRecords, and the manifest that lets runs reuse them.

The images are dealt at random into chunks, and each view of each chunk is one shard. A shard's
order is known, so a reader can drop held-out rows before it parses them. Records hold pixels
and row numbers only, so a corrected label does not shard the images again.
"""

import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

import filelock
import numpy as np
from PIL import Image

from tfcomp.core import files, tfrecord
from tfcomp.core.errors import InputError
from tfcomp.core.machine import CORES
from tfcomp.core.progress import progress
from tfcomp.images import decode, thumbnails
from tfcomp.images.views import turn

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
THUMBNAILS = "thumbnails.npz"
LOCK = ".lock"
_CHUNK_BYTES = 2**25
_OVERHEAD_BYTES = 200  # of a record, beside its pixels
# From a chunk's rows and their images: its records, one list for each stored view.
type Examples = Callable[[list[int], Iterator[Image.Image]], Iterator[Iterable[tfrecord.Features]]]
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
    size: tuple[int, int],
    views: int,
    store_views: bool = True,
) -> tuple[Records, Sharder]:
    """Records of the images at one size, and their sharder."""
    bands = images[0].bands
    channels = 1 if all(image.grey for image in images) else bands.channels
    shape = (*size, channels)
    stored_views = views if store_views else 1

    def examples(
        rows: list[int], decoded: Iterator[Image.Image]
    ) -> Iterator[Iterable[tfrecord.Features]]:
        pixels = np.stack([decode.resize(image, *shape, bands.aspect) for image in decoded])
        # Moving whole pixels is several times faster than moving their bytes one by one.
        whole_pixels = pixels.view(f"V{channels}")
        for view in range(stored_views):
            turned = np.ascontiguousarray(turn(whole_pixels, view))
            yield [
                {"image": image.tobytes(), "row": [row], "view": [view]}
                for row, image in zip(rows, turned, strict=True)
            ]

    made_from: dict[str, object] = {"shape": list(shape), "stored_views": stored_views}
    if bands.aspect != "stretch":  # stretched records keep the names that they have
        made_from["aspect"] = bands.aspect
    sharder = Sharder(home, f"{size[0]}x{size[1]}", images, made_from, math.prod(shape), examples)
    sharder.complete()
    fields = {"image": (shape, "uint8")}
    return Records(sharder.folder, sharder.chunks, fields, views, store_views), sharder


def shard_path(folder: Path, chunk: int, view: int = 0) -> Path:
    return folder / f"chunk{chunk:05d}-view{view}.tfrecord"


def read_manifest(folder: Path) -> dict[str, Any]:
    """Empty if it is lost or damaged, which costs only a new sharding."""
    try:
        return files.read_json(folder / MANIFEST)
    except InputError:
        return {}


class _Entry(TypedDict):
    """What the manifest says of one chunk."""

    crc32c: list[int]  # of each view's shard
    pixels: list[str]  # a digest of each image


class Sharder:
    """Brings one folder of records up to its manifest.

    A set of records is named after all that went into it, so changed images or settings get their
    own, and no job's shards change under it. Damaged shards are written again.
    """

    def __init__(
        self,
        home: Path,
        size_name: str,
        images: Sequence[decode.ImageFile],
        made_from: Mapping[str, Any],
        record_bytes: int,
        examples: Examples,
    ) -> None:
        self.images = images
        self.record_bytes = record_bytes
        self.examples = examples
        self.made_from = {
            "stored_views": 1,
            **made_from,
            "images": files.digest([image.digest for image in images]),
        }
        self.views = range(self.made_from["stored_views"])
        # Small sets get enough chunks to shuffle well and to keep all cores busy.
        for_shuffling = max(32, len(images) // max(16, 2 * CORES))
        per_chunk = max(1, min(_CHUNK_BYTES // record_bytes, for_shuffling))
        order = np.random.default_rng(0).permutation(len(images))
        self.chunks = np.array_split(order, math.ceil(len(images) / per_chunk))
        prefix = f"{len(images)}x{size_name}-"
        self.folder = home / (prefix + files.digest(self.made_from, per_chunk)[:12])
        if not self.folder.exists():
            self.folder = next(
                filter(self._holds_same, sorted(home.glob(f"{prefix}*"))), self.folder
            )
        self.faults: list[str] = []
        self.entries: dict[int, _Entry] = {}
        self._thumbnails = thumbnails.blank(len(images))
        self._decoded = np.zeros(len(images), bool)

    def _holds_same(self, folder: Path) -> bool:
        """Records of format version 1 hold labels too, and are named after them. They serve."""
        manifest = read_manifest(folder)
        sizes = {
            int(chunk): len(one["pixels"]) for chunk, one in manifest.get("chunks", {}).items()
        }
        return (
            manifest.get("format_version") == 1
            and all(manifest.get(name) == value for name, value in self.made_from.items())
            and sizes == dict(enumerate(map(len, self.chunks)))
        )

    def complete(self) -> None:
        """Write what is missing."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"Cannot write records to {self.folder.parent}: {error.strerror}. "
                "Choose another --records."
            ) from None
        with filelock.FileLock(self.folder / LOCK):
            stored = read_manifest(self.folder).get("chunks", {})
            self.entries = {int(chunk): entry for chunk, entry in stored.items()}
            files.remove_partials(self.folder)
            self._write_stale()
            (self.folder / MANIFEST).touch()  # its time is the set's last use

    def read_thumbnails(self) -> thumbnails.Thumbnails:
        """Of complete records. They are kept beside the shards, so no image is decoded twice."""
        digests = np.empty(len(self.images), object)
        for chunk, rows in enumerate(self.chunks):
            digests[rows] = self.entries[chunk]["pixels"]
        path = self.folder / THUMBNAILS
        with filelock.FileLock(self.folder / LOCK):
            try:
                pixels = files.read_arrays(path, "pixels")["pixels"]
            except InputError:  # missing or damaged
                pixels = self._thumbnails
                rest = np.flatnonzero(~self._decoded)
                pixels[rest] = thumbnails.read([self.images[row] for row in rest.tolist()]).pixels
                files.write_arrays(path, {"pixels": pixels})
        return thumbnails.Thumbnails(pixels, digests.tolist())

    def _write_stale(self) -> None:
        with ThreadPoolExecutor(CORES) as pool:
            intact = pool.map(self._is_intact, range(len(self.chunks)))
            stale = [chunk for chunk, is_intact in enumerate(intact) if not is_intact]
            if not stale:
                log.info("Reusing the records in %s", self.folder)
                return
            if damaged := [chunk for chunk in stale if self.entries.pop(chunk, None)]:
                log.info("%d damaged or missing chunk(s) are written again.", len(damaged))
            count = sum(len(self.chunks[chunk]) for chunk in stale)
            self._check_space(count)
            next_save = 0.0
            with progress("Sharding", count) as bar:
                for chunk, entry in zip(stale, pool.map(self._write_chunk, stale), strict=True):
                    if entry:
                        self.entries[chunk] = entry
                    bar.update(len(self.chunks[chunk]))
                    now = time.monotonic()
                    if now > next_save:  # saving takes at most a fiftieth of the time
                        self._save()
                        next_save = now + 50 * (time.monotonic() - now)
        if self.faults:
            files.remove(self.folder)  # mended images will have another name
        decode.refuse(self.faults)
        self._save()

    def _save(self) -> None:
        # A folder of an earlier version keeps its header, by which it is found again.
        header = {"format_version": FORMAT_VERSION} | self.made_from | read_manifest(self.folder)
        files.write_json(self.folder / MANIFEST, header | {"chunks": self.entries})

    def _is_intact(self, chunk: int) -> bool:
        return chunk in self.entries and self.entries[chunk]["crc32c"] == [
            files.checksum(shard_path(self.folder, chunk, view)) for view in self.views
        ]

    def _check_space(self, count: int) -> None:
        needed = count * len(self.views) * (self.record_bytes + _OVERHEAD_BYTES)
        free = files.free_bytes(self.folder)
        if needed <= free:
            return
        message = (
            f"The records need {needed / 1e9:.2f} GB, and {self.folder.parent} has "
            f"{free / 1e9:.2f} GB free. Choose another --records or smaller images, or delete old "
            "sets with `tfcomp records --prune`."
        )
        if len(self.views) > 1:
            message += f" --nostore_views needs {len(self.views)} times less."
        raise InputError(message)

    def _write_chunk(self, chunk: int) -> _Entry | None:
        rows = self.chunks[chunk].tolist()
        digests = []

        def decoded() -> Iterator[Image.Image]:
            for row in rows:
                read = partial(decode.decode, bands=self.images[row].bands)
                image = decode.attempt(read, self.images[row].path, self.faults)
                # A blank stands in for a damaged image, so that the search for others goes on.
                image = image or Image.new("L", (1, 1))
                digests.append(decode.pixel_digest(image))
                self._thumbnails[row] = thumbnails.shrink(image)
                self._decoded[row] = True
                yield image

        checksums = [
            tfrecord.write(shard_path(self.folder, chunk, view), examples)
            for view, examples in enumerate(self.examples(rows, decoded()))
            if not self.faults
        ]
        return None if self.faults else _Entry(crc32c=checksums, pixels=digests)
