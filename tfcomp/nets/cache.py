"""A frozen trunk's outputs, computed once for every view and kept as records.

They are the same in every fold and epoch. They live on disk, so memory stays flat, and the system's
page cache keeps in memory what fits.
"""

import logging
from collections.abc import Iterator
from itertools import islice, product, takewhile
from pathlib import Path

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

    def run(batch: dict[str, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        return batch["row"], model(batch["image"], training=False)

    image_shape, _ = images.fields["image"]
    size = inference.batch_size(*image_shape[:2])
    batches = pipeline.ordered_batches(images, np.ones(images.rows, bool), range(1), size)
    forward = tf.function(run, autograph=False).get_concrete_function(batches.element_spec)
    outputs = np.empty((images.rows, model.output.shape[1]), forward.outputs[1].dtype.name)
    with progress("Second backbone", images.rows) as bar:
        for rows, vectors in inference.overlapped(forward, batches):
            outputs[rows.numpy()] = vectors.numpy()
            bar.update(len(rows))
    inference.require_finite(outputs)
    return tf.constant(outputs)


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

    def run_trunk(batch: dict[str, tf.Tensor]) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        outputs = trunk(batch["image"], training=False)
        return batch["row"], {name: tf.cast(x, dtype) for name, x in outputs.items()}

    image_shape, _ = images.fields["image"]
    size = inference.batch_size(*image_shape[:2])
    batches = pipeline.ordered_batches(images, np.ones(cache.rows, bool), range(cache.views), size)
    forward = tf.function(run_trunk, autograph=False).get_concrete_function(batches.element_spec)

    def examples() -> Iterator[tfrecord.Features]:
        for rows, outputs in inference.overlapped(forward, batches.skip(skipped // size)):
            arrays = {name: np.asarray(output) for name, output in outputs.items()}
            for position, row in enumerate(rows.numpy().tolist()):
                features = {name: array[position].tobytes() for name, array in arrays.items()}
                yield {"row": [row]} | features

    stream = islice(examples(), skipped % size, None)
    with progress("Frozen stages", total, "view", skipped) as bar:
        for chunk, view in shards[len(done) :]:
            tfrecord.write(cache.shard(chunk, view), islice(stream, len(cache.chunks[chunk])))
            bar.update(len(cache.chunks[chunk]))
    return cache
