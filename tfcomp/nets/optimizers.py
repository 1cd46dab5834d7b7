"""Keras's optimizers, with a learning rate of their own for a backbone's variables."""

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
