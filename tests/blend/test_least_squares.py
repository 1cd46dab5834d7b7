import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import Ridge

from tfcomp.blend import RidgeSoftmax
from tfcomp.blend.least_squares import least_squares_logits


@pytest.mark.parametrize("rows", [8, 40])
@pytest.mark.parametrize("tags", [1, 3])
def test_tags_agree_with_scikit_learn(rows, tags):
    random = np.random.default_rng(0)
    x = random.normal(1, size=(rows, 12))
    truth = (random.random((rows, tags)) < 0.3).astype(float)
    prior = (truth.sum(0) + 0.5) / (rows + 1)
    scaled = 2 * (truth - prior) / np.sqrt(prior * (1 - prior))
    fits = least_squares_logits(x, truth, True, [0.5, 0.01])
    for penalty, (kernel, bias) in zip([0.5, 0.01], fits, strict=True):
        expected = Ridge(12 * penalty).fit(x, scaled).predict(x).reshape(rows, tags)
        np.testing.assert_allclose(x @ kernel + bias, expected + logit(prior), atol=1e-9)


def test_features_that_say_nothing_give_the_share_of_the_known_labels():
    truth = np.full((1000, 1), np.nan)
    truth[:500, 0] = np.arange(500) < 100
    [(_, bias)] = least_squares_logits(np.zeros((1000, 4)), truth, True, [1])
    assert expit(bias) == pytest.approx(0.2, abs=0.005)


def test_few_scenes_of_each_class_are_learnt_better_than_by_a_logistic_fit():
    """Scenes differ in a few strong directions, which say nothing of the class."""
    random = np.random.default_rng(0)
    classes = random.normal(size=(20, 400))
    nuisance = random.normal(size=(20, 400))

    def shots(scenes):
        labels = np.arange(20 * scenes) % 20
        x = classes[labels] + 2 * random.normal(size=(len(labels), 20)) @ nuisance
        x = np.repeat(x, 3, axis=0)
        return (x + random.normal(size=x.shape)) / 9, np.repeat(labels, 3)

    x, labels = shots(3)
    new_x, new_labels = shots(20)
    [(kernel, bias)] = least_squares_logits(x, np.eye(20)[labels], False, [0.1])
    logistic = RidgeSoftmax(30 / len(x)).fit(x, labels).predict_proba(new_x)
    assert ((new_x @ kernel + bias).argmax(1) == new_labels).mean() > 0.8
    assert (logistic.argmax(1) == new_labels).mean() < 0.7
