import shutil
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import fbeta_score, log_loss
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tfcomp import api, train
from tfcomp.core.errors import InputError
from tfcomp.tasks.classify.model import ClassModel


def oof(run):
    return pd.read_parquet(run.path / "oof.parquet").set_index("id")


def flags(settings):
    return [f"--{name}={value}" for name, value in settings.items()]


@pytest.mark.parametrize("name", ["full_run", "fast_run"])
def test_tags_are_learnt_and_scored(name, data, request):
    run = request.getfixturevalue(name)
    frame = oof(run)
    metrics = run.metrics
    assert list(frame) == ["fold", "blue", "green", "red"]
    assert sorted(frame.index) == sorted(data.tags["train"])
    truth = [
        [colour in data.tags["train"][row] for colour in frame.columns[1:]] for row in frame.index
    ]
    expected = fbeta_score(
        truth, frame.iloc[:, 1:] > 0.2, beta=2, average="samples", zero_division=1
    )
    assert metrics["scores"]["f2_at_0.2"] == pytest.approx(expected)
    low, high = metrics["interval"]
    assert metrics["baseline"] < 0.8 < 0.9 < low <= metrics["oof"] <= high
    assert (metrics["task"], metrics["metric"], len(metrics["folds"])) == ("classify", "f2", 3)
    assert np.load(run.path / "oof_views.npz")["views"].shape == (8, 60, 3)
    assert np.load(run.path / "test_views.npz")["views"].shape == (8, 11, 3)
    submission = pd.read_csv(run.path / "submission.csv", dtype=str, keep_default_na=False)
    assert list(submission) == ["image_name", "tags"]
    assert sum(tags.split() == data.tags["test"][row] for row, tags in submission.values) >= 10
    assert not (run.path / "cache").exists()


def test_classes_are_learnt_and_scored(class_runs):
    for run in class_runs:
        frame = oof(run)
        labels = frame.index.astype(int) % 3
        assert run.metrics["oof"] == pytest.approx(log_loss(labels, frame.iloc[:, 1:]), abs=1e-5)
        assert run.metrics["baseline"] == pytest.approx(np.log(3))
        assert run.metrics["scores"]["accuracy"] > 0.9


def test_tensorboard(full_run):
    fold, summary = (
        EventAccumulator(str(full_run.path / "tensorboard" / name)).Reload()
        for name in ("fold_0", "summary")
    )
    assert fold.Scalars("loss")[-1].value < fold.Scalars("loss")[0].value
    assert summary.Scalars("oof/f2")[0].value == pytest.approx(full_run.metrics["oof"])
    assert len(summary.Tags()["images"]) == 8 and summary.PluginTagToContent("hparams")


@pytest.mark.parametrize("recipe", ["probe", "fast", "full"])
def test_random_labels_and_copies_leak_nothing(recipe, tmp_path):
    random = np.random.default_rng(0)
    for number in range(50):
        image = Image.fromarray(random.integers(0, 256, (4, 4, 3), np.uint8))
        (tmp_path / "images" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        for name in (f"{number}.png", f"{number}-copy.bmp"):
            image.save(tmp_path / "images" / "ab"[number % 2] / name)
    settings = {
        "backbone": "vgg_like",
        "filters": 8,
        "hidden_width": 64,
        "image_size": 16,
        "orientations": 1,
        "passes": 40,
    }
    run = api.train(
        **settings,
        images=tmp_path / "images",
        recipe=recipe,
        folds=2,
        records=tmp_path,
        run=tmp_path / "run",
        calibrate=False,
    )
    folds = oof(run).fold
    assert all(folds[str(n)] == folds[f"{n}-copy"] for n in range(50))
    assert run.metrics["scores"]["accuracy"] < 0.7


def test_groups_and_only_folds(data, tmp_path):
    (tmp_path / "g.csv").write_text(
        "id,group\n" + "".join(f"{name}.png,{int(name) // 4}\n" for name in data.tags["train"])
    )
    settings = data.tagged | {
        "groups": tmp_path / "g.csv",
        "run": tmp_path / "run",
        "passes": 0.25,
        "test_images": None,
    }
    run = api.train(**settings, only_folds=[1])
    assert set(oof(run).fold) == {1} and len(run.metrics["folds"]) == 1
    stamp = (run.fold_path(1) / "tail.npz").stat().st_mtime_ns
    folds = oof(api.train(**settings)).fold
    assert len(folds) == 60 and (folds.groupby(folds.index.astype(int) // 4).nunique() == 1).all()
    assert (run.fold_path(1) / "tail.npz").stat().st_mtime_ns == stamp


def test_code_vectors_are_kept_while_the_trained_folds_fit(data, tmp_path):
    # A fold's code vectors take (60 + 11) rows x 32 x 2 bytes.
    settings = data.tagged | {"passes": 0.125, "code_limit": 5000e-9, "run": tmp_path}
    assert ClassModel(api.train(**settings, only_folds=[0])).has_codes
    assert not ClassModel(api.train(**settings, only_folds=[1])).has_codes


def test_run_flags_repeat_the_run_with_or_without_the_cache(fast_run, tmp_path):
    train.main(
        [
            f"--flagfile={fast_run.path}/run.flags",
            f"--run={tmp_path}",
            "--cache_limit=0",
            "--nostore_views",
        ]
    )
    pd.testing.assert_frame_equal(oof(api.Run.open(tmp_path)), oof(fast_run), atol=1e-3)


def test_other_data_never_overwrites_a_run(data, full_run, tmp_path):
    before = {path: path.read_bytes() for path in full_run.path.rglob("*") if path.is_file()}
    (tmp_path / "l.csv").write_text(data.tagged["labels"].read_text().replace("red", "rose"))
    with pytest.raises(InputError, match="labels differ"):
        api.train(**data.tagged | {"labels": tmp_path / "l.csv"}, run=full_run.path)
    with pytest.raises(InputError, match="is not a run"):
        api.train(**data.tagged, run=tmp_path)
    api.train(**data.tagged, run=full_run.path)
    assert before == {
        path: path.read_bytes() for path in full_run.path.rglob("*") if path.is_file()
    }


def test_a_killed_job_resumes_mid_fold_to_the_same_result(data, full_run, tmp_path, caplog):
    run = api.Run(tmp_path / "run")
    command = [
        sys.executable,
        "-m",
        "tfcomp.train",
        *flags(data.tagged),
        f"--run={run.path}",
        "--checkpoint_seconds=0",
    ]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as job:
        while not run.checkpoint_path(1).exists():
            assert job.poll() is None
            time.sleep(0.005)
        job.kill()
    with pytest.raises(InputError, match="unfinished"):
        api.Run.open(run.path)
    with caplog.at_level("INFO", "tfcomp"):
        api.train(**data.tagged, run=run.path)
    assert "Fold 0 is already done" in caplog.text and "Resuming at step" in caplog.text
    pd.testing.assert_frame_equal(oof(run), oof(full_run), check_exact=True)


@pytest.mark.parametrize("recipe", ["full", "fast"])
def test_two_devices_give_the_one_device_result(data, on_two_devices, tmp_path, recipe):
    # 80 views in batches of 18 leave a last batch that is short and uneven.
    settings = data.tagged | {
        "dropout": 0,
        "passes": 0.25,
        "batch_size": 18,
        "optimizer": "sgd",
        "learning_rate": 0.1,
    }
    settings |= {"recipe": recipe}
    settings |= {"only_folds": 0, "calibrate": False, "test_images": ""}
    two = oof(on_two_devices(**settings, run=tmp_path / "two"))
    one = oof(api.train(**settings | {"only_folds": [0]}, run=tmp_path / "one"))
    assert one.red.std() > 0.01
    pd.testing.assert_frame_equal(two, one, atol=1e-5)


@pytest.mark.parametrize(
    "change",
    [
        {"precision": "mixed_float16"},
        {"precision": "mixed_bfloat16", "recipe": "fast", "trained_stages": 2},
        {"image_size": "16x32", "xla": "on", "size_input": True},
    ],
    ids=str,
)
def test_other_ways_to_train(data, tmp_path, change):
    run = api.train(
        **data.classed | change | {"test_images": data.classed["images"]},
        only_folds=[0],
        calibrate=False,
        run=tmp_path,
    )
    assert run.metrics["scores"]["accuracy"] > 0.9
    # The stored model, on the files, repeats what the trained one said of the records.
    held_out = oof(run).drop(columns="fold")
    pd.testing.assert_frame_equal(
        pd.read_parquet(tmp_path / "test.parquet").set_index("id").loc[held_out.index],
        held_out,
        atol=0.01,
    )


def test_a_diverging_loss_is_named(data, tmp_path):
    with pytest.raises(InputError, match="lower --learning_rate"):
        api.train(**data.tagged | {"learning_rate": 1e30, "optimizer": "sgd"}, run=tmp_path)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("--recipe=quick", "expected one of auto, probe, fast, middle, full"),
        ("--fold=3", "Did you mean --folds?"),
        ("--folds=two", "expected a whole number"),
        ("--backbone=resnet5", "ResNet50"),
        ("--backbone=ResNet50 --weights=gone.h5", "a weights file"),
        ("--image_size=16x32 --orientations=8", "square"),
        ("--metric=accuracy", "does not fit"),
        ("missing", "line 5: '003'"),
        ("truncated", "003.png"),
        ("--helpfull", "--orientations"),
    ],
)
def test_bad_input_is_answered_briefly_and_without_tensorflow(data, tmp_path, fault, message):
    images = shutil.copytree(data.home / "train", tmp_path / "train")
    if fault == "missing":
        (images / "003.png").unlink()
    if fault == "truncated":
        (images / "003.png").write_bytes((images / "003.png").read_bytes()[:200])
    given = [
        *flags(data.tagged | {"images": images, "run": tmp_path / "run"}),
        *(fault.split() if fault[0] == "-" else []),
    ]
    program = (
        "import sys; sys.modules['tensorflow'] = None; from tfcomp.__main__ import main; main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, "train", *given], capture_output=True, text=True
    )
    assert (done.returncode == 0) == (fault == "--helpfull")
    assert message in done.stdout + done.stderr and "Traceback" not in done.stderr
    assert not list(tmp_path.glob("run/[!.]*"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"decision": "flat"}, "--decision is for tags"),
        ({"problem": "multilabel", "restarts": 3}, "--restarts needs --decision=greedy"),
        ({"backbone": "ResNet50"}, "--convolutions needs --backbone=vgg_like"),
        ({"recipe": "fast", "crop_size": 8}, "--crop_size needs --recipe=full"),
        ({"crop_size": 32}, "does not fit in --image_size=16"),
        ({"trained_stages": 1}, "--trained_stages needs --recipe=fast"),
    ],
)
def test_flags_that_would_be_ignored_are_refused(data, change, message):
    with pytest.raises(InputError, match=message):
        api.check(**data.classed | change)
