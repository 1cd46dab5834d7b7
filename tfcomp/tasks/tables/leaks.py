"""Columns whose values come later than their row: hiding them until then, or asking."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from tfcomp.tasks.tables import known_at, names
from tfcomp.tasks.tables.as_of import NEVER, take
from tfcomp.tasks.tables.association import LabelledSample, Strength, strength
from tfcomp.tasks.tables.candidates import Candidates
from tfcomp.tasks.tables.data import Inputs
from tfcomp.tasks.tables.database import Database
from tfcomp.tasks.tables.dates import DAY
from tfcomp.tasks.tables.features import Feature
from tfcomp.tasks.tables.overrides import Place, ask, flag
from tfcomp.tasks.tables.schema import MAIN

_FEATURES_A_COLUMN = 12
_SAMPLE = 20_000
_MATTERS = 0.05  # a difference in Gini
# The Gini from which a column is too good to be true, without and with a suspect name.
_SIDE_LIMITS = (0.9, 0.3)
_OWN_LIMITS = (0.98, 0.8)


def _place(feature: Feature) -> Place:
    """What a feature reads. Counting rows reads no column."""
    path = (*feature.hops, *feature.source)
    return path[-1].table if path else MAIN, feature.column


class LeakCheck:
    """Settles when each column is known. The labels only decide whether to ask."""

    def __init__(self, database: Database, probe: LabelledSample, inputs: Inputs) -> None:
        self.database = database
        self.probe = probe
        self.inputs = inputs
        self.questions: list[str] = []
        self.row_times = database.times[MAIN][probe.rows]
        self.features: dict[Place, list[Feature]] = defaultdict(list)
        for feature in Candidates(database, NEVER, look_ahead=False).basic():
            telling = feature.op in ("value", "category", "has", "age", "mean", "missing", "count")
            if telling and not feature.keys and (feature.column or feature.source):
                self.features[_place(feature)].append(feature)

    def run(self, label_delay: float) -> Database:
        for name in self.database.schema.tables:
            self._delay_labels(name, label_delay)
            if self._is_named_from_the_start(name):
                self.database = self._with_named(name)
            for time in self._later_times(name):
                self._hide_until(name, time)
            self._check_delays(name)
        if not self.questions:
            self._check_undated()
        ask(self.questions)
        return self.database

    def _with_late(self, name: str, late: Mapping[str, str]) -> Database:
        """What the user has said stands."""
        table = self.database.schema.tables[name]
        return self.database.with_timing(name, replace(table, known_at={**late, **table.known_at}))

    def _with_named(self, name: str) -> Database:
        table = self.database.schema.tables[name]
        return self.database.with_timing(name, replace(table, known_when_named=True))

    def _open_columns(self, name: str) -> list[str]:
        """Those of whose timing nothing is said yet."""
        schema = self.database.schema
        table = schema.tables[name]
        fixed = {*schema.key_columns(name), *table.known_at}
        return [
            c
            for c, kind in table.columns.items()
            if kind not in ("time", "ignore") and c not in fixed
        ]

    def _best(self, database: Database, name: str, columns: list[str]) -> dict[str, float]:
        tried = [f for column in columns for f in self.features[name, column][:_FEATURES_A_COLUMN]]
        best = dict.fromkeys(columns, 0.0)
        for feature, found in self.probe.strengths(database, tried).items():
            best[feature.column] = max(best[feature.column], found.gini)
        return best

    def _delay_labels(self, name: str, seconds: float) -> None:
        """Earlier labels in a side table take as long to be known as the rows' own."""
        schema = self.database.schema
        time = schema.tables[name].time
        if seconds and time:
            labels = [
                c for c in self._open_columns(name) if names.plain(c) == names.plain(schema.target)
            ]
            self.database = self._with_late(name, dict.fromkeys(labels, f"{time}+{seconds:.0f}s"))

    def _is_named_from_the_start(self, name: str) -> bool:
        """Whether rows name a campaign or the like from its first day on, and never before."""
        database = self.database
        time = database.schema.tables[name].time
        links = [
            link for link in database.schema.links(MAIN) if link.table == name and not link.many
        ]
        if not time or not links:
            return False
        parents = database.parents(MAIN, links[0])[self.probe.rows]
        starts = take(self._with_named(name).named_times(name), parents, NEVER)
        found = starts < NEVER
        if not found.any() or (self.row_times <= starts)[found].mean() > 0.01:
            return False
        recurring = len(np.unique([parents[found], self.row_times[found]], axis=1).T) > 1.2 * len(
            np.unique(parents[found])
        )
        begins = names.matches(names.BEGINS, time) or names.matches(names.JOINED, time)
        return recurring or begins

    def _later_times(self, name: str) -> list[str]:
        """Times that come after the row's own and after the first main row, the latest first."""
        table, frame = self.database.schema.tables[name], self.database.frames[name]
        lags = {}
        for time in table.of_kind("time"):
            if time == table.time or names.matches(names.PLANNED, time):
                continue
            own = np.maximum(self.database.times[name], self.database.times[MAIN].min())
            later = (frame[time] > pl.Series(own)).sum()
            if later > 0.02 * frame[time].count():
                lags[time] = frame[time].quantile(0.5) or 0
        return sorted(lags, key=lags.__getitem__, reverse=True)

    def _hide_until(self, name: str, time: str) -> None:
        schema, frame = self.database.schema, self.database.frames[name]
        frame = frame[:: 1 + len(frame) // _SAMPLE]
        pending = frame[time].is_null().to_numpy()
        compared = min(pending.sum(), (~pending).sum()) >= 10
        lasting = schema.is_dimension(name) and names.matches(names.END, time)
        subject = names.stems(time) - names.stems(name)
        late, unsettled = {time: time}, []
        for column in self._open_columns(name):
            suspect = names.matches(names.OUTCOME, column) or names.matches(names.TOTAL, column)
            named_alike = name != MAIN and names.stems(column) & subject
            if named_alike or (compared and _tells_pending(frame[column], pending)):
                late[column] = time
            elif name != MAIN and (suspect or not (compared or lasting)):
                unsettled.append(column)
        self.database = self._with_late(name, late)
        hidden = self._with_late(name, dict.fromkeys(unsettled, time))
        before, after = (self._best(one, name, unsettled) for one in (self.database, hidden))
        if matter := [column for column in unsettled if before[column] > after[column] + _MATTERS]:
            self.questions.append(
                f"{self.inputs.paths[name]}: may {_quoted(matter)} be used as soon as the row is "
                f"there, or only from {time!r}? It changes the score. Pass "
                f"{flag('known_at', name, matter, known_at.ALWAYS)} or "
                f"{flag('known_at', name, matter, time)}."
            )
        self.database = hidden

    def _check_delays(self, name: str) -> None:
        """A delay or a duration is known only once it is over."""
        table, frame = self.database.schema.tables[name], self.database.frames[name]
        if name == MAIN or not table.time or self.database.schema.is_dimension(name):
            return
        numbers = [
            column for column in self._open_columns(name) if table.columns[column] == "number"
        ]
        delays = [
            c
            for c in numbers
            if names.matches(names.DELAY, c) and not names.matches(names.PLANNED, c)
        ]
        units = {
            c: "1s" if (name, c) in self.inputs.durations else names.length_unit(c) for c in delays
        }
        ends = {c: f"{table.time}+{c}*{unit}" for c, unit in units.items() if unit}
        self.database = self._with_late(name, ends)
        unit, seconds = ("1d", DAY) if table.known_after > DAY / 2 else ("1m", 60)
        delays = [c for c in delays if c not in ends and self._outlasts(name, frame[c] * seconds)]
        matter = [
            c for c, gini in self._best(self.database, name, delays).items() if gini > _MATTERS
        ]
        if not matter:
            return
        # What is missing when the delay is, such as the time of departure, comes with it.
        gaps = frame[matter[0]].is_null()
        others = [c for c in numbers if gaps.any() and frame[c].is_null().filter(gaps).all()]
        group = list(dict.fromkeys([*matter, *others]))
        example = flag("known_at", name, matter[:1], f"{table.time}+{matter[0]}*{unit}")
        self.questions.append(
            f"{self.inputs.paths[name]}: from when may {_quoted(group)} be used? A delay is known "
            f"only once it is over, which may be after the row's {table.time!r}. For each, give "
            f"its time, as in {example}; or pass "
            f"{flag('ignore', name, group)}; or, if they come with the row, "
            f"{flag('known_at', name, group, known_at.ALWAYS)}."
        )

    def _outlasts(self, name: str, seconds: pl.Series) -> bool:
        """Whether main rows fall between a row's time and the end of its delay."""
        dated = self.database.times[name] < NEVER
        starts = self.database.times[name][dated]
        ends = starts + (seconds.fill_null(0).to_numpy()[dated] * 1e6).clip(0, 1e16).astype(
            np.int64
        )
        times = np.sort(self.database.times[MAIN])
        return bool(
            (np.searchsorted(times, ends, "right") > np.searchsorted(times, starts, "right")).mean()
            > 0.01
        )

    def _check_undated(self) -> None:
        """A row's own columns, and its user's, may have been written after the outcome."""
        database, schema = self.database, self.database.schema
        tried = [
            feature
            for (name, column), features in self.features.items()
            if name == MAIN or name not in database.dated or schema.is_dimension(name)
            if column not in schema.tables[name].known_at and column not in schema.key_columns(name)
            if (name, "") not in self.inputs.overrides.known_at
            for feature in features[:_FEATURES_A_COLUMN]
            if not any(
                link.many and link.table in database.dated
                for link in (*feature.hops, *feature.source)
            )
        ]
        suspects: dict[str, dict[str, Strength]] = defaultdict(dict)
        for feature, found in self.probe.strengths(database, tried).items():
            name, column = _place(feature)
            column = column if column in schema.tables[name].columns else column.rpartition("[")[0]
            hinted = names.matches(names.OUTCOME, column) or (
                name != MAIN
                and (name in self.inputs.updated_in_place or names.matches(names.TOTAL, column))
            )
            limit = (_OWN_LIMITS if name == MAIN else _SIDE_LIMITS)[hinted]
            if (found.gini >= limit or found.pure) and column not in schema.tables[name].known_at:
                suspects[name][column] = found
        self.questions += [self._ask_undated(name, found) for name, found in suspects.items()]

    def _ask_undated(self, name: str, suspects: Mapping[str, Strength]) -> str:
        schema = self.database.schema
        # A time that dates the row, or a count of rows, stands for the whole table.
        whole = bool({"", schema.tables[name].time} & suspects.keys()) and name != MAIN
        columns = [] if whole else list(suspects)
        best = max(found.gini for found in suspects.values())
        score = f"R² {best:.2f}" if self.probe.regression else f"AUC {(1 + best) / 2:.2f}"
        return (
            f"{self.inputs.paths[name]}: {_quoted(columns) or 'having rows here'} alone predicts "
            f"{schema.target!r} ({score}), and nothing says when it was written. If it is updated "
            f"in place or follows the outcome, pass {flag('ignore', name, columns)}. If it was "
            f"known before each prediction, pass {flag('known_at', name, columns, known_at.ALWAYS)}."
        )


def _quoted(columns: list[str]) -> str:
    return ", ".join(map(repr, columns))


def _tells_pending(cells: pl.Series, pending: np.ndarray) -> bool:
    """Whether a column is blank, or otherwise different, while the later time has not come."""
    if cells.dtype == pl.List:
        cells = cells.list.len().cast(pl.Float64)
    categorical = cells.dtype == pl.Categorical
    values = (
        (cells.cast(pl.String).rank("dense") if categorical else cells).cast(pl.Float64).to_numpy()
    )
    filled = np.nan_to_num(values, nan=np.inf)
    distinct, counts = np.unique(filled[pending], return_counts=True)
    blank = filled == distinct[counts.argmax()]
    if blank[pending].mean() >= 0.98 and blank[~pending].mean() < 0.8:
        return True
    return (
        strength(values, categorical, 1.0 * pending, False, np.arange(len(values)) % 2 == 0).gini
        > 0.8
    )
