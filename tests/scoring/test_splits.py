import numpy as np
import pytest

from tfcomp.core.errors import InputError
from tfcomp.core.fold_settings import FoldSettings
from tfcomp.runs.run import Run
from tfcomp.scoring import splits

IDS = [f"i{number}" for number in range(6)]


@pytest.fixture
def table(tmp_path):
    def write(ids=IDS, **columns):
        rows = [("id", *columns), *zip(ids, *columns.values(), strict=True)]
        (tmp_path / "t.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
        return tmp_path / "t.csv"

    return write


def split(labels=None, **flags):
    return splits.split_rows(IDS, np.ones((6, 1), bool), FoldSettings(**flags), labels)


@pytest.mark.parametrize(
    "cells",
    [
        "0 1 2 0 1 2",
        "1 2 3 1.0 2.0 03",
        "A B C a b c",
        "fold_1 fold_2 fold_10 fold_1 fold_2 fold_10",
    ],
)
def test_any_spelling_of_folds(table, cells):
    found = split(table(kfold=cells.split()), fold_column="KFold")
    assert found.folds.tolist() == [0, 1, 2, 0, 1, 2]


def test_minus_one_is_never_held_out(table):
    found = split(table(fold=[-1, 4, 7, "-1.0", 4, 7]), fold_column="fold")
    assert found.folds.tolist() == [-1, 0, 1, -1, 0, 1]


@pytest.mark.parametrize(
    ("cells", "flags", "message"),
    [
        ([0, 1, "", 0, 1, 0], {}, "no fold(.|\n)*i2"),
        ([0] * 6, {}, "it has 1"),
        ([0, 1] * 3, {"folds": 3}, "Leave out --folds"),
        ([0, 1] * 3, {"group_column": "site"}, "part these rows"),
        ([0, 1] * 3, {"group_column": "place"}, "no column 'place'"),
        ([0, 1] * 3, {"folds_from": "."}, "Give the folds once"),
    ],
)
def test_folds_that_cannot_be_used(table, cells, flags, message):
    with pytest.raises(InputError, match=message):
        split(table(fold=cells, site="aabbcc"), fold_column="fold", **flags)


@pytest.mark.parametrize("flag", ["labels", "groups"])
def test_a_column_of_groups(table, flag):
    found = split(**{flag: table(other="uvwxyz", site="aabbcc")}, group_column="site", folds=3)
    assert found.groups.tolist() == [0, 0, 2, 2, 4, 4]
    assert (found.folds[::2] == found.folds[1::2]).all()


def test_a_table_of_folds_alone_makes_no_groups(table):
    found = split(groups=table(fold=[0, 1] * 3), fold_column="fold")
    assert found.groups.tolist() == [*range(6)] and found.folds.tolist() == [0, 1] * 3


def test_a_table_of_masks_repeats_some_images_and_lacks_others(table):
    ids = ["i0.jpg_1", "i0.jpg_2", "i3.jpg_1", "i4.jpg_1"]
    found = split(table(ids, coil="aaab"), group_column="coil")
    assert found.groups.tolist() == [0, 1, 2, 0, 4, 5]
    with pytest.raises(InputError, match="both 'a' and 'b'"):
        split(table(ids, coil="abab"), group_column="coil")


def test_the_first_job_to_store_its_split_decides(tmp_path):
    for folds in ([0, 1] * 3, [1, 0] * 3):
        stored = splits.store(Run(tmp_path), IDS, splits.Split(np.array(folds), np.arange(6)))
        assert stored.folds.tolist() == [0, 1] * 3
