"""One table, and rows without a time."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from tfcomp import api
from tfcomp.core.errors import InputError
from tfcomp.tasks.tables import untimed
from tfcomp.tasks.tables.job import prepare
from tfcomp.tasks.tables.settings import TableSettings

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame({"a": RANDOM.normal(size=300), "y": (RANDOM.random(300) < 0.2) * 1})
WHO = RANDOM.integers(60, size=300)
NAMES = pd.Series(WHO).map("n{}".format)


@pytest.fixture
def job(tmp_path):
    def make(rows, test=None, **flags):
        rows.to_csv(tmp_path / "train.csv", index=False)
        if test is not None:
            flags["test_rows"] = tmp_path / "test.csv"
            test.to_csv(flags["test_rows"], index=False)
        return prepare(TableSettings(labels=tmp_path / "train.csv", **flags))

    return make


def folds_of(job):
    return pd.Series(job.data.split.folds, job.data.order).sort_index()


def test_folds_are_stratified_or_given(job):
    counts = pd.crosstab(folds_of(job(ROWS)), ROWS.y)
    assert len(counts) == 5 and (counts.max() - counts.min()).max() <= 1
    given = job(ROWS.assign(part=WHO % 4 - 1), fold_column="part")
    assert folds_of(given).tolist() == (WHO % 4 - 1).tolist() and given.settings.folds == 3
    assert "part" not in given.data.history.columns


@pytest.mark.parametrize(
    ("rows", "test", "flags", "together"),
    [
        (ROWS.assign(patient=WHO), None, {}, True),
        (ROWS.assign(patient=WHO), None, {"group_column": "none"}, False),
        (ROWS.assign(k=WHO), None, {"group_column": "k"}, True),
        (ROWS.assign(k=NAMES), None, {}, False),
        (ROWS.assign(k=NAMES, y=WHO % 2), None, {"known_at": "main.k=always"}, True),
        (ROWS.assign(k=NAMES), ROWS.assign(k="new" + NAMES), {}, True),
        (ROWS.assign(user_id=NAMES), ROWS.assign(user_id=NAMES), {}, False),
        (ROWS.assign(id=ROWS.index, a=WHO, b=WHO * 2, c=WHO / 7), None, {}, True),
    ],
)
def test_the_rows_of_one_entity_and_copies_share_a_fold(job, rows, test, flags, together):
    assert (folds_of(job(rows, test, **flags)).groupby(WHO).nunique().max() == 1) == together


def test_an_encoding_has_neither_its_own_label_nor_a_held_out_one(job):
    data = job(ROWS.assign(k=NAMES)).data
    (encoding,) = untimed.target_encodings(data.history, classes=2)
    train, held_out = np.arange(200), np.arange(200, 300)
    values = untimed.encode_out_of_fold(data, encoding, train, held_out)
    keys = WHO[data.order]
    for row in range(0, 300, 7):
        seen = train if row >= 200 else train[train % 5 != row % 5]
        own = data.y[seen][keys[seen] == keys[row]]
        expected = (own - data.y[seen].mean()).sum() / (len(own) + 20)
        assert values[row] == pytest.approx(expected, abs=1e-6)


def test_a_run_scores_every_row_without_its_label_and_predicts_its_submission(tmp_path, few_trees):
    rows = ROWS.assign(k=NAMES, y=(ROWS.a + WHO % 2 + ROWS.y > 0.7) * 1, part=ROWS.index % 2)
    flags = {"fold_column": "part", "max_models": 1, "test_rows": rows[["a", "k"]][:50]}
    run = api.train(labels=rows, **flags, run=tmp_path / "a")
    oof = pd.read_parquet(run.path / "oof.parquet")
    assert oof.id.tolist() == rows.index.tolist() and roc_auc_score(rows.y, oof.y) > 0.85
    assert "earlier mean target by k" in (run.path / "importance.csv").read_text()
    submission = pd.read_csv(run.path / "submission.csv")
    assert list(submission) == ["a", "k", "y"]
    np.testing.assert_allclose(api.predict(run=run.path, rows=rows[:50]).scores[:, 0], submission.y)
    api.report(runs=[run.path], output=tmp_path / "report.html")

    flipped = rows.assign(y=rows.y ^ rows.part)
    other = api.train(labels=flipped, **flags, only_folds="1", run=tmp_path / "b")
    assert pd.read_parquet(other.path / "oof.parquet").y.tolist() == oof.y[1::2].tolist()


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        (ROWS.assign(day=WHO), {}, "--time_column=none"),
        (ROWS.assign(a=ROWS.index.map("{}.jpg".format)), {}, "--images"),
        (ROWS, {"label_delay": "1d"}, "needs rows with a time"),
        (ROWS[:32], {}, "30 are needed"),
        (ROWS.assign(k=WHO, f=ROWS.index % 2), {"group_column": "k", "fold_column": "f"}, "parts"),
    ],
)
def test_refusals(job, rows, flags, message):
    with pytest.raises(InputError, match=message):
        job(rows, **flags)


def test_dated_events_beside_rows_without_a_time_are_asked_about(job, tmp_path):
    (tmp_path / "tables").mkdir()
    orders = pd.DataFrame({"user_id": WHO, "date": pd.date_range("2020", periods=300)})
    orders.to_csv(tmp_path / "tables/orders.csv", index=False)
    rows = ROWS.assign(user_id=ROWS.index, born=orders.date)
    with pytest.raises(InputError, match="--time_column=none"):
        job(rows, tables=tmp_path / "tables")
    assert not job(rows, tables=tmp_path / "tables", time_column="none").data.target.timed
