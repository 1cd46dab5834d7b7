"""The flags that say how tables of labels are read."""

from dataclasses import dataclass
from pathlib import Path

from tfcomp.core.errors import InputError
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
        "The table of labels: image ids with classes, tags or masks, or the training rows of a "
        "table job."
    )


@dataclass(frozen=True, kw_only=True)
class LabelSettings(IdSettings, LabelFileSettings):
    target: tuple[str, ...] = option(
        (),
        "The column of --labels to predict, or several columns of 0 and 1 or of numbers, with "
        "commas between.",
        shapes_result=False,
    )
    label_column: str = option("", "Another name for --target.", shapes_result=False)
    tag_separator: str = option(
        "auto", "Between the tags in a cell: space, a character, or none.", shapes_result=False
    )
    problem: str = option(
        "auto",
        "One class a row, any number of tags, or numbers.",
        choices=("auto", "multiclass", "multilabel", "regression"),
        shapes_result=False,
    )

    @property
    def named_target(self) -> str:
        """The columns that either flag names, with commas between."""
        if self.target and self.label_column:
            raise InputError("--label_column is another name for --target. Pass only one of them.")
        return ",".join(self.target) or self.label_column
