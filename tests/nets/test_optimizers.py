import keras
import numpy as np
import pytest
import tensorflow as tf

from tfcomp.nets.config import OptimizerConfig
from tfcomp.nets.optimizers import make_optimizer, orthogonalised

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def test_the_fused_adam_takes_the_steps_of_keras():
    start = normal(5, 3)
    gradients = [tf.constant(normal(5, 3)) for _ in range(4)]
    ends = []
    ours = make_optimizer(OptimizerConfig("adam", weight_decay=0.1))
    for optimizer in (ours, keras.optimizers.Adam(weight_decay=0.1)):
        variable = keras.Variable(start, name="kernel")
        for gradient in gradients:
            optimizer.apply([gradient], [variable])
        ends.append(variable.numpy() - start)
    np.testing.assert_allclose(*ends, atol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("shape", [(40, 12), (12, 40)])
def test_orthogonalising_keeps_the_singular_vectors_and_evens_out_the_values(shape, dtype):
    left, _, right = np.linalg.svd(normal(*shape), full_matrices=False)
    matrix = (left * np.geomspace(1, 0.04, 12, dtype=np.float32)) @ right
    found = left.T @ orthogonalised(tf.constant(1e-6 * matrix), dtype).numpy() @ right.T
    np.testing.assert_allclose(np.diag(found), 1, atol=0.35)
    np.testing.assert_allclose(found - np.diag(np.diag(found)), 0, atol=0.2)


def test_muon_moves_a_kernel_by_a_share_of_its_size_which_grows_with_depth():
    kernel = normal(3, 3, 4, 8)
    starts = [kernel, kernel, 100 * kernel]
    variables = [keras.Variable(start, name="kernel") for start in starts]
    config = OptimizerConfig("muon", weight_decay=0, first_layer_share=0.25)
    make_optimizer(config, variables).apply([tf.constant(normal(3, 3, 4, 8))] * 3, variables)
    moved = [one.numpy() - start for one, start in zip(variables, starts, strict=True)]
    np.testing.assert_allclose(moved[1], 2 * moved[0], atol=1e-5)
    np.testing.assert_allclose(moved[2], 400 * moved[0], atol=1e-3)
