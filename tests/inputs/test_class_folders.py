from pathlib import Path

import pytest

from tfcomp.core.errors import InputError
from tfcomp.inputs.class_folders import read_class_folders


def classes(folders, level=None):
    return read_class_folders(
        Path("images"), [f"{folder}/1.jpg" for folder in folders.split()], level
    )


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ("car ship train", ["car", "ship", "train"]),
        ("cat/a cat/b dog/c", ["cat", "cat", "dog"]),
        ("data/cat data/dog", ["cat", "dog"]),
        ("Training/cat Training/dog Testing/cat valid_set/dog", ["cat", "dog", None, "dog"]),
        (
            "seg_train/seg_train/cat seg_train/seg_train/dog seg_test/seg_test/cat seg_pred",
            ["cat", "dog", None, None],
        ),
        ("train/cat train/dog test", ["cat", "dog", None]),
        ("cat/train cat/test dog/train dog/test", ["cat", None, "dog", None]),
        ("fold1/cat fold1/dog fold2/cat", ["cat", "dog", "cat"]),
    ],
)
def test_splits_are_not_classes(folders, expected):
    assert classes(folders) == expected


@pytest.mark.parametrize(
    "folders", ["train test", "batch_1 batch_2", "oslo/cat oslo/dog rome/cat rome/dog"]
)
def test_what_the_names_leave_open_is_asked(folders):
    with pytest.raises(InputError, match="--class_level=1"):
        classes(folders)
    assert classes(folders, 1) == [folder.split("/")[0] for folder in folders.split()]
