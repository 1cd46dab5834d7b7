import shutil

import pandas as pd
import pytest

from tfcomp import api
from tfcomp.core.errors import InputError


def test_check_names_the_files_that_are_not_read(detector, tmp_path):
    folder = shutil.copytree(detector, tmp_path / "events")
    (folder / "train/batch_99.parquet").touch()
    (folder / "notes.txt").touch()
    text = api.check(events=folder)
    assert "600 events in 3 file(s)" in text and "5 folds by event id" in text
    assert "notes.txt" in text and "train/batch_99.parquet" in text and "batch_1." not in text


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
