"""Optimizers with rates of their own for a backbone's variables; and weight averaging."""

import math
from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from tfcomp.core.arrays import Array
from tfcomp.nets.config import OptimizerConfig

# An iteration takes each singular value s to a s + b s^3 + c s^5. Three take all from 0.02 to 1
# into the range from 0.65 to 1.25. More cost time, and train no better.
_POLYNOMIAL = (3.4445, -4.775, 2.0315)
_ITERATIONS = 3
_USUAL_KERNEL = 0.03  # the root mean square of a kernel whose Muon step is as long as Adam's
type _Pair = tuple[tf.Tensor, tf.Variable]  # a gradient and its variable


class TwoRates(keras.Optimizer):
    """A mixin that multiplies the learning rate of each `scaled` variable by its factor.

    It also clips the gradient's norm. Keras would clip each replica's part before they are summed.
    """

    def __init__(
        self,
        scaled: Sequence[keras.Variable],
        factors: Sequence[float],
        clip_norm: float,
        **kwargs: object,
    ) -> None:
        super().__init__(**kwargs)
        self.clip_norm = clip_norm
        pairs = zip(scaled, factors, strict=True)
        self.factors = {id(variable.value): factor for variable, factor in pairs}

    def update_step(
        self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor
    ) -> None:
        factor = self.factors.get(_whole_id(variable), 1.0)
        super().update_step(gradient, variable, learning_rate * factor)

    def _all_reduce_sum_gradients(self, pairs: Sequence[_Pair]) -> list[_Pair]:
        gradients, variables = zip(*super()._all_reduce_sum_gradients(pairs), strict=True)
        if math.isfinite(self.clip_norm):
            gradients, _ = tf.clip_by_global_norm(gradients, self.clip_norm)
        return list(zip(gradients, variables, strict=True))


def _whole_id(variable: tf.Variable) -> int:
    """With several devices, an optimizer is given one device's copy of a mirrored variable."""
    return id(tf.distribute.get_strategy().extended.value_container(variable))


class FusedAdam(keras.optimizers.Adam):
    """Keras's Adam, in one pass over a variable where Keras makes a dozen."""

    def update_step(
        self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor
    ) -> None:
        index = self._get_variable_index(variable)
        steps = tf.cast(self.iterations + 1, tf.float32)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self._momentums[index].value.handle,
            v=self._velocities[index].value.handle,
            beta1_power=self.beta_1**steps,
            beta2_power=self.beta_2**steps,
            lr=learning_rate,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=tf.convert_to_tensor(gradient),
        )


class Muon(FusedAdam):
    """Muon (Jordan and others, 2024) for some `kernels`, and Adam for the other variables.

    A few directions dominate a kernel's gradient, and limit Adam's rate. Muon moves equally far in
    all, so a short fine-tune gets much further. Keras's own Muon leaves convolutions to Adam.
    """

    def __init__(self, kernels: Sequence[keras.Variable], dtype: str, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.product_dtype = dtype
        # Folding BatchNorm leaves kernels of very different sizes, so steps are in proportion.
        self.sizes = {id(one.value): np.sqrt(np.mean(one.numpy() ** 2)) for one in kernels}

    def update_step(
        self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor
    ) -> None:
        size = self.sizes.get(_whole_id(variable))
        if size is None:
            super().update_step(gradient, variable, learning_rate)
            return
        stored = self._momentums[self._get_variable_index(variable)]
        momentum = self.beta_1 * stored + gradient
        self.assign(stored, momentum)
        matrix = ops.reshape(momentum, (-1, variable.shape[-1]))
        step = learning_rate * (size / _USUAL_KERNEL * math.sqrt(max(matrix.shape)))
        direction = orthogonalised(matrix, self.product_dtype)
        self.assign_sub(variable, step * ops.reshape(direction, variable.shape))


def orthogonalised(matrix: Array, dtype: str) -> Array:
    """The matrix with its singular values brought near to 1, by Newton-Schulz iterations."""
    rows, columns = matrix.shape
    if rows < columns:
        return ops.transpose(orthogonalised(ops.transpose(matrix), dtype))
    x = ops.cast(matrix * ops.rsqrt(ops.sum(ops.square(matrix)) + 1e-30), dtype)
    a, b, c = _POLYNOMIAL
    for _ in range(_ITERATIONS):
        gram = tf.matmul(x, x, transpose_a=True)
        x = ops.matmul(x, a * ops.eye(columns, dtype=dtype) + b * gram + c * ops.matmul(gram, gram))
    return ops.cast(x, "float32")


class TwoRateAdam(TwoRates, FusedAdam):
    pass


class TwoRateMuon(TwoRates, Muon):
    pass


class TwoRateSGD(TwoRates, keras.optimizers.SGD):
    pass


class WeightAverage:
    """The running mean of a model's weights, BatchNorm's statistics among them.

    Keras's `use_ema` leaves out those statistics, and stays close to the first weights in a short
    fit.
    """

    def __init__(self, model: keras.Model) -> None:
        self._weights = [weight for weight in model.weights if weight.dtype == "float32"]
        self._means = [tf.Variable(tf.zeros(weight.shape)) for weight in self._weights]
        self._count = tf.Variable(0.0)
        self.variables = [*self._means, self._count]
        self.update = tf.function(self._update, autograph=False)

    def _update(self) -> None:
        count = self._count.assign_add(1.0)
        for mean, weight in zip(self._means, self._weights, strict=True):
            mean.assign_add((tf.convert_to_tensor(weight.value) - mean) / count)

    def apply(self) -> None:
        for mean, weight in zip(self._means, self._weights, strict=True):
            weight.assign(mean.numpy())


def make_optimizer(
    config: OptimizerConfig, backbone: Sequence[keras.Variable] = (), precision: str = "float32"
) -> keras.Optimizer:
    """`backbone` has the backbone's variables, from its input to its output."""
    shares = np.geomspace(config.first_layer_share, 1, len(backbone))
    factors = (config.backbone_rate_factor * shares).tolist()
    options: dict = {"weight_decay": config.weight_decay or None, "clip_norm": config.clip_norm}
    optimizer: keras.Optimizer
    if config.name == "sgd":
        optimizer = TwoRateSGD(backbone, factors, momentum=0.9, nesterov=True, **options)
    elif config.name == "muon":
        # A depthwise kernel has a last axis of length 1, and is no matrix between channels.
        kernels = [one for one in backbone if one.name.endswith("kernel") and one.shape[-1] > 1]
        dtype = "bfloat16" if precision == "mixed_bfloat16" else "float32"
        optimizer = TwoRateMuon(backbone, factors, kernels=kernels, dtype=dtype, **options)
    else:
        optimizer = TwoRateAdam(backbone, factors, **options)
    optimizer.exclude_from_weight_decay(var_names=["bias", "beta", "gamma"])
    return optimizer
