"""The events that a question is about: who is active at a time, and what follows it."""

import math
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl

from tfcomp.core.errors import InputError, listing
from tfcomp.core.options import Seconds
from tfcomp.inputs.folders import find_tables
from tfcomp.inputs.table import Table
from tfcomp.tasks.tables import columns, memory, reading, time_columns, times
from tfcomp.tasks.tables.dates import DAY
from tfcomp.tasks.tables.question import Question
from tfcomp.tasks.tables.times import DateOptions, TimeFormat

DATE = "date"  # the column of cut-offs in the rows that are made
_SECOND = 10**6  # times are in microseconds
_MAX_CUT_OFFS = 200
_MAX_ROWS = 2_000_000  # earlier cut-offs are dropped beyond this,
_MIN_CUT_OFFS = 40  # as long as this many are left


class Events:
    """The rows of the event table that a question is about, in the order of time."""

    def __init__(self, question: Question, folder: Path, mark: str, options: DateOptions) -> None:
        name, self.raw = _read_events(folder, question.event, mark)
        self.options = options
        self.question = replace(
            question,
            event=name,
            entity=self.raw.require(question.entity),
            time_column=_time_column(self.raw, question.time_column),
        )
        self.form, moments = self._times(self.question.time_column)
        self.is_count = self.form.spelling == "count"
        if self.form.period_seconds > 7 * DAY:
            raise InputError(
                f"{self.raw.path}: {self.question.time_column!r} names whole {self.form.period}s, "
                "and --horizon counts days. Number them 1, 2, 3, and give --horizon as a number."
            )
        _, argument = question.call()
        frame = pl.DataFrame(
            {
                "entity": columns.convert(self.raw, self.question.entity, "category"),
                "time": moments,
                "value": self._evaluate("aggregate", argument or "true"),
            }
        )
        self.all_times = moments.drop_nulls().sort().to_numpy()
        matches = self._evaluate("where", question.where or "true")
        if matches.dtype == pl.String:
            raise InputError(f"--where={question.where}: expected a condition, as in 'price>0'.")
        frame = frame.filter(matches.cast(pl.Boolean)).drop_nulls(["entity", "time"])
        self.frame = frame.cast({"entity": pl.String}).sort("time", maintain_order=True)
        if self.frame.is_empty():
            raise InputError(
                f"{self.raw.path} has no row that has an entity and a time, and meets any --where."
            )

    def _times(self, column: str) -> tuple[TimeFormat, pl.Series]:
        form = time_columns.main_format(self.raw, column)
        return times.examine(self.raw, column, form, self.options)

    def _evaluate(self, flag: str, text: str) -> pl.Series:
        """An expression in SQL, for each row."""
        try:
            expression = pl.sql_expr(text)
            values = [self._typed(name).alias(name) for name in set(expression.meta.root_names())]
            frame = pl.DataFrame([pl.Series("", np.arange(self.raw.height)), *values])
            return frame.with_columns(expression.alias(""))[""]
        except pl.exceptions.PolarsError as error:
            raise InputError(
                f"--{flag}: {text} cannot be computed: {str(error).splitlines()[0]}. It is SQL: "
                "text and ids go in 'single quotes', and column names with spaces in \"double\"."
            ) from None

    def _typed(self, name: str) -> pl.Series:
        column = self.raw.require(name)
        kind = columns.infer(self.raw, column)
        if kind == "time":
            return self._times(column)[1].cast(pl.Datetime("us"))
        if kind == "number":
            return columns.convert(self.raw, column, "number")
        return columns.convert(self.raw, column, "category").cast(pl.String)

    @property
    def end(self) -> int:
        """The first moment that the table does not cover."""
        period = max(math.ceil(self.form.period_seconds), 1) * _SECOND
        return int(self.all_times[-1]) // _SECOND * _SECOND + period

    def now(self, as_of: str) -> int:
        """--as_of, or else the end of the events."""
        if as_of:
            return self._parse_time(as_of)
        last = self.all_times[-1 - len(self.all_times) // 1000 :]
        if (gaps := np.diff(last) > self.question.horizon * _SECOND).any():
            before, after = last[gaps.argmax() :][:2]
            raise InputError(
                f"{self.raw.path} has no rows between {self.spell(before)} and "
                f"{self.spell(after)}, and few after that. Until when is it complete? Pass --as_of."
            )
        return self.end

    def _parse_time(self, text: str) -> int:
        try:
            if self.is_count:
                return round(float(text) * _SECOND)
            moment = datetime.fromisoformat(text)
            return (moment - datetime(1970, 1, 1)) // datetime.resolution
        except ValueError, TypeError, OverflowError:
            example = (
                "a number" if self.is_count else "2024-12-31 or 2024-12-31T09:00, with no zone"
            )
            raise InputError(f"--as_of={text}: expected {example}.") from None

    def spell(self, time: int) -> str:
        if self.is_count:
            return f"{time / _SECOND:.15g}"
        return str(np.datetime64(int(time) // _SECOND, "s")).removesuffix("T00:00:00")

    def _between(self, start: float, stop: float) -> pl.DataFrame:
        first, end = np.searchsorted(self.frame["time"].to_numpy(), [round(start), round(stop)])
        return self.frame[int(first) : int(end)]

    def _active_at(self, time: int) -> pl.DataFrame:
        recent = self._between(time - self.question.active * _SECOND, time)
        return recent.select(pl.col("entity").unique().sort(), time=pl.lit(time, pl.Int64))

    def rows_to_score(self, now: int) -> Table:
        active = self._active_at(now)
        if active.is_empty():
            raise InputError(
                f"No {self.question.entity!r} is active at {self.spell(now)}: the events end at "
                f"{self.spell(self.end)}. Change --as_of."
            )
        return self._as_table(active, "the rows to score")

    def labelled_rows(self, cut_offs: np.ndarray, target: str) -> Table:
        """The active entities at each cut-off, with what followed within the horizon."""
        if target in (self.question.entity, DATE):
            raise InputError(f"--target={target}: the labels need a name of their own.")
        reduction, if_empty = self.question.reduction
        parts: list[pl.DataFrame] = []
        for cut_off in cut_offs[::-1][:_MAX_CUT_OFFS].tolist():
            ahead = self._between(cut_off, cut_off + self.question.horizon * _SECOND)
            try:
                labels = ahead.group_by("entity").agg(label=reduction)
            except pl.exceptions.PolarsError:
                raise InputError(
                    f"--aggregate={self.question.aggregate} cannot be taken of text."
                ) from None
            rows = self._active_at(cut_off).join(labels, "entity", "left", maintain_order="left")
            parts.insert(0, rows)
            if sum(map(len, parts)) > _MAX_ROWS and len(parts) >= _MIN_CUT_OFFS:
                break
        label = pl.col("label") if if_empty is None else pl.col("label").fill_null(if_empty)
        frame = pl.concat(parts).with_columns(label).drop_nulls()
        table = self._as_table(frame, "the labels")
        return replace(table, frame=table.frame.with_columns(frame["label"].alias(target)))

    def cut_offs(self, now: int, every: str, folds: int) -> np.ndarray:
        """Each has a horizon of events before it, and a whole one after it."""
        horizon = round(self.question.horizon * _SECOND)
        first = int(self.frame["time"][0]) + horizon
        last = min(now, self.end) - horizon
        for step in self._steps(every):
            if step == "month" and self.is_count:
                raise InputError("--every=month needs dates, and the events' times are numbers.")
            if step == "month":
                months = np.array([first, last], "datetime64[us]").astype("datetime64[M]")
                grid = (
                    np.arange(months[0], months[1] + np.timedelta64(1, "M"))
                    .astype("datetime64[us]")
                    .astype(np.int64)
                )
            else:
                # They keep the weekday of `now`, and its time of day if they are that frequent.
                length = round(Seconds(step) * _SECOND)
                unit = DAY * _SECOND if length >= DAY * _SECOND and not self.is_count else 1
                start = now // unit * unit - max((now - last) // length - 1, 0) * length
                grid = start - length * np.arange(_MAX_CUT_OFFS + 2)[::-1]
            grid = grid[(first <= grid) & (grid <= last)]
            if len(grid) > folds and grid[1] + horizon < grid[-folds]:
                return grid
        raise InputError(
            f"The events from {self.spell(first - horizon)} to {self.spell(last + horizon)} leave "
            f"{len(grid)} cut-offs, too few for {folds} folds and the training before them. Lower "
            "--horizon, --every or --folds."
        )

    def _steps(self, every: str) -> list[str]:
        """The spacings of cut-offs to try, starting with the widest."""
        horizon = self.question.horizon
        if every != "auto":
            return [every]
        if self.is_count:
            return [str(horizon), str(math.ceil(horizon / 4))]
        usual = {"month": 28 * DAY, "7d": 7 * DAY, "1d": DAY}
        return [step for step, length in usual.items() if length <= horizon] or [str(horizon)]

    def _as_table(self, frame: pl.DataFrame, what: str) -> Table:
        moments = frame["time"]
        if self.is_count:
            moments = moments / _SECOND
        elif self.form.zone == "all" and not self.options.zone:
            moments = moments.cast(pl.Datetime("us", "UTC"))
        elif (moments % (DAY * _SECOND) == 0).all():
            moments = moments.cast(pl.Datetime("us")).dt.date()
        else:
            moments = moments.cast(pl.Datetime("us"))
        named = [frame["entity"].alias(self.question.entity), moments.alias(DATE)]
        return Table(Path(f"{what} from {self.raw.path.name}"), pl.DataFrame(named))


def _read_events(folder: Path, event: str, mark: str) -> tuple[str, Table]:
    sources = find_tables(folder).tables
    name = next((one for one in sources if one.casefold() == event.casefold()), None)
    if name is None:
        raise InputError(f"--event={event}: {folder} has these tables:{listing(list(sources), 30)}")
    memory.check_room([sources[name]])
    return name, reading.read(sources[name], mark)


def _time_column(raw: Table, given: str) -> str:
    if given:
        return raw.require(given)
    found = [name for name in raw.names if columns.infer(raw, name) == "time"]
    if len(found) != 1:
        raise InputError(
            f"Pass --time_column: which column of {raw.path} says when an event happened?"
            f"{listing(found or raw.names, 30)}"
        )
    return found[0]
