"""Metrics of the chosen classes that come from counts over all rows."""

import numpy as np

from tfcomp.core.errors import InputError, listing
from tfcomp.inputs.schema import Schema
from tfcomp.scoring.classification import (
    ClassMetric,
    DecisionKind,
    FBetaFamily,
    fbeta_from_counts,
    masked,
)


def class_counts(truth: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """`(3, classes)`: how often each class is rightly chosen, true, and chosen."""
    truth, chosen = masked(truth, chosen)
    return np.array([(truth & chosen).sum(0), truth.sum(0), chosen.sum(0)], float)


class BinaryFBeta(FBetaFamily):
    """Of the positive class."""

    spelling = "f<beta>_binary"
    suffix = "(_binary)?"
    targets = ("classes",)
    decision = "class_weights"

    def __init__(self, name: str, schema: Schema) -> None:
        super().__init__(name, schema)
        self.positive = self.positive_class()

    @classmethod
    def fits(cls, schema: Schema) -> bool:
        return schema.is_binary

    def score(self, truth: np.ndarray, predictions: np.ndarray) -> float:
        hits, true, chosen = class_counts(truth, predictions)[:, self.positive]
        return float(fbeta_from_counts(hits, true, chosen, self.beta))

    def constant_answer(self, truth: np.ndarray) -> np.ndarray:
        return np.arange(2) == self.positive


class MacroFBeta(FBetaFamily):
    """The mean over the classes that are true or chosen in some row."""

    spelling = "f<beta>_macro"
    suffix = "_macro"
    targets = ("classes", "tags")

    def __init__(self, name: str, schema: Schema) -> None:
        super().__init__(name, schema)
        self.decision = "tag_thresholds" if self.multilabel else "class_weights"

    def score(self, truth: np.ndarray, predictions: np.ndarray) -> float:
        hits, true, chosen = class_counts(truth, predictions)
        scores = fbeta_from_counts(hits, true, chosen, self.beta)[true + chosen > 0]
        return float(scores.mean()) if len(scores) else 1.0

    def constant_answer(self, truth: np.ndarray) -> np.ndarray:
        return (truth == 1).any(0) if self.multilabel else super().constant_answer(truth)


class MicroFBeta(FBetaFamily):
    """Of the counts summed over the classes. With one class a row, that is the accuracy."""

    spelling = "f<beta>_micro"
    suffix = "_micro"
    targets = ("classes", "tags")

    def __init__(self, name: str, schema: Schema) -> None:
        super().__init__(name, schema)
        self.decision = "shared_threshold" if self.multilabel else "usual"

    def score(self, truth: np.ndarray, predictions: np.ndarray) -> float:
        hits, true, chosen = class_counts(truth, predictions).sum(1)
        return float(fbeta_from_counts(hits, true, chosen, self.beta))

    def constant_answer(self, truth: np.ndarray) -> np.ndarray:
        """For tags, the k commonest, for the best k."""
        if not self.multilabel:
            return super().constant_answer(truth)
        true = (truth == 1).sum(0)
        commonest = np.argsort(-true)
        chosen = (~np.isnan(truth)).sum(0)[commonest].cumsum()
        scores = fbeta_from_counts(true[commonest].cumsum(), true.sum(), chosen, self.beta)
        return np.isin(np.arange(len(true)), commonest[: scores.argmax() + 1])


class _OfClasses(ClassMetric):
    targets = ("classes",)
    greater_is_better = True
    judges_probabilities = False
    decision: DecisionKind = "class_weights"


class BalancedAccuracy(_OfClasses):
    """The mean recall of the classes that occur."""

    spelling = "balanced_accuracy"

    def score(self, truth: np.ndarray, predictions: np.ndarray) -> float:
        hits, true, _ = class_counts(truth, predictions)
        return float((hits[true > 0] / true[true > 0]).mean())


class Matthews(_OfClasses):
    """The correlation of the true and the chosen classes, as one-hot vectors."""

    spelling = "mcc"

    def score(self, truth: np.ndarray, predictions: np.ndarray) -> float:
        hits, true, chosen = class_counts(truth, predictions)
        rows = len(truth)
        variances = (rows**2 - true @ true) * (rows**2 - chosen @ chosen)
        return float((hits.sum() * rows - true @ chosen) / variances**0.5) if variances else 0.0


def quadratic_kappa(true: np.ndarray, chosen: np.ndarray) -> float:
    """From grades `(rows,)`: 1 less the squared error as a share of that of shuffled answers."""
    by_chance = true.var() + chosen.var() + (true.mean() - chosen.mean()) ** 2
    return float(1 - ((true - chosen) ** 2).mean() / by_chance) if by_chance else 0.0


class QuadraticKappa(_OfClasses):
    """The classes are grades: in the order of their numbers, each is one step from the last."""

    spelling = "qwk"
    decision = "cut_points"

    def __init__(self, name: str, schema: Schema) -> None:
        super().__init__(name, schema)
        try:
            self._numbers = [float(grade.replace(",", ".")) for grade in schema.classes]
        except ValueError:
            raise InputError(
                "--metric=qwk needs the order of the grades. Write them as numbers in the "
                f"labels. They are:{listing(schema.classes)}"
            ) from None

    def grades(self, classes: int) -> np.ndarray:
        """Each class's place in the order. Classes are sorted as text, where 10 is before 2."""
        return np.argsort(np.argsort(self._numbers or np.arange(classes)))

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        grades = self.grades(probabilities.shape[-1])
        expected = probabilities @ grades / probabilities.sum(-1)
        return np.rint(expected)[..., None] == grades

    def score(self, truth: np.ndarray, predictions: np.ndarray) -> float:
        grades = self.grades(truth.shape[1])
        return quadratic_kappa(grades[truth.argmax(1)], grades[predictions.argmax(1)])
