"""The main rows in the order of time: their blocks, their folds, and when their labels may be used."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from tfcomp.core.errors import InputError
from tfcomp.tasks.tables.as_of import NEVER
from tfcomp.tasks.tables.builder import Labels
from tfcomp.tasks.tables.database import Database
from tfcomp.tasks.tables.schema import MAIN, Schema

LABEL, KNOWN = (
    "tfcomp:label",
    "tfcomp:known",
)  # the columns that a run's history has beside the rows' own
HISTORY_FILE = "history.parquet"
_VALIDATED = 0.3  # the last share of the rows
_EARLY_BLOCKS = 10
_LEAST_ROWS = 30
_COUNTED = 10**13  # microseconds: times this near 1970 are no dates


@dataclass(frozen=True)
class Timeline:
    """Blocks of time with about as many rows each. The last ones are the folds. Rows of one time stay together."""

    times: np.ndarray  # of the labelled rows, rising
    starts: np.ndarray  # of the folds
    delay: int  # microseconds until a label is known

    @classmethod
    def of(cls, times: np.ndarray, folds: int, delay: float) -> "Timeline":
        distinct = np.unique(times)
        if len(distinct) <= folds:
            raise InputError(
                f"{folds} folds forward in time need more than the {len(distinct)} different times of the rows. "
                "Lower --folds."
            )
        places = np.searchsorted(
            distinct,
            times[(len(times) * (1 - _VALIDATED * np.arange(folds, 0, -1) / folds)).astype(int)],
        )
        # Where many rows share a time, each fold still gets a time of its own.
        steps = np.arange(folds)
        places = np.clip(np.maximum.accumulate(places - steps), 1, len(distinct) - folds) + steps
        timeline = cls(times, distinct[places], round(delay * 1e6))
        if len(timeline.training_rows(0)) < _LEAST_ROWS:
            raise InputError(
                f"Only {len(timeline.training_rows(0))} rows have known labels before the first fold, "
                f"and {_LEAST_ROWS} are needed."
            )
        return timeline

    @property
    def folds(self) -> np.ndarray:
        """Each row's fold; -1 before the first."""
        return np.searchsorted(self.starts, self.times, "right") - 1

    def training_rows(self, fold: int) -> np.ndarray:
        return np.arange(np.searchsorted(self.times, self.starts[fold] - self.delay))

    @property
    def known(self) -> np.ndarray:
        """A label is used from the start of the block after it became known, so a fold sees none of its own."""
        early = self.times[
            np.linspace(0, (self.folds < 0).sum(), _EARLY_BLOCKS, endpoint=False).astype(int)
        ]
        edges = np.unique([*early, *self.starts, self.times[-1] + 1])
        settled = self.times + self.delay
        return np.maximum(
            edges[np.minimum(np.searchsorted(edges, settled, "right"), len(edges) - 1)] - 1, settled
        )


def _check_clocks(time_of: dict[str, pl.Series]) -> None:
    """Day numbers beside dates would all lie in 1970, and so show the future to every row."""
    counted = {
        name: (times.abs() < _COUNTED).all()
        for name, times in time_of.items()
        if times.null_count() < len(times)
    }
    if len(set(counted.values())) > 1:
        small, dated = (
            next(name for name in counted if counted[name] == side) for side in (True, False)
        )
        raise InputError(
            f"The times of {small} are small numbers, such as a spreadsheet's day numbers, and those of {dated} are "
            "dates. Write them all one way."
        )


def assemble(
    schema: Schema, sides: dict[str, pl.DataFrame], history: pl.DataFrame, rows: pl.DataFrame | None
) -> tuple[Database, Labels, np.ndarray]:
    """The labelled rows followed by the rows to score, and where each of those is. A row among both counts once."""
    time_of = {
        name: frame[column] for name, frame in sides.items() if (column := schema.tables[name].time)
    }
    time_of |= {
        name: frame[schema.tables[MAIN].time or ""]
        for name, frame in (("the training rows", history), ("the rows to score", rows))
        if frame is not None
    }
    if schema.version == 1:  # later ones say how each time is written
        _check_clocks(time_of)
    main, places = history, np.arange(0)
    if rows is not None:
        # The nth copy of a row to score is the nth copy in the history, if there is one.
        copy, time = (
            pl.int_range(pl.len()).over(rows.columns).alias("tfcomp:copy"),
            pl.col(schema.tables[MAIN].time or ""),
        )
        recent = history.with_row_index("tfcomp:row").filter(time >= rows.select(time.min()).item())
        places = np.full(len(rows), -1)
        if len(recent):
            twins = rows.with_columns(copy).join(
                recent.with_columns(copy),
                [*rows.columns, "tfcomp:copy"],
                "left",
                nulls_equal=True,
                maintain_order="left",
            )
            places = twins["tfcomp:row"].cast(pl.Int64).fill_null(-1).to_numpy().copy()
        new = rows.filter(places < 0).with_columns(
            pl.lit(None, pl.Float64).alias(LABEL), pl.lit(NEVER).alias(KNOWN)
        )
        places[places < 0] = len(history) + np.arange(len(new))
        main = pl.concat([history, new], rechunk=True)
    database = Database(schema, {MAIN: main.drop(LABEL, KNOWN), **sides})
    return database, Labels(main[LABEL].to_numpy(), main[KNOWN].to_numpy()), places
