"""Every metric against scikit-learn or a worked example, and how its row scores vary."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from sklearn import metrics as reference

from tfcomp.core import functions
from tfcomp.core.errors import InputError
from tfcomp.inputs.schema import Scale, Schema
from tfcomp.scoring.catalogue import metric_for
from tfcomp.scoring.resampling import standard_error

BINARY = Schema(["0", "1"], False)
GRADES = Schema(["1", "10", "2", "3"], False)  # sorted as text
TAGS = Schema(list("abc"), True)
NUMBERS = Schema(["x", "y"], True, scale=Scale([0, 0], [50, 900]))


def sample(schema, rows=200, seed=0):
    """The truth, and outputs that know something of it."""
    random = np.random.default_rng(seed)
    shape = (rows, len(schema.classes))
    if schema.scale:
        truth = random.uniform(0.2, 0.8, shape)
        return truth, (truth + random.normal(0, 0.1, shape)).clip(0, 1)
    if schema.multilabel:
        p = random.beta(1, 2, shape).round(2)
        return random.random(shape) < p, p
    p = random.dirichlet(np.arange(1, shape[1] + 1) / 2, rows)
    return random.multinomial(1, p).astype(bool), p


def score(name, schema, truth, outputs):
    metric = metric_for(name, schema)
    return pytest.approx(metric.score(truth, metric.answers(outputs)))


@pytest.mark.parametrize("schema", [BINARY, GRADES])
def test_metrics_of_classes(schema):
    truth, p = sample(schema)
    names = np.array(schema.classes, int)
    y = names[truth.argmax(1)]
    chosen = names[p.argmax(1)]
    ours = partial(score, schema=schema, truth=truth, outputs=p)
    assert ours("balanced_accuracy") == reference.balanced_accuracy_score(y, chosen)
    assert ours("mcc") == reference.matthews_corrcoef(y, chosen)
    for average in ("macro", "micro"):
        assert ours(f"f2_{average}") == reference.fbeta_score(y, chosen, beta=2, average=average)
    kappa = metric_for("qwk", schema).score(truth, chosen[:, None] == names)
    assert kappa == pytest.approx(reference.cohen_kappa_score(y, chosen, weights="quadratic"))
    if schema is BINARY:
        assert ours("f1") == reference.f1_score(y, chosen)
        assert ours("auc") == reference.roc_auc_score(y, p[:, 1])
        assert ours("average_precision") == reference.average_precision_score(y, p[:, 1])
        other = replace(schema, positive_class="0")
        assert score("f1", other, truth, p) == reference.f1_score(y, chosen, pos_label=0)
    else:
        assert ours("auc") == reference.roc_auc_score(truth.argmax(1), p, multi_class="ovr")
        assert ours("top2") == reference.top_k_accuracy_score(truth.argmax(1), p, k=2)


def test_metrics_of_tags():
    truth, p = sample(TAGS)
    ours = partial(score, schema=TAGS, truth=truth, outputs=p)
    assert ours("mean_column_auc") == reference.roc_auc_score(truth, p)
    assert ours("average_precision") == reference.average_precision_score(truth, p)
    for average in ("macro", "micro"):
        assert ours(f"f1_{average}") == reference.f1_score(truth, p > 0.5, average=average)


def test_map_at_k_on_a_worked_example():
    p = np.tile([0.4, 0.3, 0.2, 0.1], (4, 1))
    assert score("map@3", GRADES, np.eye(4, dtype=bool), p) == (1 + 1 / 2 + 1 / 3 + 0) / 4
    tags = np.array([[True, False, True]])
    assert score("map@3", TAGS, tags, p[:1, :3]) == (1 + 2 / 3) / 2


@pytest.mark.parametrize(
    ("name", "schema", "function"),
    [
        ("rmse", NUMBERS, reference.root_mean_squared_error),
        ("mse", NUMBERS, reference.mean_squared_error),
        ("mae", NUMBERS, reference.mean_absolute_error),
        ("rmsle", NUMBERS, reference.root_mean_squared_log_error),
        ("r2", NUMBERS, reference.r2_score),
        ("sklearn.metrics:max_error", NUMBERS, reference.max_error),
        ("auc", TAGS, reference.roc_auc_score),
        ("average_precision", TAGS, reference.average_precision_score),
        ("f1_macro", TAGS, lambda y, p: reference.f1_score(y, p > 0.5)),
    ],
)
def test_each_column_is_scored_where_it_is_known(name, schema, function):
    truth, outputs = sample(schema)
    truth = truth.astype(float)
    truth[:70, 0] = np.nan
    pairs = zip(schema.to_units(truth).T, schema.to_units(outputs).T, strict=True)
    expected = np.mean([function(y[~np.isnan(y)], p[~np.isnan(y)]) for y, p in pairs])
    assert score(name, schema, truth, outputs) == expected
    metric = metric_for(name, schema)
    rows = np.arange(len(truth))
    scores = metric.row_scores(truth, metric.answers(outputs), rows * 0, rows // 20)
    assert scores.mean() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "schema"),
    [("auc", TAGS), ("qwk", GRADES), ("mcc", BINARY), ("rmse", NUMBERS), ("r2", NUMBERS)],
)
def test_row_scores_vary_as_the_metric_does_on_new_data(name, schema):
    metric = metric_for(name, schema)

    def draw(seed):
        truth, outputs = sample(schema, 600, seed)
        if schema.multilabel:
            truth = truth.astype(float)
            truth[:400, 0] = np.nan
        return truth, metric.answers(outputs)

    spread = np.std([metric.score(*draw(seed)) for seed in range(120)])
    rows = np.arange(600)
    scores = metric.row_scores(*draw(0), rows % 3, rows)
    assert standard_error(scores) == pytest.approx(spread, rel=0.25)


def test_a_function_gets_what_scikit_learns_take_and_its_direction_is_found(tmp_path):
    truth, p = sample(GRADES)
    loss = metric_for("sklearn.metrics:log_loss", replace(GRADES, answers="probabilities"))
    assert not loss.greater_is_better
    assert loss.score(truth, p) == score("log_loss", GRADES, truth, p)

    name = functions.register(lambda y, chosen: np.mean(y == 10))
    labelled = replace(GRADES, answers="labels")
    assert score(name, labelled, truth, p) == truth[:, 1].mean()
    with pytest.raises(InputError, match="the same score"):
        metric_for(name, labelled).check()

    (tmp_path / "own.py").write_text("def hits(y, chosen):\n    return (y == chosen).mean()\n")
    assert metric_for(f"{tmp_path}/own.py:hits", labelled).greater_is_better


@pytest.mark.parametrize(
    ("name", "schema", "message"),
    [
        ("qwk", Schema(["mild", "none", "severe"], False), "order of the grades"),
        ("f1", Schema(["cat", "dog"], False), "--positive_class"),
        ("f1", GRADES, "f<beta>_macro"),
        ("auc", NUMBERS, "does not fit numbers"),
        ("top5", GRADES, "always 1"),
        ("sklearn.metrics:f1_score", BINARY, "--answers=labels"),
        ("sklearn.metrics:nothing", NUMBERS, "cannot be imported"),
        ("sklearn.metrics:f1_score", NUMBERS, "gave no number"),
    ],
)
def test_refusals(name, schema, message):
    with pytest.raises(InputError, match=message):
        metric_for(name, schema).check()
