"""Folds as whole jobs make, store and share them."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageOps

from tfcomp import api
from tfcomp.core.errors import InputError
from tfcomp.images import decode, thumbnails
from tfcomp.images.splitting import Splitter
from tfcomp.inputs import findings
from tfcomp.scoring.folds import make_folds
from tfcomp.scoring.splits import Given
from tfcomp.tasks.classify import trials
from tfcomp.tasks.classify.settings import VGG_FLAGS

IDS = [f"{number:02d}{copy}" for number in range(15) for copy in "ab"]
LABELS = np.arange(30) // 2 % 2


@pytest.fixture
def job(data, tmp_path):
    """Fifteen pictures with their mirror images, and a test folder with one more copy."""
    random = np.random.default_rng(0)
    for name in ("train", "test", "masks"):
        (tmp_path / name).mkdir()
    for number in range(16):
        image = Image.fromarray(random.integers(0, 256, (5, 5, 3), np.uint8)).resize((64, 64))
        if number == 15:
            image.save(tmp_path / "test/new.png")
            continue
        image.save(tmp_path / f"train/{number:02d}a.png")
        ImageOps.mirror(image).save(tmp_path / f"train/{number:02d}b.jpg")
        image.rotate(90).save(tmp_path / "test/old.jpg")
    (tmp_path / "test/notes.txt").touch()
    for name in IDS:
        Image.fromarray(np.tri(64, dtype=np.uint8) * 255).save(tmp_path / f"masks/{name}.png")
    frame = pd.DataFrame({"id": IDS, "label": np.array(["x", "y"])[LABELS]})
    frame.to_csv(tmp_path / "train.csv", index=False)
    frame.assign(kfold=[-1, -1, *"AB" * 14]).to_csv(tmp_path / "folds.csv", index=False)
    places = {"images": "train", "labels": "train.csv", "records": "records", "run": "run"}
    quick = {"recipe": "probe", "orientations": 1, "test_images": None}
    return data.classed | quick | {flag: tmp_path / name for flag, name in places.items()}


def as_masks(job):
    common = {flag: job[flag] for flag in ("images", "records", "run", "backbone", "precision")}
    quick = {"passes": 0.1, "gate": "none", "crop_size": 32, "scale": 0.5, "only_folds": [0]}
    return common | quick | {"masks": job["images"].with_name("masks")}


def folds_of(run, name="rows.npz"):
    return np.load(run.path / name)["folds"]


@pytest.mark.parametrize("task", [dict, as_masks])
def test_check_shows_copies_and_writes_nothing(job, task, tmp_path):
    before = sorted(tmp_path.rglob("*"))
    text = api.check(**task(job) | {"run": None, "test_images": tmp_path / "test"})
    assert "15 training image(s) are copies of others" in text and "07a" in text
    assert "1 of 2 test images are copies of training images, such as old.jpg of 14a" in text
    assert "notes.txt" in text and "Plan" in text
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("task", [dict, as_masks])
def test_copies_share_a_fold_with_the_records_inside_the_run(job, task):
    run = api.train(**task(job) | {"records": job["run"] / "records"})
    assert (folds_of(run)[::2] == folds_of(run)[1::2]).all()
    assert {"Copies", "Folds", "Plan"} <= {finding.topic for finding in findings.load(run.path)}


def test_a_bad_image_leaves_a_run_with_its_records_free(job):
    path = job["images"] / "00a.png"
    whole = path.read_bytes()
    path.write_bytes(whole[:500])
    job["records"] = job["run"] / "records"
    with pytest.raises(InputError, match=r"00a\.png"):
        api.train(**job)
    path.write_bytes(whole)
    assert api.train(**job).finished


def test_other_models_get_the_same_folds_without_decoding_twice(job, tmp_path, monkeypatch):
    decoded = []
    read = decode.decode

    def counted(*arguments, **options):
        decoded.append(arguments)
        return read(*arguments, **options)

    monkeypatch.setattr(decode, "decode", counted)
    first = api.train(**job, finish=False, only_folds=[0])
    again = api.train(**job | {"run": tmp_path / "again"}, finish=False, only_folds=[1])
    assert len(decoded) == 30
    other = api.train(
        **job | {"run": tmp_path / "b", "image_size": 24, "test_images": tmp_path / "test"},
    )
    assert (folds_of(first, "folds.npz") == folds_of(other)).all()
    assert (folds_of(again, "folds.npz") == folds_of(other)).all()


def test_trials_share_the_folds_of_a_plain_run(job, tmp_path, monkeypatch, caplog):
    import keras_hub

    net = keras_hub.models.ResNetBackbone([64], [3], [64, 16], [1, 1], [1, 2], "basic_block")
    net.save_to_preset(str(tmp_path / "net"))
    scaling = {"config": {"scale": 0.01, "offset": -1}}
    (tmp_path / "net/image_converter.json").write_text(json.dumps(scaling))
    monkeypatch.setattr(trials, "_FINE_TUNES", ())
    monkeypatch.setattr(trials, "_FROZEN", (trials._Step("probe"),))
    timed = {"backbone": str(tmp_path / "net"), "recipe": "auto", "time_limit": "1h", "passes": 1}
    timed |= dict.fromkeys(VGG_FLAGS)
    with caplog.at_level("INFO", "tfcomp"):
        run = api.train(**job | timed)
    assert caplog.text.count("are copies of others") == 1
    assert any("copies" in finding.summary for finding in findings.load(run.path))
    expected = folds_of(api.train(**job | {"run": tmp_path / "plain"}))
    stored = [np.load(path)["folds"] for path in run.path.glob("trials/*/folds.npz")]
    assert len(stored) == 2 and all((folds == expected).all() for folds in (*stored, folds_of(run)))


def test_given_folds_are_kept_and_passed_on(job, tmp_path):
    flags = job | {"labels": tmp_path / "folds.csv", "fold_column": "kfold", "folds": None}
    run = api.train(**flags)
    assert folds_of(run).tolist() == [-1, -1, *[0, 1] * 14] and run.metrics["rows"] == 28
    assert "part 28 images from their copies" in findings.as_text(findings.load(run.path), False)
    masks = api.train(**as_masks(job) | {"run": tmp_path / "b", "folds_from": run.path})
    assert (folds_of(masks) == folds_of(run)).all()

    flags["labels"].write_text(flags["labels"].read_text().replace("-1", "A"))
    with pytest.raises(InputError, match="started with other folds"):
        api.train(**flags)
    pd.read_csv(job["labels"])[1:].to_csv(job["labels"], index=False)
    with pytest.raises(InputError, match="only it has 1 ids, such as '00a'"):
        api.check(**job | {"folds": None}, folds_from=run.path)


@pytest.mark.parametrize("finish", [False, True])
def test_a_run_without_a_stored_split_keeps_its_folds(job, tmp_path, finish):
    """As runs were made when only identical pixels were joined."""
    earlier = make_folds(IDS, LABELS[:, None] == [0, 1], 3, 0)
    assert (earlier[::2] != earlier[1::2]).any()
    pd.DataFrame({"id": IDS, "fold": earlier}).to_csv(tmp_path / "g.csv", index=False)
    given = {"groups": tmp_path / "g.csv", "fold_column": "fold"}
    run = api.train(**job, **given, only_folds=[0], finish=finish)
    for path in (run.path / "folds.npz", run.path / "check.json"):
        path.unlink()
    shutil.rmtree(job["records"])
    assert (folds_of(api.train(**job)) == earlier).all()


def test_roboflows_copies_share_a_group(tmp_path):
    random = np.random.default_rng(0)
    paths = [tmp_path / f"{max(row, 1)}_jpg.rf.{row:032d}.png" for row in range(10)]
    for path in paths:
        Image.fromarray(random.integers(0, 256, (8, 8, 3), np.uint8)).save(path)
    images = decode.survey(paths)
    strata = np.ones((10, 1), bool)
    splitter = Splitter(list("abcdefghij"), images, strata, [], Given(np.arange(10)), 5, 0)
    assert splitter.split(thumbnails.read(images)).groups.tolist() == [0, 0, *range(2, 10)]
