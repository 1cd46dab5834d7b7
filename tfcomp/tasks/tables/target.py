"""What is predicted, and how predictions are scored."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from tfcomp.core.errors import InputError
from tfcomp.inputs import binary
from tfcomp.inputs.table import Table
from tfcomp.inputs.values import as_text
from tfcomp.scoring.classification import log_loss_rows
from tfcomp.tasks.tables import columns

MAX_CLASSES = 200


@dataclass(frozen=True)
class Target:
    """Predictions are `(rows, outputs)`: the second class's probability, every class's, or the value."""

    name: str
    problem: str
    classes: list[str]
    positive: str = ""  # the class that the user wants scored

    @property
    def metric(self) -> str:
        return {"binary": "auc", "multiclass": "log_loss", "regression": "mean_squared_error"}[
            self.problem
        ]

    @property
    def sign(self) -> int:
        return 1 if self.problem == "binary" else -1

    @property
    def outputs(self) -> list[str]:
        if self.problem == "binary":
            return [binary.score_heading(self.name, self.classes, 1)]
        return self.classes or [self.name]

    @property
    def heading(self) -> str:
        """Of a single answer. That of a binary score says which class it is for."""
        if self.problem != "binary":
            return self.name
        positive = binary.positive_class(self.classes, self.positive, self.name)
        return binary.score_heading(self.name, self.classes, 1 if positive is None else positive)

    def scored(self, heading: str) -> int | None:
        """Of two classes, the one whose probability goes under a heading; None if that is open."""
        for position in (0, 1):
            if heading == f"{self.name}_{self.classes[position]}" and not self.positive:
                return position
        found = binary.positive_class(self.classes, self.positive, heading)
        return binary.positive_class(self.classes, heading=self.name) if found is None else found

    def with_positive(self, name: str) -> "Target":
        """As --positive_class says, if it is given."""
        if not name:
            return self
        if self.problem != "binary":
            raise InputError(
                f"--positive_class needs two classes, and {self.name!r} is {self.problem}."
            )
        return replace(self, positive=self.classes[binary.positive_class(self.classes, name) or 0])

    def wide(self, y: np.ndarray) -> np.ndarray:
        """The truth in the shape of predictions."""
        return (
            y[:, None] == np.arange(len(self.classes))
            if self.problem == "multiclass"
            else y[:, None]
        )

    def losses(self, y: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        if self.problem == "regression":
            return (predictions[:, 0] - y) ** 2
        return log_loss_rows(self.wide(y) == 1, predictions, multilabel=self.problem == "binary")

    def row_scores(self, y: np.ndarray, predictions: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """Scores whose mean over a fold is its metric."""
        if self.problem != "binary":
            return self.losses(y, predictions)
        if any(np.ptp(y[folds == fold]) == 0 for fold in np.unique(folds)):
            folds = np.zeros(len(y))  # a fold of one class has no AUC of its own, so all are pooled
        scores = np.empty(len(y))
        for fold in np.unique(folds):
            scores[folds == fold] = auc_rows(y[folds == fold] == 1, predictions[folds == fold, 0])
        return scores

    def other_scores(self, y: np.ndarray, predictions: np.ndarray) -> dict[str, Any]:
        loss = float(self.losses(y, predictions).mean())
        if self.problem == "regression":
            return {"rmse": loss**0.5, "mae": float(np.abs(predictions[:, 0] - y).mean())}
        chosen = predictions[:, 0] > 0.5 if self.problem == "binary" else predictions.argmax(1)
        return {"log_loss": loss, "accuracy": float((chosen == y).mean())}


def auc_rows(positive: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The AUC plus each row's influence on it (DeLong's components), so they have its mean and its noise."""
    if positive.all() or not positive.any():
        return np.full(len(scores), 0.5)
    ranks = pl.Series(scores).rank().to_numpy().astype(float)
    placed = np.empty(len(scores))
    for side in (positive, ~positive):  # the share of the other class that a row is above
        placed[side] = (ranks[side] - pl.Series(scores[side]).rank().to_numpy()) / (~side).sum()
    placed[~positive] = 1 - placed[~positive]
    auc = placed[positive].mean()
    return auc + (placed - auc) / np.where(positive, positive.mean(), 1 - positive.mean())


def read_target(raw: Table, name: str, problem: str) -> tuple[Target, np.ndarray]:
    """Classes are numbered in their sorted order, so 1, true and yes are the positive ones."""
    numeric = problem == "regression" or columns.infer(raw, name) == "number"
    values = columns.convert(raw, name, "number" if numeric else "category")
    raw.refuse(
        raw.column(name),
        values.is_null(),
        "leaves the row without a label. Fill it in, or remove the row.",
    )
    values = values if numeric else values.cast(pl.String)
    distinct = values.unique().sort()
    if len(distinct) < 2:
        raise InputError(f"{raw.path}: {name!r} has one value only, so there is nothing to learn.")
    if problem == "auto":
        counted = numeric and (len(distinct) > 10 or (distinct % 1 != 0).any())
        problem = "binary" if len(distinct) == 2 else "regression" if counted else "multiclass"
    if problem == "regression":
        return Target(name, problem, []), values.to_numpy()
    if len(distinct) > (2 if problem == "binary" else MAX_CLASSES):
        raise InputError(
            f"{raw.path}: {name!r} has {len(distinct)} values, too many for {problem}. Is it the right --target?"
        )
    classes = [f"{value:.15g}" if numeric else value for value in distinct]
    if numeric and classes == ["0", "1"]:  # true and false keep their first spelling
        classes = [as_text(raw.column(name).filter(values == value))[0] for value in distinct]
    if len({name.casefold() for name in classes}) < len(classes) and min(map(len, classes)) > 1:
        raise InputError(
            f"{raw.path}: some classes of {name!r} differ only in letter case. Spell each one way."
        )
    return Target(
        name, "binary" if len(classes) == 2 else problem, classes
    ), distinct.search_sorted(values).to_numpy().astype(float)
