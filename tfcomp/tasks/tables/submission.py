"""Predictions as files: the layout of a submission, and the test rows that a run stores."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from tfcomp.core import files
from tfcomp.core.errors import InputError
from tfcomp.inputs import binary
from tfcomp.inputs.table import Table
from tfcomp.inputs.values import as_text
from tfcomp.runs.run import Run
from tfcomp.tasks.tables import reading, reasons
from tfcomp.tasks.tables.reasons import Explained
from tfcomp.tasks.tables.settings import TablePredictSettings
from tfcomp.tasks.tables.target import Target

_ROW = "tfcomp:row"


@dataclass(frozen=True)
class Layout:
    """A submission has the input's rows or a sample submission's, followed by the answers."""

    given: pl.DataFrame  # the columns before the answers
    rows: np.ndarray  # the position of each row of `given` among the rows that are predicted
    target: Target
    headings: list[str]  # of the answers

    @classmethod
    def plan(cls, table: Table, target: Target, sample: Path | None) -> Layout:
        if not table.height:
            raise InputError(f"{table.path} has no rows to score.")
        if sample:
            return cls._like_sample(table, target, reading.read(sample))
        given = table.frame.drop(pl.selectors.by_name(table.find(target.name) or []))
        return cls(given, np.arange(len(given)), target, target.headings)

    @classmethod
    def _like_sample(cls, table: Table, target: Target, sample: Table) -> Layout:
        if not sample.height:
            raise InputError(f"{sample.path} has no rows.")
        answers = {*target.outputs, *target.classes, sample.find(target.name)}
        ids = [name for name in sample.frame.columns if table.find(name) and name not in answers]
        ids = ids[: sample.frame.width - 1]  # if the rows have every column, the last is the answer
        headings = [name for name in sample.frame.columns if name not in ids]
        if not ids or (len(headings) > 1 and set(headings) != set(target.classes)):
            raise InputError(
                f"{sample.path} needs columns of {table.path} that name a row, and then the "
                "answer, or one column a class."
            )
        is_one_score = (
            target.problem == "binary" and len(headings) == 1 and not target.writes_labels
        )
        if is_one_score and target.class_under(headings[0]) is None:
            place = f"{sample.path}, under {headings[0]!r},"
            raise binary.ask_positive_class(place, target.classes)

        ours = pl.DataFrame({name: as_text(table.column(name)) for name in ids})
        theirs = pl.DataFrame({name: as_text(sample.column(name)) for name in ids})
        unique = ours.with_row_index(_ROW).filter(ours.is_unique())
        rows = theirs.join(unique, ids, "left", maintain_order="left")[_ROW]
        problem = f"does not name exactly one row of {table.path}."
        sample.refuse(theirs[ids[0]], rows.is_null(), problem)
        given = sample.frame.select(pl.selectors.by_name(ids))
        return cls(given, rows.to_numpy(), target, headings)

    def frame(self, outputs: np.ndarray, by_class: bool = False) -> pl.DataFrame:
        """The submission for a model's `(rows, outputs)`."""
        answers = [
            _beside(self.given, pl.Series(name, values))
            for name, values in self._answers(outputs[self.rows], by_class).items()
        ]
        return self.given.hstack(answers)

    def _answers(self, outputs: np.ndarray, by_class: bool) -> dict[str, np.ndarray]:
        target = self.target
        heading = self.headings[0]
        if target.problem == "regression":
            return {heading: outputs[:, 0]}
        probabilities = target.probabilities(outputs)
        if by_class or len(self.headings) > 1:
            names = target.classes if by_class else self.headings
            return {name: probabilities[:, target.classes.index(name)] for name in names}
        if target.problem == "binary" and not target.writes_labels:
            return {heading: probabilities[:, target.scored_class(heading)]}
        return {heading: target.metric.labels(outputs, target.decision)}


def _beside(frame: pl.DataFrame, cells: pl.Series) -> pl.Series:
    """A new column, under a name that the frame does not have."""
    return _beside(frame, cells.alias(f"{cells.name}_")) if cells.name in frame.columns else cells


class Prediction:
    """What `api.predict` returns: `scores` of shape `(rows, names)`, in the order of the rows.

    For classes, `labels` has the answers that serve the run's metric. `reasons` has a list for each
    row, if any were asked for.
    """

    def __init__(
        self, layout: Layout, outputs: np.ndarray, models: Iterable[Explained] = (), count: int = 0
    ) -> None:
        self._layout = layout
        self._outputs = outputs
        self._reason_count = count
        target = layout.target
        self.names = target.outputs
        self.scores = outputs
        if target.problem == "binary":
            self.names = target.score_names
            self.scores = target.probabilities(outputs)[:, [target.scored_class(self.names[0])]]
        if target.problem == "binary" and len(layout.headings) == 1 and not target.writes_labels:
            # A sample's heading may choose the class whose score is written, and so is explained.
            target = target.with_positive(target.classes[target.scored_class(layout.headings[0])])
        self.reasons = reasons.strongest(models, target, outputs, count) if count else []

    @property
    def labels(self) -> np.ndarray:
        target = self._layout.target
        if target.problem == "regression":
            raise InputError(f"{target.name!r} holds numbers, which are in `scores`.")
        return target.metric.labels(self._outputs, target.decision)

    @property
    def frame(self) -> pl.DataFrame:
        """What `--output` holds."""
        frame = self._layout.frame(self._outputs)
        why = reasons.as_columns(self.reasons, self._reason_count)
        return frame.hstack([_beside(frame, cells[self._layout.rows]) for cells in why])

    def __len__(self) -> int:
        return len(self.scores)

    def write(self, settings: TablePredictSettings) -> None:
        if settings.output:
            reading.write(settings.output, self.frame)
        if settings.probabilities:
            reading.write(settings.probabilities, self._layout.frame(self._outputs, by_class=True))


def save_test(
    layout: Layout, run: Run, outputs: np.ndarray, models: Iterable[Explained] = (), count: int = 0
) -> None:
    """The rows are stored with the submission, so that an ensemble can write its own."""
    # The run's own target has the decision, which was tuned after the layout was planned.
    stored = files.read_json(run.path / "model.json")["target"]
    layout = replace(layout, target=Target.from_json(stored))
    if count:
        reading.write(run.path / "reasons.csv", Prediction(layout, outputs, models, count).frame)
    reading.write(run.path / "test_rows.parquet", layout.given)
    arrays = {"scores": outputs[layout.rows], "headings": layout.headings}
    files.write_arrays(run.path / "test_rows.npz", arrays)
    reading.write(run.path / "submission.csv", layout.frame(outputs))


def stored_ids(run: Run) -> np.ndarray | None:
    """Test rows have no ids. Each is identified by its contents, and by which copy of it it is."""
    path = run.path / "test_rows.parquet"
    if not path.exists():
        return None
    hashes = pl.DataFrame({"hash": reading.read(path).frame.hash_rows()})
    return hashes.with_columns(copy=pl.int_range(pl.len()).over("hash")).hash_rows().to_numpy()


def stored_predictions(run: Run) -> np.ndarray:
    return files.read_arrays(run.path / "test_rows.npz", "scores")["scores"]


def stored_layout(run: Run, target: Target, sample: Path | None) -> Layout:
    """The layout of a run's own submission, or that of a sample for the same rows."""
    table = reading.read(run.path / "test_rows.parquet")
    if sample:
        return Layout.plan(table, target, sample)
    headings = files.read_arrays(run.path / "test_rows.npz", "headings")["headings"]
    return Layout(table.frame, np.arange(table.height), target, headings.tolist())
