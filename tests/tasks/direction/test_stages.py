"""Angles, losses and the stages after the networks."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from keras import ops
from scipy import stats
from sklearn.ensemble import HistGradientBoostingClassifier

from tfcomp.tasks.direction import angles, network, stages
from tfcomp.tasks.direction.trees import Trees

RANDOM = np.random.default_rng(0)


def near(vectors, spread):
    return angles.unit(vectors + RANDOM.normal(size=vectors.shape) * spread).astype(np.float32)


@given(st.floats(0.01, 6.27), st.floats(0.05, 3.09))
def test_smoothed_targets_decode_to_their_direction(azimuth, zenith):
    truth = angles.to_vectors(np.float32([azimuth]), np.float32([zenith]))
    assert np.allclose(angles.to_angles(truth), [[azimuth], [zenith]], atol=1e-4)
    logits = [
        ops.log(target + 1e-20) for target in network.smoothed_targets(tf.constant(truth), 2.0)
    ]
    decoded, _ = network.from_bins(dict(zip(("azimuth", "zenith"), logits, strict=True)), 2.0)
    assert angles.between(decoded.numpy(), truth) < 2e-3


@pytest.mark.parametrize("concentration", [1e-6, 0.3, 20, 1e3, 1e6])
def test_the_von_mises_fisher_loss_is_scipys_density(concentration):
    mean = np.float32([[0.6, 0, 0.8]])
    truth = near(mean, min(1, concentration**-0.5))
    log_k = tf.Variable([np.log(concentration)], dtype=tf.float32)
    with tf.GradientTape() as tape:
        loss = network.von_mises_fisher_losses(tf.constant(mean), log_k, truth)
    expected = -stats.vonmises_fisher([0.6, 0, 0.8], concentration).logpdf(
        angles.unit(truth.astype(float))
    )
    assert float(loss[0]) == pytest.approx(float(np.squeeze(expected)), abs=2e-3)
    assert np.isfinite(tape.gradient(loss, log_k))


def test_a_vote_averages_only_those_that_agree():
    def level(*azimuths):
        return angles.to_vectors(np.array([azimuths]), np.full((1, len(azimuths)), np.pi / 2))

    for voters, azimuth in (((1, 1.3), 1.15), ((1, 1.5), 1), ((3, 1, 1.2), 1.1)):
        assert angles.to_angles(angles.vote(level(*voters)))[0] == pytest.approx(azimuth)


def test_stored_trees_answer_as_scikit_learn():
    x = RANDOM.normal(size=(500, 4)).astype(np.float32)
    model = HistGradientBoostingClassifier(max_iter=20, max_depth=4).fit(x, x[:, 0] * x[:, 1] > 0.1)
    for xp in (np, ops):
        np.testing.assert_allclose(
            Trees.of(model).apply(x, xp), model.decision_function(x), atol=1e-5
        )


def test_stages_are_kept_where_they_help_and_only_there(tmp_path):
    count = 3000
    truth = near(np.zeros((count, 3)), 1)
    inner_folds = np.arange(count) % 3
    # The first meta-feature tells which estimate is good, and the second when both are reversed.
    meta_features = RANDOM.random((count, 2), np.float32)
    transformer_is_good = meta_features[:, :1] > 0.5
    seen = np.where(meta_features[:, 1:] > 0.8, -truth, truth)
    transformer = near(seen, np.where(transformer_is_good, 0.05, 0.8))
    stack = near(seen, np.where(transformer_is_good, 0.8, 0.05))
    estimates = stages.Estimates(transformer, stack, transformer, meta_features)
    fitted, errors, final = stages.fit_post_processor(estimates, truth, inner_folds)
    assert fitted.kept[-2:] == ["arbiter", "flipper"]
    assert angles.between(final, truth).mean() < 0.4 < 0.8 < errors["transformer"].mean()
    fitted.save(tmp_path / "chain.npz")
    loaded = stages.PostProcessor.load(tmp_path / "chain.npz")
    np.testing.assert_allclose(loaded.apply(estimates, ops), fitted.apply(estimates), atol=1e-5)

    transformer = near(truth, 0.05)
    estimates = stages.Estimates(transformer, near(truth, 1), transformer, meta_features)
    fitted, _, final = stages.fit_post_processor(estimates, truth, inner_folds)
    assert fitted.kept == ["transformer"] and (final == transformer).all()
