"""The flags that say how rows are split into folds."""

from dataclasses import dataclass
from pathlib import Path

from tfcomp.core.options import Settings, option, place


@dataclass(frozen=True, kw_only=True)
class FoldSettings(Settings):
    folds: int = option(5, "Number of cross-validation folds.", least=2)
    groups: Path | None = place("A table of id and group. The rows of a group share a fold.")
    group_column: str = option(
        "", "A column of --groups or --labels whose rows share a fold.", shapes_result=False
    )
    fold_column: str = option(
        "",
        "A column of --labels or --groups that gives each row's fold; -1 is never held out.",
        shapes_result=False,
    )
    folds_from: Path | None = place("A run whose folds to take, so that the two can be ensembled.")
    seed: int = option(0, "Seed of the folds and of the training.", least=0, below=2**31)
