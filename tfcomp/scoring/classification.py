"""Scores. Each is a mean over rows, so one bootstrap and one paired test serve them all."""

import re
from dataclasses import dataclass

import numpy as np

from tfcomp.core.errors import InputError

SMALLEST_PROBABILITY = 1e-7


def fbeta_from_counts(
    hits: np.ndarray, true: np.ndarray, chosen: np.ndarray, beta: float
) -> np.ndarray:
    """F-beta of each row. Choosing nothing where nothing is true scores 1."""
    denominator = beta**2 * true + chosen
    return np.where(denominator > 0, (1 + beta**2) * hits / np.maximum(denominator, 1e-12), 1.0)


def fbeta_rows(truth: np.ndarray, chosen: np.ndarray, beta: float) -> np.ndarray:
    """F-beta of each row, from booleans `(..., rows, classes)`."""
    return fbeta_from_counts((truth & chosen).sum(-1), truth.sum(-1), chosen.sum(-1), beta)


def log_loss_rows(truth: np.ndarray, probabilities: np.ndarray, multilabel: bool) -> np.ndarray:
    """Cross-entropy of each row; for tags, the mean over the classes."""
    if multilabel:
        right = np.where(truth, probabilities, 1 - probabilities)
        return -np.log(np.maximum(right, SMALLEST_PROBABILITY), dtype=float).mean(-1)
    right = (probabilities * truth).sum(-1) / np.maximum(
        probabilities.sum(-1), SMALLEST_PROBABILITY
    )
    return -np.log(np.maximum(right, SMALLEST_PROBABILITY), dtype=float)


@dataclass(frozen=True)
class Metric:
    """A classification score: `f2`, `f1` or any other `f<beta>`, `log_loss` or `accuracy`."""

    name: str
    multilabel: bool

    @classmethod
    def named(cls, name: str, multilabel: bool) -> "Metric":
        if name == "auto":
            name = "f2" if multilabel else "log_loss"
        fbeta = re.fullmatch(r"f\d+(\.\d+)?", name) and float(name[1:]) > 0
        if name != "log_loss" and not (fbeta if multilabel else name == "accuracy"):
            fits = (
                "multi-label data: use f2, f1, another f<beta>"
                if multilabel
                else "one class a row: use accuracy"
            )
            raise InputError(f"--metric={name} does not fit {fits} or log_loss.")
        return cls(name, multilabel)

    @property
    def is_fbeta(self) -> bool:
        return self.name.startswith("f")

    @property
    def beta(self) -> float:
        """What tag decisions aim at: F1 where the metric does not say."""
        return float(self.name[1:]) if self.is_fbeta else 1.0

    @property
    def flat_threshold(self) -> float:
        """One threshold for all tags: 0.2 for F2, 0.5 for F1."""
        return 1 / (1 + self.beta**2)

    @property
    def sign(self) -> int:
        """Multiplying by it makes higher better."""
        return -1 if self.name == "log_loss" else 1

    def rows(
        self, truth: np.ndarray, probabilities: np.ndarray, chosen: np.ndarray | None = None
    ) -> np.ndarray:
        """The score of each row. Without `chosen`, tags are cut at the flat threshold."""
        if self.is_fbeta:
            return fbeta_rows(
                truth, probabilities > self.flat_threshold if chosen is None else chosen, self.beta
            )
        if self.name == "accuracy":
            return (probabilities.argmax(-1) == truth.argmax(-1)).astype(float)
        return log_loss_rows(truth, probabilities, self.multilabel)
