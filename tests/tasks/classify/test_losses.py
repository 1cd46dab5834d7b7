import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit

from tfcomp.tasks.classify.losses import row_losses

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
        losses = row_losses(logits, truth, True, name)
    expected = REFERENCES[name](SOFT[:, 1:], expit(LOGITS[:, 0, 1:]))
    np.testing.assert_allclose(losses, expected * 3 / 4, rtol=1e-4)
    gradient = tape.gradient(losses, logits).numpy()
    assert (gradient[..., 0] == 0).all() and (np.abs(gradient[..., 1:]) > 0).all()
