"""The training and test rows, with their folds and their side tables."""

import numpy as np
import polars as pl

from tfcomp.core import files
from tfcomp.core.errors import InputError
from tfcomp.tasks.tables import keys, reading, staleness
from tfcomp.tasks.tables.association import LabelledSample
from tfcomp.tasks.tables.data import Inputs
from tfcomp.tasks.tables.database import typed_rows
from tfcomp.tasks.tables.dealing import Deal
from tfcomp.tasks.tables.features import AGGREGATES, Feature, with_parts
from tfcomp.tasks.tables.leaks import LeakCheck
from tfcomp.tasks.tables.schema import MAIN
from tfcomp.tasks.tables.settings import Config
from tfcomp.tasks.tables.timeline import KNOWN, LABEL, Timeline, assemble


class TrainingRows:
    """The training rows are in the order of time or, if they have none, in that of the `deal`."""

    def __init__(self, inputs: Inputs, config: Config, deal: Deal | None = None) -> None:
        schema = inputs.schema
        self.target = inputs.target
        self.layout = inputs.layout
        self.question = inputs.question
        self.made_labels = inputs.main.frame if inputs.question else None
        times = inputs.rows[schema.time_column].to_numpy()
        # Each row's position in its file.
        self.order = deal.order if deal else np.argsort(times, kind="stable")
        self.groups = deal.groups if deal else self.order
        self.split = deal or Timeline.of(times[self.order], config.folds, config.label_delay)
        self.y = inputs.y[self.order]
        if not deal and np.ptp(self.y[self.split.training_rows(0)]) == 0:
            raise InputError(
                f"All rows before the first fold have one value of {self.target.name!r}. "
                "Is --time_column right?"
            )

        history = inputs.rows[self.order].with_columns(
            pl.Series(LABEL, self.y), pl.Series(KNOWN, self.split.known)
        )
        frames = {MAIN: history, **inputs.sides}
        if inputs.test:
            frames[keys.NEW_ROWS] = typed_rows(inputs.test, schema, config.dates)
        frames = keys.harmonise(schema, frames)
        self.history = frames.pop(MAIN)
        test = frames.pop(keys.NEW_ROWS, None)

        self.key_matches = keys.match_rates(schema, frames | {MAIN: self.history})
        self.key_drops = []
        if test is not None:
            in_test = keys.match_rates(schema, frames | {MAIN: test})
            self.key_drops = keys.drops(self.key_matches, in_test)
        self.database, self.labels, self.test_positions = assemble(
            schema, frames, self.history, test
        )
        if inputs.is_inferred:
            sample = LabelledSample(self.database, self.labels, len(self.y), self.target)
            self.database = LeakCheck(self.database, sample, inputs).run(config.label_delay)
        self.database = staleness.as_stale_as(self.database, len(self.y), self.test_positions)
        self.fingerprints = self._fingerprints(inputs, test)

    def can_use(self, feature: Feature) -> bool:
        """A question's rows stop at the last cut-off, so new rows would find gaps among them."""
        return not self.question or not any(
            part.op in AGGREGATES and part.op != "target" and not part.source
            for part in with_parts([feature])
        )

    def _fingerprints(self, inputs: Inputs, test: pl.DataFrame | None) -> dict[str, str]:
        earlier = inputs.earlier
        schema = self.database.schema
        schema_json = earlier.schema_json(schema) if earlier else schema.as_json()
        layout = [self.layout.rows, self.layout.headings] if self.layout else []
        folds = self.split.starts if isinstance(self.split, Timeline) else self.split.folds
        fingerprints = {
            "rows": reading.digest([self.history.drop(KNOWN)]),
            "labels": files.digest(self.order, self.split.times, self.y, folds),
            "tables": files.digest(schema_json, reading.digest(list(inputs.sides.values()))),
            "test rows": reading.digest([] if test is None else [test]),
            "submission's rows or columns": files.digest(*layout),
        }
        if earlier:  # it can be held only to the fingerprints that it recorded
            return {name: fingerprints[name] for name in earlier.run.identity["data"]}
        return fingerprints
