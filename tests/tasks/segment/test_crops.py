"""The input pipeline, and the records that it reads."""

from dataclasses import replace

import numpy as np
import pytest

from tfcomp import api
from tfcomp.tasks.segment.augmentation import Source, cut_image, cut_mask, plan_crop
from tfcomp.tasks.segment.config import CropConfig
from tfcomp.tasks.segment.crops import CropBatches, ImageReader
from tfcomp.tasks.segment.data import read_training_images
from tfcomp.tasks.segment.records import write_records
from tfcomp.tasks.segment.settings import SegmentSettings

CONFIG = CropConfig((32, 64), orientations=4, augment="light", standardise=False, on_defects=True)
TRAIN = np.arange(48) % 2 == 0


@pytest.fixture(scope="module")
def reader(plates):
    data = read_training_images(SegmentSettings(**plates.flags))
    return ImageReader(data, write_records(plates.flags["records"], data, 1.0), 1.0)


def make_batches(reader, config=CONFIG, clean_share=0):
    return CropBatches(
        reader, config, TRAIN, batch_size=8, clean_share=clean_share, stride=2, seed=[0]
    )


@pytest.mark.parametrize("orientations", [1, 4, 8])
def test_crops_hold_their_defect_and_masks_move_with_images(reader, orientations):
    config = replace(CONFIG, orientations=orientations)
    data = reader.data
    random = np.random.default_rng(0)
    for row in np.flatnonzero(data.areas[:, 1]):
        source = Source(row, reader.shape(row), data.sizes[row], data.masks[row][1])
        plan = plan_crop(source, config, random)
        image = cut_image(reader.pixels(row), plan, config)
        mask = cut_mask(reader.mask(row, 1), plan, config, stride=1)
        assert (mask > 127).sum() >= 8
        assert image[mask == 255].min() > 170
        assert image[mask == 0].max() <= image[mask == 255].min()


@pytest.mark.parametrize("clean_share", [0, 0.25])
def test_crops_come_from_training_images_with_the_share_of_clean_ones(reader, clean_share):
    batches = make_batches(reader, clean_share=clean_share)
    rows = [plan.row for step in range(6) for plan in batches.plan(step)]
    assert TRAIN[rows].all()
    assert reader.data.has_defect[rows].mean() == 1 - clean_share


def test_parallel_batches_are_those_of_their_steps(reader):
    batches = make_batches(reader, replace(CONFIG, augment="severstal"))
    for step, batch in enumerate(batches.dataset(5).take(12), start=5):
        images, masks = batches.cut(batches.plan(step))
        np.testing.assert_array_equal(batch["image"], images)
        np.testing.assert_array_equal(batch["mask"], masks)


def test_a_corrected_mask_reuses_the_records(bench):
    flags = {name: bench.home / name for name in ("images", "masks", "records")}
    truth = bench.draw()
    bench.from_files(truth)
    folder = api.shard(**flags, scale=1)
    written = {path: path.stat().st_mtime_ns for path in folder.glob("*.tfrecord")}
    truth[0, 40:, 40:] = 1
    data = bench.from_files(truth)
    records = write_records(flags["records"], data, 1.0)
    assert {path: path.stat().st_mtime_ns for path in records.folder.glob("*.tfrecord")} == written
    assert (ImageReader(data, records, 1.0).mask(0, 0) == np.where(truth[0] == 1, 255, 0)).all()
