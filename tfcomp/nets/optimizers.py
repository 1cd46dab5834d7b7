"""Keras's optimizers, with a learning rate of its own for a backbone; and weight averaging."""

import math
from collections.abc import Sequence

import keras
import tensorflow as tf

from tfcomp.nets.config import OptimizerConfig


class TwoRates(keras.Optimizer):
    """A mixin that multiplies the learning rate by `factor` for the `scaled` variables."""

    def __init__(self, scaled: Sequence[keras.Variable], factor: float, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.scaled_ids = frozenset(id(variable.value) for variable in scaled)
        self.factor = factor

    def update_step(
        self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor
    ) -> None:
        # With several devices, `variable` is one device's copy of a mirrored variable.
        whole = tf.distribute.get_strategy().extended.value_container(variable)
        factor = self.factor if id(whole) in self.scaled_ids else 1.0
        super().update_step(gradient, variable, learning_rate * factor)


class TwoRateAdam(TwoRates, keras.optimizers.Adam):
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
    config: OptimizerConfig, backbone_variables: Sequence[keras.Variable] = ()
) -> keras.Optimizer:
    factor = config.backbone_rate_factor
    options = {
        "weight_decay": config.weight_decay or None,
        "global_clipnorm": config.clip_norm if math.isfinite(config.clip_norm) else None,
    }
    optimizer: keras.Optimizer
    if config.name == "sgd":
        optimizer = TwoRateSGD(backbone_variables, factor, momentum=0.9, nesterov=True, **options)
    else:
        optimizer = TwoRateAdam(backbone_variables, factor, **options)
    optimizer.exclude_from_weight_decay(var_names=["bias", "beta", "gamma"])
    return optimizer
