"""What is read, planned and refused before training."""

import shutil

import pandas as pd
import pytest

from tfcomp import api
from tfcomp.core.errors import InputError
from tfcomp.tasks.direction.settings import DirectionSettings
from tfcomp.tasks.direction.training import DirectionJob


def job(detector, **flags):
    return DirectionJob(DirectionSettings(events=detector, **flags))


def test_check_names_the_files_that_are_not_read(detector, tmp_path):
    folder = shutil.copytree(detector, tmp_path / "events")
    (folder / "train/batch_99.parquet").touch()
    (folder / "notes.txt").touch()
    text = api.check(events=folder)
    assert "600 events in 3 file(s)" in text and "5 folds by event id" in text
    assert "notes.txt" in text and "train/batch_99.parquet" in text and "batch_1." not in text


def test_the_geometry_can_be_in_another_format(detector, tmp_path):
    folder = shutil.copytree(detector, tmp_path / "events")
    geometry = pd.read_csv(folder / "sensor_geometry.csv")
    (folder / "sensor_geometry.csv").unlink()
    with pytest.raises(InputError, match=r"has no sensor_geometry\.csv"):
        job(folder)
    geometry[::-1].to_parquet(folder / "sensor_geometry.parquet")
    assert job(folder).fingerprints == job(detector).fingerprints


def test_the_column_of_groups_can_be_named(detector, tmp_path):
    ids = pd.read_parquet(detector / "train_meta.parquet").event_id
    groups = pd.DataFrame({"id": ids, "pair": ids // 2, "year": 2020})
    groups.to_csv(tmp_path / "g.csv", index=False)
    flags = {"events": detector, "groups": tmp_path / "g.csv", "folds": 2}
    assert "2 folds by group" in api.check(**flags, group_column="pair")
    with pytest.raises(InputError, match="too few"):
        api.check(**flags, group_column="year")


@pytest.mark.parametrize("flag", ["fold_column", "folds_from", "group_column"])
def test_flags_that_would_be_ignored_are_refused(detector, flag):
    with pytest.raises(InputError, match=f"--{flag}"):
        api.check(events=detector, **{flag: "."})


@pytest.mark.parametrize(("flag", "value"), [("groups", "."), ("folds", 3), ("only_folds", "0,1")])
def test_held_out_files_take_no_flags_of_folds(detector, flag, value):
    with pytest.raises(InputError, match=f"--{flag} does not apply with --held_out"):
        api.check(events=detector, held_out=90, **{flag: value})


def test_held_out_files_are_the_only_fold_even_on_a_cluster(detector, tmp_path):
    assert list(job(detector, held_out=90).folds()) == [0]
    run = api.train(events=detector, held_out=90, only_folds=[3], finish=False, run=tmp_path)
    assert not run.done_folds()


def test_epochs_are_recorded_as_passes(detector):
    prepared = job(detector, epochs=3, passes=7)
    assert prepared.config.training.epochs == prepared.settings.passes == 3
    assert "epochs" not in prepared.settings.as_flags()
