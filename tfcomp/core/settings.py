"""Settings: frozen dataclasses whose fields are at once the flags and the Python API."""

import dataclasses
import math
import types
import typing
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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
    if kind is bool and not isinstance(value, bool):
        raise ValueError(value)
    converted = kind(str(value) if kind is int else value)
    if kind is float and not math.isfinite(converted):
        raise ValueError(value)
    return converted


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Converts and checks its fields, so that flags and Python calls meet the same rules."""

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
            except (TypeError, ValueError):
                wanted = {int: "a whole number", float: "a number", bool: "true or false", Path: "a path"}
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

    only_folds: tuple[int, ...] = option(
        (), "Train only these folds, counted from 0. A later call can add the others.", shapes_result=False
    )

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
class PredictSettings(UseSettings):
    images: Path | None = place("The folder of images to predict.")
    output: Path | None = place("The submission CSV to write.")
    probabilities: Path | None = place("A CSV to write with the id and one column a class.")
    sample_submission: Path | None = place("CSV whose rows and columns the submission follows.")


@dataclass(frozen=True, kw_only=True)
class ExportSettings(UseSettings):
    output: Path | None = place("The folder to write the SavedModel to.")


DECISIONS = ("cautious", "greedy", "greedy_mean", "count", "expected", "flat")


@dataclass(frozen=True, kw_only=True)
class LabelSettings(Settings):
    """How to read class labels."""

    labels: Path | None = place("CSV of ids with a column of tags or classes, or with one 0/1 column a class.")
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
        "average, best, vote, selection, attention, attention_folds, ridge_stack, logistic_stack, ridge_tags, "
        "logistic_tags, pca, ridge or randomized_ridge. auto compares them, and keeps the simplest that holds its own.",
    )
    components: int = option(768, "pca: the number of components.", least=1)
    penalty: float | None = option(
        None, "The L2 penalty of the stack or code-vector classifier that --method names.", least=0
    )
    classifiers: int = option(100, "randomized_ridge: the number of classifiers.", least=1)
