import subprocess
import sys

import numpy as np
import pytest
from scipy.optimize import lsq_linear
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression

from tfcomp import blend
from tfcomp.blend import selection
from tfcomp.scoring.catalogue import metric_named
from tfcomp.scoring.classification import log_loss_rows

LEARNERS = [
    blend.BaggedSelection("log_loss"),
    blend.AttentionStack("log_loss", scheme=1),
    blend.AttentionStack("log_loss", scheme=2),
    blend.LogisticStack(),
    blend.RidgeStack(),
]
ALL = [
    *LEARNERS,
    blend.Average(),
    blend.Vote(),
    blend.LogisticStack("tags"),
    blend.RidgeStack("tags"),
    blend.AttentionStack(),
]


@pytest.mark.parametrize("combiner", ALL, ids=repr)
def test_contract(combiner, members, tmp_path):
    from keras import ops

    x, y, _ = members
    combiner = clone(combiner)
    with pytest.raises(NotFittedError):
        combiner.predict_proba(x)
    before = x.copy()
    p = combiner.fit(x, y).predict_proba(x)
    assert (x == before).all()
    assert p.shape == x.shape[1:] and 0 <= p.min() <= p.max() <= 1
    if y.ndim == 1:
        np.testing.assert_allclose(p.sum(1), 1, atol=1e-5)
    combiner.save(tmp_path / "c.npz")
    loaded = type(combiner).load(tmp_path / "c.npz")
    assert (loaded.predict_proba(x) == p).all()
    np.testing.assert_allclose(loaded.apply(ops.convert_to_tensor(x), ops), p, atol=1e-5)
    for bad_x, bad_y in ((x * 2, y), (x * np.nan, y), (x[0], y), (x, y[1:]), (x, y + 7)):
        with pytest.raises(ValueError, match="Expected"):
            clone(combiner).fit(bad_x, bad_y)


@pytest.mark.parametrize("combiner", LEARNERS, ids=repr)
def test_learners_beat_the_average_on_new_rows(combiner, members):
    x, y, truth = members
    p = clone(combiner).fit(x[:, :600], y[:600]).predict_proba(x[:, 600:])
    ours, plain = (
        log_loss_rows(truth[600:], q, y.ndim == 2).mean() for q in (p, x[:, 600:].mean(0))
    )
    assert ours < plain - 0.005


@pytest.mark.parametrize("shortcuts", [selection._SHORTCUTS, {}], ids=["shortcut", "any metric"])
def test_selection_is_the_plain_loop(members, shortcuts, monkeypatch):
    monkeypatch.setattr(selection, "_SHORTCUTS", shortcuts)
    x, y, truth = members
    for name in ("f2" if y.ndim == 2 else "accuracy", "log_loss"):
        metric = metric_named(name, multilabel=y.ndim == 2)
        picks = []
        scores = []
        for _ in range(6):
            blends = [x[[*picks, model]].mean(0) for model in range(4)]
            trials = [metric.sign * metric.score(truth, metric.answers(p)) for p in blends]
            picks.append(np.argmax(trials))
            scores.append(max(trials))
        expected = np.bincount(picks[: np.argmax(scores) + 1], minlength=4)
        fitted = blend.BaggedSelection(name, bags=1, fraction=1, steps=6).fit(x, y)
        assert (fitted.counts_ == expected).all()


def test_attention_finds_each_class_its_model():
    random = np.random.default_rng(0)
    truth, x = random.random((800, 3)) < 0.4, random.random((3, 800, 3))
    for c in range(3):
        x[c, :, c] = 0.1 * x[c, :, c] + 0.9 * truth[:, c]
    assert (np.diag(blend.AttentionStack("log_loss").fit(x, truth).weights_) > 0.95).all()


def test_attention_schemes_give_thresholds_different_blends(members):
    x, y, _ = members
    one, two = (blend.AttentionStack("log_loss", scheme) for scheme in (1, 2))
    assert (two.fit_transform(x, y) == two.predict_proba(x)).all()
    assert 1e-4 < np.abs(one.fit_transform(x, y) - one.predict_proba(x)).max() < 0.2


def test_votes():
    x = np.array([[[0.4, 0.6]], [[0.45, 0.55]], [[1.0, 0.0]]])
    np.testing.assert_allclose(
        blend.Vote().fit(x, [1]).predict_proba(x),
        [[(1 + 1.85 / 3) / 4, (2 + 1.15 / 3) / 4]],
        atol=1e-6,
    )


@pytest.mark.parametrize("members", [True], indirect=True)
@pytest.mark.parametrize("across", ["models", "tags"])
def test_stacks_are_scikit_learns(members, across):
    x, y, _ = members
    ridge = blend.RidgeStack(across, 5.0).fit(x, y)
    logistic = blend.LogisticStack(across, 1e-4).fit(x, y)
    logits = np.log(x / (1 - x).clip(1e-6)).clip(-13.8, 13.8)
    for c in range(5):
        inputs, odds = (v[:, :, c].T if across == "models" else v.mean(0) for v in (x, logits))
        mean = x[:, :, c].mean(0)
        # Across models, the weights are pulled towards equal ones, and none is negative.
        least = -1 / len(x) if across == "models" else -np.inf
        centred = np.vstack([inputs - inputs.mean(0), 5**0.5 * np.eye(inputs.shape[1])])
        residuals = np.pad(y[:, c] - mean, (0, inputs.shape[1]))
        coef = lsq_linear(centred, residuals, (least, np.inf), method="bvls").x
        expected = mean + centred[: len(y)] @ coef + (y[:, c] - mean).mean()
        np.testing.assert_allclose(ridge.predict_proba(x)[:, c], expected.clip(0, 1), atol=1e-4)
        if across == "models":  # the useless model would get a negative weight, and so gets none
            odds = odds[:, :3]
        expected = LogisticRegression(alpha=1e-6).fit(odds, y[:, c]).predict_proba(odds)[:, 1]
        np.testing.assert_allclose(logistic.predict_proba(x)[:, c], expected, atol=0.01)


def test_no_tensorflow():
    subprocess.run(
        [sys.executable, "-c", "import sys, tfcomp.blend; assert 'tensorflow' not in sys.modules"],
        check=True,
    )


@pytest.mark.parametrize("stack", [blend.LogisticStack(), blend.RidgeStack(penalty=0.1)])
def test_a_stack_cannot_read_the_held_out_classes_from_the_training_frequencies(stack):
    """Each fold holds most rows of two classes, so a model of its training rows finds them rare."""
    random = np.random.default_rng(0)
    folds = np.arange(1000) % 5
    labels = np.where(random.random(1000) < 0.8, 2 * folds + random.integers(2, size=1000), folds)
    counts = np.array([np.bincount(labels[folds != fold], minlength=10) for fold in range(5)])
    priors = (counts / counts.sum(1, keepdims=True))[folds]
    x = np.stack([priors, random.dirichlet(np.full(10, 20), 1000)]).astype(np.float32)
    blended = stack.fit(x, labels).apply(x)
    assert (blended.argmax(1) == labels).mean() <= np.bincount(labels).max() / 1000 + 0.02
