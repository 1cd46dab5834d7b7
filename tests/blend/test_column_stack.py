"""The stage on features and pooled images, on arrays."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from tfcomp.blend import columns
from tfcomp.blend.columns import ColumnStack, Evidence
from tfcomp.tasks.classify import stage
from tfcomp.tasks.classify.columns import Columns, RowInputs

ROWS = 1200
PARTS = np.arange(ROWS) // 2 % 4


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def draw(probabilities):
    return np.random.default_rng(9).random(probabilities.shape) < probabilities


def test_pooling_is_a_group_by():
    p = expit(normal(30, 3))
    pools = np.random.default_rng(0).integers(0, 12, 30)
    groups = pd.DataFrame(np.log(p / (1 - p))).groupby(pools)
    mean, most, size = (groups.transform(how).to_numpy() for how in ("mean", "max", "count"))
    logits = columns.image_logits(p, True, pools, keep_own=False)
    np.testing.assert_allclose(logits, [mean, mean * (1 - 1 / size), most - mean], atol=1e-5)


def test_features_alone_are_a_logistic_regression():
    features = normal(ROWS, 3)
    truth = draw(expit(features @ [[1], [-2], [0]] + 0.5))
    x = Evidence(np.empty((0, ROWS, 1), np.float32), features)
    stack = ColumnStack().fit(x, truth, PARTS)
    reference = LogisticRegression(alpha=stack.penalty_).fit(features, truth[:, 0])
    np.testing.assert_allclose(stack.apply(x), reference.predict_proba(features)[:, 1:], atol=3e-3)


def test_a_softmax_finds_the_weights_of_images_and_features():
    logits = normal(ROWS, 3)
    features = normal(ROWS, 2, seed=1)
    exact = softmax(2 * logits + features @ [[1, 0, -1], [0, 0, 0]], axis=1)
    truth = np.random.default_rng(2).multinomial(1, exact)
    x = Evidence(logits[None], features)
    assert np.abs(ColumnStack(False).fit(x, truth, PARTS).apply(x) - exact).mean() < 0.025


def test_numbers_are_fitted_closely_and_missing_ones_are_not_seen():
    features = normal(ROWS, 2)
    exact = expit(features @ [[0.2, 0], [0.1, -0.3]])
    truth = exact.copy()
    truth[features[:, 0] > 0, 0] = np.nan
    x = Evidence(normal(1, ROWS, 2, seed=1) / 5, features)
    np.testing.assert_allclose(ColumnStack().cross_fit(x, truth, PARTS), exact, atol=2e-3)


def test_the_absolute_error_aims_at_the_median():
    features = normal(ROWS, 1)
    median = expit(features / 4 - 1)
    truth = median + 0.4 * (normal(ROWS, 1, seed=1) > 0.8)
    x = Evidence(np.empty((0, ROWS, 1), np.float32), features)
    predicted = ColumnStack(median=True).fit(x, truth, PARTS).apply(x)
    np.testing.assert_allclose(predicted, median, atol=3e-3)


def test_features_of_noise_neither_flatter_nor_harm():
    logits = normal(ROWS, 1)
    truth = draw(expit(logits))
    noise = normal(ROWS, 150, seed=1)
    alone = ColumnStack().cross_fit(Evidence(logits[None][:0], noise), truth, PARTS)
    both = ColumnStack().cross_fit(Evidence(logits[None], noise), truth, PARTS)
    assert roc_auc_score(truth, alone) < 0.55
    assert roc_auc_score(truth, both) == pytest.approx(roc_auc_score(truth, logits), abs=0.01)


@pytest.mark.parametrize("same_labels", [True, False])
def test_groups_are_pooled_only_if_it_helps(same_labels):
    pools = np.arange(ROWS) // 2
    truth = normal(ROWS, 2) > 0
    truth = truth[pools] if same_labels else truth
    # The exact posterior of one image.
    p = expit(2 * (2 * truth - 1 + normal(ROWS, 2, seed=1))).astype(np.float32)
    inputs = RowInputs(np.empty((ROWS, 0), np.float32), pools)
    fitted = stage.fit(
        ColumnStack(), Columns(key="patient"), p, inputs, np.arange(ROWS), truth, PARTS
    )
    assert bool(fitted.columns) == same_labels
    # Normal classes that are d apart have an AUC of Phi(d / sqrt 2), and two images give d sqrt 2.
    expected = 0.977 if same_labels else 0.921
    assert roc_auc_score(truth, fitted.probabilities) == pytest.approx(expected, abs=0.012)
