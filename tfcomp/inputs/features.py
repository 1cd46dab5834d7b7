"""Feature columns: numbers or categories, with gaps. Encoding them looks at no label."""

from collections import Counter
from dataclasses import dataclass
from types import ModuleType

import numpy as np
import polars as pl

from tfcomp.core.arrays import Array
from tfcomp.core.errors import InputError
from tfcomp.inputs.table import Table

_GAPS = ["", "na", "n/a", "nan", "null", "none", "unknown", "?", "-"]
_SEGMENTS = 8  # of a number's range
_MOST_CATEGORIES = 100
_FEW_VALUES = 20  # so few numbers among words, as in 1, 2, 3 and "4+", are categories


@dataclass(frozen=True)
class Feature:
    """A column of numbers if it has `knots`, and otherwise of `categories`.

    A number becomes one input for each segment between two knots, which rises from 0 to 1 over
    that segment. So a linear model can follow a curve, and an outlier cannot pull it away.
    """

    name: str
    knots: list[float]
    categories: list[str]  # "" is a gap

    def read(self, table: Table) -> np.ndarray:
        """A value for each row: float32 with NaN for a gap, or text."""
        if not self.knots:
            return np.array([cell.strip() for cell in table.text(self.name)])
        cells, numbers = _parse(table, self.name)
        not_numbers = cells.is_not_null() & numbers.is_null()
        table.refuse(cells, not_numbers, "is not a number. Correct it, or leave the cell empty.")
        values = numbers.to_numpy().astype(np.float32)
        return np.where(np.isfinite(values), values, np.float32("nan"))

    def encode(self, values: Array, xp: ModuleType = np) -> Array:
        """`(rows, inputs)` from 0 to 1. A category that training did not see gives only zeros."""
        one = np.float32(1)
        zero = np.float32(0)
        if not self.knots:
            return xp.where(values[:, None] == np.array(self.categories), one, zero)
        knots = np.array(self.knots, np.float32)
        gaps = xp.isnan(values)[:, None]
        filled = xp.where(gaps, np.median(knots), values[:, None])
        segments = xp.clip((filled - knots[:-1]) / np.diff(knots), 0, 1)
        return xp.concatenate([segments, xp.where(gaps, one, zero)], axis=1)

    def __str__(self) -> str:
        if self.knots:
            return f"{self.name!r} (numbers from {self.knots[0]:g} to {self.knots[-1]:g})"
        return f"{self.name!r} ({len(self.categories)} categories)"


def learn(table: Table, name: str) -> Feature:
    """How to read a column, judged by its training values."""
    name = table.require(name)
    cells, numbers = _parse(table, name)
    distinct = numbers.drop_nulls().n_unique()
    are_all_numbers = numbers.count() == cells.count()
    are_mostly_numbers = numbers.count() >= 0.9 * cells.count() and distinct > _FEW_VALUES
    if distinct > 1 and (are_all_numbers or are_mostly_numbers):
        values = Feature(name, [0, 1], []).read(table)
        values = values[~np.isnan(values)]
        knots = np.unique(values)
        if len(knots) > _SEGMENTS + 1:
            shares = np.linspace(0, 1, _SEGMENTS + 1)
            knots = np.unique(np.quantile(values, shares, method="nearest"))
        if len(knots) > 1:
            return Feature(name, knots.tolist(), [])

    counts = Counter(Feature(name, [], []).read(table).tolist())
    ranked = sorted(counts, key=lambda value: (-counts[value], value))
    categories = [value for value in ranked[:_MOST_CATEGORIES] if counts[value] > 1]
    if len(counts) < 2 or not categories:
        problem = "the same value in every row" if len(counts) < 2 else "other text in every row"
        raise InputError(
            f"{table.path}: {name!r} has {problem}, so nothing can be learnt from it. "
            "Leave it out of --features."
        )
    return Feature(name, [], categories)


def _parse(table: Table, name: str) -> tuple[pl.Series, pl.Series]:
    """A column's cells with null for each gap, and the numbers among them."""
    cells = table.column(name)
    if cells.dtype == pl.String:
        is_gap = cells.str.strip_chars().str.to_lowercase().is_in(_GAPS)
        cells = cells.set(is_gap.fill_null(False), None)
    return cells, table.parse_numbers(cells)
