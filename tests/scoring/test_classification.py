from functools import partial
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from tfcomp.core.errors import InputError
from tfcomp.scoring.catalogue import metric_named
from tfcomp.scoring.resampling import interval, standard_error


@given(st.integers(0, 10**6), st.sampled_from([0.5, 1, 2]))
def test_scores_are_scikit_learns(seed, beta):
    random = np.random.default_rng(seed)
    p = random.dirichlet(np.ones(4), 30)
    tags = random.random((30, 4)) < 0.3
    labels = random.integers(4, size=30)
    one_hot = np.eye(4, dtype=bool)[labels]

    def score(name, truth, chosen=None):
        metric = metric_named(name, multilabel=truth is tags)
        return pytest.approx(metric.score(truth, metric.answers(p, chosen)))

    fbeta = partial(reference.fbeta_score, tags, beta=beta, average="samples", zero_division=1)
    assert score(f"f{beta}", tags, p > 0.4) == fbeta(p > 0.4)
    assert score(f"f{beta}", tags) == fbeta(p > 1 / (1 + beta**2))
    assert score("log_loss", tags) == reference.log_loss(tags.ravel(), p.ravel())
    assert score("log_loss", one_hot) == reference.log_loss(labels, p, labels=range(4))
    assert score("accuracy", one_hot) == reference.accuracy_score(labels, p.argmax(1))


def test_the_constant_answer_for_fbeta_is_the_best_of_all_tag_sets():
    tags = np.random.default_rng(0).random((200, 4)) < [0.05, 0.7, 0.02, 0.3]
    metric = metric_named("f2", multilabel=True)
    sets = np.array(list(product([False, True], repeat=4)))
    best = max(sets, key=lambda chosen: metric.score(tags, np.broadcast_to(chosen, tags.shape)))
    assert metric.constant_answer(tags).tolist() == best.tolist()


def test_intervals_count_groups_and_not_rows():
    scores = np.random.default_rng(0).normal(size=400)
    error = scores.std() / 20
    assert standard_error(scores) == pytest.approx(error)
    for rows, groups in (
        (scores, np.arange(400)),
        (np.repeat(scores, 9), np.repeat(np.arange(400), 9)),
    ):
        assert standard_error(rows, groups) == pytest.approx(error)
        assert interval(rows[:, None], groups)[0] == pytest.approx(
            scores.mean() + np.array([-1.96, 1.96]) * error, abs=0.25 * error
        )


def test_intervals_on_very_many_rows_keep_their_width():
    scores = np.sort(np.random.default_rng(0).exponential(size=200_000))
    low, high = interval(scores[:, None], np.arange(len(scores)))[0]
    assert high - low == pytest.approx(2 * 1.96 * scores.std() / len(scores) ** 0.5, rel=0.08)


@pytest.mark.parametrize(
    ("name", "multilabel"), [("f2", False), ("accuracy", True), ("rmse", True), ("f0", True)]
)
def test_unfit_metrics_are_refused(name, multilabel):
    with pytest.raises(InputError, match="does not fit"):
        metric_named(name, multilabel)
