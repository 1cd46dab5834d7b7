"""Reasons add up to the score, and name what decided it."""

import shutil

import numpy as np
import pandas as pd
import pytest

from tfcomp import api
from tfcomp.tasks.tables import bagging, reasons
from tfcomp.tasks.tables.boosting import Hyperparameters, Learner, predict
from tfcomp.tasks.tables.features import Feature
from tfcomp.tasks.tables.schema import MAIN, Schema, TableSchema
from tfcomp.tasks.tables.target import Target

RANDOM = np.random.default_rng(0)
X = np.column_stack([RANDOM.random(300) * 9e6, RANDOM.integers(2, size=300)]).astype(np.float32)
FEATURES = [
    Feature("age", column="seen"),
    Feature("category", column="plan", vocabulary=("a", "b")),
]
SCHEMA = Schema("y", {MAIN: TableSchema({"t": "time"}, "t")}, [])
GRADE = (X[:, 0] > 3e6) + X[:, 1].astype(float)


@pytest.mark.parametrize(
    ("target", "y"),
    [
        (Target("y", "binary", ["0", "1"]), GRADE == 2),
        (Target("y", "multiclass", ["a", "b", "c"]), GRADE),
        (Target("y", "regression", [], long_tailed=True), GRADE**3),
        (Target("y", "regression", [], metric_name="rmsle"), GRADE**3),
        (Target("y", "regression", [], metric_name="mae"), GRADE),
    ],
)
def test_effects_add_up_to_the_distance_from_the_average_row(target, y):
    rows = np.arange(300)
    learner = Learner(FEATURES, X, y * 1.0, target, 0)
    recipes = [Hyperparameters(4, 0.3, 10, objective=name) for name in learner.objectives]
    bag = bagging.fit(learner, rows, recipes, 2, np.inf, rows)
    outputs = predict(bag.boosters, target, X)  # without the bounds of the labels
    model = reasons.Explained(bag.boosters, target, SCHEMA, FEATURES, X)
    found = reasons.strongest([model], target, outputs, 2)
    chosen = outputs.argmax(1)
    starts = outputs.max(1) - [sum(one.effect for one in row) for row in found]
    assert pd.Series(starts).groupby(chosen).std().max() < 1e-3 < outputs.std()
    assert all(abs(row[0].effect) >= abs(row[-1].effect) for row in found)
    assert {one[:2] for one in found[0]} == {
        ("time since seen", f"{X[0, 0] / 86_400:.0f} days"),
        ("plan", "ab"[int(X[0, 1])]),
    }


def test_train_predict_and_an_ensemble_give_the_same_reasons(tmp_path, few_trees):
    rows = pd.DataFrame({"born": pd.Timestamp("2000") + pd.to_timedelta(X[:, 0] // 86_400, "D")})
    rows = rows.assign(plan=np.where(X[:, 1], "=a", "b"), y=GRADE + X[:, 1] + RANDOM.random(300))
    flags = {"test_rows": rows[:20], "folds": 2, "max_models": 2, "reasons": 1}
    run = api.train(labels=rows, **flags, run=tmp_path / "a")
    written = pd.read_csv(run.path / "reasons.csv")
    assert list(written) == ["born", "plan", "y", "reason_1"]
    assert written.reason_1.str.startswith("plan is =a (+").tolist() == (X[:20, 1] == 1).tolist()
    twin = shutil.copytree(run.path, tmp_path / "b")
    both = api.ensemble(members=[run.path, twin], method="average", run=tmp_path / "both")
    result = api.predict(run=both.path, rows=rows[:20], reasons=2, output=tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv").reason_1.tolist() == written.reason_1.tolist()
    assert [row[1][:2] for row in result.reasons] == [
        ("born", str(day)[:10]) for day in rows.born[:20]
    ]


def test_the_reasons_are_for_the_class_that_is_scored(shop, table_runs):
    where = {"run": table_runs[0].path, "tables": shop.flags["tables"], "rows": shop.rows[700:]}
    ones, zeros = (api.predict(**where, reasons=1, positive_class=name) for name in "10")
    effects = np.array([row[0].effect for row in ones.reasons])
    assert np.corrcoef(effects, ones.scores[:, 0])[0, 1] > 0.7
    np.testing.assert_allclose([row[0].effect for row in zeros.reasons], -effects)
