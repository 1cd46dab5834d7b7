import numpy as np
import pytest
from scipy.special import expit

from tfcomp.blend import RidgeSoftmax
from tfcomp.blend.least_squares import least_squares_logits


@pytest.mark.parametrize("rows", [8, 40])
@pytest.mark.parametrize("tags", [1, 3])
def test_tags_follow_the_normal_equations(rows, tags):
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, 12))
    x -= x.mean(0)
    truth = (random.random((rows, tags)) < 0.3).astype(float)
    kernel, bias = least_squares_logits(x, truth, True, penalty=0.5)
    expected = np.linalg.solve(x.T @ x + 6 * np.eye(12), x.T @ truth)
    prior = (truth.sum(0) + 0.5) / (rows + 1)
    np.testing.assert_allclose(kernel * np.sqrt(prior * (1 - prior)) / 2, expected, atol=1e-9)
    assert bias.shape == (tags,)


def test_features_that_say_nothing_give_the_share_of_the_known_labels():
    truth = np.full((1000, 1), np.nan)
    truth[:500, 0] = np.arange(500) < 100
    _, bias = least_squares_logits(np.zeros((1000, 4)), truth, True, penalty=1)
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
    kernel, bias = least_squares_logits(x, np.eye(20)[labels], False, penalty=0.1)
    logistic = RidgeSoftmax(30 / len(x)).fit(x, labels).predict_proba(new_x)
    assert ((new_x @ kernel + bias).argmax(1) == new_labels).mean() > 0.8
    assert (logistic.argmax(1) == new_labels).mean() < 0.7
