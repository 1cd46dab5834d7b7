"""What the metrics of labels share, and those that are a mean over rows.

The truth is booleans `(rows, classes)` or, with sigmoids, floats that are NaN where a label is
missing. A metric judges either the model's outputs or the chosen classes, which are booleans too.
Whichever it judges are called its answers here.
"""

import re
from typing import ClassVar, Literal

import numpy as np

from tfcomp.inputs import binary
from tfcomp.inputs.schema import Kind, Schema
from tfcomp.scoring.metric import MeanMetric, Metric

# How outputs become answers. "usual" is the likeliest class or, for tags, what `--decision` names.
DecisionKind = Literal[
    "usual", "none", "class_weights", "cut_points", "shared_threshold", "tag_thresholds"
]
SMALLEST_PROBABILITY = 1e-7
_MOST_CONSTANT_TAGS = 100


def masked(truth: np.ndarray, answers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Boolean truth and the answers, where a missing label is neither true nor chosen."""
    if truth.dtype == bool:
        return truth, answers
    return truth == 1, answers * ~np.isnan(truth)


def fbeta_from_counts(
    hits: np.ndarray, true: np.ndarray, chosen: np.ndarray, beta: float
) -> np.ndarray:
    """F-beta of each row. Choosing nothing where nothing is true scores 1."""
    denominator = beta**2 * true + chosen
    return np.where(denominator > 0, (1 + beta**2) * hits / np.maximum(denominator, 1e-12), 1.0)


def fbeta_rows(truth: np.ndarray, chosen: np.ndarray, beta: float) -> np.ndarray:
    """F-beta of each row, from booleans `(..., rows, classes)`."""
    truth, chosen = masked(truth, chosen)
    return fbeta_from_counts((truth & chosen).sum(-1), truth.sum(-1), chosen.sum(-1), beta)


def log_loss_rows(truth: np.ndarray, probabilities: np.ndarray, multilabel: bool) -> np.ndarray:
    """Cross-entropy of each row; for tags, the mean over those that are known."""
    if multilabel and truth.dtype != bool:
        yes = np.log(np.maximum(probabilities, SMALLEST_PROBABILITY), dtype=float)
        no = np.log(np.maximum(1 - probabilities, SMALLEST_PROBABILITY), dtype=float)
        return -np.nanmean(truth * yes + (1 - truth) * no, axis=-1)
    if multilabel:
        right = np.where(truth, probabilities, 1 - probabilities)
        return -np.log(np.maximum(right, SMALLEST_PROBABILITY), dtype=float).mean(-1)
    total = np.maximum(probabilities.sum(-1), SMALLEST_PROBABILITY)
    right = (probabilities * truth).sum(-1) / total
    return -np.log(np.maximum(right, SMALLEST_PROBABILITY), dtype=float)


def class_priors(truth: np.ndarray) -> np.ndarray:
    """Each class's share of the rows where it is known, smoothed so that none is 0 or 1."""
    return (np.nansum(truth, 0) + 0.5) / ((~np.isnan(truth)).sum(0) + 1)


class ClassMetric(Metric):
    spelling: ClassVar[str]  # in `--metric`
    targets: ClassVar[tuple[Kind, ...]]  # the kinds that it fits
    logarithmic: ClassVar[bool] = False  # whether numbers are learnt through their logarithm
    judges_probabilities: bool
    loss = "cross_entropy"  # or squared_error, absolute_error, quantile or tweedie
    decision: DecisionKind = "usual"
    top_k = 0  # if not 0, a submission lists so many classes, the likeliest first

    def __init__(self, name: str, schema: Schema) -> None:
        self.name = name
        self.schema = schema
        self.multilabel = schema.multilabel

    @classmethod
    def has_name(cls, name: str) -> bool:
        return name == cls.spelling

    @classmethod
    def fits(cls, schema: Schema) -> bool:
        return schema.kind in cls.targets

    def check(self) -> None:
        """Raise now whatever would stop it from scoring after the training."""

    def positive_class(self) -> int:
        """Of two classes, the one that is scored."""
        schema = self.schema
        heading = schema.label_heading or ""
        positive = binary.positive_class(schema.classes, schema.positive_class, heading)
        if positive is None:
            raise binary.ask_positive_class(f"--metric={self.name}", schema.classes)
        return positive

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


class FBetaFamily(ClassMetric):
    suffix: ClassVar[str]  # a pattern for what follows "f2" in its name
    greater_is_better = True
    judges_probabilities = False

    @classmethod
    def has_name(cls, name: str) -> bool:
        match = re.fullmatch(r"f(\d+(\.\d+)?)" + cls.suffix, name)
        return match is not None and float(match[1]) > 0

    @property
    def beta(self) -> float:
        return float(self.name[1:].partition("_")[0])


class FBeta(FBetaFamily, MeanMetric):
    """The mean of each row's F-beta, as scikit-learn's `average="samples"`."""

    spelling = "f2, f1, another f<beta>"
    suffix = "(_samples)?"
    targets = ("tags",)

    def each_row(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return fbeta_rows(truth, predictions, self.beta)

    def constant_answer(self, truth: np.ndarray) -> np.ndarray:
        """The k commonest tags, for the best k."""
        truth = truth == 1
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
