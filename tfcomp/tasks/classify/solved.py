"""The output layers of a tail that are solved for in NumPy, and need no training steps."""

from collections.abc import Sequence
from dataclasses import dataclass

import keras
import numpy as np

from tfcomp.blend import RidgeSoftmax
from tfcomp.blend.least_squares import least_squares_logits
from tfcomp.tasks.classify import network


@dataclass(frozen=True)
class Solver:
    """Sets layers of the `tail`. The features that it is given have a row for each of `truth`."""

    tail: keras.Model
    truth: np.ndarray
    multilabel: bool

    def first_backbone(self, vectors: np.ndarray) -> None:
        """Its least-squares branches, from `network.SQUARES_INPUTS` side by side."""
        self._squares("first_squares_", self._standardised("first_standard", vectors))

    def second_backbone(self, features: np.ndarray) -> None:
        features = self._standardised("second_standard", features)
        self.ridge("second_ridge_", network.SECOND_PENALTIES, features)
        self._squares("second_squares_", features)

    def ridge(self, prefix: str, penalties: Sequence[float], features: np.ndarray) -> None:
        """Fit each layer whose name has the prefix, with its penalty.

        Features past the layers' inputs are left out, and inputs past the features get no weight.
        """
        outputs = network.layers_named(self.tail, prefix)
        width = outputs[0].kernel.shape[0]
        features = features[:, :width]
        labels = self.truth if self.multilabel else self.truth.argmax(1)
        for_a_row = [penalty / len(features) for penalty in penalties]
        ridge = RidgeSoftmax(tolerance=1e-3)
        fits = ridge.sweep(features, labels, "penalty", for_a_row, self.truth.shape[1])
        for layer, fit in zip(outputs, fits, strict=True):
            kernel = np.pad(fit.coef_[0], ((0, width - features.shape[1]), (0, 0)))
            layer.set_weights([kernel, fit.intercept_[0] - fit.mean_ @ fit.coef_[0]])

    def _squares(self, prefix: str, features: np.ndarray) -> None:
        if outputs := network.layers_named(self.tail, prefix):  # none, without variances
            penalties = network.SQUARES_PENALTIES
            fits = least_squares_logits(features, self.truth, self.multilabel, penalties)
            for layer, weights in zip(outputs, fits, strict=True):
                layer.set_weights(weights)

    def _standardised(self, layer_name: str, features: np.ndarray) -> np.ndarray:
        """The layer keeps their statistics."""
        standardiser = self.tail.get_layer(layer_name)
        standardiser.adapt(features)
        return np.asarray(standardiser(features), np.float32)
