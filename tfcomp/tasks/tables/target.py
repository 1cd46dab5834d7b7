"""The column that is predicted: its kind, its classes, its metric and the headings of answers."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from tfcomp.core.errors import InputError
from tfcomp.inputs import binary
from tfcomp.inputs.table import Table
from tfcomp.inputs.values import as_text
from tfcomp.scoring.continuous import Auc, LogLoss, MeanSquaredError
from tfcomp.scoring.metric import MeanMetric, Metric
from tfcomp.tasks.tables import columns

MAX_CLASSES = 200
_MAX_NUMBERED_CLASSES = 10  # a target with more whole numbers than this is a regression


@dataclass(frozen=True)
class Target:
    """Labels are one number a row, which for classes is the position in `classes`.

    A model's outputs are `(rows, outputs)`: the probability of the second of two classes, the
    probability of each of several classes, or the value.
    """

    name: str
    problem: str  # binary, multiclass or regression
    classes: list[str]
    positive: str = ""  # from --positive_class
    # The first release wrote one answer under the target's name, which was the probability of the
    # second of two classes, or the likeliest of several. Its runs still do.
    one_heading: bool = False

    def as_json(self) -> dict[str, object]:
        stored: dict[str, object] = {
            "name": self.name,
            "problem": self.problem,
            "classes": self.classes,
        }
        if not self.one_heading:
            stored["positive"] = self.positive
        return stored

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Target":
        return cls(**stored, one_heading="positive" not in stored)

    def agrees_with(self, other: "Target") -> bool:
        """Whether models of the two can be averaged."""
        if (self.name, self.problem, self.classes) != (other.name, other.problem, other.classes):
            return False
        return self.one_heading or other.one_heading or self.positive == other.positive

    @property
    def loss(self) -> MeanMetric:
        """What the models minimise."""
        return MeanSquaredError() if self.problem == "regression" else LogLoss()

    @property
    def metric(self) -> Metric:
        return Auc() if self.problem == "binary" else self.loss

    @property
    def outputs(self) -> list[str]:
        """The names of a model's outputs."""
        if self.problem == "multiclass":
            return self.classes
        if self.problem == "binary" and not self.one_heading:
            return [binary.score_heading(self.name, self.classes, 1)]
        return [self.name]

    @property
    def headings(self) -> list[str]:
        """Of the answers, without a sample submission. A binary score's heading names its class."""
        if self.one_heading:
            return [self.name]
        if self.problem != "binary":
            return self.outputs
        positive = binary.positive_class(self.classes, self.positive, self.name)
        return [binary.score_heading(self.name, self.classes, 1 if positive is None else positive)]

    def class_under(self, heading: str) -> int | None:
        """Which of two classes a score under this heading is for; None if that is ambiguous."""
        if self.one_heading:
            return 1
        for position in (0, 1):
            if heading == f"{self.name}_{self.classes[position]}" and not self.positive:
                return position
        found = binary.positive_class(self.classes, self.positive, heading)
        if found is not None:
            return found
        return binary.positive_class(self.classes, heading=self.name)

    def scored_class(self, heading: str) -> int:
        """As `class_under`, with the second class where that is ambiguous."""
        position = self.class_under(heading)
        return 1 if position is None else position

    def with_positive(self, name: str) -> "Target":
        """This target with --positive_class applied, if it is given."""
        if not name:
            return self
        if self.problem != "binary":
            raise InputError(
                f"--positive_class needs two classes, and {self.name!r} is {self.problem}."
            )
        is_second = binary.positive_class(self.classes, name) == 1
        positive = self.classes[1] if is_second else self.classes[0]
        return replace(self, positive=positive, one_heading=False)

    def truth(self, y: np.ndarray) -> np.ndarray:
        """Labels in the shape of a model's outputs."""
        if self.problem == "multiclass":
            return y[:, None] == np.arange(len(self.classes))
        return y[:, None]

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """`(rows, classes)`."""
        return np.hstack([1 - outputs, outputs]) if self.problem == "binary" else outputs

    def other_scores(self, y: np.ndarray, outputs: np.ndarray) -> dict[str, float]:
        loss = self.loss.score(self.truth(y), outputs)
        if self.problem == "regression":
            return {"rmse": loss**0.5, "mae": float(np.abs(outputs[:, 0] - y).mean())}
        chosen = self.probabilities(outputs).argmax(1)
        return {"log_loss": loss, "accuracy": float((chosen == y).mean())}


def read_target(
    table: Table, name: str, problem: str, as_stored: bool
) -> tuple[Target, np.ndarray]:
    """The target and the labels. Classes are sorted, so 1, true and yes come second."""
    numeric = problem == "regression" or columns.infer(table, name) == "number"
    if numeric:
        values = columns.convert(table, name, "number", as_stored)
    else:
        values = columns.convert(table, name, "category", as_stored).cast(pl.String)
    cells = table.column(name)
    remedy = "Fill it in, or remove the row."
    table.refuse(cells, values.is_null(), f"leaves the row without a label. {remedy}")
    distinct = values.unique().sort()
    if len(distinct) < 2:
        raise InputError(
            f"{table.path}: {name!r} has one value only, so there is nothing to learn."
        )
    if problem == "auto":
        problem = _infer_problem(distinct)
    if problem == "regression":
        return Target(name, problem, []), values.to_numpy()
    if len(distinct) > (2 if problem == "binary" else MAX_CLASSES):
        raise InputError(
            f"{table.path}: {name!r} has {len(distinct)} values, too many for {problem}. "
            "Is it the right --target?"
        )

    classes = [f"{value:.15g}" if numeric else value for value in distinct]
    if numeric and classes == ["0", "1"]:  # true and false keep the spelling of the file
        classes = [as_text(cells.filter(values == value))[0] for value in distinct]
    differ_in_case = len({one.casefold() for one in classes}) < len(classes)
    if differ_in_case and min(map(len, classes)) > 1:
        raise InputError(
            f"{table.path}: some classes of {name!r} differ only in letter case. "
            "Spell each one way."
        )
    target = Target(name, "binary" if len(classes) == 2 else problem, classes)
    return target, distinct.search_sorted(values).to_numpy().astype(float)


def _infer_problem(distinct: pl.Series) -> str:
    if len(distinct) == 2:
        return "binary"
    if not distinct.dtype.is_numeric():
        return "multiclass"
    is_quantity = len(distinct) > _MAX_NUMBERED_CLASSES or (distinct % 1 != 0).any()
    return "regression" if is_quantity else "multiclass"
