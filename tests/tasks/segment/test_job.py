"""Segmentation from files to a served model."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image

from tfcomp import api
from tfcomp.nets import hardware
from tfcomp.tasks.segment import defaults, explain, network, rle
from tfcomp.tasks.segment.crops import Crops
from tfcomp.tasks.segment.data import make_sharder, read_training_images
from tfcomp.tasks.segment.model import Model
from tfcomp.tasks.segment.predictor import Predictor
from tfcomp.tasks.segment.settings import SegmentSettings


def dice(text, truth):
    mask = rle.decode(rle.parse(text, truth.size), *truth.shape)
    return (
        2 * (mask & truth).sum() / (mask.sum() + truth.sum()) if mask.any() or truth.any() else 1.0
    )


def test_the_headline_is_the_dice_of_the_stored_masks(plates, mask_runs):
    for run in mask_runs:
        table = pd.read_parquet(run.path / "oof.parquet").set_index("id")
        scores = np.array(
            [
                [dice(table[k][n], plates.masks[n][..., int(k) - 1]) for k in "12"]
                for n in table.index
            ]
        )
        defect = np.array([plates.masks[name].any((0, 1)) for name in table.index])
        assert run.metrics["oof"] == pytest.approx(scores.mean())
        assert run.metrics["baseline"] == pytest.approx(1 - defect.mean())
        assert run.metrics["scores"]["dice_on_defects"] == pytest.approx(scores[defect].mean())
        assert run.metrics["oof"] > run.metrics["baseline"] + 0.2


@pytest.mark.parametrize("orientations", [1, 4, 8])
def test_crops_hold_their_defect_and_masks_move_with_images(plates, orientations):
    settings = SegmentSettings(
        **plates.flags | {"crop_size": "32x64", "orientations": orientations, "standardise": False}
    )
    data = read_training_images(settings)
    records = make_sharder(settings, data)
    records.complete()
    crops, random = Crops(settings, data, records), np.random.default_rng(0)
    for row in np.flatnonzero(data.areas[:, 1]):
        image, masks = crops.cut(row, 1, random)
        assert (masks[1] > 127).sum() >= 8
        assert (
            image[masks[1] == 255].min() > 170
            and image[masks[1] == 0].max() <= image[masks[1] == 255].min()
        )


def test_training_crops_come_from_training_defect_images_only(plates):
    settings = SegmentSettings(**plates.flags)
    data = read_training_images(settings)
    records = make_sharder(settings, data)
    records.complete()
    crops, seen, train = Crops(settings, data, records), [], np.arange(48) % 2 == 0
    cut = crops.cut
    crops.cut = lambda row, *rest: (seen.append(row), cut(row, *rest))[1]
    batches = crops.batches(train, 0, 2, (0,))
    first = list(batches(0).take(6))
    assert seen and train[seen].all() and data.areas[seen].any(1).all()
    assert (next(iter(batches(5)))["image"] == first[5]["image"]).numpy().all()


@pytest.mark.parametrize("backbone", ["InceptionV3", "MobileNetV3Small", "SEResNeXt50"])
def test_backbones_with_odd_maps_take_any_size(plates, backbone):
    flags = {"backbone": backbone, "weights": "random", "encoder_stages": 4, "output_stride": 1}
    settings = SegmentSettings(**plates.flags | flags)
    settings = defaults.resolve(
        replace(settings, gate="none"), read_training_images(settings), hardware.detect("float32")
    )
    unet = network.build(settings, 2).unet.model
    assert network.run_part(unet, {"image": np.zeros((1, 96, 160, 1), np.uint8)}).shape == (
        1,
        96,
        160,
        2,
    )


def test_losses_have_their_closed_forms():
    logits, masks = np.zeros((1, 2, 2, 2), np.float32), np.zeros((1, 2, 2, 2), np.float32)
    masks[0, 0, :, 0] = 1
    losses = network.unet_losses(logits, masks, np.float32([3, 1]), 2.0)
    assert float(losses[0]) == pytest.approx(
        3 * (2 * np.log(2) + 2 * (0.5 + 0.15 * np.log(2))) + 2 * np.log(2), 1e-3
    )


def test_unsure_pixels_cost_nothing():
    masks = np.zeros((1, 2, 2, 2), np.float32)  # one class, and the unsure pixels
    masks[0, 0, 0, 0] = masks[0, 1, 1, 1] = 1

    def loss(line, column):
        logits = np.zeros((1, 2, 2, 1), np.float32)
        logits[0, line, column] = 5
        return float(
            network.unet_losses(*network.without_unsure(logits, masks), np.float32([1]), 1.0)[0]
        )

    assert loss(1, 1) == loss(slice(0), slice(0)) < loss(0, 1)


def test_unsure_pixels_count_neither_in_training_nor_in_the_score(plates, bench):
    truth = bench.draw(count=24, clean=3)
    masks = truth.copy()
    masks[:, :, ::3] = np.where(truth[:, :, ::3], 255, 0)  # a third of every box
    masks[::2, :, 24:] = 255
    bench.from_files(masks)
    places = {name: bench.home / name for name in ("images", "masks", "records", "run")}
    run = api.train(
        **plates.flags | places | {"labels": None, "test_images": None, "gate_passes": 80}
    )
    table = pd.read_parquet(run.path / "oof.parquet")
    assert list(table.columns[2:]) == ["1", "2"]
    found = np.array(
        [[rle.decode(rle.parse(table[k][n], 48 * 48), 48, 48) for k in "12"] for n in range(24)]
    )
    sure = masks[:, None] != 255
    true = masks[:, None] == np.array([1, 2])[:, None, None]
    scores = rle.dice(*(part.sum((2, 3)) for part in (found & true, found & sure, true)))
    assert run.metrics["oof"] == pytest.approx(scores.mean())
    assert found.any(1)[(masks == 255) & (truth > 0)].mean() > 0.6
    assert explain(run)


def test_predict_repeats_the_submission_and_writes_pictures(plates, mask_runs, tmp_path):
    run = mask_runs[0]
    outputs = {
        "output": tmp_path / "out.csv",
        "masks": tmp_path / "masks",
        "overlays": tmp_path / "overlays",
    }
    result = api.predict(run=run.path, images=plates.home / "test", precision="float32", **outputs)
    assert (tmp_path / "out.csv").read_text() == (run.path / "submission.csv").read_text()
    assert (
        np.mean(
            [result.masks(row) == plates.masks[name] for row, name in enumerate(result.ids[:1])]
        )
        > 0.97
    )
    for row, name in enumerate(result.ids):
        assert Image.open(tmp_path / "overlays" / name).size[::-1] == plates.masks[name].shape[:2]
        for kind in result.runs[row]:
            assert (
                (np.asarray(Image.open(tmp_path / "masks" / str(kind + 1) / name)) > 0)
                == result.masks(row)[..., kind]
            ).all()


def test_rejected_images_skip_the_unet(mask_runs):
    pixels = np.full((32, 32, 1), 120, np.uint8)
    pixels[5:15, 5:15] = 30
    predictor = Predictor.load(Model(mask_runs[0]), "float32")
    assert [bool(next(predictor.runner([gate] * 2)([pixels])).planes) for gate in (0.0, 1.5)] == [
        True,
        False,
    ]


@pytest.mark.parametrize("method", ["vote_gates_first", "gate_then_vote"])
def test_an_exported_vote_returns_the_masks_of_its_submission(plates, mask_runs, tmp_path, method):
    run = api.ensemble(
        members=[member.path for member in mask_runs], method=method, run=tmp_path / "vote"
    )
    assert run.metrics["comparison"]["best"]["score"] == pytest.approx(
        max(m.metrics["oof"] for m in mask_runs)
    )
    result = api.predict(
        run=run.path, images=plates.home / "test", precision="float32", output=tmp_path / "out.csv"
    )
    assert (tmp_path / "out.csv").read_text() == (run.path / "submission.csv").read_text()
    if method == "gate_then_vote":
        return
    api.export(run=run.path, output=tmp_path / "model", precision="float32")
    model = tf.saved_model.load(tmp_path / "model")
    served = model.serve([(plates.home / "test" / name).read_bytes() for name in result.ids])
    assert any(result.runs)
    for row, (height, width) in enumerate(served["sizes"].numpy()):
        assert (served["masks"][row, :height, :width].numpy() != result.masks(row)).sum() <= 1
    np.testing.assert_allclose(served["gates"], result.gates, atol=1e-4)


def test_an_interrupted_fold_ends_with_the_same_maps(plates, mask_runs, interrupted, tmp_path):
    flags = plates.flags | {
        "recipe": "fast",
        "trained_stages": 1,
        "only_folds": [1],
        "test_images": None,
    }
    run = interrupted("unet", **flags, run=tmp_path / "run")
    ours, theirs = (dict(np.load(one.fold_path(1) / "maps.npz")) for one in (run, mask_runs[0]))
    np.testing.assert_equal(ours, theirs)
