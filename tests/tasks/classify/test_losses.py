import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit, softmax
from sklearn.utils.class_weight import compute_sample_weight

from tfcomp.tasks.classify.config import LearningConfig, LossConfig
from tfcomp.tasks.classify.losses import row_losses
from tfcomp.tasks.classify.weighting import loss_weights

RANDOM = np.random.default_rng(0)
LOGITS = RANDOM.normal(0, 2, (6, 1, 4)).astype(np.float32)
SOFT = RANDOM.random((6, 4)).astype(np.float32)
REFERENCES = {
    "cross_entropy": keras.losses.binary_crossentropy,
    "squared_error": keras.losses.mean_squared_error,
    "absolute_error": keras.losses.mean_absolute_error,
}


@pytest.mark.parametrize("name", REFERENCES)
def test_soft_truth_is_learnt_and_missing_labels_are_not(name):
    truth = SOFT.copy()
    truth[:, 0] = np.nan
    logits = tf.Variable(LOGITS)
    with tf.GradientTape() as tape:
        losses = row_losses(logits, truth, True, LossConfig(name))
    expected = REFERENCES[name](SOFT[:, 1:], expit(LOGITS[:, 0, 1:]))
    np.testing.assert_allclose(losses, expected * 3 / 4, rtol=1e-4)
    gradient = tape.gradient(losses, logits).numpy()
    assert (gradient[..., 0] == 0).all() and (np.abs(gradient[..., 1:]) > 0).all()


@pytest.mark.parametrize(("smoothing", "gamma"), [(0.1, 0), (0, 2), (0.2, 0.5)])
def test_smoothing_and_the_focal_loss_are_those_of_keras(smoothing, gamma):
    loss = LossConfig(label_smoothing=smoothing, focal_gamma=gamma)
    options = {"gamma": gamma, "label_smoothing": smoothing}
    tags = SOFT.round()
    expected = keras.losses.binary_focal_crossentropy(tags, expit(LOGITS[:, 0]), **options)
    np.testing.assert_allclose(row_losses(LOGITS, tags, True, loss), expected, rtol=1e-4)
    classes = np.eye(4, dtype=np.float32)[SOFT.argmax(1)]
    p = softmax(LOGITS[:, 0], axis=1)
    expected = keras.losses.categorical_focal_crossentropy(classes, p, alpha=1, **options)
    np.testing.assert_allclose(row_losses(LOGITS, classes, False, loss), expected, rtol=1e-4)


def test_balanced_weights_count_the_training_rows_alone():
    labels = np.array([0, 0, 0, 0, 1, 1, 2, 2, 2, 2])
    train = np.arange(10) < 7
    truth = np.eye(3, dtype=bool)[labels]
    config = LearningConfig(balance_classes=True)
    weights = loss_weights(config, truth, np.ones(10), train, multilabel=False)
    expected = compute_sample_weight("balanced", labels[train])
    np.testing.assert_allclose(weights[train, 0], expected, rtol=1e-6)

    tags = truth.astype(np.float32)
    tags[0, 1] = np.nan
    weights = loss_weights(config, tags, np.ones(10), train, multilabel=True)[train]
    present, absent = ((weights * (tags[train] == value)).sum(0) for value in (1, 0))
    np.testing.assert_allclose(present, absent, rtol=1e-6)
