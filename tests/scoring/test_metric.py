import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import r2_score

from tfcomp.scoring.metric import Metric
from tfcomp.scoring.resampling import standard_error


class Scorer(Metric):
    name = "any"
    greater_is_better = True

    def __init__(self, function):
        self.function = function

    def score(self, truth, predictions):
        return self.function(truth, predictions)


@given(st.integers(0, 10**6), st.integers(1, 3))
def test_a_folds_row_scores_have_its_score_as_their_mean(seed, count):
    random = np.random.default_rng(seed)
    truth = random.normal(size=60)
    predictions = truth + random.normal(size=60)
    folds = np.arange(60) % count
    metric = Scorer(lambda truth, predictions: np.sqrt(np.mean((truth - predictions) ** 2)))
    scores = metric.row_scores(truth, predictions, folds, np.arange(60) // 6)
    for fold in range(count):
        rows = folds == fold
        assert scores[rows].mean() == pytest.approx(metric.score(truth[rows], predictions[rows]))


@pytest.mark.parametrize("group_size", [1, 5])
def test_row_scores_vary_as_the_metric_does_on_new_data(group_size):
    random = np.random.default_rng(0)
    groups = np.arange(1500) // group_size
    folds = groups % 5

    def sample():
        truth = random.normal(size=1500)[groups]
        return truth, truth + random.normal(size=1500)[groups] / 2

    spread = np.std([r2_score(*sample()) for _ in range(300)])
    scores = Scorer(r2_score).row_scores(*sample(), folds, groups)
    assert standard_error(scores, groups) == pytest.approx(spread, rel=0.3)
