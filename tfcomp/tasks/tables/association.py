"""How much one feature says of the target, on a sample of the rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from tfcomp.tasks.tables.builder import Builder, Labels
from tfcomp.tasks.tables.database import Database
from tfcomp.tasks.tables.features import Feature
from tfcomp.tasks.tables.schema import MAIN
from tfcomp.tasks.tables.target import Target

_SAMPLE = 10_000
_BINS = 16
_CLASSES = 5
_LEAST_PURE = 25


@dataclass(frozen=True)
class Strength:
    gini: float = 0.0  # 2 AUC - 1; for numbers, the squared correlation of ranks
    pure: bool = (
        False  # some of its values mean the rarer class without fail, in most of that class
    )


def _ranks(values: np.ndarray) -> np.ndarray:
    return pl.Series(values).rank().to_numpy().astype(float)


def _bins(values: np.ndarray, categorical: bool) -> np.ndarray:
    """Missing values have a bin of their own."""
    filled = values[~np.isnan(values)]
    edges = np.unique(filled)
    if len(edges) > _BINS and not categorical:
        edges = np.unique(np.quantile(filled, np.linspace(0, 1, _BINS + 1)))
    return np.where(np.isnan(values), len(edges) + 1, np.searchsorted(edges, values))


def _other_half_means(bins: np.ndarray, y: np.ndarray, halves: np.ndarray) -> np.ndarray:
    means = np.empty(len(y))
    for half in (halves, ~halves):
        sums, counts = (
            np.bincount(bins[~half], w[~half], bins.max() + 1) for w in (y, np.ones(len(y)))
        )
        means[half] = ((sums + 0.1 * y.mean()) / (counts + 0.1))[bins[half]]
    return means


def gini(scores: np.ndarray, positive: np.ndarray) -> float:
    """0 unless it is four standard errors from chance."""
    ones, zeros = int(positive.sum()), int((~positive).sum())
    if not ones or not zeros:
        return 0.0
    value = 2 * (_ranks(scores)[positive].mean() - (ones + 1) / 2) / zeros - 1
    return float(value) if abs(value) > 4 * np.sqrt((1 / ones + 1 / zeros) / 3) else 0.0


def _squared_correlation(scores: np.ndarray, ranks: np.ndarray) -> float:
    value = np.corrcoef(_ranks(scores), ranks)[0, 1] if np.ptp(scores) and np.ptp(ranks) else 0
    return float(value * abs(value)) if abs(value) > 4 / np.sqrt(len(ranks)) else 0.0


def strength(
    values: np.ndarray, categorical: bool, y: np.ndarray, regression: bool, halves: np.ndarray
) -> Strength:
    """By the values' order, or by bins whose means come from the other half of the rows."""
    bins = _bins(values, categorical)
    ordered = np.nan_to_num(values, nan=-np.inf)
    if regression:
        ranks = _ranks(y)
        binned = _squared_correlation(_other_half_means(bins, ranks, halves), ranks)
        return Strength(max(binned, abs(_squared_correlation(_ranks(ordered), ranks))))
    classes, counts = np.unique(y, return_counts=True)
    ginis = []
    for one in classes[np.argsort(-counts)][: _CLASSES if len(classes) > 2 else 1]:
        binned = gini(_other_half_means(bins, 1.0 * (y == one), halves), y == one)
        ginis.append(max(binned, abs(gini(ordered, y == one))))
    pure = False
    for one in classes[counts < 0.6 * len(y)] if len(classes) == 2 else ():
        hits, sizes = np.bincount(bins, y == one), np.bincount(bins)
        # A measurement is certain at its extremes too, but does not leave most rows at one value.
        rest = np.arange(len(sizes)) != sizes.argmax()
        sure = hits[rest].sum() >= max(_LEAST_PURE, 0.995 * sizes[rest].sum(), 0.3 * hits.sum())
        pure |= bool(sure and ginis[0])
    return Strength(float(np.mean(ginis)), pure)


class LabelledSample:
    """Tries features on a sample of the labelled rows."""

    def __init__(self, database: Database, labels: Labels, count: int, target: Target) -> None:
        self.labels = labels
        self.rows = np.arange(0, count, 1 + count // _SAMPLE)
        self.regression = target.problem == "regression"
        # A user's rows stay together, or any column that tells users apart would look strong.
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
