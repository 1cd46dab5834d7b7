"""Settings: frozen dataclasses whose fields are at once the flags and the Python API."""

import dataclasses
import math
import re
import types
import typing
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from tfcomp.core import files
from tfcomp.core.errors import InputError


def option(
    default: Any,
    help: str,
    *,
    choices: Sequence[str] = (),
    least: float | None = None,
    below: float | None = None,
    shapes_result: bool = True,
) -> Any:
    """A field with its help and bounds. A resumed run may change those that do not `shapes_result`."""
    metadata = {"help": help, "choices": choices, "least": least, "below": below, "shapes_result": shapes_result}
    return dataclasses.field(default=default, metadata=metadata)


class Seconds(float):
    """A time, given in seconds or as in 90s, 30m, 1h30m or 7d."""

    def __new__(cls, value: str | float) -> "Seconds":
        number = r"(?:(\d+(?:\.\d+)?)\s*{}\s*)?"
        if parts := re.fullmatch("".join(map(number.format, ("d", "h", "m(?:in)?", "s?"))), str(value).lower()):
            value = sum(
                float(part or 0) * unit for part, unit in zip(parts.groups(), (86_400, 3600, 60, 1), strict=True)
            )
        return super().__new__(cls, value)


def field_types(settings: type) -> dict[str, Any]:
    """Each field's type, without its `| None`."""
    return {
        name: typing.get_args(hint)[0] if isinstance(hint, types.UnionType) else hint
        for name, hint in typing.get_type_hints(settings).items()
    }


def _convert(kind: Any, value: Any) -> Any:
    if typing.get_origin(kind) is tuple:
        items = [v.strip() for v in value.split(",") if v.strip()] if isinstance(value, str) else value
        return tuple(_convert(typing.get_args(kind)[0], item) for item in items)
    if kind is Path:
        return Path(value).expanduser().resolve()
    if kind is bool:
        return {"true": True, "false": False}[str(value).lower()]
    converted = kind(str(value) if kind is int else value)
    if isinstance(converted, float) and not math.isfinite(converted):
        raise ValueError(value)
    return converted


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Converts and checks its fields, so that flags and Python calls meet the same rules."""

    title: ClassVar[str] = ""  # in the help, where a command takes several kinds

    def __post_init__(self) -> None:
        kinds = field_types(type(self))
        for field in dataclasses.fields(self):
            given, rules = getattr(self, field.name), field.metadata
            if given is None or (given == "" and field.default is None):
                object.__setattr__(self, field.name, field.default)
                continue
            flag = f"--{field.name}={given}"
            try:
                value = _convert(kinds[field.name], given)
            except (TypeError, ValueError, KeyError):
                wanted = {int: "a whole number", float: "a number", bool: "true or false", Path: "a path"}
                wanted[Seconds] = "seconds, or a time such as 30m or 2h"
                raise InputError(f"{flag}: expected {wanted.get(kinds[field.name], 'a list such as 0,1')}.") from None
            if rules["choices"] and (value := value.lower()) not in rules["choices"]:
                raise InputError(f"{flag}: expected one of {', '.join(rules['choices'])}.")
            if rules["least"] is not None and value < rules["least"]:
                raise InputError(f"{flag}: expected at least {rules['least']}.")
            if rules["below"] is not None and value >= rules["below"]:
                raise InputError(f"{flag}: expected less than {rules['below']}.")
            object.__setattr__(self, field.name, value)

    def required(self, name: str) -> Path:
        """A path that the command cannot do without."""
        path = getattr(self, name)
        if path is None:
            field = next(f for f in dataclasses.fields(self) if f.name == name)
            raise InputError(f"--{name} is needed. {field.metadata['help']}")
        return path

    def as_flags(self, shaping_only: bool = False) -> dict[str, str]:
        """The fields that have values, as a flagfile spells them."""
        flags = {}
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is not None and (field.metadata["shapes_result"] or not shaping_only):
                text = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
                flags[field.name] = text.lower() if isinstance(value, bool) else text
        return flags


def place(help: str) -> Any:
    """A path. Runs go by what a file holds and not by where it lies."""
    return option(None, help, shapes_result=False)


@dataclass(frozen=True, kw_only=True)
class RunSettings(Settings):
    """What everything that writes a run takes."""

    run: Path | None = place("The folder to write the run to.")
    folds: int = option(5, "Number of cross-validation folds.", least=2)
    groups: Path | None = place("CSV of id and group. The rows of a group share a fold.")
    seed: int = option(0, "Seed of the folds and of the training.", least=0, below=2**31)
    sample_submission: Path | None = place("CSV whose rows and columns the submission follows.")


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


@dataclass(frozen=True, kw_only=True)
class PredictSettings(DateSettings, UseSettings):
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
        outputs = [path for path in (self.output, self.probabilities) if path]
        for path in outputs:
            files.check_writable(path)
            if list(vars(self).values()).count(path) > 1:
                raise InputError(f"{path} is named twice, and would be overwritten. Choose another name.")
        for folder in filter(None, (self.masks, self.overlays)):
            files.check_empty(folder)
        if self.masks and self.masks == self.overlays:
            raise InputError("--masks and --overlays need folders of their own.")
        return outputs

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
class LabelSettings(LabelFileSettings):
    """How to read class labels."""

    label_column: str = option("", "The column of labels, where the CSV has others too.", shapes_result=False)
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
class EnsembleSettings(LabelSettings, ScoreSettings, RunSettings):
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
class ReportSettings(Settings):
    runs: tuple[Path, ...] = option((), "Runs, or folders of runs, with commas between.")
    output: Path | None = place("The HTML page to write. Without it, only the leaderboard is printed.")
    public_scores: tuple[str, ...] = option((), "Leaderboard scores to record in the runs, as NAME=0.931,NAME=0.929.")
    public_rows: int | None = option(
        None, "Shake-up: rows of the public leaderboard; by default 30 % of ours.", least=1
    )
    private_rows: int | None = option(None, "Shake-up: rows of the private one; by default 70 % of ours.", least=1)
    details: int = option(1, "How many of the best runs on each data set are explained in detail.", least=0)
