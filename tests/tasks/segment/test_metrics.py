"""The metrics, against scikit-learn and brute force."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from sklearn.metrics import f1_score, jaccard_score

from tfcomp.tasks.segment import metrics, rle
from tfcomp.tasks.segment.annotations import UNSURE
from tfcomp.tasks.segment.metrics import Counts

SHAPE = (12, 17)


def as_masks(picture):
    """0 is the background, and 3 is unsure."""
    values = {0: 1, 1: 2, UNSURE: 3}
    return {key: rle.encode(picture == value) for key, value in values.items() if value in picture}


def count(truth, predicted):
    sizes = np.tile(SHAPE, (len(truth), 1))
    return metrics.count_masks(list(map(as_masks, truth)), list(map(as_masks, predicted)), sizes, 2)


def pictures(seed):
    random = np.random.default_rng(seed)
    fields = ndimage.gaussian_filter(random.normal(size=(2, 4, 5, *SHAPE)), (0.5, 0, 0, 1, 1))
    return fields[0].argmax(0), fields[1, :3].argmax(0)


def covered(mask, other):
    labels, count = ndimage.label(mask, np.ones((3, 3)))
    return [other[labels == label].mean() >= 0.25 for label in range(1, count + 1)]


@settings(max_examples=8)
@given(st.integers(0, 10**6))
def test_scores_leave_out_unsure_pixels_and_match_their_definitions(seed):
    truth, predicted = pictures(seed)
    counts = count(truth, predicted)
    sure = truth != 3
    pixels = (truth[sure], predicted[sure])
    assert metrics.named("miou").score(counts, counts) == pytest.approx(
        jaccard_score(*pixels, average="macro")
    )
    assert metrics.named("pooled_dice").score(counts, counts) == pytest.approx(
        f1_score(*pixels, labels=[1, 2], average="macro")
    )
    f1 = []
    for value in (1, 2):
        pairs = list(zip(truth == value, (predicted == value) & sure, strict=True))
        recall = np.mean([hit for true, found in pairs for hit in covered(true, found)])
        precision = np.mean([hit for true, found in pairs for hit in covered(found, true)])
        sums = Counts.of(counts[:, value - 1].sum(0))
        assert metrics.defect_recall(sums) == pytest.approx(recall)
        assert metrics.defect_precision(sums) == pytest.approx(precision)
        f1.append(2 * precision * recall / (precision + recall))
    assert metrics.named("defect_f1").score(counts, counts) == pytest.approx(np.mean(f1))


@pytest.mark.parametrize("metric", metrics.METRICS, ids=lambda metric: metric.name)
def test_row_scores_average_to_the_pooled_score_and_single_out_a_bad_image(metric):
    truth, predicted = pictures(0)
    predicted[1:] = truth[1:] % 3
    counts = count(truth, predicted)
    scores = metric.row_scores(counts, counts, np.arange(5) % 2, np.arange(5))
    assert scores.mean() == pytest.approx(metric.score(counts, counts))
    assert scores.argmin() == 0
    if metric is metrics.DICE:
        np.testing.assert_allclose(scores, Counts.of(counts).dice[:, :-1].mean(1))


def test_a_class_that_is_nowhere_is_left_out_of_the_mean():
    truth = np.zeros((1, *SHAPE), int)
    truth[0, :6] = 1
    counts = count(truth, np.ones_like(truth))
    assert metrics.named("miou").score(counts, counts) == (0 + 0.5) / 2
