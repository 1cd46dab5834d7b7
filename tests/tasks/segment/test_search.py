"""Rules, their search and the vote, against SciPy's labelling and brute force."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from tfcomp.tasks.segment import metrics, rle, search, serving
from tfcomp.tasks.segment.config import SearchConfig
from tfcomp.tasks.segment.maps import Maps
from tfcomp.tasks.segment.metrics import Counts
from tfcomp.tasks.segment.rules import Rule, decide


def blobs(random, shape=(23, 37)):
    field = ndimage.gaussian_filter(random.normal(size=shape), random.uniform(0.3, 2))
    return (1 / (1 + np.exp(1 - 2 * field / field.std()))).astype(np.float32)


def plain_mask(probabilities, threshold, component, total):
    labels, count = ndimage.label(probabilities > threshold, np.ones((3, 3)))
    mask = np.isin(labels, [n for n in range(1, count + 1) if (labels == n).sum() >= component])
    return mask & (mask.sum() >= total)


def counts_of(truths, masks):
    """`(images, 1, counts)`, of one class."""
    as_runs = ([{0: rle.encode(mask)} for mask in some] for some in (truths, masks))
    return metrics.count_masks(*as_runs, np.array([mask.shape for mask in masks]), 1)[:, :1]


def make_search(maps, truths, gates=None, gate_thresholds=(0,), **config):
    return search.Search(
        lambda row: [(0, maps[row], truths[row] if truths[row].any() else None)],
        np.ones((len(maps), 1)) if gates is None else gates,
        counts_of(truths, np.zeros_like(truths)),
        SearchConfig(gate_thresholds, **config),
    )


def noisy_maps(count):
    """Every second image is clean."""
    random = np.random.default_rng(0)
    maps = [blobs(random) for _ in range(count)]
    truths = [
        (one + random.normal(0, 0.2, one.shape) > 0.6) & (row % 2 == 0)
        for row, one in enumerate(maps)
    ]
    return maps, truths, random.random((count, 1))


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


@pytest.mark.parametrize("metric", metrics.METRICS, ids=lambda metric: metric.name)
def test_the_search_scores_every_point_as_brute_force_does(metric):
    maps, truths, gates = noisy_maps(6)
    finder = make_search(maps, truths, gates, (0, 0.5), metric=metric)
    rows = np.arange(6) != 2
    finder.rules([rows])
    places = [0, 8, 16], [0, 4, 9], [0, 14]
    gains, _ = finder.gains(0, rows, *places)
    empty = metric.of_class(Counts.of(finder.empty[rows, 0].sum(0)))
    for (g, t, a, b), gain in np.ndenumerate(gains):
        point = (
            search.THRESHOLDS[places[0][t]],
            search.AREAS[places[1][a]],
            search.AREAS[places[2][b]],
        )
        masks = [
            Rule(0, *point).mask(one) & (gate >= g / 2)
            for one, (gate,) in zip(maps, gates, strict=True)
        ]
        sums = Counts.of(counts_of(truths, masks)[rows, 0].sum(0))
        assert np.isclose(gain / 5 + empty, metric.of_class(sums))


def test_rules_meet_a_wanted_recall_or_rate_of_false_alarms():
    maps, truths, _ = noisy_maps(20)

    def outcome(**config):
        ((rule,),) = make_search(maps, truths, **config).rules([np.ones(20, bool)])
        masks = [rule.mask(one) for one in maps]
        recall = metrics.defect_recall(Counts.of(counts_of(truths, masks).sum((0, 1))))
        return recall, np.mean([mask.any() for mask in masks[1::2]])

    pooled = metrics.named("pooled_dice")
    recall, alarms = outcome(metric=pooled)
    assert recall < 0.9 <= outcome(metric=pooled, min_recall=0.9)[0] < 1
    assert 0 < outcome(metric=pooled, max_false_alarms=0.3)[1] <= 0.3 < alarms


def test_the_search_removes_specks_and_keeps_defects():
    truths = np.zeros((2, 40, 40), bool)
    truths[0, 5:25, 5:25] = True
    speck = np.zeros((40, 40), np.float32)
    speck[30:34, 30:34] = 1
    maps = [speck + 0.8 * truths[0], speck]
    ((rule,),) = make_search(maps, truths).rules([np.ones(2, bool)])
    assert (rule.mask(maps[0]) == truths[0]).all() and not rule.mask(speck).any()


def test_a_pixel_that_exclusive_classes_claim_goes_to_the_surest():
    planes = {0: np.uint8([[250, 200, 150, 0]]), 1: np.uint8([[0, 150, 200, 250]])}

    def spelt(gate, exclusive):
        masks = decide([Maps(np.float32(gate), planes)], [[Rule()] * 2], (1, 4), True, exclusive)
        return [rle.spell(runs) for runs in masks.values()]

    assert spelt([1, 1], exclusive=False) == ["1 3", "2 3"]
    assert spelt([1, 1], exclusive=True) == ["1 2", "3 2"]
    assert spelt([1, 0], exclusive=True) == ["1 3"]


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
    truth = [{1: np.array([[0, 9]])}] * 4
    empty = metrics.count_masks(truth, [{}] * 4, np.tile((23, 37), (4, 1)), 2)[:, :2]
    finder = search.Search(noise.__getitem__, np.ones((4, 2)), empty, SearchConfig(search.GATES))
    (rules,) = finder.rules([np.ones(4, bool)])
    assert not any(rule.mask(np.ones((600, 600), np.float32)).any() for rule in rules)
