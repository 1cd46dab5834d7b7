"""The flags of the tables task."""

from dataclasses import dataclass
from pathlib import Path

from tfcomp.core.errors import InputError
from tfcomp.core.options import Seconds, Settings, option, place
from tfcomp.core.settings import ProbabilitySettings, TrainSettings
from tfcomp.inputs.settings import BinarySettings, LabelFileSettings


@dataclass(frozen=True, kw_only=True)
class SpellingSettings(Settings):
    dates: str = option(
        "auto",
        "How to read 01/02/2024, where a column leaves it open.",
        choices=("auto", "day_first", "month_first"),
    )
    decimal_mark: str = option(
        "auto",
        "How to read 1.234, where a file leaves it open.",
        choices=("auto", "point", "comma"),
    )


@dataclass(frozen=True, kw_only=True)
class TableSettings(BinarySettings, SpellingSettings, LabelFileSettings, TrainSettings):
    title = "tables"
    common = ("tables", "target", "time_column", "test_rows")
    fold_jobs = False
    tables: Path | None = place(
        "A folder of CSV, Parquet or Excel tables, or one in the KDD Cup layout."
    )
    target: str | None = option(None, "The column of --labels to predict.")
    time_column: str | None = option(
        None, "The column of --labels that says when each prediction is made."
    )
    test_rows: Path | None = place(
        "Rows like those of --labels, to score and write a submission for."
    )
    schema: Path | None = place("A run's schema.json, perhaps edited, in place of inferring one.")
    problem: str = option(
        "auto",
        "What the target is.",
        choices=("auto", "binary", "multiclass", "regression"),
        shapes_result=True,
    )
    label_delay: Seconds | None = option(
        None, "How long after its row a label becomes known, such as 30d; 0 if at once.", least=0
    )
    known_at: tuple[str, ...] = option(
        (),
        "When rows or columns become known, with commas between: orders=placed, "
        "orders.rating=delivered, flights.delay=scheduled+delay*1m or users.plan=always.",
    )
    ignore: tuple[str, ...] = option(
        (), "Tables or columns to leave out, with commas between: logs,users.total_spent."
    )
    time_zone: str = option(
        "", "Of the times that have none, where others have: UTC, +09:00 or Asia/Tokyo."
    )
    look_ahead: bool = option(
        False,
        "Add features from later rows, test rows included. For competitions: they fail in production.",
    )
    memory_limit: float | None = option(
        None, "GB for the whole job; by default what is free.", least=0.5, shapes_result=False
    )
    max_features: int = option(200, "Features that survive pruning, at most.", least=1)
    max_models: int = option(50, "Models in the bag, at most.", least=1)
    model_seed: int | None = option(
        None, "Seed of the training alone; by default --seed.", least=0, below=2**31
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.finish:
            raise InputError(
                "--nofinish does not apply to tables: their folds share their features, in one job."
            )
        for name in ("groups", "group_column", "fold_column", "folds_from"):
            if getattr(self, name):
                raise InputError(
                    f"--{name} does not apply to tables: their folds run forward in time."
                )


@dataclass(frozen=True, kw_only=True)
class TablePredictSettings(BinarySettings, SpellingSettings, ProbabilitySettings):
    title = "tables"
    tables: Path | None = place("The folder of tables, as they are now.")
    rows: Path | None = place("The rows to score against --tables.")
