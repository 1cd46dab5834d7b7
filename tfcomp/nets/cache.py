"""A frozen trunk's outputs, computed once for every view and kept as records.

They are the same in every fold and epoch. They live on disk, so memory stays flat, and the system's
page cache keeps in memory what fits.
"""

import logging
from collections.abc import Iterator
from itertools import islice, product, takewhile
from pathlib import Path
from typing import Any

import filelock
import keras
import numpy as np
import tensorflow as tf

from tfcomp.core import files, tfrecord
from tfcomp.core.progress import progress
from tfcomp.images import pipeline
from tfcomp.images.records import Records
from tfcomp.nets import inference

log = logging.getLogger(__name__)


def cache_outputs(
    trunk: keras.Model, images: Records, folder: Path, dtype: str, limit: float
) -> Records | None:
    """Records of the trunk's outputs, or None if they would exceed `limit` bytes or the disk."""
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / ".lock"):  # jobs on other folds wait for the first
        return _cache_outputs(trunk, images, folder, dtype, limit)


def outputs_by_row(model: keras.Model, images: Records) -> tf.Tensor:
    """A frozen model's vector for the first view of each image, in memory."""

    dtype = model.output.dtype
    outputs = np.empty((images.rows, model.output.shape[1]), dtype)
    with progress("Second backbone", images.rows) as bar:
        for rows, vectors in _outputs(model, images, dtype, views=1):
            outputs[rows] = vectors
            bar.update(len(rows))
    inference.require_finite(outputs)
    return tf.constant(outputs)


def _outputs(
    model: keras.Model, images: Records, dtype: str, views: int, skipped: int = 0
) -> Iterator[tuple[np.ndarray, Any]]:
    """Rows with the model's outputs, batch by batch and in the order of the shards."""

    def run(batch: dict[str, tf.Tensor]) -> tuple[tf.Tensor, Any]:
        outputs = model(batch["image"], training=False)
        return batch["row"], tf.nest.map_structure(lambda x: tf.cast(x, dtype), outputs)

    size = _batch_size(images)
    batches = pipeline.ordered_batches(images, np.ones(images.rows, bool), range(views), size)
    return inference.Forward(run, batches.element_spec).map(batches.skip(skipped // size))


def _batch_size(images: Records) -> int:
    image_shape, _ = images.fields["image"]
    return inference.batch_size(*image_shape[:2])


def _cache_outputs(
    trunk: keras.Model, images: Records, folder: Path, dtype: str, limit: float
) -> Records | None:
    fields = {name: (tuple(tensor.shape[1:]), dtype) for name, tensor in trunk.output.items()}
    cache = Records(folder, images.chunks, fields, images.views)
    shards = list(product(range(len(cache.chunks)), range(cache.views)))
    done = list(takewhile(lambda shard: cache.shard(*shard).exists(), shards))
    total = cache.rows * cache.views
    skipped = sum(len(cache.chunks[chunk]) for chunk, _ in done)
    total_bytes = total * cache.record_bytes
    missing_bytes = (total - skipped) * cache.record_bytes
    if total_bytes > limit or missing_bytes > 0.8 * files.free_bytes(folder):
        log.warning(
            "The frozen stages' outputs would take %.1f GB, more than --cache_limit or the disk "
            "allows. They are computed at every step instead, which is several times slower.",
            total_bytes / 1e9,
        )
        return None

    def examples() -> Iterator[tfrecord.Features]:
        for rows, arrays in _outputs(trunk, images, dtype, cache.views, skipped):
            for position, row in enumerate(rows.tolist()):
                features = {name: array[position].tobytes() for name, array in arrays.items()}
                yield {"row": [row]} | features

    stream = islice(examples(), skipped % _batch_size(images), None)
    with progress("Frozen stages", total, "view", skipped) as bar:
        for chunk, view in shards[len(done) :]:
            tfrecord.write(cache.shard(chunk, view), islice(stream, len(cache.chunks[chunk])))
            bar.update(len(cache.chunks[chunk]))
    return cache
