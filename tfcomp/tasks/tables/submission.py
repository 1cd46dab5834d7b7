"""Submission files: the rows as they came, or those of a sample."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from tfcomp.core import files
from tfcomp.core.errors import InputError
from tfcomp.inputs import binary
from tfcomp.inputs.table import Table
from tfcomp.inputs.values import as_text
from tfcomp.runs.run import Run
from tfcomp.tasks.tables import reading
from tfcomp.tasks.tables.target import Target


@dataclass(frozen=True)
class Layout:
    """A submission: the rows as they came, or a sample's, with the answer last."""

    given: pl.DataFrame
    rows: np.ndarray  # where each of `given` is among the rows to score
    target: Target
    headings: list[str]

    @classmethod
    def plan(cls, raw: Table, target: Target, sample: Path | None) -> "Layout":
        if not len(raw.frame):
            raise InputError(f"{raw.path} has no rows to score.")
        if sample is None:
            given = raw.frame.drop(pl.selectors.by_name(raw.find(target.name) or []))
            return cls(
                given,
                np.arange(len(given)),
                target,
                target.classes if target.problem == "multiclass" else [target.heading],
            )
        wanted = reading.read(sample)
        if not len(wanted.frame):
            raise InputError(f"{sample} has no rows.")
        answers = {*target.outputs, *target.classes, wanted.find(target.name)}
        ids = [name for name in wanted.frame.columns if raw.find(name) and name not in answers]
        ids = ids[
            : wanted.frame.width - 1
        ]  # where the rows have all its columns, the last is the answer
        headings = [name for name in wanted.frame.columns if name not in ids]
        if not ids or (len(headings) > 1 and set(headings) != set(target.classes)):
            raise InputError(
                f"{sample} needs columns of {raw.path} that name a row, and then the answer, or one column a class."
            )
        if target.problem == "binary" and len(headings) == 1 and target.scored(headings[0]) is None:
            raise binary.ask_positive_class(f"{sample}, under {headings[0]!r},", target.classes)
        ours, theirs = (
            pl.DataFrame({name: as_text(one.column(name)) for name in ids}) for one in (raw, wanted)
        )
        rows = theirs.join(
            ours.with_row_index("tfcomp:row").filter(ours.is_unique()),
            ids,
            "left",
            maintain_order="left",
        )["tfcomp:row"]
        wanted.refuse(
            theirs[ids[0]], rows.is_null(), f"does not name exactly one row of {raw.path}."
        )
        return cls(
            wanted.frame.select(pl.selectors.by_name(ids)), rows.to_numpy(), target, headings
        )

    def frame(self, scores: np.ndarray, by_class: bool = False) -> pl.DataFrame:
        """With several classes, one heading gets the likeliest."""
        scores, target = scores[self.rows], self.target
        if target.problem == "binary":
            scores = np.hstack([1 - scores, scores])
        if target.problem == "regression":
            answers = {self.headings[0]: scores[:, 0]}
        elif by_class or len(self.headings) > 1:
            wanted = target.classes if by_class else self.headings
            answers = {name: scores[:, target.classes.index(name)] for name in wanted}
        elif target.problem == "binary":
            scored = target.scored(self.headings[0])
            answers = {self.headings[0]: scores[:, 1 if scored is None else scored]}
        else:
            answers = {self.headings[0]: np.array(target.classes)[scores.argmax(1)]}
        return self.given.hstack(
            [
                pl.Series(name + "_" * (name in self.given.columns), values)
                for name, values in answers.items()
            ]
        )


def save_test(run: Run, layout: Layout, scores: np.ndarray) -> None:
    """With the rows as they came, so that an ensemble can write its own submission."""
    reading.write(run.path / "test_rows.parquet", layout.given)
    files.write_arrays(
        run.path / "test_rows.npz", {"scores": scores[layout.rows], "headings": layout.headings}
    )
    reading.write(run.path / "submission.csv", layout.frame(scores))
