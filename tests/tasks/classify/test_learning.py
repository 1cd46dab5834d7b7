import shutil

import numpy as np
import pandas as pd
import pytest

from tfcomp import api
from tfcomp.core import files
from tfcomp.core.errors import InputError


def held_out(run, fold):
    return run.fold_result(fold, "branches")["branches"]


@pytest.fixture
def labels(data):
    """Whether each image is red, with two given folds."""
    tags = data.tags["train"]
    red = [int("red" in these) for these in tags.values()]
    return pd.DataFrame({"id": list(tags), "red": red, "fold": np.arange(len(tags)) % 2})


@pytest.fixture
def job(data):
    changes = {"fold_column": "fold", "folds": 2, "orientations": 1, "passes": 3, "finish": False}
    return data.tagged | changes


def test_pseudo_labels_carry_no_held_out_label_into_a_fold(job, labels, tmp_path):
    # The worst case: the test images are the training images, so each held-out row is among them.
    job |= {"test_images": job["images"], "pseudo_labels": True, "class_weights": "balanced"}
    flipped = labels.assign(red=labels.red ^ labels.fold)
    honest = api.train(**job | {"labels": labels}, run=tmp_path / "honest")
    changed = api.train(**job | {"labels": flipped}, run=tmp_path / "changed")
    # Fold 0 is trained first, and learns the flipped labels. Nothing of them reaches fold 1.
    assert np.abs(held_out(honest, 0) - held_out(changed, 0)).max() > 0.1
    np.testing.assert_array_equal(held_out(honest, 1), held_out(changed, 1))


def test_a_fit_with_every_option_resumes_exactly(job, labels, tmp_path, monkeypatch):
    job |= {
        "labels": labels.assign(weight=np.arange(len(labels))),
        "weight_column": "weight",
        "augment": "crop,colour,erasing,mixup,cutmix",
        "label_smoothing": 0.1,
        "focal_gamma": 1,
        "average_weights": 0.9,
        "pseudo_labels": True,
        "only_folds": [0],
    }
    whole = api.train(**job, run=tmp_path / "whole")
    write = files.write_arrays

    def write_and_stop(path, arrays):
        write(path, arrays)
        if path.name == "checkpoint_pseudo.npz" and arrays["step"] == 3:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(files, "write_arrays", write_and_stop)
        api.train(**job, run=tmp_path / "resumed", checkpoint_seconds=0)
    resumed = api.train(**job, run=tmp_path / "resumed")
    np.testing.assert_array_equal(held_out(resumed, 0), held_out(whole, 0))


def test_rows_of_weight_0_teach_nothing(job, labels, tmp_path):
    wrong = np.arange(len(labels)) % 5 < 3
    noisy = labels.assign(red=labels.red ^ wrong, weight=1 - wrong)[::-1]
    job |= {"labels": noisy, "weight_column": "weight", "only_folds": [0], "passes": 20}
    assert "the loss is weighted; the score is not" in api.check(**job)
    run = api.train(**job, run=tmp_path)
    assert (held_out(run, 0)[0, 0].argmax(1) == labels.red[labels.fold == 0]).mean() > 0.9
    with pytest.raises(InputError, match="sample weights differ"):
        api.train(**job | {"labels": noisy.assign(weight=1)}, run=tmp_path)
    with pytest.raises(InputError, match="under 'weight' is no weight"):
        api.check(**job | {"labels": noisy.assign(weight=noisy.weight - 1)})


def test_a_run_from_before_an_option_does_not_pass_for_one_with_it(data, full_run, tmp_path):
    run = api.Run(shutil.copytree(full_run.path, tmp_path / "run"))
    identity = run.identity
    del identity["settings"]["label_smoothing"]
    files.write_json(run.path / "run.json", identity)
    api.train(**data.tagged, run=run.path)
    with pytest.raises(InputError, match="training options differ"):
        api.train(**data.tagged, label_smoothing=0.1, run=run.path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"recipe": "probe", "augment": "mixup"}, "--augment needs another --recipe"),
        ({"augment": "blur"}, "expected any of crop, colour"),
        ({"class_weights": "pink=2"}, "got 'pink=2'"),
        ({"class_weights": "red=-1"}, "got 'red=-1'"),
        ({"weight_column": "weight"}, "names a column of --labels"),
        ({"pseudo_labels": True, "test_images": None}, "needs --test_images"),
    ],
)
def test_options_that_cannot_work_are_refused(data, change, message):
    with pytest.raises(InputError, match=message):
        api.check(**data.classed | change)
