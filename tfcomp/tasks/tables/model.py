"""A table run as a model: a plan of features and a bag of LightGBM models, or weighted members."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from tfcomp.core import files
from tfcomp.core.errors import InputError
from tfcomp.core.settings import ExportSettings
from tfcomp.inputs.table import Table
from tfcomp.inputs.writing import write_table
from tfcomp.runs.run import Run
from tfcomp.tasks.tables import exporting, keys, reading, sources, staleness, submission, untimed
from tfcomp.tasks.tables.builder import Builder
from tfcomp.tasks.tables.database import typed_rows
from tfcomp.tasks.tables.events import Events
from tfcomp.tasks.tables.features import Feature, vocabularies
from tfcomp.tasks.tables.held_out import HeldOut
from tfcomp.tasks.tables.question import Question
from tfcomp.tasks.tables.reasons import Explained
from tfcomp.tasks.tables.rows import TrainingRows
from tfcomp.tasks.tables.schema import MAIN, Schema, read_schema
from tfcomp.tasks.tables.settings import Config, TablePredictSettings
from tfcomp.tasks.tables.submission import Layout, Prediction
from tfcomp.tasks.tables.target import Target
from tfcomp.tasks.tables.timeline import HISTORY_FILE, assemble
from tfcomp.tasks.tables.times import DateOptions
from tfcomp.workflow.averaging import AveragedModel
from tfcomp.workflow.results import Result

if TYPE_CHECKING:
    from tfcomp.tasks.tables.boosting import Booster
    from tfcomp.tasks.tables.selection import Plan

log = logging.getLogger(__name__)


def save(
    run: Run, config: Config, data: TrainingRows, plan: Plan, boosters: Sequence[Booster]
) -> dict[str, object]:
    """Write `model/`, which is all that prediction needs. Returns its entries for model.json."""
    files.remove(run.path / "model")
    with files.atomic(run.path / "model") as folder:
        files.write_json(folder / "schema.json", data.database.schema.as_json())
        files.write_json(folder / "plan.json", plan.as_json())
        data.history.write_parquet(folder / HISTORY_FILE, compression="lz4")
        for number, booster in enumerate(boosters):
            files.write_text(folder / f"lightgbm_{number:02d}.txt", booster.model_to_string())
        checksums = exporting.checksums(folder)

    gains = np.sum([booster.feature_importance("gain") for booster in boosters], axis=0)
    shares = gains / (gains.sum() or 1)
    ranked = np.argsort(-gains, kind="stable")
    lines = [(str(plan.features[number]), f"{shares[number]:.6f}") for number in ranked]
    write_table(run.path / "importance.csv", ("feature", "share_of_gain"), lines)
    return {
        "dates": config.dates,
        "decimal_mark": config.decimal_mark,
        "key_matches": data.key_matches,
        "question": asdict(data.question) if data.question else None,
        "crc32c": checksums,
    }


class TableModel(AveragedModel[TablePredictSettings]):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.target = Target.from_json(self.description["target"])
        self.metric = self.target.metric

    @cached_property
    def folder(self) -> Path:
        """A trained model's files. They are verified, since a lost one would change the mean."""
        folder = self.run.path / "model"
        for name, checksum in self.description["crc32c"].items():
            if files.checksum(folder / name) != checksum:
                raise files.damaged(folder / name)
        return folder

    @cached_property
    def schema(self) -> Schema:
        return read_schema(self.folder / "schema.json")

    @cached_property
    def planned_features(self) -> list[Feature]:
        stored = files.read_json(self.folder / "plan.json")["features"]
        return [Feature.from_json(feature) for feature in stored]

    @cached_property
    def boosters(self) -> list[Booster]:
        from tfcomp.tasks.tables import boosting

        names = [name for name in self.description["crc32c"] if name.startswith("lightgbm_")]
        return [boosting.load(self.folder / name) for name in names]

    def predict(self, settings: TablePredictSettings) -> Prediction:
        settings.refuse(["precision"], "does not apply to tables")
        tables = settings.tables
        mark = self._as_trained("decimal_mark", settings.decimal_mark)
        rows = self._rows(settings, mark)
        target = self.target.with_positive(settings.positive_class)
        layout = Layout.plan(rows, target, settings.sample_submission)
        explained: dict[TableModel, Explained] = {}

        def predict_with(model: TableModel) -> np.ndarray:
            features, x = model.features(tables, rows, settings.dates, mark)
            from tfcomp.tasks.tables import boosting  # LightGBM is slow to load

            boosters = model.boosters
            if settings.reasons:
                explained[model] = Explained(boosters, model.target, model.schema, features, x)
            return boosting.predict(boosters, model.target, x)

        outputs = self.averaged(predict_with)
        weighted = (replace(explained[model], weight=weight) for model, weight in self._weights())
        return Prediction(layout, outputs, weighted, settings.reasons)

    def _weights(self, own: float = 1) -> Iterator[tuple[TableModel, float]]:
        """Each trained model, and its weight in the prediction."""
        if not self.members:
            yield self, own
        for member, entry in zip(self.members, self.description.get("members", ()), strict=True):
            yield from member._weights(own * entry["weight"])

    def _rows(self, settings: TablePredictSettings, mark: str) -> Table:
        """From a file or, for a question, the entities that are active now."""
        model = next(self.trained_models())
        question = model.description.get("question")
        if settings.rows or not question:
            settings.refuse(["as_of"], "applies only to a run from a question, without --rows")
            path = settings.rows or (settings.tables and sources.kdd_test_rows(settings.tables))
            return reading.read(path or settings.required("rows"), mark)
        options = DateOptions(self._as_trained("dates", settings.dates), model.schema.time_zone)
        events = Events(Question(**question), settings.required("tables"), mark, options)
        return events.rows_to_score(events.now(settings.as_of))

    def _as_trained(self, flag: str, given: str) -> str:
        """--dates and --decimal_mark keep their values from training, unless given again."""
        if given != "auto":
            return given
        return next(self.trained_models()).description.get(flag, "auto")

    def features(
        self, tables: Path | None, rows: Table, dates: str = "auto", decimal_mark: str = "auto"
    ) -> tuple[list[Feature], np.ndarray]:
        """A trained model's features in the order of its inputs, and their `(rows, features)`."""
        dates = self._as_trained("dates", dates)
        decimal_mark = self._as_trained("decimal_mark", decimal_mark)
        schema = self.schema
        if tables is None and len(schema.tables) > 1:
            raise InputError("--tables is needed, since the run's features read side tables.")
        if not self.target.timed:
            rows = untimed.with_time(rows, is_new=True)
        frames = {
            keys.NEW_ROWS: typed_rows(rows, schema, dates),
            MAIN: pl.read_parquet(self.folder / HISTORY_FILE, glob=False),
            **(sources.read_side_tables(tables, schema, dates, decimal_mark) if tables else {}),
        }
        frames = keys.harmonise(schema, frames)
        frames = keys.respell_as_trained(schema, frames, vocabularies(self.planned_features))
        history = frames.pop(MAIN)
        new_rows = frames.pop(keys.NEW_ROWS)
        matches = keys.match_rates(schema, frames | {MAIN: new_rows})
        for line in keys.drops(self.description.get("key_matches", {}), matches):
            log.warning("%s Are the ids spelt as they were, and the tables up to date?", line)
        database, labels, positions = assemble(schema, frames, history, new_rows)
        for line in staleness.changes(database, len(history), positions):
            log.warning("%s", line)
        return Builder(database, labels, positions).matrix(self.planned_features)

    def export(self, folder: Path, settings: ExportSettings) -> str:
        settings.refuse(["precision", "format"], "does not apply to tables")
        exporting.log_training_data(exporting.write(self, folder))
        return "the LightGBM models and the feature plan"

    def truth(self) -> np.ndarray:
        return self.target.truth(HeldOut.load(self.run).y)

    def result_like(self, run: Run, rows: np.ndarray, predictions: np.ndarray) -> Result:
        held_out = replace(HeldOut.load(self.run).take(rows), predictions=predictions)
        held_out.save(run)
        return held_out.result(self.target, {"dates": self.description["dates"]})

    def test_ids(self) -> np.ndarray | None:
        return submission.stored_ids(self.run)

    def test_predictions(self) -> np.ndarray:
        return submission.stored_predictions(self.run)

    def test_writer(self, sample: Path | None) -> Callable[[Run, np.ndarray], None]:
        return partial(
            submission.save_test, submission.stored_layout(self.run, self.target, sample)
        )


def require_same_target(models: Sequence[TableModel]) -> None:
    first, *others = models
    for other in others:
        if not other.target.agrees_with(first.target):
            raise InputError(
                f"{other.run.path} and {first.run.path} need the same --target, --problem and "
                "--positive_class."
            )
