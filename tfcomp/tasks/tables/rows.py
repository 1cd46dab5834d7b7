"""The rows to learn from and to score, in the order of time and checked."""

import numpy as np
import polars as pl

from tfcomp.core import files
from tfcomp.core.errors import InputError
from tfcomp.tasks.tables import keys, reading
from tfcomp.tasks.tables.association import Probe
from tfcomp.tasks.tables.data import Inputs
from tfcomp.tasks.tables.database import typed_rows
from tfcomp.tasks.tables.leaks import Review
from tfcomp.tasks.tables.schema import MAIN
from tfcomp.tasks.tables.settings import TableSettings
from tfcomp.tasks.tables.timeline import KNOWN, LABEL, Timeline, assemble


class TrainingRows:
    def __init__(self, settings: TableSettings, inputs: Inputs) -> None:
        self.target, self.layout = inputs.target, inputs.layout
        times = inputs.rows[settings.time_column or ""].to_numpy()
        self.order = np.argsort(times, kind="stable")
        self.timeline = Timeline.of(times[self.order], settings.folds, settings.label_delay or 0)
        self.y = inputs.y[self.order]
        self.history = inputs.rows[self.order].with_columns(
            pl.Series(LABEL, self.y), pl.Series(KNOWN, self.timeline.known)
        )
        test = typed_rows(inputs.test, inputs.schema, settings.dates) if inputs.test else None
        frames = {MAIN: self.history, **inputs.sides} | ({} if test is None else {keys.ROWS: test})
        frames = keys.with_zeros(inputs.schema, frames)
        self.history, test = frames[MAIN], frames.get(keys.ROWS)
        self.key_matches = keys.match_rates(inputs.schema, frames)
        in_test = {} if test is None else keys.match_rates(inputs.schema, frames | {MAIN: test})
        self.key_drops = keys.drops(self.key_matches, in_test)
        sides = {name: frames[name] for name in inputs.sides}
        self.database, self.labels, self.test_places = assemble(
            inputs.schema, sides, self.history, test
        )
        if np.ptp(self.y[self.timeline.training_rows(0)]) == 0:
            raise InputError(
                f"All rows before the first fold have one value of {inputs.target.name!r}. Is --time_column right?"
            )
        if inputs.inferred:
            probe = Probe(self.database, self.labels, len(self.y), self.target)
            self.database = Review(self.database, probe, inputs).run(settings.label_delay or 0)
        self.fingerprints = {
            "rows": reading.digest([self.history.drop(KNOWN)]),
            "labels": files.digest(self.order, self.timeline.times, self.y, self.timeline.starts),
            "tables": files.digest(
                self.database.schema.as_json(), reading.digest(list(inputs.sides.values()))
            ),
            "test rows": reading.digest([] if test is None else [test]),
            "submission's rows or columns": files.digest(
                *((self.layout.rows, self.layout.headings) if self.layout else ())
            ),
        }
