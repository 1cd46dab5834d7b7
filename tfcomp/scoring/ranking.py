"""Metrics of an order: of the rows within a class, or of the classes within a row."""

import re
from collections.abc import Iterator

import numpy as np

from tfcomp.core.errors import InputError
from tfcomp.inputs.schema import Schema
from tfcomp.scoring.classification import ClassMetric, masked
from tfcomp.scoring.metric import MeanMetric, mean_of_columns


def ranks(values: np.ndarray) -> np.ndarray:
    """Ranks from 1. Tied values share the mean of their ranks."""
    import polars as pl  # the help lists the metrics, and must be quick

    return pl.Series(values).rank().to_numpy().astype(float)


def likeliest(probabilities: np.ndarray, count: int) -> np.ndarray:
    """`(rows, count)`: each row's classes, the likeliest first."""
    return np.argsort(-probabilities, axis=1, kind="stable")[:, :count]


class _ByColumn(ClassMetric):
    """The mean over the classes, each against the rest. Of two classes, only one is scored."""

    targets = ("classes", "tags")
    greater_is_better = True
    judges_probabilities = True
    positive = 1

    def _columns(self, truth: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Each column that has both answers, and the rows in which it is known."""
        is_binary = truth.shape[1] == 2 and not self.multilabel
        for column in [self.positive] if is_binary else range(truth.shape[1]):
            labels = truth[:, column]
            if (labels == 1).any() and (labels == 0).any():
                yield column, ~np.isnan(labels)


class MeanAuc(_ByColumn):
    spelling = "auc"

    def score(self, truth: np.ndarray, predictions: np.ndarray) -> float:
        scores = [
            _delong_components(truth[known, column] == 1, predictions[known, column]).mean()
            for column, known in self._columns(truth)
        ]
        return float(np.mean(scores or 0.5))

    def row_scores(
        self, truth: np.ndarray, predictions: np.ndarray, folds: np.ndarray, groups: np.ndarray
    ) -> np.ndarray:
        columns = list(self._columns(truth))
        if not columns:
            return np.full(len(truth), 0.5)
        scores = np.full((len(truth), len(columns)), np.nan)
        for place, (column, known) in enumerate(columns):
            cells = (known, column)
            scores[known, place] = _auc_by_fold(truth[cells] == 1, predictions[cells], folds[known])
        return mean_of_columns(scores, folds)


def _auc_by_fold(positive: np.ndarray, scores: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """A fold with only one class has no AUC. If there is such a fold, all rows are pooled."""
    parts = [folds == fold for fold in np.unique(folds)]
    if any(_has_one_class(positive[rows]) for rows in parts):
        return _delong_components(positive, scores)
    components = np.empty(len(scores))
    for rows in parts:
        components[rows] = _delong_components(positive[rows], scores[rows])
    return components


def _has_one_class(positive: np.ndarray) -> bool:
    return bool(positive.all() or not positive.any())


def _delong_components(positive: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The AUC plus each row's influence on it. Their mean is the AUC, and varies as it does."""
    if _has_one_class(positive):
        return np.full(len(scores), 0.5)
    overall = ranks(scores)
    # A row's placement is the share of the other class against which it is ranked correctly.
    placement = np.empty(len(scores))
    for own in (positive, ~positive):
        placement[own] = (overall[own] - ranks(scores[own])) / (~own).sum()
    placement[~positive] = 1 - placement[~positive]
    auc = placement[positive].mean()
    class_share = np.where(positive, positive.mean(), 1 - positive.mean())
    return auc + (placement - auc) / class_share


class AveragePrecision(_ByColumn):
    spelling = "average_precision"

    def __init__(self, name: str, schema: Schema) -> None:
        super().__init__(name, schema)
        if schema.is_binary:
            self.positive = self.positive_class()

    def score(self, truth: np.ndarray, predictions: np.ndarray) -> float:
        scores = [
            _average_precision(truth[known, column] == 1, predictions[known, column])
            for column, known in self._columns(truth)
        ]
        return float(np.mean(scores or 0.0))


def _average_precision(positive: np.ndarray, scores: np.ndarray) -> float:
    """The mean, over the positive rows, of the precision among the rows that score as high."""
    of_positives = np.sort(scores[positive])
    hits = len(of_positives) - np.searchsorted(of_positives, of_positives)
    chosen = len(scores) - np.searchsorted(np.sort(scores), of_positives)
    return float((hits / chosen).mean())


class _AtK(ClassMetric, MeanMetric):
    """A metric of each row's k likeliest classes, which are what its submission lists."""

    pattern: str
    greater_is_better = True
    judges_probabilities = True

    def __init__(self, name: str, schema: Schema) -> None:
        super().__init__(name, schema)
        self.top_k = int(re.sub(r"\D", "", name))
        if schema.classes and self.top_k >= len(schema.classes) and isinstance(self, TopK):
            raise InputError(f"--metric={name} is always 1 with {len(schema.classes)} classes.")

    @classmethod
    def has_name(cls, name: str) -> bool:
        return bool(re.fullmatch(cls.pattern, name))

    def _hits(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """`(rows, k)`: whether the class at each place is true."""
        truth, predictions = masked(truth, predictions)
        return np.take_along_axis(truth, likeliest(predictions, self.top_k), axis=1)


class TopK(_AtK):
    spelling = "top<k>"
    pattern = r"top_?[1-9]\d*(_accuracy)?"
    targets = ("classes",)

    def each_row(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return self._hits(truth, predictions).any(1).astype(float)


class MapAtK(_AtK):
    """Kaggle's: the precisions at a row's hits, over the number of hits that were possible."""

    spelling = "map@<k>"
    pattern = r"map@[1-9]\d*"
    targets = ("classes", "tags")

    def each_row(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        hits = self._hits(truth, predictions)
        precisions = hits.cumsum(1) / np.arange(1, hits.shape[1] + 1)
        return (precisions * hits).sum(1) / np.clip((truth == 1).sum(1), 1, self.top_k)
