"""The flags that the commands and the tasks share."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from tfcomp.core import files, outputs
from tfcomp.core.errors import InputError
from tfcomp.core.fold_settings import FoldSettings
from tfcomp.core.options import Seconds, Settings, option, place


@dataclass(frozen=True, kw_only=True)
class RunSettings(FoldSettings):
    """What everything that writes a run takes."""

    run: Path | None = place("The folder to write the run to.")
    sample_submission: Path | None = place("CSV whose rows and columns the submission follows.")

    def check_inputs(self) -> None:
        """Refuse a mistyped path before any of the others is read."""
        for name, value in vars(self).items():
            for path in value if isinstance(value, tuple) else [value]:
                if isinstance(path, Path) and name not in ("run", "records") and not path.exists():
                    raise InputError(f"--{name}: there is no {path}.")


@dataclass(frozen=True, kw_only=True)
class TrainSettings(RunSettings):
    """What every task's training takes."""

    fold_jobs: ClassVar[bool] = True  # whether folds can be trained by separate jobs
    only_folds: tuple[int, ...] = option(
        (), "Train only these folds, counted from 0. A later call can add the others.", shapes_result=False
    )
    finish: bool = option(
        True, "With --nofinish, train the folds and stop; several such jobs can share a run.", shapes_result=False
    )
    time_limit: Seconds | None = option(None, "Time for the whole job: seconds, or such as 30m or 2h.", least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not set(self.only_folds) <= set(range(self.folds)):
            raise InputError(f"--only_folds: with {self.folds} folds, expected numbers from 0 to {self.folds - 1}.")


PRECISIONS = ("auto", "float32", "mixed_bfloat16", "mixed_float16")


@dataclass(frozen=True, kw_only=True)
class UseSettings(Settings):
    """What everything that uses a finished run takes."""

    run: Path | None = place("The folder of a finished run.")
    precision: str = option("auto", "Arithmetic of the networks; auto suits this machine.", choices=PRECISIONS)


@dataclass(frozen=True, kw_only=True)
class DateSettings(Settings):
    dates: str = option(
        "auto",
        "Tables: how to read 01/02/2024, where a column leaves it open.",
        choices=("auto", "day_first", "month_first"),
    )
    decimal_mark: str = option(
        "auto", "Tables: how to read 1.234, where a file leaves it open.", choices=("auto", "point", "comma")
    )


@dataclass(frozen=True, kw_only=True)
class IdSettings(Settings):
    id_column: str = option(
        "", "The column of ids in the labels, the groups and the sample, where several fit.", shapes_result=False
    )


@dataclass(frozen=True, kw_only=True)
class BinarySettings(Settings):
    positive_class: str = option("", "Of two classes, the one whose probability a submission holds.")


@dataclass(frozen=True, kw_only=True)
class AnswerSettings(BinarySettings):
    answers: str = option(
        "auto",
        "Images: what a submission holds. auto follows the sample submission, or else the metric.",
        choices=("auto", "labels", "probabilities"),
    )


@dataclass(frozen=True, kw_only=True)
class OverwriteSettings(Settings):
    overwrite: bool = option(False, "Replace an output file that tfcomp did not write. Inputs are never replaced.")


@dataclass(frozen=True, kw_only=True)
class PredictSettings(OverwriteSettings, AnswerSettings, IdSettings, DateSettings, UseSettings):
    images: Path | None = place("The folder of images to predict.")
    events: Path | None = place("The folder with test_meta.parquet and test/batch_N.parquet.")
    tables: Path | None = place("The folder of tables, as they are now.")
    rows: Path | None = place("The rows to score against --tables.")
    output: Path | None = place("The submission CSV to write.")
    probabilities: Path | None = place("A CSV to write with the id and one column a class.")
    sample_submission: Path | None = place("CSV whose rows and columns the submission follows.")
    masks: Path | None = place("Segmentation: a new folder to write mask PNGs to, one folder a class.")
    overlays: Path | None = place("Segmentation: a new folder to write the images to, with their defects drawn.")

    def checked_outputs(self) -> list[Path]:
        """The files to write, once it is sure that they can be, and that none replaces an input."""
        paths = [path for path in (self.output, self.probabilities) if path]
        if self.output and self.output == self.probabilities:
            raise InputError("--output and --probabilities need files of their own.")
        inputs = (self.run, self.images, self.events, self.tables, self.rows, self.sample_submission)
        for path in paths:
            outputs.check(path, list(filter(None, inputs)), self.overwrite)
        for folder in filter(None, (self.masks, self.overlays)):
            files.check_empty(folder)
        if self.masks and self.masks == self.overlays:
            raise InputError("--masks and --overlays need folders of their own.")
        return paths

    def allow(self, *names: str) -> None:
        """Refuse the paths that a task has no use for."""
        given = {name for name, value in vars(self).items() if isinstance(value, Path)}
        if odd := sorted(given - {"run", "output", *names}):
            raise InputError(f"--{odd[0]} does not apply to this run. It takes --output, --{', --'.join(names)}.")


@dataclass(frozen=True, kw_only=True)
class ExportSettings(UseSettings):
    output: Path | None = place("The folder to write the model to.")

    def empty_output(self) -> Path:
        return files.check_empty(self.required("output"))


DECISIONS = ("cautious", "greedy", "greedy_mean", "count", "expected", "flat")


@dataclass(frozen=True, kw_only=True)
class LabelFileSettings(Settings):
    labels: Path | None = place(
        "CSV of image ids with tags, classes, one 0/1 column a class, or run-length masks; or a table's training rows."
    )


@dataclass(frozen=True, kw_only=True)
class LabelSettings(IdSettings, LabelFileSettings):
    """How to read class labels."""

    label_column: str = option(
        "", "The column of labels, or several 0/1 columns with commas between.", shapes_result=False
    )
    tag_separator: str = option("auto", "Between the tags in a cell: space, a character, or none.", shapes_result=False)
    problem: str = option(
        "auto",
        "One class a row, or any number of tags.",
        choices=("auto", "multiclass", "multilabel"),
        shapes_result=False,
    )


@dataclass(frozen=True, kw_only=True)
class ScoreSettings(Settings):
    """How class probabilities are judged."""

    metric: str = option(
        "auto", "f2 (the default for tags), f1 or any f<beta>; log_loss (the default otherwise) or accuracy."
    )
    decision: str = option("cautious", "How probabilities become tags.", choices=DECISIONS)
    restarts: int = option(0, "Random restarts of the greedy threshold search.", least=0)


@dataclass(frozen=True, kw_only=True)
class EnsembleSettings(AnswerSettings, LabelSettings, ScoreSettings, RunSettings):
    members: tuple[Path, ...] = option(
        (), "Runs, or CSVs of out-of-fold probabilities, with commas between.", shapes_result=False
    )
    method: str = option(
        "auto",
        "Classes: average, best, vote, selection, attention, attention_folds, ridge_stack, logistic_stack, ridge_tags, "
        "logistic_tags, pca, ridge or randomized_ridge. Masks: vote_gates_first or gate_then_vote. Directions: "
        "average, vote or arbiter. Tables: average or weighted. auto compares them, "
        "and keeps the simplest that holds its own.",
    )
    components: int = option(768, "pca: the number of components.", least=1)
    penalty: float | None = option(
        None, "The L2 penalty of the stack or code-vector classifier that --method names.", least=0
    )
    classifiers: int = option(100, "randomized_ridge: the number of classifiers.", least=1)


@dataclass(frozen=True, kw_only=True)
class JobSettings(Settings):
    """Which runs one `train` makes, and where their jobs go."""

    title = "several runs or machines"
    sweep: tuple[str, ...] = option((), "Flagfiles, with commas between: one run each, in folders under --run.")
    vary: str = option("", 'Lists of values, such as "learning_rate=1e-3,3e-3 pool_size=1,2": one run a combination.')
    cluster: str = option("", "A Dask scheduler's address. Its workers must see the same folders.")


@dataclass(frozen=True, kw_only=True)
class ReportSettings(OverwriteSettings):
    runs: tuple[Path, ...] = option((), "Runs, or folders of runs, with commas between.")
    output: Path | None = place("The HTML page to write. Without it, only the leaderboard is printed.")
    public_scores: tuple[str, ...] = option((), "Leaderboard scores to record in the runs, as NAME=0.931,NAME=0.929.")
    public_rows: int | None = option(
        None, "Shake-up: rows of the public leaderboard; by default 30 % of ours.", least=1
    )
    private_rows: int | None = option(None, "Shake-up: rows of the private one; by default 70 % of ours.", least=1)
    details: int = option(1, "How many of the best runs on each data set are explained in detail.", least=0)
