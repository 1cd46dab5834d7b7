import os
import time

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from tfcomp import api
from tfcomp.core import files
from tfcomp.core.errors import InputError
from tfcomp.images import decode, pipeline
from tfcomp.images.records import shard_images
from tfcomp.images.views import turn

COUNT = 150
PIXELS = np.random.default_rng(0).integers(0, 256, (COUNT, 8, 8, 3), np.uint8)
KEEP = np.arange(COUNT) % 5 > 0


@pytest.fixture
def shard(tmp_path):
    paths = [tmp_path / f"{row}.png" for row in range(COUNT)]
    for path, pixels in zip(paths, PIXELS, strict=True):
        Image.fromarray(pixels).save(path)

    def shard(views=8, size=(8, 8), **options):
        return shard_images(tmp_path / "records", decode.survey(paths), size, views, **options)[0]

    return shard


def gather(batches):
    batches = list(batches.as_numpy_iterator())
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def stamps(records):
    return {path: path.stat().st_ino for path in records.folder.glob("*.tfrecord")}


def test_shards_are_plain_tfrecords_without_loss(shard):
    seen = set()
    for record in tf.data.TFRecordDataset(list(map(str, stamps(shard())))).as_numpy_iterator():
        features = tf.train.Example.FromString(record).features.feature
        (row,), (view,) = features["row"].int64_list.value, features["view"].int64_list.value
        assert features["image"].bytes_list.value == [turn(PIXELS, view)[row].tobytes()]
        assert set(features) == {"image", "row", "view"}
        seen.add((row, view))
    assert len(seen) == 8 * COUNT


@pytest.mark.parametrize("views", [1, 2, 8])
def test_a_pass_shows_each_training_view_once_and_mixed(shard, views):
    got = gather(pipeline.training_batches(shard(views), KEEP, 2 * views, 32, seed=1))
    expected = [(row, view) for row in np.flatnonzero(KEEP) for view in range(views)]
    passes = np.column_stack([got["row"], got["view"]]).reshape(2, -1, 2)
    assert all(sorted(map(tuple, one)) == expected for one in passes)
    assert (passes[0] != passes[1]).any()
    assert abs(np.corrcoef(passes[0, :, 0], np.arange(len(expected)))[0, 1]) < 0.25
    assert len(set(got["view"][:32])) >= min(views, 5)
    assert (
        got["image"]
        == np.array([turn(PIXELS, view) for view in range(views)])[got["view"], got["row"]]
    ).all()


@pytest.mark.parametrize(("views", "size"), [(8, (8, 8)), (4, (8, 12))])
def test_turning_on_reading_gives_the_same_batches(shard, views, size):
    stored, turned = (shard(views, size=size, store_views=store) for store in (True, False))
    assert len(stamps(stored)) == views * len(stamps(turned))
    a, b = (
        gather(pipeline.training_batches(records, KEEP, views, 32, seed=1))
        for records in (stored, turned)
    )
    assert all((a[name] == b[name]).all() for name in a)


def test_reuse_and_repair(shard):
    records = shard()
    before = stamps(records)
    assert stamps(shard()) == before
    victim = records.shard(1, 3)
    good = victim.read_bytes()
    for damaged in (good[:-9], good[:50] + bytes([good[50] ^ 1]) + good[51:]):
        victim.write_bytes(damaged)
        assert shard().shard(1, 3).read_bytes() == good
    assert stamps(records)[records.shard(0, 0)] == before[records.shard(0, 0)]


def test_changes_are_noticed(shard, tmp_path):
    folders = {
        shard().folder,
        shard(views=4).folder,
        shard(size=(9, 9)).folder,
    }
    Image.fromarray(PIXELS[1]).save(tmp_path / "0.png")
    changed = shard()
    assert len(folders | {changed.folder}) == 4
    assert (
        gather(pipeline.ordered_batches(changed, np.arange(COUNT) == 0, [0], 4))["image"]
        == PIXELS[1]
    ).all()


def test_sets_are_listed_and_pruned_by_their_last_use(shard, tmp_path):
    old, reused = shard(views=1).folder, shard(views=2).folder
    (old / "notes.txt").write_text("mine")
    for path in (*old.iterdir(), *reused.iterdir()):
        os.utime(path, (time.time() - 10 * 86_400,) * 2)
    shard(views=2)
    listed = api.records(records=tmp_path / "records")
    assert old.name in listed and reused.name in listed and "deleted" not in listed
    api.records(records=tmp_path / "records", prune="7d")
    assert [path.name for path in old.iterdir()] == ["notes.txt"]
    assert list(reused.glob("*.tfrecord"))


def test_a_shard_that_ends_early_is_not_passed_over(shard):
    records = shard()
    records.shard(0, 0).write_bytes(b"")
    with pytest.raises(tf.errors.FailedPreconditionError):
        gather(pipeline.ordered_batches(records, KEEP, [0], 32))


def test_disk_space_is_checked_first(shard, monkeypatch, tmp_path):
    monkeypatch.setattr(files, "free_bytes", lambda path: 100_000)
    with pytest.raises(InputError, match="--nostore_views"):
        shard()
    assert not list(tmp_path.rglob("*.tfrecord"))
    assert shard(store_views=False).rows == COUNT
