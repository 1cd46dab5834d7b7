import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from tfcomp.scoring.kernel_ridge import held_out


@given(st.integers(0, 1000), st.floats(0.05, 20), st.integers(2, 6))
def test_one_inverse_gives_what_refitting_for_each_part_does(seed, penalty, count):
    random = np.random.default_rng(seed)
    x = random.normal(size=(30, 8))
    targets = random.normal(size=(30, 2))
    parts = random.permutation(30) % count
    expected = cross_val_predict(KernelRidge(penalty), x, targets, cv=PredefinedSplit(parts))
    np.testing.assert_allclose(held_out(x @ x.T, targets, parts, penalty), expected, atol=1e-7)
