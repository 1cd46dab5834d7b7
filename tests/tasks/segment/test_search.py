"""Rules, their search and the vote, against SciPy's labelling and brute force."""

import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from tfcomp.tasks.segment import rle, search, serving
from tfcomp.tasks.segment.maps import Maps
from tfcomp.tasks.segment.rules import Rule, decide


def blobs(random, shape=(23, 37)):
    field = ndimage.gaussian_filter(random.normal(size=shape), random.uniform(0.3, 2))
    return (1 / (1 + np.exp(1 - 2 * field / field.std()))).astype(np.float32)


def plain_mask(probabilities, threshold, component, total):
    labels, count = ndimage.label(probabilities > threshold, np.ones((3, 3)))
    mask = np.isin(labels, [n for n in range(1, count + 1) if (labels == n).sum() >= component])
    return mask & (mask.sum() >= total)


def plain_dice(mask, truth):
    return (
        2 * (mask & truth).sum() / (mask.sum() + truth.sum()) if mask.any() or truth.any() else 1.0
    )


@given(
    st.integers(0, 10**6), st.sampled_from([0.1, 0.5, 0.9]), st.integers(0, 30), st.integers(0, 200)
)
def test_a_rule_in_numpy_and_in_the_graph(seed, threshold, component, total):
    probabilities = blobs(np.random.default_rng(seed))
    rule = Rule(0, threshold, component, total)
    expected = plain_mask(probabilities, threshold, component, total)
    assert (rule.mask(probabilities) == expected).all()
    assert (serving.apply_rule(rule, tf.constant(probabilities)).numpy() == expected).all()
    assert serving.spell_runs(tf.constant(expected)).numpy().decode() == rle.spell(
        rle.encode(expected)
    )


def test_the_search_scores_every_point_as_brute_force_does():
    random = np.random.default_rng(0)
    maps = [blobs(random) for _ in range(6)]
    gates = random.random((6, 1))
    truths = [
        (one + random.normal(0, 0.2, one.shape) > 0.6) & (row % 2 == 0)
        for row, one in enumerate(maps)
    ]
    areas = np.array([[truth.sum()] for truth in truths])
    finder = search.Search(
        lambda row: [(0, maps[row], truths[row])], gates, areas, np.array([0, 0.5])
    )
    finder.rules([np.ones(6, bool)])
    places = [0, 8, 16], [0, 4, 9], [0, 11, 14]
    for (g, t, a, b), gain in np.ndenumerate(finder.gains(0, np.ones(6, bool), *places)):
        point = (
            search.THRESHOLDS[places[0][t]],
            search.AREAS[places[1][a]],
            search.AREAS[places[2][b]],
        )
        masks = [
            plain_mask(one, *point) & (gate >= g / 2)
            for one, (gate,) in zip(maps, gates, strict=True)
        ]
        assert np.isclose(gain + 3, sum(map(plain_dice, masks, truths)))


def test_the_search_removes_specks_and_keeps_defects():
    truth = np.zeros((40, 40), bool)
    truth[5:25, 5:25] = True
    speck = np.zeros((40, 40), np.float32)
    speck[30:34, 30:34] = 1
    planes = [[(0, speck + 0.8 * truth, truth)], [(0, speck, None)]]
    finder = search.Search(planes.__getitem__, np.ones((2, 1)), np.array([[400], [0]]), np.zeros(1))
    ((rule,),) = finder.rules([np.ones(2, bool)])
    assert (rule.mask(planes[0][0][1]) == truth).all() and not rule.mask(speck).any()


def test_both_orders_of_gate_and_vote():
    rows = np.uint8([[255, 255, 0, 0], [0, 100, 100, 0], [255, 0, 255, 255]])
    answers = [
        Maps(np.float32([gate]), {0: row[None]})
        for gate, row in zip((0.9, 0.9, 0.1), rows, strict=True)
    ]
    rules = [[Rule()], [Rule(threshold=0.3)], [Rule()]]
    assert rle.spell(decide(answers, rules, (1, 4), gates_first=True)[0]) == "1 3"
    assert rle.spell(decide(answers, rules, (1, 4), gates_first=False)[0]) == "2 1"
    assert not decide(answers, [[Rule(gate=0.95)], *rules[1:]], (1, 4), gates_first=True)


def test_a_class_without_evidence_stays_silent():
    noise = [[(0, blobs(np.random.default_rng(row)), None)] for row in range(4)]
    finder = search.Search(noise.__getitem__, np.ones((4, 2)), np.array([[0, 9]] * 4), search.GATES)
    (rules,) = finder.rules([np.ones(4, bool)])
    assert not any(rule.mask(np.ones((600, 600), np.float32)).any() for rule in rules)
