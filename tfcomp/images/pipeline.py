"""tf.data pipelines over records. A batch is a dict of their fields, with `row` and `view`."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from tfcomp.core.machine import CORES
from tfcomp.images.records import Records
from tfcomp.images.views import turn

_SHUFFLE_BYTES = 2**25
_OPEN_SHARDS = 16
# AutoGraph has nothing to do here, and takes its time.
plain = tf.autograph.experimental.do_not_convert


def training_batches(
    records: Records, keep: np.ndarray, rounds: int, batch_size: int, seed: int
) -> tf.data.Dataset:
    """Shuffled batches of the rows where `keep` is true. Only the last batch can be short.

    A round shows each row once. Every `records.views` rounds make a pass, which shows each view of
    each row exactly once. The order depends only on the arguments.
    """
    random = np.random.default_rng(seed)
    count = len(records.chunks)
    passes = -(-rounds // records.views)
    # A Latin square: a round holds all views evenly, and a chunk meets each view once a pass.
    shifts = np.repeat([random.permutation(count) for _ in range(passes)], records.views, axis=0)[
        :rounds
    ]
    view_of = (shifts + np.arange(rounds)[:, None]) % records.views
    chunks = np.array([random.permutation(count) for _ in range(rounds)])
    views = np.take_along_axis(view_of, chunks, axis=1)
    buffer = int(np.clip(_SHUFFLE_BYTES // records.record_bytes, 2 * batch_size, 8192))

    shuffle_seed = int(random.integers(1, 2**31))

    @plain
    def one_pass(chunks: tf.Tensor, views: tf.Tensor) -> tf.data.Dataset:
        serialised = _read(
            records,
            keep,
            tf.reshape(chunks, [-1]),
            tf.reshape(views, [-1]),
            min(count, _OPEN_SHARDS),
        )
        return serialised.shuffle(buffer, shuffle_seed, reshuffle_each_iteration=False)

    plan = tf.data.Dataset.from_tensor_slices((chunks, views)).batch(records.views)
    return _parse(records, plan.flat_map(one_pass), batch_size)


def ordered_batches(
    records: Records, keep: np.ndarray, views: Sequence[int], batch_size: int
) -> tf.data.Dataset:
    """These views of the rows where `keep` is true, shard after shard."""
    chunk_of, view_of = np.meshgrid(np.arange(len(records.chunks)), views, indexing="ij")
    return _parse(records, _read(records, keep, chunk_of.ravel(), view_of.ravel(), 1), batch_size)


def batch_spec(records: Records) -> dict[str, tf.TensorSpec]:
    """Of the batches of `ordered_batches`."""
    return ordered_batches(records, np.ones(records.rows, bool), range(1), 2).element_spec


def _read(
    records: Records, keep: np.ndarray, chunks: tf.Tensor, views: tf.Tensor, at_once: int
) -> tf.data.Dataset:
    """Serialised records with their views. Rows that are not kept are dropped unparsed."""
    paths = tf.constant(
        [
            [str(records.shard(c, v)) for v in range(records.views)]
            for c in range(len(records.chunks))
        ]
    )
    starts = tf.constant(np.cumsum([0, *map(len, records.chunks)]))
    kept = tf.constant(keep[np.concatenate(records.chunks)])

    @plain
    def shard(chunk: tf.Tensor, view: tf.Tensor) -> tf.data.Dataset:
        wanted = kept[starts[chunk] : starts[chunk + 1]]
        notes = tf.data.Dataset.from_tensor_slices((wanted, tf.fill(tf.shape(wanted), view)))
        # A shard cut short between two records would otherwise just end early.
        stored = tf.data.TFRecordDataset(paths[chunk, view], buffer_size=2**18)
        return tf.data.Dataset.zip(
            stored.apply(tf.data.experimental.assert_cardinality(tf.size(wanted, tf.int64))), notes
        )

    shards = tf.data.Dataset.from_tensor_slices((chunks, views)).interleave(
        shard, cycle_length=at_once
    )
    return shards.filter(plain(lambda _, notes: notes[0]))


def _parse(records: Records, serialised: tf.data.Dataset, batch_size: int) -> tf.data.Dataset:
    spec = {name: tf.io.FixedLenFeature([], tf.string) for name in records.fields}
    spec["row"] = tf.io.FixedLenFeature([], tf.int64)

    @plain
    def parse(examples: tf.Tensor, notes: tuple[tf.Tensor, tf.Tensor]) -> dict[str, tf.Tensor]:
        batch = tf.io.parse_example(examples, spec) | {"view": notes[1]}
        for name, (shape, dtype) in records.fields.items():
            batch[name] = tf.reshape(tf.io.decode_raw(batch[name], dtype), (-1, *shape))
        if not records.views_stored:
            batch["image"] = _turn_each(batch["image"], batch["view"], records.views)
        return batch

    options = tf.data.Options()
    options.autotune.enabled = False  # its thread sleeps for seconds at the end of a dataset
    batches = serialised.batch(batch_size).map(
        parse, num_parallel_calls=min(CORES, 8), deterministic=True
    )
    return batches.prefetch(2).with_options(options)


def _turn_each(images: tf.Tensor, views: tf.Tensor, count: int) -> tf.Tensor:
    views = tf.cast(views, tf.int32)
    places = tf.dynamic_partition(tf.range(tf.size(views)), views, count)
    return tf.dynamic_stitch(
        places, [turn(tf.gather(images, p), view, keras.ops) for view, p in enumerate(places)]
    )
