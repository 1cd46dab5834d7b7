"""Segmentation from files to a served model."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image
from scipy.special import expit, logit
from sklearn.metrics import jaccard_score

from tfcomp import api
from tfcomp.images.bands import Bands
from tfcomp.nets import portable
from tfcomp.tasks.segment import rle, serving, tiling
from tfcomp.tasks.segment.explaining import explain
from tfcomp.tasks.segment.model import SegmentModel
from tfcomp.tasks.segment.rules import Rule
from tfcomp.tasks.segment.settings import SegmentSettings
from tfcomp.tasks.segment.training import SegmentJob


def dice(text, truth):
    mask = rle.decode(rle.parse(text, truth.size), *truth.shape)
    total = mask.sum() + truth.sum()
    return 2 * (mask & truth).sum() / total if total else 1.0


def test_the_score_is_the_dice_of_the_stored_masks(plates, mask_runs):
    for run in mask_runs:
        table = pd.read_parquet(run.path / "oof.parquet").set_index("id")[["1", "2"]]
        truth = [plates.masks[name].transpose(2, 0, 1) for name in table.index]
        pairs = zip(table.to_numpy(), truth, strict=True)
        scores = np.array([list(map(dice, cells, masks, strict=True)) for cells, masks in pairs])
        defect = np.array([masks.any((1, 2)) for masks in truth])
        assert run.metrics["oof"] == pytest.approx(scores.mean())
        assert run.metrics["baseline"] == pytest.approx(1 - defect.mean())
        assert run.metrics["scores"]["dice_on_defects"] == pytest.approx(scores[defect].mean())
        assert run.metrics["oof"] > run.metrics["baseline"] + 0.2


def test_epochs_are_recorded_as_passes(plates):
    job = SegmentJob(SegmentSettings(**plates.flags | {"epochs": 3, "gate_passes": None}))
    assert job.config.training.epochs == job.settings.passes == 3
    assert job.config.gate_epochs == pytest.approx(3 * job.data.has_defect.mean(), abs=1e-3)


def test_a_run_of_an_earlier_release_keeps_its_recipe(plates, tmp_path):
    earlier = {"scale": "0.75", "gate": "cells", "passes": "40.0", "clean_share": "0.25"}
    (tmp_path / "run.json").write_text(json.dumps({"settings": earlier}))
    flags = plates.flags | {"recipe": "fast", "run": tmp_path, "scale": None, "passes": None}
    settings = SegmentJob(SegmentSettings(**flags)).settings
    assert earlier.items() <= settings.as_flags().items()
    assert not (settings.whiten or settings.exclusive_classes)


def test_flags_that_would_be_ignored_are_refused(plates, mask_runs):
    with pytest.raises(api.InputError, match="--gate_threshold does not apply"):
        api.check(**plates.flags, gate="none", gate_threshold=0.5)
    with pytest.raises(api.InputError, match="--id_column names a column of --sample_submission"):
        api.predict(run=mask_runs[0].path, images=plates.home / "test", id_column="id")


def test_unsure_pixels_count_neither_in_training_nor_in_the_score(plates, bench):
    truth = bench.draw(count=24, clean=3)
    masks = truth.copy()
    masks[:, :, ::3] = np.where(truth[:, :, ::3], 255, 0)  # a third of every box
    masks[::2, :, 24:] = 255
    bench.from_files(masks)
    paths = {name: bench.home / name for name in ("images", "masks", "records", "run")}
    flags = plates.flags | paths | {"labels": None, "test_images": None, "test_views": 1}
    without_gate = {"gate": "none", "recipe": "fast", "trained_stages": 1, "metric": "miou"}
    run = api.train(**flags | without_gate, whiten=False, min_recall=0.5)
    table = pd.read_parquet(run.path / "oof.parquet")
    assert list(table.columns[2:]) == ["1", "2"]
    found = np.array(
        [[rle.decode(rle.parse(table[k][n], 48 * 48), 48, 48) for k in "12"] for n in range(24)]
    )
    sure = masks[:, None] != 255
    true = masks[:, None] == np.array([1, 2])[:, None, None]
    scores = rle.dice((found & true).sum((2, 3)), (found & sure).sum((2, 3)), true.sum((2, 3)))
    assert run.metrics["scores"]["dice"] == pytest.approx(scores.mean())
    assert found.sum(1).max() == 1
    drawn = found[:, 0] + 2 * found[:, 1]
    miou = jaccard_score(masks[masks != 255], drawn[masks != 255], average="macro")
    assert run.metrics["oof"] == pytest.approx(miou)
    assert miou > 0.6
    assert found.any(1)[(masks == 255) & (truth > 0)].mean() > 0.6
    assert explain(run)


def test_predict_writes_masks_and_overlays(plates, mask_runs, tmp_path):
    outputs = {"masks": tmp_path / "masks", "overlays": tmp_path / "overlays"}
    result = api.predict(
        run=mask_runs[0].path, images=plates.home / "test", precision="float32", **outputs
    )
    assert np.mean(result.masks(0) == plates.masks[result.ids[0]]) > 0.97
    for row, name in enumerate(result.ids):
        assert Image.open(tmp_path / "overlays" / name).size[::-1] == plates.masks[name].shape[:2]
        for class_id in result.runs[row]:
            written = np.asarray(Image.open(tmp_path / "masks" / result.classes[class_id] / name))
            np.testing.assert_array_equal(written > 0, result.masks(row)[..., class_id])


@pytest.fixture
def predictor(mask_runs):
    return SegmentModel(mask_runs[0]).load_predictor("float32")


@pytest.fixture
def dark_box():
    pixels = np.full((32, 32, 1), 120, np.uint8)
    pixels[5:15, 5:15] = 30
    return pixels


def test_rejected_images_skip_the_unet_and_the_others_of_their_batch_do_not(predictor, dark_box):
    predictor = replace(predictor, config=replace(predictor.config, joint_gate=False))
    plain = np.random.default_rng(0).normal(120, 10, dark_box.shape).astype(np.uint8)
    images = [plain, dark_box, plain[:30]]
    ungated = predictor.compile()
    alone = [next(ungated([image])) for image in images]
    gated = list(predictor.compile([alone[1].gate[0] - 1e-3, 1.5])(images))
    assert [bool(maps.planes) for maps in gated] == [False, True, False]
    np.testing.assert_allclose([one.gate for one in gated], [one.gate for one in alone], atol=1e-5)
    np.testing.assert_allclose(gated[1].planes[0], alone[1].planes[0].astype(int), atol=1)


def test_a_joint_gate_is_the_mean_of_the_gates_and_the_highest_pixels_log_odds(predictor, dark_box):
    apart = replace(predictor, config=replace(predictor.config, joint_gate=False))
    (own,) = apart.compile()([dark_box])
    (joint,) = predictor.compile()([dark_box])
    highest = np.array([own.planes[k].max() / 255 if k in own.planes else 0.02 for k in range(2)])
    expected = expit((logit(own.gate) + logit(highest.clip(0.01, 0.998))) / 2)
    np.testing.assert_allclose(joint.gate, expected, atol=0.03)
    assert np.abs(joint.gate - own.gate).max() > 0.01


def test_tiles_give_the_map_of_the_whole_image(predictor, dark_box, monkeypatch):
    monkeypatch.setattr(tiling, "MARGIN", 32)
    image = np.tile(dark_box, (4, 6, 1))[:106, :170]
    in_tiles = replace(predictor, config=replace(predictor.config, tile_size=64))
    (whole,) = predictor.compile()([image])
    (tiled,) = in_tiles.compile()([image])
    assert whole.planes[0].max() > 128
    np.testing.assert_allclose(tiled.planes[0], whole.planes[0].astype(int), atol=1)


def test_a_unet_that_predicts_nan_gives_no_masks(mask_runs, predictor, dark_box):
    predictor.unets[0].get_layer("logits").bias.assign([np.nan, 0])
    with pytest.raises(api.InputError, match="predicts NaN"):
        next(predictor.compile()([dark_box]))
    model = SegmentModel(mask_runs[0])
    voter = serving.Voter(predictor, model.rules, Bands())
    served = tf.function(lambda pixels: serving.decide([voter], True, pixels), autograph=False)
    with pytest.raises(tf.errors.InvalidArgumentError, match="predicts NaN"):
        served(np.repeat(dark_box, 3, axis=2))


@pytest.mark.parametrize("kind", ["onnx", "litert"])
def test_a_portable_model_and_its_rules_give_the_masks_of_predict(
    plates, mask_runs, tmp_path, kind
):
    run = mask_runs[0]
    api.export(run=run.path, format=kind, output=tmp_path / "model")
    rules = json.loads((tmp_path / "model/model.json").read_text())["rules"]
    paths = sorted((plates.home / "test").iterdir())
    images = [Image.open(path).convert("RGB") for path in paths]
    even = [one.resize([side + side % 2 for side in one.size], Image.BILINEAR) for one in images]
    batches = [{"pixels": np.asarray(image)[None]} for image in even]
    answers = portable.run(tmp_path / "model" / portable.runtimes.FILES[kind], batches)
    expected = api.predict(run=run.path, images=plates.home / "test", precision="float32")
    for row, answer in enumerate(answers):
        for class_id, rule in enumerate(Rule(**one) for one in rules):
            own = expected.masks(row)[..., class_id]
            mask = rule.mask(cv2.resize(answer["probabilities"][0, ..., class_id], own.shape[::-1]))
            mask &= answer["gates"][0, class_id] >= rule.gate
            assert (mask != own).sum() <= 2


def test_a_backbone_with_a_least_size_gets_large_enough_crops(plates):
    flags = plates.flags | {"backbone": "InceptionV3", "weights": "random", "crop_size": None}
    config = SegmentJob(SegmentSettings(**flags)).config
    assert (config.crops.size, config.inference.least_side) == ((96, 96), 96)
    with pytest.raises(api.InputError, match="at least 96"):
        api.check(**flags | {"crop_size": 64})


@pytest.mark.parametrize("method", ["vote_gates_first", "gate_then_vote"])
def test_an_exported_vote_returns_the_masks_of_its_submission(plates, mask_runs, tmp_path, method):
    members = [member.path for member in mask_runs]
    metric = "dice" if method == "gate_then_vote" else "miou"
    run = api.ensemble(members=members, method=method, metric=metric, run=tmp_path / "vote")
    best = max(member.metrics["scores"][metric] for member in mask_runs)
    assert run.metrics["comparison"]["best"]["score"] == pytest.approx(best)
    assert not list(run.path.rglob("*maps.npz"))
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
    flags = plates.flags | {"recipe": "fast", "trained_stages": 1, "test_images": None}
    run = interrupted("unet", **flags, only_folds=[1], run=tmp_path / "run")
    ours, theirs = (dict(np.load(one.fold_path(1) / "maps.npz")) for one in (run, mask_runs[0]))
    np.testing.assert_equal(ours, theirs)
