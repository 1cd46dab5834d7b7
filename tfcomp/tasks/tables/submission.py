"""Submission files: the rows as they came, or those of a sample."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from tfcomp.core import files
from tfcomp.core.errors import InputError
from tfcomp.core.run import Run
from tfcomp.inputs.table import Table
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
            return cls(given, np.arange(len(given)), target, [target.name])
        wanted = reading.read(sample)
        if not len(wanted.frame):
            raise InputError(f"{sample} has no rows.")
        answers = {*target.outputs, wanted.find(target.name)}
        ids = [name for name in wanted.frame.columns if raw.find(name) and name not in answers]
        ids = ids[: wanted.frame.width - 1]  # where the rows have all its columns, the last is the answer
        headings = [name for name in wanted.frame.columns if name not in ids]
        if not ids or (len(headings) > 1 and set(headings) != set(target.outputs)):
            raise InputError(
                f"{sample} needs columns of {raw.path} that name a row, and then the answer, or one column a class."
            )
        ours, theirs = (pl.DataFrame({name: one.column(name).cast(pl.String) for name in ids}) for one in (raw, wanted))
        rows = theirs.join(
            ours.with_row_index("tfcomp:row").filter(ours.is_unique()), ids, "left", maintain_order="left"
        )["tfcomp:row"]
        wanted.refuse(theirs[ids[0]], rows.is_null(), f"does not name exactly one row of {raw.path}.")
        return cls(wanted.frame.select(pl.selectors.by_name(ids)), rows.to_numpy(), target, headings)

    def frame(self, scores: np.ndarray, by_class: bool = False) -> pl.DataFrame:
        """With several classes, one heading gets the likeliest."""
        scores, target = scores[self.rows], self.target
        if by_class and target.problem == "binary":
            answers = dict(zip(target.classes, (1 - scores[:, 0], scores[:, 0]), strict=True))
        elif by_class or len(self.headings) > 1:
            answers = {
                name: scores[:, target.outputs.index(name)] for name in (target.outputs if by_class else self.headings)
            }
        else:
            answers = {
                self.headings[0]: np.array(target.classes)[scores.argmax(1)] if scores.shape[1] > 1 else scores[:, 0]
            }
        return self.given.hstack(
            [pl.Series(name + "_" * (name in self.given.columns), values) for name, values in answers.items()]
        )


def save_test(run: Run, layout: Layout, scores: np.ndarray) -> None:
    """With the rows as they came, so that an ensemble can write its own submission."""
    reading.write(run.path / "test_rows.parquet", layout.given)
    files.write_arrays(run.path / "test_rows.npz", {"scores": scores[layout.rows], "headings": layout.headings})
    reading.write(run.path / "submission.csv", layout.frame(scores))
