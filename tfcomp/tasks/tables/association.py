"""How well a single feature predicts the target, on a sample of the rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from tfcomp.scoring.ranking import ranks
from tfcomp.tasks.tables.builder import Builder
from tfcomp.tasks.tables.database import Database, Labels
from tfcomp.tasks.tables.features import Feature
from tfcomp.tasks.tables.schema import MAIN
from tfcomp.tasks.tables.target import Target

_SAMPLE = 10_000
_BINS = 16
_MAX_CLASSES = 5
_MIN_CERTAIN_ROWS = 25
_STANDARD_ERRORS = 4  # a weaker association than this counts as none


@dataclass(frozen=True)
class Strength:
    gini: float = 0.0  # 2 AUC - 1; for a regression, the squared correlation of ranks
    is_giveaway: bool = False  # whether any value but the usual one nearly always means one class


def _bins(values: np.ndarray, categorical: bool) -> np.ndarray:
    """Missing values have a bin of their own."""
    filled = values[~np.isnan(values)]
    edges = np.unique(filled)
    if len(edges) > _BINS and not categorical:
        edges = np.unique(np.quantile(filled, np.linspace(0, 1, _BINS + 1)))
    return np.where(np.isnan(values), len(edges) + 1, np.searchsorted(edges, values))


def _cross_fitted_means(bins: np.ndarray, y: np.ndarray, halves: np.ndarray) -> np.ndarray:
    """For each row, the mean of `y` in its bin, over the other half of the rows."""
    means = np.empty(len(y))
    for half in (halves, ~halves):
        sums = np.bincount(bins[~half], y[~half], minlength=bins.max() + 1)
        counts = np.bincount(bins[~half], minlength=bins.max() + 1)
        means[half] = ((sums + 0.1 * y.mean()) / (counts + 0.1))[bins[half]]
    return means


def _gini(scores: np.ndarray, positive: np.ndarray) -> float:
    ones = int(positive.sum())
    zeros = len(positive) - ones
    if not ones or not zeros:
        return 0.0
    gini = 2 * (ranks(scores)[positive].mean() - (ones + 1) / 2) / zeros - 1
    standard_error = np.sqrt((1 / ones + 1 / zeros) / 3)
    return float(gini) if abs(gini) > _STANDARD_ERRORS * standard_error else 0.0


def _squared_correlation(scores: np.ndarray, y_ranks: np.ndarray) -> float:
    """Of the ranks, with the sign of the correlation."""
    if not (np.ptp(scores) and np.ptp(y_ranks)):
        return 0.0
    correlation = float(np.corrcoef(ranks(scores), y_ranks)[0, 1])
    if abs(correlation) <= _STANDARD_ERRORS / np.sqrt(len(y_ranks)):
        return 0.0
    return correlation * abs(correlation)


def _gives_away(bins: np.ndarray, in_class: np.ndarray) -> bool:
    """Whether the rows outside the largest bin are nearly all in the class, and are much of it.

    A strong measurement is certain at its extremes too, but most of its rows are not in one bin.
    """
    hits = np.bincount(bins, in_class)
    sizes = np.bincount(bins)
    unusual = np.arange(len(sizes)) != sizes.argmax()
    needed = max(_MIN_CERTAIN_ROWS, 0.995 * sizes[unusual].sum(), 0.3 * hits.sum())
    return bool(hits[unusual].sum() >= needed)


def strength(
    values: np.ndarray, categorical: bool, y: np.ndarray, regression: bool, halves: np.ndarray
) -> Strength:
    """The better of two predictors: the order of the values, and the mean target of their bins."""
    bins = _bins(values, categorical)
    ordered = np.nan_to_num(values, nan=-np.inf)
    if regression:
        y_ranks = ranks(y)
        by_bins = _squared_correlation(_cross_fitted_means(bins, y_ranks, halves), y_ranks)
        by_order = abs(_squared_correlation(ranks(ordered), y_ranks))
        return Strength(max(by_bins, by_order))
    classes, counts = np.unique(y, return_counts=True)
    largest_first = classes[np.argsort(-counts)]
    ginis = []
    for label in largest_first[: _MAX_CLASSES if len(classes) > 2 else 1]:
        in_class = y == label
        by_bins = _gini(_cross_fitted_means(bins, in_class.astype(float), halves), in_class)
        ginis.append(max(by_bins, abs(_gini(ordered, in_class))))
    gini = float(np.mean(ginis))
    if len(classes) != 2 or not gini:
        return Strength(gini)
    not_dominant = classes[counts < 0.6 * len(y)]
    return Strength(gini, any(_gives_away(bins, y == label) for label in not_dominant))


class LabelledSample:
    """A sample of the first `count` main rows, on which features are measured one at a time."""

    def __init__(self, database: Database, labels: Labels, count: int, target: Target) -> None:
        self.labels = labels
        self.rows = np.arange(0, count, 1 + count // _SAMPLE)
        self.regression = target.problem == "regression"
        # A user's rows stay in one half, or any column that identifies users would look strong.
        keys = [database.frames[MAIN][key].gather(self.rows) for key in database.schema.keys(MAIN)]
        users = max(keys, key=pl.Series.n_unique, default=None)
        if users is None or users.n_unique() < 10:
            self.halves = np.arange(len(self.rows)) % 2 == 0
        else:
            self.halves = users.cast(pl.String).fill_null("").rank("dense").to_numpy() % 2 == 0

    def strengths(self, database: Database, features: Sequence[Feature]) -> dict[Feature, Strength]:
        built, x = Builder(database, self.labels, self.rows).matrix(features)
        y = self.labels.values[self.rows]
        return {
            feature: strength(values, feature.op == "category", y, self.regression, self.halves)
            for feature, values in zip(built, x.T, strict=True)
        }
