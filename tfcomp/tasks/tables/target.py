"""The column that is predicted: its kind, its classes, its metric and the headings of answers."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from tfcomp.core.errors import InputError
from tfcomp.inputs import binary
from tfcomp.inputs.schema import Schema
from tfcomp.inputs.table import Table
from tfcomp.inputs.values import as_text
from tfcomp.scoring.classification import log_loss_rows
from tfcomp.tasks.tables import columns
from tfcomp.tasks.tables.metrics import DEFAULTS, TableMetric, Unscaled

MAX_CLASSES = 200
_MAX_NUMBERED_CLASSES = 10  # a target with more whole numbers than this is a regression
_LONG_TAIL = 1.0  # a standard deviation as a multiple of the mean; an exponential tail has this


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
    metric_name: str = ""  # runs from before --metric have none
    answers: str = "auto"  # as the flag
    rows: int = 0  # that have labels
    bounds: list[float] = field(default_factory=list)  # of the labels, and so of each forecast
    long_tailed: bool = False  # as spending is: 0 or more, with a few labels far above the rest
    decision: list[float] = field(default_factory=list)  # tuned class weights, or cut points
    timed: bool = True  # whether its rows have times, and are in their order

    def as_json(self) -> dict[str, object]:
        stored = asdict(self)
        if stored.pop("one_heading"):
            del stored["positive"]
        return stored

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Target:
        return cls(**stored, one_heading="positive" not in stored)

    def agrees_with(self, other: Target) -> bool:
        """Whether models of the two can be averaged."""
        if (self.name, self.problem, self.classes) != (other.name, other.problem, other.classes):
            return False
        return self.one_heading or other.one_heading or self.positive == other.positive

    @cached_property
    def metric(self) -> TableMetric:
        schema = Schema(
            self.classes,
            multilabel=False,
            label_heading=self.name,
            answers=self.answers,
            positive_class=self.positive,
        )
        if self.problem == "regression":
            scale = Unscaled(self.bounds[:1] or [0], self.bounds[1:])
            schema = Schema([self.name], multilabel=True, scale=scale)
        return TableMetric(self.metric_name or DEFAULTS[self.problem], schema, self.timed)

    @property
    def writes_labels(self) -> bool:
        """Whether a submission without a sample holds classes, and not their probabilities."""
        if self.answers != "auto":
            return self.answers == "labels"
        metric = self.metric.inner
        return bool(metric.top_k) or not metric.judges_probabilities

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
        return [self.name] if self.one_heading or self.writes_labels else self.score_names

    @property
    def score_names(self) -> list[str]:
        if self.one_heading or self.problem != "binary":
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

    def with_positive(self, name: str) -> Target:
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

    def bounded_by(self, y: np.ndarray) -> Target:
        """For models of these labels. None forecasts a number that is outside their range."""
        return self if self.classes else replace(self, bounds=[float(y.min()), float(y.max())])

    def other_scores(self, y: np.ndarray, outputs: np.ndarray) -> dict[str, float]:
        if self.problem == "regression":
            errors = np.abs(outputs[:, 0] - y)
            return {"rmse": float((errors**2).mean() ** 0.5), "mae": float(errors.mean())}
        chosen = self.probabilities(outputs).argmax(1)
        return {"log_loss": self.log_loss(y, outputs), "accuracy": float((chosen == y).mean())}

    def log_loss(self, y: np.ndarray, outputs: np.ndarray) -> float:
        return float(log_loss_rows(self.truth(y) == 1, outputs, self.problem == "binary").mean())


def read_target(
    table: Table, name: str, problem: str, as_stored: bool, has_classes: bool = False
) -> tuple[Target, np.ndarray]:
    """The target and the labels. Classes are sorted, so 1, true and yes come second.

    `has_classes` says that the metric is one of classes, however many whole numbers there are.
    """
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
        problem = _infer_problem(distinct, MAX_CLASSES if has_classes else _MAX_NUMBERED_CLASSES)
    if problem == "regression":
        y = values.to_numpy()
        long_tailed = bool(y.min() >= 0 and y.std() > _LONG_TAIL * y.mean())
        return Target(name, problem, [], rows=len(y), long_tailed=long_tailed).bounded_by(y), y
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


def _infer_problem(distinct: pl.Series, max_numbered: int) -> str:
    if len(distinct) == 2:
        return "binary"
    if not distinct.dtype.is_numeric():
        return "multiclass"
    is_quantity = len(distinct) > max_numbered or (distinct % 1 != 0).any()
    return "regression" if is_quantity else "multiclass"
