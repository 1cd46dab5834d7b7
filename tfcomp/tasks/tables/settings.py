"""The flags of the tables task as they are given, and the values that they resolve to."""

import math
from dataclasses import dataclass
from pathlib import Path

from tfcomp.core.errors import InputError
from tfcomp.core.options import Seconds, Settings, option, place
from tfcomp.core.settings import ProbabilitySettings, TrainSettings
from tfcomp.inputs.settings import BinarySettings, LabelFileSettings


@dataclass(frozen=True, kw_only=True)
class FormatSettings(Settings):
    dates: str = option(
        "auto",
        "How to read a date such as 01/02/2024, if the rest of its column does not show the order.",
        choices=("auto", "day_first", "month_first"),
    )
    decimal_mark: str = option(
        "auto",
        "How to read a number such as 1.234, if the rest of its file does not show the mark.",
        choices=("auto", "point", "comma"),
    )


@dataclass(frozen=True, kw_only=True)
class AsOfSettings(Settings):
    as_of: str = option(
        "",
        "For a question, the time at which the active entities are scored, such as 2024-12-31. "
        "The default is the end of the events.",
    )


@dataclass(frozen=True, kw_only=True)
class ReasonSettings(Settings):
    reasons: int = option(
        0,
        "How many of the features that moved its score most to give for each predicted row. train "
        "writes reasons.csv in the run, and predict adds them to --output.",
        least=0,
        below=100,
    )


@dataclass(frozen=True, kw_only=True)
class QuestionSettings(AsOfSettings):
    """In place of --labels."""

    entity: str = option(
        "", "To make labels from events: the column of --event that names a customer or the like."
    )
    event: str = option("", "The table in --tables whose rows are the events.")
    aggregate: str = option(
        "",
        "The label, over an entity's events within --horizon: any, none, count, or sum, mean, min, "
        "max or distinct of an SQL expression, as in sum(price*quantity).",
    )
    horizon: Seconds | None = option(None, "How far ahead a label looks, such as 30d.", least=1)
    where: str = option("", "An SQL condition for the rows that count as events, as in quantity>0.")
    active: Seconds | None = option(
        None,
        "Entities are labelled and scored if they had an event within this time. The default is "
        "six horizons.",
        least=1,
    )
    every: str = option(
        "auto",
        "The spacing of the past cut-offs: month, or a time such as 7d. auto suits the data.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        needed = ("entity", "event", "aggregate", "horizon")
        missing = [f"--{name}" for name in needed if not getattr(self, name)]
        has_extras = self.where or self.active or self.as_of or self.every != "auto"
        if missing and (has_extras or len(missing) < len(needed)):
            raise InputError(f"To make labels from events, also pass {' and '.join(missing)}.")
        try:
            is_spacing = self.every in ("auto", "month") or 1 <= Seconds(self.every) < math.inf
        except ValueError:
            is_spacing = False
        if not is_spacing:
            raise InputError(f"--every={self.every}: expected month, or a time such as 7d.")


@dataclass(frozen=True, kw_only=True)
class TableSettings(
    ReasonSettings,
    QuestionSettings,
    BinarySettings,
    FormatSettings,
    LabelFileSettings,
    TrainSettings,
):
    title = "tables"
    common = ("tables", "target", "time_column", "test_rows")
    fold_jobs = False
    tables: Path | None = place(
        "A folder of CSV, Parquet or Excel tables, or a folder in the KDD Cup layout. Leave it out "
        "if --labels is the only table."
    )
    target: str | None = option(
        None, "The column of --labels to predict, or a name for a question's."
    )
    time_column: str | None = option(
        None,
        "The column of --labels that says when each prediction is made, or none if the rows have "
        "no order in time. For a question, the column of --event that dates an event.",
    )
    test_rows: Path | None = place(
        "The rows to predict and write a submission for, with the same columns as --labels."
    )
    schema: Path | None = place(
        "A schema to use instead of inferring one, such as an edited copy of a run's schema.json."
    )
    problem: str = option(
        "auto",
        "The kind of target. auto infers it from the target's values.",
        choices=("auto", "binary", "multiclass", "regression"),
    )
    metric: str = option(
        "auto",
        "The score to optimise: one of those for images, or quantile@<q>, poisson or "
        "tweedie@<power>. auto is auc for two classes, log_loss for more, and "
        "mean_squared_error for numbers.",
    )
    answers: str = option(
        "auto",
        "Whether a submission holds labels or probabilities. auto follows the metric.",
        choices=("auto", "labels", "probabilities"),
    )
    label_delay: Seconds | None = option(
        None,
        "How long after a row's time its label becomes known, such as 30d. 0 means immediately.",
        least=0,
    )
    known_at: tuple[str, ...] = option(
        (),
        "When a table's rows or a column's values become known, separated by commas. Examples: "
        "orders=placed, orders.rating=delivered, flights.delay=scheduled+delay*1m and "
        "users.plan=always.",
    )
    ignore: tuple[str, ...] = option(
        (), "Tables or columns to leave out, separated by commas, as in logs,users.total_spent."
    )
    time_zone: str = option(
        "", "The zone of times that are written without one, such as UTC, +09:00 or Asia/Tokyo."
    )
    look_ahead: bool = option(
        False,
        "Add features that use later rows, including the test rows. This can help in a "
        "competition, but such features are not available in production.",
    )
    memory_limit: float | None = option(
        None,
        "Memory for the whole job, in GB. The default is the memory that is free.",
        least=0.5,
        shapes_result=False,
    )
    max_features: int = option(200, "The largest number of features to keep.", least=1)
    max_models: int = option(50, "The largest number of LightGBM models to average.", least=1)
    model_seed: int | None = option(
        None, "The seed of the training alone. The default is --seed.", least=0, below=2**31
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.finish:
            raise InputError(
                "--nofinish does not apply to tables: their folds share their features, in one job."
            )
        if self.horizon and self.labels:
            raise InputError("Pass either --labels, or a question with --horizon that makes them.")
        if self.horizon and self.label_delay is not None and self.label_delay < self.horizon:
            raise InputError(
                "--label_delay cannot be shorter than --horizon, which is its default."
            )
        for name, instead in (("groups", "group_column"), ("folds_from", "fold_column")):
            if getattr(self, name):
                raise InputError(
                    f"--{name} does not apply to tables, whose rows have no ids. For rows without "
                    f"a time, pass --{instead}."
                )


@dataclass(frozen=True, kw_only=True)
class TablePredictSettings(
    ReasonSettings, AsOfSettings, BinarySettings, FormatSettings, ProbabilitySettings
):
    title = "tables"
    tables: Path | None = place("The folder of tables, with their current contents.")
    rows: Path | None = place(
        "The rows to predict, with the same columns as the training rows. For a question, the "
        "default is the active entities."
    )


@dataclass(frozen=True, kw_only=True)
class Config:
    """What training needs of the flags, once the input has been read."""

    folds: int
    label_delay: float  # seconds
    dates: str
    decimal_mark: str
    look_ahead: bool
    memory_limit: float  # GB; infinite if there is no limit
    max_features: int
    max_models: int
    seed: int
