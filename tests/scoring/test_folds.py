import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfcomp.core.errors import InputError
from tfcomp.scoring.folds import link, make_folds, read_groups


def names(count):
    return [f"i{n}" for n in range(count)]


@given(st.integers(0, 10**6), st.integers(2, 6))
def test_classes_and_sizes_are_even(seed, count):
    labels = np.random.default_rng(seed).geometric(0.3, 90)
    folds = make_folds(names(90), labels[:, None] == np.unique(labels), count, seed)
    for rows in (*(labels == label for label in set(labels)), slice(None)):
        assert np.ptp(np.bincount(folds[rows], minlength=count)) <= 1


def test_rare_tags_reach_every_fold():
    random = np.random.default_rng(0)
    truth = random.random((1000, 8)) < [0.9, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0]
    truth[random.choice(1000, 5, replace=False), -1] = True
    folds = make_folds(names(1000), truth, 5, 0)
    counts = np.array([truth[folds == k].sum(0) for k in range(5)])
    assert counts[:, -1].tolist() == [1] * 5
    assert np.ptp(counts, axis=0).max() <= 5
    assert np.ptp(np.bincount(folds)) <= 10


@given(st.integers(0, 10**6))
def test_groups_hold_and_order_does_not_matter(seed):
    random = np.random.default_rng(seed)
    truth, groups, ids = (
        random.random((60, 4)) < 0.3,
        random.integers(0, 20, 60),
        np.array(names(60)),
    )
    folds = make_folds(ids.tolist(), truth, 4, 1, groups)
    assert set(folds) == {0, 1, 2, 3}
    assert all(len(set(folds[groups == g])) == 1 for g in set(groups))
    order = random.permutation(60)
    assert (
        make_folds(ids[order].tolist(), truth[order][:, ::-1], 4, 1, 99 - groups[order])
        == folds[order]
    ).all()


def test_the_seed_matters():
    truth = np.ones((40, 1), bool)
    assert (make_folds(names(40), truth, 4, 0) != make_folds(names(40), truth, 4, 1)).any()


def test_links_are_chained():
    assert link(5, ["a", "a", None, None, "b"], [1, 2, 2, 3, 4]).tolist() == [0, 0, 0, 3, 4]


def test_too_few_groups():
    with pytest.raises(InputError, match="Lower --folds"):
        make_folds(names(6), np.ones((6, 1), bool), 3, 0, np.arange(6) % 2)


def test_every_row_needs_a_group(tmp_path):
    (tmp_path / "g.csv").write_text("group,image\nx,b.jpg\n,a.jpg\ny,other.jpg\n")
    assert read_groups(tmp_path / "g.csv", ["a", "b"]) == [None, "x"]
    with pytest.raises(InputError, match=r"needs a row(.|\n)*c$"):
        read_groups(tmp_path / "g.csv", ["a", "b", "c"])


def test_spellings_of_one_group_stay_together(tmp_path):
    cells = ["plate 1", "Plate\u00a01", "7", "7.0", "caf\u00e9", "cafe\u0301", "", ""]
    (tmp_path / "g.csv").write_text(
        "id,group\n" + "".join(f"i{n},{cell}\n" for n, cell in enumerate(cells)), "utf-8"
    )
    assert link(8, read_groups(tmp_path / "g.csv", [f"i{n}" for n in range(8)])).tolist() == [
        0,
        0,
        2,
        2,
        4,
        4,
        6,
        7,
    ]
