from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import fbeta_score

from tfcomp.blend import CautiousThresholds, CountMatching, ExpectedFBeta, GreedyThresholds


def f2(truth, chosen):
    denominator = 4 * truth.sum(-1) + chosen.sum(-1)
    return np.where(denominator, 5 * (truth & chosen).sum(-1) / np.maximum(denominator, 1), 1)


def sample(seed, rows=80, shifts=(1, 0, -1, -3)):
    random = np.random.default_rng(seed)
    p = 1 / (1 + np.exp(-random.normal(shifts, 1.5, (rows, len(shifts)))))
    return p, random.random(p.shape) < p


@given(st.integers(0, 10**6), st.sampled_from([2, 8]))
def test_greedy_search_is_the_plain_loop(seed, decimals):
    p, truth = sample(seed)
    p = p.round(decimals)  # with two decimals, probabilities lie on the thresholds
    expected, grid = np.full(4, 0.2), np.arange(1, 100) / 100
    for c in range(4):
        scores = [f2(truth, p > np.where(np.arange(4) == c, t, expected)).mean() for t in grid]
        expected[c] = grid[np.argmax(np.round(scores, 10))]
    rule = GreedyThresholds().fit(p, truth)
    assert rule.thresholds_.tolist() == expected.tolist()
    assert rule.score_ == pytest.approx(
        fbeta_score(truth, rule.predict(p), beta=2, average="samples", zero_division=1)
    )


def test_views_are_stacked_or_averaged():
    (a, truth), (b, _) = sample(0), sample(1)
    stacked = GreedyThresholds().fit(np.vstack([a, b]), np.vstack([truth, truth]))
    assert (GreedyThresholds().fit([a, b], truth).thresholds_ == stacked.thresholds_).all()
    assert (
        GreedyThresholds(views="mean").fit([a, b], truth).thresholds_
        == GreedyThresholds().fit((a + b) / 2, truth).thresholds_
    ).all()


def test_restarts_only_help():
    gains = [
        GreedyThresholds(restarts=10).fit(*sample(s)).score_
        - GreedyThresholds().fit(*sample(s)).score_
        for s in range(10)
    ]
    assert min(gains) >= 0 < max(gains)


def test_rare_tags_do_not_overfit_and_common_ones_move():
    shifts = (0, -1, -5, -6, -6, -7)
    p, truth = sample(99, 20000, shifts)
    scores = {
        kind: np.mean(
            [f2(truth, kind().fit(*sample(s, 300, shifts)).predict(p)).mean() for s in range(10)]
        )
        for kind in (CautiousThresholds, GreedyThresholds)
    }
    assert scores[CautiousThresholds] > scores[GreedyThresholds] + 0.002
    shy = p * [0.3, 1, 1, 1, 1, 1]  # a common tag that the model is too shy of
    usual, refitted = (CautiousThresholds().fit(x, truth) for x in (p, shy))
    assert f2(truth, usual.predict(shy)).mean() + 0.02 < f2(truth, refitted.predict(shy)).mean()
    assert f2(truth, refitted.predict(shy)).mean() == pytest.approx(
        f2(truth, usual.predict(p)).mean(), abs=0.01
    )


@given(st.integers(0, 10**6))
def test_counts_match(seed):
    p, truth = sample(seed, shifts=(9, 0, -2, -9))
    assert (CountMatching().fit(p, truth).predict(p).sum(0) == truth.sum(0)).all()


@given(st.integers(0, 10**6))
def test_expected_fbeta_is_the_best_of_all_sets(seed):
    p, truth = sample(seed, 10, (0, -1, -2, -3))
    sets = np.array(list(product([False, True], repeat=4)))
    chances = np.where(sets, p[:, None], 1 - p[:, None]).prod(-1)
    best = sets[(chances @ f2(sets[:, None], sets[None])).argmax(1)]
    assert (ExpectedFBeta().fit(p, truth).predict(p) == best).all()
