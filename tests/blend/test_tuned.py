"""Decisions against brute force, and combiners on soft truth with gaps."""

from itertools import combinations

import numpy as np
import pytest
from sklearn import metrics as reference
from sklearn.base import clone

from tfcomp import blend
from tfcomp.blend.base import Decision
from tfcomp.scoring.confusion import quadratic_kappa


def classes(prior, rows=4000):
    random = np.random.default_rng(0)
    p = random.dirichlet(prior, rows).astype(np.float32).astype(float)
    p /= p.sum(1, keepdims=True)
    return p, random.multinomial(1, p).argmax(1)


def test_cut_points_come_close_to_the_best_of_all(tmp_path):
    p, y = classes([3, 2, 1])
    order = [2, 0, 1]
    blend.CutPoints(np.array(order)).fit(p[:, order], np.argsort(order)[y]).save(tmp_path / "d.npz")
    chosen = np.array(order)[Decision.load(tmp_path / "d.npz").predict(p[:, order]).argmax(1)]
    expected = p @ np.arange(3)
    cuts = combinations(np.linspace(0.2, 1.6, 29), 2)
    best = max(quadratic_kappa(y, np.digitize(expected, pair)) for pair in cuts)
    assert quadratic_kappa(y, chosen) > best - 0.01 > quadratic_kappa(y, expected.round())


def test_class_weights_come_close_to_the_bayes_rule():
    for prior in ([4, 0.3], [4, 1, 0.3]):
        p, y = classes(prior)
        chosen = blend.ClassWeights("balanced_accuracy").fit(p, y).predict(p).argmax(1)
        bayes = reference.balanced_accuracy_score(y, (p / prior).argmax(1))
        assert reference.balanced_accuracy_score(y, chosen) > bayes - 0.01


@pytest.mark.parametrize(
    ("rule", "average"), [(blend.TagThresholds(), "macro"), (blend.SharedThreshold(), "micro")]
)
def test_thresholds_beat_every_flat_one_and_ignore_gaps(rule, average):
    random = np.random.default_rng(0)
    p = random.beta([0.3, 2], [6, 2], (3000, 2))
    truth = random.random(p.shape) < p
    best = max(reference.f1_score(truth, p > t, average=average) for t in np.arange(1, 10) / 10)
    assert reference.f1_score(truth, rule.fit(p, truth).predict(p), average=average) > best - 0.005
    with_gaps = clone(rule).fit(np.vstack([p, p]), np.vstack([truth, np.full(p.shape, np.nan)]))
    assert with_gaps.thresholds_ == pytest.approx(rule.thresholds_)


@pytest.mark.parametrize(
    "combiner",
    [
        blend.LogisticStack(),
        blend.MedianStack(),
        blend.RidgeStack(penalty=0.1),
        blend.AttentionStack("log_loss"),
        blend.BaggedSelection("log_loss", bags=2),
    ],
)
def test_combiners_find_the_better_model_on_soft_truth_with_gaps(combiner):
    random = np.random.default_rng(0)
    truth = random.uniform(0.2, 0.8, (1000, 2))
    x = np.array([truth, random.uniform(0.2, 0.8, truth.shape)])
    given = truth.copy()
    given[:300, 0] = np.nan
    error = np.abs(combiner.fit(x, given).predict_proba(x) - truth).mean()
    assert error < np.abs(x.mean(0) - truth).mean() / 3


def test_the_median_stack_aims_at_the_median():
    truth = 0.2 + np.random.default_rng(0).exponential(0.08, (3000, 1)).clip(0, 0.7)
    x = np.full((1, 3000, 1), 0.4)
    for stack, centre in ((blend.MedianStack(), np.median), (blend.LogisticStack(), np.mean)):
        assert stack.fit(x, truth).predict_proba(x)[0] == pytest.approx(centre(truth), abs=0.006)
