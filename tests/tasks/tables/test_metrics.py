"""Metrics, their objectives and their decisions, mostly on arrays."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as reference

from tfcomp import api
from tfcomp.core.errors import InputError
from tfcomp.tasks.tables import bagging, objectives
from tfcomp.tasks.tables.boosting import Hyperparameters, Learner
from tfcomp.tasks.tables.features import Feature
from tfcomp.tasks.tables.target import Target

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2000, 2)).astype(np.float32)
SKEWED = np.exp(X[:, 0] + RANDOM.normal(size=2000))  # its median is exp(x), and its mean is higher
ROWS = np.arange(2000)


def numbers(metric, y=SKEWED):
    target = Target("y", "regression", [], metric_name=metric, long_tailed=True)
    return target.bounded_by(y)


def fitted(target, y=SKEWED, models=1):
    learner = Learner([Feature("hour"), Feature("day")], X, y, target, 0)
    recipes = [Hyperparameters(4, 0.2, 30, objective=name) for name in learner.objectives]
    return bagging.fit(learner, ROWS, recipes, models, np.inf, ROWS)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("rmse", reference.root_mean_squared_error),
        ("mean_squared_error", reference.mean_squared_error),
        ("rmsle", reference.root_mean_squared_log_error),
        ("r2", reference.r2_score),
        ("quantile@0.9", lambda y, p: reference.mean_pinball_loss(y, p, alpha=0.9)),
        ("poisson", reference.mean_poisson_deviance),
        ("tweedie@1.4", lambda y, p: reference.mean_tweedie_deviance(y, p, power=1.4)),
        ("sklearn.metrics:median_absolute_error", reference.median_absolute_error),
    ],
)
def test_metrics_of_numbers(name, function):
    y = SKEWED.round()
    metric = numbers(name).metric
    assert metric.name == name
    assert metric.score(y[:, None], np.exp(X[:, :1])) == pytest.approx(function(y, np.exp(X[:, 0])))


def test_each_objective_aims_at_what_its_metric_rewards():
    def forecast(metric):
        return fitted(numbers(metric)).predictions[:, 0]

    assert np.mean(forecast("mae") > SKEWED) == pytest.approx(0.5, abs=0.03)
    assert np.mean(forecast("quantile@0.9") > SKEWED) == pytest.approx(0.9, abs=0.03)
    assert np.log1p(forecast("rmsle")).mean() == pytest.approx(np.log1p(SKEWED).mean(), rel=0.03)
    assert forecast("rmse").mean() == pytest.approx(SKEWED.mean(), rel=0.1)


def test_forecasts_are_never_negative_and_do_not_depend_on_the_unit_or_the_cores(monkeypatch):
    y = SKEWED * (X[:, 1] > 0)
    bag = fitted(numbers("rmse"), y, models=2)
    assert bag.counts == {"tweedie": 1, "linear": 1}
    assert bag.boosters[1].predict(X).min() < 0 <= bag.by_objective["linear"].min()
    monkeypatch.setattr(bagging, "CORES", 3)
    np.testing.assert_array_equal(fitted(numbers("rmse"), y, 2).predictions, bag.predictions)
    in_thousands = fitted(numbers("rmse"), y / 1024).predictions
    np.testing.assert_allclose(1024 * in_thousands, bag.by_objective["tweedie"], rtol=1e-3)


def test_linear_leaves_do_not_depend_on_the_units_of_the_features():
    features = [Feature("hour"), Feature("day"), Feature("category")]
    x = np.column_stack([np.exp(X[:, 0]), np.where(ROWS % 9, X[:, 1], np.nan), ROWS % 3])
    y = 5 * x[:, 0] + 4 * (ROWS % 3 == 1) + np.nan_to_num(x[:, 1])
    recipes = [Hyperparameters(4, 0.3, 30, objective="linear")]

    def forecast(units):
        learner = Learner(features, (x * units).astype(np.float32), y, numbers("rmse", y), 0)
        return bagging.fit(learner, ROWS, recipes, 1, np.inf, ROWS).predictions[:, 0]

    assert reference.r2_score(y, forecast(1)) > 0.995
    np.testing.assert_allclose(forecast([2**40, 2**-20, 1]), forecast(1), rtol=1e-6)


@pytest.mark.parametrize("share", [0.5, 0.75, 1])
def test_objectives_are_mixed_as_the_evidence_says(share):
    gaps = X[:, :1]
    assert objectives.first_share((share - 0.5) * gaps + X[:, 1:], gaps) == share
    assert objectives.first_share((share - 0.5) * gaps + 500 * X[:, 1:], gaps) == 0.5
    one_round = bagging.in_turn([Hyperparameters(objective=name) for name in "aba"], share)
    assert np.mean([recipes[0].objective == "a" for recipes in one_round]) == share


@pytest.mark.parametrize("timed", [True, False])
def test_a_fold_is_decided_without_its_own_labels_or_later_ones(timed):
    metric = Target("y", "binary", ["0", "1"], metric_name="f1", timed=timed).metric
    p = objectives.sigmoid(X[:, :1].astype(float) - 3)
    truth = (np.random.default_rng(1).random(p.shape) < p) * 1.0
    folds = ROWS % 2

    def by_fold(truth):
        scores = metric.row_scores(truth, p, folds, ROWS)
        return [scores[folds == fold].mean() for fold in (0, 1)]

    first, second = by_fold(truth)
    chosen = metric.labels(p[1::2], metric.tune(truth[::2], p[::2])).astype(int)
    assert second == pytest.approx(reference.f1_score(truth[1::2], chosen))
    assert min(first, second) > 0.15 > reference.f1_score(truth, p > 0.5)
    flipped = np.where(folds[:, None], 1 - truth, truth)
    assert (by_fold(flipped)[0] == first) == timed


def test_grades_are_cut_in_the_order_of_their_numbers_and_classes_are_ranked():
    target = Target("y", "multiclass", ["1", "10", "2"], metric_name="qwk")
    p = np.array([[0.8, 0.1, 0.1], [0.45, 0.45, 0.1], [0.1, 0.7, 0.2]])
    assert target.metric.labels(p, [0.5, 1.5]).tolist() == ["1", "2", "10"]
    ranked = replace(target, metric_name="map@2").metric.labels(p, [])
    assert ranked.tolist() == ["1 10", "1 10", "10 2"]


@pytest.fixture
def flags(tmp_path, few_trees):
    rows = pd.DataFrame({"date": pd.date_range("2020", periods=500), "x": X[:500, 0]})
    rows[400:].to_csv(tmp_path / "test.csv", index=False)
    rows.assign(y=np.where(SKEWED[:500] > 3, "yes", "no"))[:400].to_csv(tmp_path / "train.csv")
    (tmp_path / "tables").mkdir()
    given = {"labels": tmp_path / "train.csv", "test_rows": tmp_path / "test.csv"}
    return given | {"tables": tmp_path / "tables", "folds": 2, "max_models": 1}


def test_a_tuned_threshold_reaches_the_submission_predict_and_an_ensemble(flags, tmp_path):
    metric = {"metric": lambda y, chosen: np.mean((y == chosen) * np.where(y == "yes", 4, 1))}
    run = api.train(**flags, **metric, answers="labels", run=tmp_path / "a")
    twin = shutil.copytree(run.path, tmp_path / "b")
    with pytest.raises(InputError, match="To run that function here"):
        api.ensemble(members=[run.path, twin], run=tmp_path / "both")
    both = api.ensemble(members=[run.path, twin], **metric, run=tmp_path / "both")
    for one in (run, both):
        result = api.predict(run=one.path, tables=flags["tables"], rows=flags["test_rows"])
        weights = one.metrics["decision_weights"]
        assert weights["no"] < 0.4 and one.metrics["oof"] > one.metrics["baseline"]
        expected = np.where(result.scores[:, 0] > weights["no"], "yes", "no").tolist()
        assert pd.read_csv(one.path / "submission.csv").y.tolist() == expected
        assert result.labels.tolist() == expected


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"metric": "nonsense"}, "quantile@<q>"),
        ({"metric": "qwk"}, "order of the grades"),
        ({"metric": "rmsle", "target": "x"}, "labels of 0 or more"),
        ({"metric": "auc", "target": "x"}, "does not fit numbers"),
        ({"answers": "labels", "target": "x"}, "--answers needs classes"),
    ],
)
def test_refusals(flags, more, message):
    with pytest.raises(InputError, match=message):
        api.check(**flags | {"test_rows": None} | more)
