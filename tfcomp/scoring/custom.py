"""The user's own metric: a function of `(y_true, y_pred)`, as scikit-learn's are.

It is imported only when something is scored, so `predict` and `export` do without it.
"""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from tfcomp.core import functions
from tfcomp.core.errors import InputError
from tfcomp.inputs.schema import Schema
from tfcomp.scoring.classification import ClassMetric


class CustomMetric(ClassMetric):
    spelling = "module:function"
    targets = ("classes", "tags", "numbers")

    def __init__(self, name: str, schema: Schema) -> None:
        super().__init__(name, schema)
        if schema.answers == "auto" and not schema.scale:
            raise InputError(
                f"Does --metric={name} take labels or probabilities? Pass --answers=labels or "
                "--answers=probabilities."
            )
        self.judges_probabilities = schema.answers != "labels" or bool(schema.scale)
        if schema.scale:
            self.decision = "none"
            self.loss = "squared_error"
        elif not self.judges_probabilities:
            self.decision = "shared_threshold" if self.multilabel else "class_weights"

    @classmethod
    def has_name(cls, name: str) -> bool:
        return ":" in name

    @cached_property
    def _function(self) -> Callable[..., object]:
        return functions.load("metric", self.name)

    @cached_property
    def greater_is_better(self) -> bool:  # type: ignore[override]
        """Found by scoring right and wrong answers for some made-up rows."""
        outputs = len(self.schema.classes)
        rows = np.arange(max(20, 2 * outputs))[:, None]
        if self.multilabel:
            truth = (rows + np.arange(outputs)) % 2 == 0
        else:
            truth = rows % outputs == np.arange(outputs)
        right = np.where(truth, 0.8, 0.2 if self.multilabel else 0.2 / (outputs - 1))
        labels = right if self.schema.scale else truth
        good = self.score(labels, self.answers(right))
        bad = self.score(labels, self.answers(np.roll(right, 1, axis=0)))
        if good == bad:
            raise InputError(f"--metric={self.name} gives right and wrong answers the same score.")
        return good > bad

    def check(self) -> None:
        _ = self.greater_is_better

    def score(self, truth: np.ndarray, predictions: np.ndarray) -> float:
        if not self.multilabel:
            return self._call(*self._of_classes(truth, predictions))
        truth = self.schema.to_units(truth)
        predictions = self.schema.to_units(predictions)
        known = ~np.isnan(truth)
        if known.all() and truth.shape[1] > 1:
            return self._call(truth, predictions)
        scores = [
            self._call(truth[rows, column], predictions[rows, column])
            for column, rows in enumerate(known.T)
            if rows.any()
        ]
        return float(np.mean(scores))

    def _of_classes(self, truth: np.ndarray, answers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not self.judges_probabilities:
            names = np.array(self.schema.classes)
            if all(name.removeprefix("-").isdecimal() for name in self.schema.classes):
                names = names.astype(int)
            return names[truth.argmax(1)], names[answers.argmax(1)]
        if self.schema.is_binary:
            positive = self.positive_class()
            return truth[:, positive], answers[:, positive]
        return truth.argmax(1), answers / answers.sum(1, keepdims=True, dtype=float)

    def _call(self, *arrays: np.ndarray) -> float:
        function = self._function
        copies = [array.astype(int if array.dtype == bool else array.dtype) for array in arrays]
        try:
            score = float(np.asarray(function(*copies)).item())
        except Exception as error:
            shapes = " and ".join(str(array.shape) for array in arrays)
            raise InputError(
                f"--metric={self.name} gave no number for arrays of the shapes {shapes}: {error!r}"
            ) from error
        if not math.isfinite(score):
            raise InputError(f"--metric={self.name} returned {score} for {len(arrays[0])} rows.")
        return score
