"""The main rows in the order of time: their folds, and when their labels may be used."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from tfcomp.core.errors import InputError
from tfcomp.tasks.tables.as_of import NEVER
from tfcomp.tasks.tables.database import Database, Labels
from tfcomp.tasks.tables.schema import MAIN, Schema

# A model's history is its training rows, with these two columns added.
HISTORY_FILE = "history.parquet"
LABEL = "tfcomp:label"
KNOWN = "tfcomp:known"
_ROW = "tfcomp:row"
_COPY = "tfcomp:copy"
_HELD_OUT_SHARE = 0.3  # the latest rows
_BLOCKS_BEFORE_FOLDS = 10
MIN_TRAINING_ROWS = 30
_NEAR_1970 = 10**13  # microseconds; such times are counts, and not dates


@dataclass(frozen=True)
class Timeline:
    """The labelled rows in blocks of time, of which the last ones are the folds.

    The folds have about equal numbers of rows. Rows with the same time stay together.
    """

    times: np.ndarray  # of the labelled rows, in rising order
    starts: np.ndarray  # of the folds
    delay: int  # microseconds until a label is known

    @classmethod
    def of(cls, times: np.ndarray, folds: int, delay: float) -> Timeline:
        distinct = np.unique(times)
        if len(distinct) <= folds:
            raise InputError(
                f"{folds} folds forward in time need more than the {len(distinct)} different "
                "times of the rows. Lower --folds."
            )
        shares_before = 1 - _HELD_OUT_SHARE * np.arange(folds, 0, -1) / folds
        starts = np.searchsorted(distinct, times[(len(times) * shares_before).astype(int)])
        # Where many rows share a time, each fold must still start at a different time.
        steps = np.arange(folds)
        starts = np.clip(np.maximum.accumulate(starts - steps), 1, len(distinct) - folds) + steps
        timeline = cls(times, distinct[starts], round(delay * 1e6))
        training_rows = len(timeline.training_rows(0))
        if training_rows < MIN_TRAINING_ROWS:
            raise InputError(
                f"Only {training_rows} rows have known labels before the first fold, "
                f"and {MIN_TRAINING_ROWS} are needed."
            )
        return timeline

    @property
    def folds(self) -> np.ndarray:
        """Each row's fold, which is -1 before the first."""
        return np.searchsorted(self.starts, self.times, "right") - 1

    def training_rows(self, fold: int) -> np.ndarray:
        return np.arange(np.searchsorted(self.times, self.starts[fold] - self.delay))

    @property
    def known(self) -> np.ndarray:
        """The time after which features may use each label.

        This is the end of the block in which it became known, so no fold sees its own labels.
        """
        before_folds = (self.folds < 0).sum()
        first_rows = np.linspace(0, before_folds, _BLOCKS_BEFORE_FOLDS, endpoint=False).astype(int)
        edges = np.unique([*self.times[first_rows], *self.starts, self.times[-1] + 1])
        available = self.times + self.delay
        next_edge = np.minimum(np.searchsorted(edges, available, "right"), len(edges) - 1)
        return np.maximum(edges[next_edge] - 1, available)


def assemble(
    schema: Schema,
    sides: Mapping[str, pl.DataFrame],
    history: pl.DataFrame,
    new_rows: pl.DataFrame | None,
) -> tuple[Database, Labels, np.ndarray]:
    """A database whose main table is the history followed by the new rows.

    Also returns the position of each new row. One that is already in the history is not repeated.
    """
    if schema.version == 1:  # later versions record how each time is written
        _check_same_clock(schema, sides, history, new_rows)
    main = history
    positions = np.arange(0)
    if new_rows is not None:
        positions = _positions_in_history(new_rows, history, schema.time_column)
        unseen = new_rows.filter(positions < 0).with_columns(
            pl.lit(None, pl.Float64).alias(LABEL), pl.lit(NEVER).alias(KNOWN)
        )
        positions[positions < 0] = len(history) + np.arange(len(unseen))
        main = pl.concat([history, unseen], rechunk=True)
    database = Database(schema, {MAIN: main.drop(LABEL, KNOWN), **sides})
    return database, Labels(main[LABEL].to_numpy(), main[KNOWN].to_numpy()), positions


def _positions_in_history(rows: pl.DataFrame, history: pl.DataFrame, time: str) -> np.ndarray:
    """The nth copy of a row matches its nth copy in the history. Rows without a match get -1."""
    recent = history.with_row_index(_ROW).filter(pl.col(time) >= rows[time].min())
    if not len(recent):
        return np.full(len(rows), -1)
    copy_number = pl.int_range(pl.len()).over(rows.columns).alias(_COPY)
    matched = rows.with_columns(copy_number).join(
        recent.with_columns(copy_number),
        on=[*rows.columns, _COPY],
        how="left",
        nulls_equal=True,
        maintain_order="left",
    )
    return matched[_ROW].cast(pl.Int64).fill_null(-1).to_numpy().copy()


def _check_same_clock(
    schema: Schema,
    sides: Mapping[str, pl.DataFrame],
    history: pl.DataFrame,
    new_rows: pl.DataFrame | None,
) -> None:
    """Beside dates, day numbers would all lie in 1970, and every row would see their future."""
    columns = {
        name: frame[time] for name, frame in sides.items() if (time := schema.tables[name].time)
    }
    columns["the training rows"] = history[schema.time_column]
    if new_rows is not None:
        columns["the rows to score"] = new_rows[schema.time_column]
    with_times = [name for name, times in columns.items() if times.count()]
    counted = [name for name in with_times if (columns[name].abs() < _NEAR_1970).all()]
    dated = [name for name in with_times if name not in counted]
    if counted and dated:
        raise InputError(
            f"The times of {counted[0]} are small numbers, such as a spreadsheet's day numbers, "
            f"and those of {dated[0]} are dates. Write them all one way."
        )
