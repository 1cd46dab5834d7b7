"""Tables from files to exported models."""

import json
import subprocess
import sys

import lightgbm
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from tfcomp import api
from tfcomp.core.errors import InputError
from tfcomp.tasks.tables import bagging, reading
from tfcomp.tasks.tables.boosting import Hyperparameters, Learner
from tfcomp.tasks.tables.features import Feature
from tfcomp.tasks.tables.model import TableModel
from tfcomp.tasks.tables.target import Target
from tfcomp.workflow.averaging import fit_weights


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 5)), max_size=30))
def test_row_scores_average_to_the_auc(rows):
    positive, scores = np.array([*rows, (True, 2), (False, 2)]).T
    one_fold = np.zeros(len(scores))
    auc = Target("y", "binary", ["0", "1"]).metric
    each = auc.row_scores(positive[:, None], scores[:, None], one_fold, np.arange(len(scores)))
    assert each.mean() == pytest.approx(roc_auc_score(positive, scores))
    assert auc.score(positive[:, None], scores[:, None]) == pytest.approx(each.mean())


def test_under_sampling_is_corrected():
    random = np.random.default_rng(0)
    x = random.normal(size=(30_000, 2)).astype(np.float32)
    chance = 1 / (1 + np.exp(4 - x[:, 0]))
    rows = np.arange(len(x))
    learner = Learner(
        [Feature("hour"), Feature("day")],
        x,
        (random.random(len(x)) < chance) * 1.0,
        Target("y", "binary", ["0", "1"]),
        0,
    )
    bag = bagging.fit(
        learner, rows, [Hyperparameters(leaves=4, rounds=60, rate=0.1)], 3, np.inf, rows
    )
    assert bag.predictions.mean() == pytest.approx(chance.mean(), rel=0.15)
    sizes = [
        booster.dump_model()["tree_info"][1]["tree_structure"]["internal_count"]
        for booster in bag.boosters
    ]
    assert max(sizes) < 5000 and len(set(sizes)) > 1


def test_weights_find_an_exact_mixture():
    members = np.random.default_rng(0).random((3, 50, 1))
    np.testing.assert_allclose(
        fit_weights(members, 0.7 * members[0] + 0.3 * members[2]), [0.7, 0, 0.3], atol=1e-6
    )


def test_the_run_finds_the_signal_and_reports_its_own_score(shop, table_runs):
    run = table_runs[0]
    labels = pd.read_csv(shop.home / "train.csv")
    oof = pd.read_parquet(run.path / "oof.parquet")
    by_fold = [roc_auc_score(labels.churn[part.id], part.churn) for _, part in oof.groupby("fold")]
    assert run.metrics["folds"] == pytest.approx(by_fold) and run.metrics["baseline"] == 0.5
    assert labels.when[oof.id].min() > labels.when.drop(oof.id).max()
    submission = pd.read_csv(run.path / "submission.csv", dtype={"user_id": str})
    assert submission.user_id.tolist() == shop.rows.user_id[700:].tolist()
    assert roc_auc_score(shop.churn[700:], submission.iloc[:, -1]) > 0.8
    assert "users.latest orders.amount" in pd.read_csv(run.path / "importance.csv").feature[0]


def test_held_out_labels_do_not_shape_their_predictions(shop, table_runs, tmp_path):
    labels = pd.read_csv(shop.home / "train.csv", dtype={"user_id": str})
    oof = pd.read_parquet(table_runs[0].path / "oof.parquet")
    labels.loc[oof.id[oof.fold == 1], "churn"] ^= 1
    labels.to_csv(tmp_path / "train.csv", index=False)
    run = api.train(**shop.flags | {"labels": tmp_path / "train.csv"}, run=tmp_path / "run")
    pd.testing.assert_frame_equal(pd.read_parquet(run.path / "oof.parquet"), oof)
    with pytest.raises(InputError, match="not trained with the same labels"):
        api.ensemble(members=[table_runs[0].path, run.path], run=tmp_path / "both")


@pytest.mark.parametrize("problem", ["multiclass", "regression"])
def test_other_targets(shop, tmp_path, problem):
    y = shop.spent
    if problem == "multiclass":
        y = np.array(["low", "mid", "high"])[np.digitize(y, [20, 45])]
    shop.rows.assign(churn=y)[:700].to_csv(tmp_path / "train.csv", index=False)
    run = api.train(
        **shop.flags | {"labels": tmp_path / "train.csv", "max_models": 1},
        label_delay=0,
        max_features=10,
        run=tmp_path / "run",
    )
    assert run.metrics["oof"] < 0.5 * run.metrics["baseline"]
    written = pd.read_csv(run.path / "submission.csv")
    if problem == "regression":
        assert np.corrcoef(written.churn, y[700:])[0, 1] > 0.8
    else:
        assert np.mean(written[["high", "low", "mid"]].idxmax(axis=1) == y[700:]) > 0.8


def test_the_kdd_layout_with_no_time_gives_a_model_and_loads_no_tensorflow(shop, tmp_path):
    rows = shop.rows.rename(columns={"when": "t"})
    orders = shop.tables["orders"].rename(columns={"placed": "t"})
    rows["t"], orders["t"] = (table.t.dt.as_unit("ms").astype("int64") for table in (rows, orders))
    parts = {
        "train/main_train.data": rows[:700],
        "test/main_test.data": rows[700:],
        "train/table_1.data": orders,
    }
    for name, table in (
        parts | {"train/main_train.solution": pd.DataFrame({"label": shop.churn[:700] * 1})}
    ).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        table.to_csv(tmp_path / name, sep="\t", index=False)
    tables = {
        "main": {"user_id": "cat", "t": "time", "discount": "num"},
        "table_1": {"user_id": "cat", "t": "time", "amount": "num"},
    }
    relations = [
        {"table_A": "main", "table_B": "table_1", "key": ["user_id"], "type": "many_to_many"}
    ]
    (tmp_path / "train/info.json").write_text(
        json.dumps({"time_budget": 1, "time_col": "t", "tables": tables, "relations": relations})
    )
    script = "import sys; from tfcomp import api; api.train(tables=sys.argv[1], run=sys.argv[2]);"
    script += "assert 'tensorflow' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, tmp_path, tmp_path / "run"], check=True)
    scores = api.predict(run=tmp_path / "run", tables=tmp_path).scores[:, 0]
    np.testing.assert_allclose(scores, pd.read_csv(tmp_path / "run/submission.csv").label)
    assert "--time_limit=1" in (tmp_path / "run/run.flags").read_text() and scores.std() > 0


def test_tables_that_cannot_fit_are_refused(shop, tmp_path):
    with (tmp_path / "big.csv").open("w") as file:
        file.write("a,b\n" + "1,2\n" * 10_000_000)
    with pytest.raises(InputError, match="--memory_limit"):
        api.train(**shop.flags | {"tables": tmp_path}, memory_limit=0.5, run=tmp_path / "run")


def test_an_ensemble_predicts_its_submission_and_exports_plain_models(shop, table_runs, tmp_path):
    run = api.ensemble(
        members=[member.path for member in table_runs], method="average", run=tmp_path / "both"
    )
    shop.rows[700:][["when", "user_id"]].drop_duplicates(keep=False)[::-1].assign(p=0).to_csv(
        tmp_path / "sample.csv", index=False
    )
    where = {"tables": shop.flags["tables"], "rows": shop.home / "test.csv"}
    result = api.predict(
        run=run.path,
        **where,
        sample_submission=tmp_path / "sample.csv",
        output=tmp_path / "out.csv",
    )
    each = [pd.read_csv(member.path / "submission.csv").churn for member in table_runs]
    np.testing.assert_allclose(result.scores[:, 0], np.mean(each, axis=0))
    np.testing.assert_allclose(pd.read_csv(run.path / "submission.csv").churn, result.scores[:, 0])
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv").p, result.scores[::-1, 0])
    api.export(run=run.path, output=tmp_path / "model")
    _, x = TableModel(table_runs[0]).features(where["tables"], reading.read(where["rows"]))
    models = [
        lightgbm.Booster(model_file=path)
        for path in (tmp_path / "model/members/0").glob("lightgbm_*.txt")
    ]
    np.testing.assert_allclose(np.mean([model.predict(x) for model in models], axis=0), each[0])


def test_test_rows_align_in_an_ensemble_if_repeated_or_in_another_order(shop, tmp_path):
    (tmp_path / "tables").mkdir()
    rows = shop.rows[["when", "discount"]]
    rows.assign(y=rows.discount + shop.spent / 100 > 1)[:300].to_csv(
        tmp_path / "a.csv", index=False
    )
    test = pd.concat([rows[300:320], rows[300:305]])
    flags = {"tables": tmp_path / "tables", "labels": tmp_path / "a.csv", "max_models": 1}
    runs = [
        api.train(**flags, folds=2, test_rows=frame, model_seed=seed, run=tmp_path / str(seed))
        for seed, frame in enumerate([test, test[::-1]])
    ]
    members = [run.path for run in runs]
    with pytest.raises(InputError, match="do not apply here: --positive_class"):
        api.ensemble(members=members, positive_class="False", run=tmp_path / "both")
    both = api.ensemble(members=members, method="average", run=tmp_path / "both")
    first, second = (pd.read_csv(path / "submission.csv").y.to_numpy() for path in members)
    assert first.std() > 0
    np.testing.assert_allclose(
        pd.read_csv(both.path / "submission.csv").y, (first + second[::-1]) / 2
    )


def test_scoring_the_training_rows_does_not_count_them_twice(shop, table_runs, tmp_path):
    shop.rows[600:].to_csv(tmp_path / "rows.csv", index=False)
    scores = api.predict(
        run=table_runs[0].path, tables=shop.flags["tables"], rows=tmp_path / "rows.csv"
    ).scores[100:, 0]
    np.testing.assert_allclose(scores, pd.read_csv(table_runs[0].path / "submission.csv").churn)


@pytest.mark.parametrize("share", [0.04, 0.5])
def test_rows_with_nothing_to_learn_from_get_the_base_rate(tmp_path, share):
    (tmp_path / "tables").mkdir()
    y = np.arange(600) % round(1 / share) == 0
    pd.DataFrame({"time": np.arange(600) // 50, "same": 1, "y": y}).to_csv(
        tmp_path / "train.csv", index=False
    )
    flags = {
        "labels": tmp_path / "train.csv",
        "test_rows": tmp_path / "train.csv",
        "time_column": "time",
    }
    run = api.train(tables=tmp_path / "tables", **flags, max_models=2, run=tmp_path / "run")
    np.testing.assert_allclose(pd.read_csv(run.path / "submission.csv").y, share, rtol=0.3)
