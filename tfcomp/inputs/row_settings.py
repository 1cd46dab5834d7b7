"""The flags that say what a table holds beside the labels of images."""

from dataclasses import dataclass
from pathlib import Path

from tfcomp.core.options import Settings, option, place


@dataclass(frozen=True, kw_only=True)
class ImageColumnSettings(Settings):
    image_columns: tuple[str, ...] = option(
        (),
        "For several images a row: the columns of --labels that name files or folders, with commas "
        "between. Lines with the same --id_column are one row, and get one answer.",
    )


@dataclass(frozen=True, kw_only=True)
class FeatureSettings(Settings):
    features: tuple[str, ...] = option(
        (), "Columns of --labels to learn from beside the images, with commas between."
    )
    test_rows: Path | None = place(
        "The table of the rows to predict, with the features and the names of the test images."
    )


@dataclass(frozen=True, kw_only=True)
class NewRowSettings(Settings):
    rows: Path | None = place(
        "The table of the rows to predict, with the features and the names of the images."
    )
