"""The records that are written without TensorFlow are the ones that TensorFlow writes and reads."""

import tensorflow as tf

from tfcomp.core import tfrecord

EXAMPLES = [
    {"image": bytes(range(256)) * 70, "id": "é".encode(), "labels": [0, 127, 128, 2**40]},
    {"image": b"", "id": b"b", "labels": []},
]


def as_example(features):
    example = tf.train.Example()
    for name, value in features.items():
        feature = example.features.feature[name]
        if isinstance(value, bytes):
            feature.bytes_list.value.append(value)
        else:
            feature.int64_list.CopyFrom(tf.train.Int64List(value=value))
    return example


def test_tensorflow_reads_what_is_written(tmp_path):
    tfrecord.write(tmp_path / "shard", EXAMPLES)
    records = tf.data.TFRecordDataset(str(tmp_path / "shard")).as_numpy_iterator()
    assert list(map(tf.train.Example.FromString, records)) == list(map(as_example, EXAMPLES))


def test_what_tensorflow_writes_is_read(tmp_path):
    path = tmp_path / "shard"
    records = [b"first", b"", bytes(300)]
    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in records:
            writer.write(record)
    assert [tfrecord.read_at(path, *span) for span in tfrecord.spans(path)] == records
