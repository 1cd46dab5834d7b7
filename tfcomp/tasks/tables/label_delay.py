"""Whether labels take time to be known, as "buys within 30 days" does."""

import re
from pathlib import Path

import numpy as np
import polars as pl

from tfcomp.core.errors import InputError
from tfcomp.core.options import Seconds
from tfcomp.tasks.tables import names
from tfcomp.tasks.tables.dates import DAY

_HORIZON = re.compile(r"\b(\d+) (d|days?|h|hours?|w|weeks?|mo|months?)\b")
_UNITS = {"h": 3600, "d": DAY, "w": 7 * DAY, "m": 31 * DAY}
_STEPS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)
_ROWS = 200_000
_LEAST_PAIRS = 100
_OVERLAP = 0.6  # windows that overlap by half differ half as much as those that are apart


def in_name(target: str) -> Seconds | None:
    """`churn_30d` takes 30 days."""
    match = _HORIZON.search(names.words(target))
    return Seconds(int(match[1]) * _UNITS[match[2][0]]) if match else None


def _overlap(codes: np.ndarray, times: np.ndarray, y: np.ndarray, classes: bool) -> float | None:
    """Microseconds over which a key's labels stay alike; None if they soon differ."""
    order = np.lexsort((times, codes))
    codes, times, y = codes[order], times[order], y[order]
    differences, gaps = [], []
    for step in _STEPS:
        pairs = (
            (codes[step:] == codes[:-step]) & (times[step:] > times[:-step]) & (codes[step:] >= 0)
        )
        if pairs.sum() < max(_LEAST_PAIRS, 0.1 * len(y)):
            break
        change = (y[step:] - y[:-step])[pairs]
        differences.append(np.mean(change != 0 if classes else change**2))
        gaps.append(float(np.median((times[step:] - times[:-step])[pairs])))
    if not differences:
        return None
    shares = np.unique(y, return_counts=True)[1] / len(y)
    by_chance = 1 - (shares**2).sum() if classes else 2 * y.var()
    plateau = min(max(differences), by_chance)
    if plateau < 0.05 * by_chance:  # one label for all of a key's rows
        return gaps[-1]
    # Four standard errors, so that a few rare labels prove nothing.
    margin = 4 / np.sqrt(0.1 * len(y) * by_chance + 1) if classes else 0
    if differences[0] > min(_OVERLAP, max(1 - margin, 0.3)) * plateau:
        return None
    return next(gap for gap, one in zip(gaps, differences, strict=True) if one >= 0.95 * plateau)


def ask_if_labels_overlap(
    path: Path,
    target: str,
    rows: pl.DataFrame,
    time: str,
    y: np.ndarray,
    classes: bool,
    counted: bool,
) -> None:
    """Labels of overlapping windows repeat. So does a lasting state, which is known at once."""
    latest = np.argsort(rows[time].to_numpy(), kind="stable")[-_ROWS:]
    rows, y = rows[latest], y[latest]
    y = y if classes else pl.Series(y).rank().to_numpy().astype(float)
    keys = {
        f" for one {cells.name!r}": cells.to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
        for cells in rows
        if cells.dtype == pl.Categorical
    }
    for key, codes in (keys | {"": np.zeros(len(y), np.int64)}).items():
        if lasts := _overlap(codes, rows[time].to_numpy(), y, classes):
            unit, size = ("", 1) if counted else ("d", DAY) if lasts >= DAY * 1e6 else ("m", 60)
            guess = f"{int(np.ceil(lasts / 1e6 / size))}{unit}"
            raise InputError(
                f"{path}: {target!r} hardly changes from row to row{key}. If it covers the time "
                "after its row, as in 'buys within 30 days', recent labels would give it away. "
                f"How long does a label take to be known? Pass that, as in --label_delay={guess}, "
                "or --label_delay=0 if it is known at once."
            )
