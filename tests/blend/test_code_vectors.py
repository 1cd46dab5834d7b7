import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from tfcomp.blend import PCASoftmax, RandomizedRidge, RidgeSoftmax

RANDOM = np.random.default_rng(0)
HIDDEN = RANDOM.normal(size=(400, 6))
CODES = np.maximum(HIDDEN @ RANDOM.normal(size=(6, 24)) + RANDOM.normal(size=(400, 24)), 0)
LABELS = (2 * HIDDEN[:, :4] + RANDOM.gumbel(size=(400, 4))).argmax(1)


def reference(penalty):
    return LogisticRegression(alpha=400 * penalty, tol=1e-8, max_iter=2000)


def close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, atol=5e-3)


def test_ridge_and_its_sweep():
    penalties = [1, 0.1, 1e-3]
    for penalty, swept in zip(
        penalties,
        RidgeSoftmax(tolerance=1e-7).sweep(CODES, LABELS, "penalty", penalties),
        strict=True,
    ):
        expected = reference(penalty).fit(CODES, LABELS).predict_proba(CODES)
        close(swept.predict_proba(CODES), expected)
        close(RidgeSoftmax(penalty, 1e-7).fit(CODES, LABELS).predict_proba(CODES), expected)


def test_pca_and_its_sweep():
    counts = [2, 8, 20]
    for count, swept in zip(
        counts, PCASoftmax(tolerance=1e-7).sweep(CODES, LABELS, "components", counts), strict=True
    ):
        expected = (
            make_pipeline(PCA(count), reference(1e-2)).fit(CODES, LABELS).predict_proba(CODES)
        )
        close(swept.predict_proba(CODES), expected)


def test_more_features_than_rows():
    codes, labels = CODES[:16], np.arange(16) % 3
    plain = LogisticRegression(alpha=16 * 0.1, tol=1e-8, max_iter=2000)
    for ours, theirs in (
        (RidgeSoftmax(0.1, 1e-7), plain),
        (PCASoftmax(5, 0.1, 1e-7), make_pipeline(PCA(5), plain)),
    ):
        close(
            ours.fit(codes, labels).predict_proba(CODES),
            theirs.fit(codes, labels).predict_proba(CODES),
        )
    close(RidgeSoftmax().fit(np.ones((15, 24)), labels[:15]).predict_proba(CODES), 1 / 3)


def test_randomized_ridge_is_the_mean_of_its_classifiers():
    ours = RandomizedRidge(5, fraction=0.25, tolerance=1e-7).fit(CODES, LABELS)
    assert ours.features_.shape == (5, 6) and len(np.unique(ours.features_, axis=0)) == 5
    each = [
        reference(1e-4).fit(CODES[:, f], LABELS).predict_proba(CODES[:, f]) for f in ours.features_
    ]
    for count, staged in enumerate(ours.staged_predict_proba(CODES), 1):
        close(staged, np.mean(each[:count], 0))


def test_tags_get_one_sigmoid_each():
    tags = HIDDEN[:, :3] > 0.5
    expected = [reference(0.1).fit(CODES, column).predict_proba(CODES)[:, 1] for column in tags.T]
    close(RidgeSoftmax(0.1, 1e-7).fit(CODES, tags).predict_proba(CODES), np.transpose(expected))


@pytest.mark.parametrize(
    "estimator", [RidgeSoftmax(), PCASoftmax(), RandomizedRidge(3, 0.5)], ids=repr
)
def test_absent_classes_and_dead_features(estimator, tmp_path):
    from keras import ops

    codes = np.column_stack([CODES, np.zeros((400, 4))]).astype(np.float32)
    estimator.fit(codes, LABELS, classes=6).save(tmp_path / "e.npz")
    p = estimator.predict_proba(codes)
    assert p[:, 4:].max() < 0.02 and (p.argmax(1) == LABELS).mean() > 0.55
    np.testing.assert_allclose(
        estimator.load(tmp_path / "e.npz").apply(ops.convert_to_tensor(codes), ops), p, atol=1e-5
    )
