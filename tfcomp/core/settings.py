"""The flags of the commands, as far as they are the same for every task."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from tfcomp.core.errors import InputError
from tfcomp.core.fold_settings import FoldSettings
from tfcomp.core.options import Seconds, Settings, option, place

PRECISIONS = ("auto", "float32", "mixed_bfloat16", "mixed_float16")


@dataclass(frozen=True, kw_only=True)
class SampleSettings(Settings):
    sample_submission: Path | None = place("A table whose rows and columns the submission follows.")


@dataclass(frozen=True, kw_only=True)
class RunSettings(SampleSettings):
    """What everything that writes a run takes."""

    run: Path | None = place("The folder to write the run to.", "output folder")


@dataclass(frozen=True, kw_only=True)
class TrainSettings(FoldSettings, RunSettings):
    fold_jobs: ClassVar[bool] = True  # whether folds can be trained by separate jobs
    only_folds: tuple[int, ...] = option(
        (),
        "Train only these folds, counted from 0. A later call can add the others.",
        shapes_result=False,
    )
    finish: bool = option(
        True,
        "With --nofinish, train the folds and stop. Several such jobs can share a run.",
        shapes_result=False,
    )
    time_limit: Seconds | None = option(
        None, "Time for the whole job, in seconds or as in 30m or 2h.", least=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not set(self.only_folds) <= set(range(self.folds)):
            raise InputError(
                f"--only_folds: with {self.folds} folds, expected 0 to {self.folds - 1}."
            )


@dataclass(frozen=True, kw_only=True)
class EnsembleSettings(RunSettings):
    members: tuple[Path, ...] = option(
        (),
        "Runs, or tables of out-of-fold probabilities, with commas between.",
        shapes_result=False,
        role="input",
    )
    method: str = option(
        "auto",
        "How to combine the members. auto compares the task's methods, and keeps the simplest "
        "that is within noise of the best. An unknown name lists the methods.",
    )
    metric: str = option("auto", "The score to optimise; by default that of the first run.")


@dataclass(frozen=True, kw_only=True)
class UseSettings(Settings):
    """What everything that uses a finished run takes."""

    run: Path | None = place("The folder of a finished run.")
    precision: str = option(
        "auto", "Arithmetic of the networks. auto suits this machine.", choices=PRECISIONS
    )


@dataclass(frozen=True, kw_only=True)
class OverwriteSettings(Settings):
    overwrite: bool = option(
        False, "Replace an output file that tfcomp did not write. Inputs are never replaced."
    )


@dataclass(frozen=True, kw_only=True)
class PredictSettings(OverwriteSettings, SampleSettings, UseSettings):
    output: Path | None = place("The submission file to write.", "output file")


@dataclass(frozen=True, kw_only=True)
class ProbabilitySettings(PredictSettings):
    probabilities: Path | None = place(
        "A CSV to write with one column a class or target: probabilities, or numbers.",
        "output file",
    )


@dataclass(frozen=True, kw_only=True)
class ExportSettings(UseSettings):
    output: Path | None = place("The folder to write the model to.", "output folder")
    format: str = option(
        "savedmodel",
        "For images, onnx and litert give models that run without TensorFlow.",
        choices=("savedmodel", "onnx", "litert"),
    )


@dataclass(frozen=True, kw_only=True)
class JobSettings(Settings):
    """Which runs one `train` makes, and where their jobs go."""

    title = "several runs or machines"
    sweep: tuple[str, ...] = option(
        (), "Flagfiles, with commas between. Each makes a run, in a folder under --run."
    )
    vary: str = option(
        "",
        'Lists of values, such as "learning_rate=1e-3,3e-3 pool_size=1,2". '
        "Each combination makes a run.",
    )
    cluster: str = option("", "A Dask scheduler's address. Its workers must see the same folders.")


@dataclass(frozen=True, kw_only=True)
class ReportSettings(OverwriteSettings):
    runs: tuple[Path, ...] = option((), "Runs, or folders of runs, with commas between.")
    output: Path | None = place(
        "The HTML page to write. Without it, only the leaderboard is printed.", "output file"
    )
    public_scores: tuple[str, ...] = option(
        (), "Leaderboard scores to record in the runs, as NAME=0.931,NAME=0.929."
    )
    public_rows: int | None = option(
        None, "Rows of the simulated public leaderboard; by default 30 % of the run's.", least=1
    )
    private_rows: int | None = option(
        None, "Rows of the simulated private leaderboard; by default 70 % of the run's.", least=1
    )
    details: int = option(
        1, "How many of the best runs on each data set are explained in detail.", least=0
    )
