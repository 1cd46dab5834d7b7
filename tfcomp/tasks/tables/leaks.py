"""Columns whose values arrive later than their row. They are hidden until then, or asked about."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from tfcomp.tasks.tables import names
from tfcomp.tasks.tables.as_of import NEVER, take
from tfcomp.tasks.tables.association import LabelledSample, Strength, strength
from tfcomp.tasks.tables.candidates import Candidates
from tfcomp.tasks.tables.data import Inputs
from tfcomp.tasks.tables.database import Database
from tfcomp.tasks.tables.dates import DAY
from tfcomp.tasks.tables.features import Feature
from tfcomp.tasks.tables.known_at import ALWAYS
from tfcomp.tasks.tables.overrides import Place, ask, flag
from tfcomp.tasks.tables.schema import MAIN, last_table

_TESTED_OPS = ("value", "category", "has", "age", "mean", "missing", "count")
_FEATURES_PER_COLUMN = 12
_SAMPLE = 20_000
_NOTABLE_GINI = 0.05  # a smaller difference is not worth a question
# From these Gini coefficients, a column without a date is too good to be true.
_MAIN_LIMIT = 0.98
_MAIN_LIMIT_IF_SUSPECT = 0.8
_SIDE_LIMIT = 0.9
_SIDE_LIMIT_IF_SUSPECT = 0.3


class LeakCheck:
    """Works out when each column is known. The labels only decide whether to ask a question."""

    def __init__(self, database: Database, sample: LabelledSample, inputs: Inputs) -> None:
        self.database = database
        self.sample = sample
        self.inputs = inputs
        self.questions: list[str] = []
        # The features that read each column. A count of a table's rows is under the column "".
        self.features: dict[Place, list[Feature]] = defaultdict(list)
        for feature in Candidates(database, NEVER, look_ahead=False).basic():
            if feature.op not in _TESTED_OPS or feature.keys or feature.half_life or feature.tenure:
                continue
            same_column = self.features[last_table(feature.path), feature.column]
            if len(same_column) < _FEATURES_PER_COLUMN:
                same_column.append(feature)

    def run(self, label_delay: float) -> Database:
        """The database with the timing that was found."""
        for name in self.database.schema.tables:
            self._delay_labels(name, label_delay)
            if self._is_named_from_its_first_day(name):
                self.database = self._with_known_when_named(name)
            for time in self._later_times(name):
                self._hide_until(name, time)
            self._check_delays(name)
        if not self.questions:
            self._check_undated()
        ask(self.questions)
        return self.database

    def _with_known_at(self, name: str, known_at: Mapping[str, str]) -> Database:
        """Times that the table already has, such as those from the user, take precedence."""
        table = self.database.schema.tables[name]
        changed = replace(table, known_at={**known_at, **table.known_at})
        return self.database.with_timing(name, changed)

    def _with_known_when_named(self, name: str) -> Database:
        table = self.database.schema.tables[name]
        return self.database.with_timing(name, replace(table, known_when_named=True))

    def _untimed_columns(self, name: str) -> list[str]:
        """The columns of values about whose timing nothing has been decided."""
        schema = self.database.schema
        table = schema.tables[name]
        decided = {*schema.keys(name), *table.known_at}
        return [
            column
            for column, kind in table.columns.items()
            if kind not in ("time", "ignore") and column not in decided
        ]

    def _best_ginis(self, database: Database, name: str, columns: list[str]) -> dict[str, float]:
        features = [feature for column in columns for feature in self.features[name, column]]
        best = dict.fromkeys(columns, 0.0)
        for feature, found in self.sample.strengths(database, features).items():
            best[feature.column] = max(best[feature.column], found.gini)
        return best

    def _delay_labels(self, name: str, seconds: float) -> None:
        """Earlier labels in a side table take as long to be known as the main rows' labels."""
        schema = self.database.schema
        time = schema.tables[name].time
        if not (seconds and time):
            return
        known_at = {
            column: f"{time}+{seconds:.0f}s"
            for column in self._untimed_columns(name)
            if names.plain(column) == names.plain(schema.target)
        }
        self.database = self._with_known_at(name, known_at)

    def _is_named_from_its_first_day(self, name: str) -> bool:
        """Whether main rows refer to a campaign or the like from its first day, and not before."""
        schema = self.database.schema
        time = schema.tables[name].time
        links = [link for link in schema.links(MAIN) if link.table == name and not link.many]
        if not time or not links:
            return False
        parents = self.database.parents(MAIN, links[0])[self.sample.rows]
        starts = take(self._with_known_when_named(name).times_when_named(name), parents, NEVER)
        row_times = self.database.times[MAIN][self.sample.rows]
        found = starts < NEVER
        if not found.any() or (row_times <= starts)[found].mean() > 0.01:
            return False
        occasions = np.unique([parents[found], row_times[found]], axis=1).shape[1]
        is_named_repeatedly = occasions > 1.2 * len(np.unique(parents[found]))
        return is_named_repeatedly or names.suggests_beginning(time)

    def _later_times(self, name: str) -> list[str]:
        """Times that follow both their row's own time and the first main row, the latest first."""
        table = self.database.schema.tables[name]
        frame = self.database.frames[name]
        medians = {}
        for time in table.of_kind("time"):
            if time == table.time or names.matches(names.PLANNED, time):
                continue
            first_seen = np.maximum(self.database.times[name], self.database.times[MAIN].min())
            if (frame[time] > pl.Series(first_seen)).sum() > 0.02 * frame[time].count():
                medians[time] = frame[time].quantile(0.5) or 0
        return sorted(medians, key=medians.__getitem__, reverse=True)

    def _hide_until(self, name: str, time: str) -> None:
        """Hide the columns that are filled in at a later time of their row, or that may be."""
        frame = self.database.frames[name]
        frame = frame[:: 1 + len(frame) // _SAMPLE]
        pending = frame[time].is_null().to_numpy()
        can_compare = min(pending.sum(), (~pending).sum()) >= 10
        # The end of a campaign, for example, does not mean that its other columns come late.
        is_end = self.database.schema.is_dimension(name) and names.matches(names.END, time)
        event = names.stems(time) - names.stems(name)
        late = [time]
        uncertain = []
        for column in self._untimed_columns(name):
            suspect = names.matches(names.OUTCOME, column) or names.matches(names.TOTAL, column)
            named_after_event = name != MAIN and names.stems(column) & event
            if named_after_event or (can_compare and _differs_if_pending(frame[column], pending)):
                late.append(column)
            elif name != MAIN and (suspect or not (can_compare or is_end)):
                uncertain.append(column)

        self.database = self._with_known_at(name, dict.fromkeys(late, time))
        if_visible = self._best_ginis(self.database, name, uncertain)
        self.database = self._with_known_at(name, dict.fromkeys(uncertain, time))
        if_hidden = self._best_ginis(self.database, name, uncertain)
        notable = [one for one in uncertain if if_visible[one] > if_hidden[one] + _NOTABLE_GINI]
        if notable:
            self.questions.append(
                f"{self.inputs.paths[name]}: may {_quoted(notable)} be used as soon as the row is "
                f"there, or only from {time!r}? It changes the score. Pass "
                f"{flag('known_at', name, notable, ALWAYS)} or "
                f"{flag('known_at', name, notable, time)}."
            )

    def _check_delays(self, name: str) -> None:
        """A delay or a duration is known only once it is over."""
        table = self.database.schema.tables[name]
        frame = self.database.frames[name]
        if name == MAIN or not table.time or self.database.schema.is_dimension(name):
            return
        numbers = [one for one in self._untimed_columns(name) if table.columns[one] == "number"]
        ends = {}
        without_unit = []
        for column in numbers:
            if not names.matches(names.DELAY, column) or names.matches(names.PLANNED, column):
                continue
            unit = "1s" if (name, column) in self.inputs.durations else names.duration_unit(column)
            if unit:
                ends[column] = f"{table.time}+{column}*{unit}"
            else:
                without_unit.append(column)
        self.database = self._with_known_at(name, ends)

        likely_unit, seconds = ("1d", DAY) if table.known_after > DAY / 2 else ("1m", 60)
        long = [one for one in without_unit if self._spans_main_rows(name, frame[one] * seconds)]
        ginis = self._best_ginis(self.database, name, long)
        notable = [column for column in long if ginis[column] > _NOTABLE_GINI]
        if not notable:
            return
        # A column that is missing whenever the delay is, such as a time of departure, is late too.
        delay = notable[0]
        missing = frame[delay].is_null()
        if missing.any():
            others = [column for column in numbers if column not in notable]
            notable += [column for column in others if not frame[column].filter(missing).count()]
        example = flag("known_at", name, [delay], f"{table.time}+{delay}*{likely_unit}")
        self.questions.append(
            f"{self.inputs.paths[name]}: from when may {_quoted(notable)} be used? A delay is "
            f"known only once it is over, which may be after the row's {table.time!r}. For each, "
            f"give its time, as in {example}; or pass {flag('ignore', name, notable)}; or, if they "
            f"come with the row, {flag('known_at', name, notable, ALWAYS)}."
        )

    def _spans_main_rows(self, name: str, seconds: pl.Series) -> bool:
        """Whether main rows often fall between a row's time and the end of its delay."""
        dated = self.database.times[name] < NEVER
        starts = self.database.times[name][dated]
        microseconds = (seconds.fill_null(0).to_numpy()[dated] * 1e6).clip(0, 1e16)
        ends = starts + microseconds.astype(np.int64)
        times = np.sort(self.database.times[MAIN])
        spanned = np.searchsorted(times, ends, "right") - np.searchsorted(times, starts, "right")
        return bool((spanned > 0).mean() > 0.01)

    def _check_undated(self) -> None:
        """A main row's own columns, and its user's, may have been written after the outcome."""
        dated = self.database.dated
        tested = []
        for (name, column), features in self.features.items():
            if self._may_be_written_later(name, column):
                for feature in features:
                    if not any(link.many and link.table in dated for link in feature.path):
                        tested.append(feature)
        suspects: dict[str, dict[str, Strength]] = defaultdict(dict)
        for feature, found in self.sample.strengths(self.database, tested).items():
            name = last_table(feature.path)
            table = self.database.schema.tables[name]
            column = table.whole_column(feature.column)
            too_good = found.is_giveaway or found.gini >= self._gini_limit(name, column)
            if too_good and column not in table.known_at:
                suspects[name][column] = found
        self.questions += [self._undated_question(name, found) for name, found in suspects.items()]

    def _may_be_written_later(self, name: str, column: str) -> bool:
        schema = self.database.schema
        has_events = name != MAIN and name in self.database.dated and not schema.is_dimension(name)
        is_timed = column in schema.tables[name].known_at or self.inputs.overrides.dates(name)
        return not (has_events or is_timed or column in schema.keys(name))

    def _gini_limit(self, name: str, column: str) -> float:
        is_outcome = names.matches(names.OUTCOME, column)
        if name == MAIN:
            return _MAIN_LIMIT_IF_SUSPECT if is_outcome else _MAIN_LIMIT
        is_updated = name in self.inputs.updated_in_place or names.matches(names.TOTAL, column)
        return _SIDE_LIMIT_IF_SUSPECT if is_outcome or is_updated else _SIDE_LIMIT

    def _undated_question(self, name: str, suspects: Mapping[str, Strength]) -> str:
        schema = self.database.schema
        # A count of rows, or the time that dates them, stands for the whole table.
        whole_table = name != MAIN and ("" in suspects or schema.tables[name].time in suspects)
        columns = [] if whole_table else list(suspects)
        best = max(found.gini for found in suspects.values())
        score = f"R² {best:.2f}" if self.sample.regression else f"AUC {(1 + best) / 2:.2f}"
        return (
            f"{self.inputs.paths[name]}: {_quoted(columns) or 'having rows here'} alone predicts "
            f"{schema.target!r} ({score}), and nothing says when it was written. If it is updated "
            f"in place or follows the outcome, pass {flag('ignore', name, columns)}. If it was "
            f"known before each prediction, pass {flag('known_at', name, columns, ALWAYS)}."
        )


def _quoted(columns: list[str]) -> str:
    return ", ".join(map(repr, columns))


def _differs_if_pending(cells: pl.Series, pending: np.ndarray) -> bool:
    """Whether a column is blank, or otherwise different, in rows whose later time is missing."""
    categorical = cells.dtype == pl.Categorical
    if categorical:
        cells = cells.cast(pl.String).rank("dense")
    elif cells.dtype == pl.List:
        cells = cells.list.len()
    values = cells.cast(pl.Float64).to_numpy()
    filled = np.nan_to_num(values, nan=np.inf)
    distinct, counts = np.unique(filled[pending], return_counts=True)
    is_placeholder = filled == distinct[counts.argmax()]
    if is_placeholder[pending].mean() >= 0.98 and is_placeholder[~pending].mean() < 0.8:
        return True
    halves = np.arange(len(values)) % 2 == 0
    found = strength(values, categorical, pending.astype(float), regression=False, halves=halves)
    return found.gini > 0.8
