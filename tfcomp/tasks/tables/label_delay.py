"""Noticing labels that take time to be known, as "buys within 30 days" does."""

import math
import re

import numpy as np
import polars as pl

from tfcomp.core.errors import InputError
from tfcomp.core.options import Seconds
from tfcomp.scoring.ranking import ranks
from tfcomp.tasks.tables import names
from tfcomp.tasks.tables.data import Inputs
from tfcomp.tasks.tables.database import codes_of
from tfcomp.tasks.tables.dates import DAY
from tfcomp.tasks.tables.schema import MAIN

_HORIZON = re.compile(r"\b(\d+) (d|days?|h|hours?|w|weeks?|mo|months?)\b")
_UNITS = {"h": 3600, "d": DAY, "w": 7 * DAY, "m": 31 * DAY}
_LAGS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)
_MAX_ROWS = 200_000
_MIN_PAIRS = 100
# The labels of windows that overlap by half differ half as much as those of separate windows.
_OVERLAP = 0.6


def in_name(target: str) -> Seconds | None:
    """The delay that a name such as `churn_30d` states."""
    match = _HORIZON.search(names.words(target))
    return Seconds(int(match[1]) * _UNITS[match[2][0]]) if match else None


def ask_if_labels_overlap(inputs: Inputs) -> None:
    """Labels of overlapping windows repeat from row to row.

    A lasting state repeats too, and is known at once. Only the user can tell the two apart.
    """
    time_column = inputs.schema.time_column
    latest = np.argsort(inputs.rows[time_column].to_numpy(), kind="stable")[-_MAX_ROWS:]
    rows = inputs.rows[latest]
    has_classes = bool(inputs.target.classes)
    y = inputs.y[latest] if has_classes else ranks(inputs.y[latest])
    groupings = {
        f" for one {cells.name!r}": codes_of(cells)
        for cells in rows
        if cells.dtype == pl.Categorical
    }
    groupings[""] = np.zeros(len(y), np.int64)
    for within, codes in groupings.items():
        if microseconds := _persistence(codes, rows[time_column].to_numpy(), y, has_classes):
            guess = _as_flag_value(microseconds / 1e6, inputs.schema.counts_time)
            raise InputError(
                f"{inputs.paths[MAIN]}: {inputs.target.name!r} hardly changes from row to "
                f"row{within}. If it covers the time after its row, as in 'buys within 30 days', "
                "recent labels would give it away. How long does a label take to be known? Pass "
                f"that, as in --label_delay={guess}, or --label_delay=0 if it is known at once."
            )


def _as_flag_value(seconds: float, counts_time: bool) -> str:
    if counts_time:
        return str(math.ceil(seconds))
    if seconds >= DAY:
        return f"{math.ceil(seconds / DAY)}d"
    return f"{math.ceil(seconds / 60)}m"


def _persistence(
    codes: np.ndarray, times: np.ndarray, y: np.ndarray, has_classes: bool
) -> float | None:
    """The microseconds over which a key's labels stay alike; None if they soon differ."""
    order = np.lexsort((times, codes))
    codes = codes[order]
    times = times[order]
    y = y[order]
    # A variogram: how much two labels of one key differ, against the time between them.
    differences = []
    gaps = []
    for lag in _LAGS:
        same_key = (codes[lag:] == codes[:-lag]) & (codes[lag:] >= 0)
        pairs = same_key & (times[lag:] > times[:-lag])
        if pairs.sum() < max(_MIN_PAIRS, 0.1 * len(y)):
            break
        change = (y[lag:] - y[:-lag])[pairs]
        differences.append(np.mean(change != 0 if has_classes else change**2))
        gaps.append(float(np.median((times[lag:] - times[:-lag])[pairs])))
    if not differences:
        return None

    if has_classes:
        shares = np.unique(y, return_counts=True)[1] / len(y)
        by_chance = 1 - (shares**2).sum()
        # Four standard errors, so that a few rare labels prove nothing.
        margin = 4 / float(np.sqrt(0.1 * len(y) * by_chance + 1))
    else:
        by_chance = 2 * y.var()
        margin = 0
    plateau = min(max(differences), by_chance)
    if plateau < 0.05 * by_chance:  # all rows of a key have one label
        return gaps[-1]
    if differences[0] > min(_OVERLAP, max(1 - margin, 0.3)) * plateau:
        return None
    return next(gap for gap, one in zip(gaps, differences, strict=True) if one >= 0.95 * plateau)
