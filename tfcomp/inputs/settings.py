"""The flags that say how tables of labels are read."""

from dataclasses import dataclass
from pathlib import Path

from tfcomp.core.options import Settings, option, place


@dataclass(frozen=True, kw_only=True)
class IdSettings(Settings):
    id_column: str = option(
        "",
        "The column of ids in the labels, the groups and the sample, where several fit.",
        shapes_result=False,
    )


@dataclass(frozen=True, kw_only=True)
class BinarySettings(Settings):
    positive_class: str = option(
        "", "Of two classes, the one whose probability a submission holds."
    )


@dataclass(frozen=True, kw_only=True)
class LabelFileSettings(Settings):
    labels: Path | None = place(
        "The table of labels: image ids with classes, tags or masks, or the training rows of "
        "--tables."
    )


@dataclass(frozen=True, kw_only=True)
class LabelSettings(IdSettings, LabelFileSettings):
    label_column: str = option(
        "", "The column of labels, or several 0/1 columns with commas between.", shapes_result=False
    )
    tag_separator: str = option(
        "auto", "Between the tags in a cell: space, a character, or none.", shapes_result=False
    )
    problem: str = option(
        "auto",
        "One class a row, or any number of tags.",
        choices=("auto", "multiclass", "multilabel"),
        shapes_result=False,
    )
