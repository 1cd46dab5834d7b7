"""Metrics for classes and tags. A new one is a `ClassMetric`, and one entry in `METRICS`.

The truth is booleans `(rows, classes)`. A metric judges either probabilities or the chosen classes,
which are booleans too. Whichever it judges are called its answers here.
"""

import re
from typing import ClassVar, Literal

import numpy as np

from tfcomp.core.errors import InputError
from tfcomp.scoring.metric import MeanMetric, Metric

Target = Literal["classes", "tags"]  # one class a row, or any number of tags
SMALLEST_PROBABILITY = 1e-7
_MOST_CONSTANT_TAGS = 100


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
    total = np.maximum(probabilities.sum(-1), SMALLEST_PROBABILITY)
    right = (probabilities * truth).sum(-1) / total
    return -np.log(np.maximum(right, SMALLEST_PROBABILITY), dtype=float)


def class_priors(truth: np.ndarray) -> np.ndarray:
    """Each class's share of the rows, smoothed so that none is 0 or 1."""
    return (truth.sum(0) + 0.5) / (len(truth) + 1)


class ClassMetric(Metric):
    spelling: ClassVar[str]  # in `--metric`
    targets: ClassVar[tuple[Target, ...]]  # the kinds that it fits
    judges_probabilities: ClassVar[bool]
    loss: ClassVar[str] = "cross_entropy"  # or "squared_error" or "absolute_error", in training

    def __init__(self, name: str, multilabel: bool) -> None:
        self.name = name
        self.multilabel = multilabel

    @classmethod
    def has_name(cls, name: str) -> bool:
        return name == cls.spelling

    @property
    def beta(self) -> float:
        """Thresholds for tags are tuned to maximise F-beta with this beta."""
        return 1.0

    @property
    def flat_threshold(self) -> float:
        """One threshold for all tags: 0.2 for F2, 0.5 for F1."""
        return 1 / (1 + self.beta**2)

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """The classes to choose for this metric, when no thresholds have been tuned."""
        if self.multilabel:
            return probabilities > self.flat_threshold
        return probabilities.argmax(-1)[..., None] == np.arange(probabilities.shape[-1])

    def answers(self, probabilities: np.ndarray, chosen: np.ndarray | None = None) -> np.ndarray:
        """What it judges. `chosen` comes from a tuned decision, if there is one."""
        if self.judges_probabilities:
            return probabilities
        return self.decide(probabilities) if chosen is None else chosen

    def constant_answer(self, truth: np.ndarray) -> np.ndarray:
        """`(classes,)`: the best answer to give for all of these rows alike."""
        return self.answers(class_priors(truth))


class FBeta(ClassMetric, MeanMetric):
    """The mean of each row's F-beta, as scikit-learn's `average="samples"`."""

    spelling = "f2, f1, another f<beta>"
    targets = ("tags",)
    greater_is_better = True
    judges_probabilities = False

    @classmethod
    def has_name(cls, name: str) -> bool:
        return bool(re.fullmatch(r"f\d+(\.\d+)?", name)) and float(name[1:]) > 0

    @property
    def beta(self) -> float:
        return float(self.name[1:])

    def each_row(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return fbeta_rows(truth, predictions, self.beta)

    def constant_answer(self, truth: np.ndarray) -> np.ndarray:
        """The k commonest tags, for the best k."""
        commonest = np.argsort(-class_priors(truth))[:_MOST_CONSTANT_TAGS]
        hits = np.pad(truth[:, commonest].cumsum(1), ((0, 0), (1, 0)))  # (rows, each k from 0)
        sizes = np.arange(hits.shape[1])
        totals = fbeta_from_counts(hits, truth.sum(1)[:, None], sizes, self.beta).sum(0)
        return np.isin(np.arange(truth.shape[1]), commonest[: totals.argmax()])


class Accuracy(ClassMetric, MeanMetric):
    spelling = "accuracy"
    targets = ("classes",)
    greater_is_better = True
    judges_probabilities = False

    def each_row(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return (predictions.argmax(-1) == truth.argmax(-1)).astype(float)


class LogLoss(ClassMetric, MeanMetric):
    spelling = "log_loss"
    targets = ("classes", "tags")
    greater_is_better = False
    judges_probabilities = True

    def each_row(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return log_loss_rows(truth, predictions, self.multilabel)


METRICS: list[type[ClassMetric]] = [FBeta, Accuracy, LogLoss]
_DEFAULTS: dict[Target, str] = {"classes": "log_loss", "tags": "f2"}


def metric_named(name: str, multilabel: bool) -> ClassMetric:
    """The metric that `--metric` names, if it fits the target."""
    target: Target = "tags" if multilabel else "classes"
    name = name.lower()
    if name == "auto":
        name = _DEFAULTS[target]
    fitting = [kind for kind in METRICS if target in kind.targets]
    for kind in fitting:
        if kind.has_name(name):
            return kind(name, multilabel)
    data = "multi-label data" if multilabel else "one class a row"
    choices = " or ".join(kind.spelling for kind in fitting)
    raise InputError(f"--metric={name} does not fit {data}: use {choices}.")
