"""The Dice metric, the rows that it is measured on, and a run's result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tfcomp.core import files
from tfcomp.runs.run import Run
from tfcomp.scoring.folds import tuning_parts
from tfcomp.scoring.metric import MeanMetric
from tfcomp.tasks.segment import rle
from tfcomp.tasks.segment.annotations import UNSURE, Masks, areas_of
from tfcomp.workflow.results import Result


class Dice(MeanMetric):
    """An image's mean Dice over the classes. Its truth and prediction are `Masks`."""

    name = "dice"
    greater_is_better = True

    def __init__(self, classes: int) -> None:
        self.classes = classes

    def each_row(self, truth: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        return self.by_class(truth.tolist(), predictions.tolist()).mean(1)

    def by_class(self, truth: Sequence[Masks], predictions: Sequence[Masks]) -> np.ndarray:
        """`(images, classes)`. What is predicted on unsure pixels does not count."""
        predicted_areas = areas_of(predictions, self.classes)
        intersections = np.zeros((len(truth), self.classes), int)
        for row, (true, predicted) in enumerate(zip(truth, predictions, strict=True)):
            for class_id, runs in predicted.items():
                if class_id in true:
                    intersections[row, class_id] = rle.overlap(runs, true[class_id])
                if UNSURE in true:
                    predicted_areas[row, class_id] -= rle.overlap(runs, true[UNSURE])
        return rle.dice(intersections, predicted_areas, areas_of(truth, self.classes))


@dataclass(frozen=True)
class Rows:
    """Training images with their true masks. A run stores all, whichever folds it has trained."""

    ids: np.ndarray
    sizes: np.ndarray  # (rows, 2)
    folds: np.ndarray
    groups: np.ndarray
    masks: Sequence[Masks]

    def in_folds(self, folds: Sequence[int]) -> np.ndarray:
        return np.flatnonzero(np.isin(self.folds, folds))

    def tuning_parts(self, scored: np.ndarray, classes: int) -> np.ndarray:
        """For each scored row, the part that is held out when the rules for that row are tuned."""
        present = areas_of(self.masks, classes)[scored] > 0
        ids = self.ids[scored].tolist()
        return tuning_parts(ids, present, self.folds[scored], self.groups[scored])

    def save(self, run: Run) -> None:
        """The masks become one table, of row, class, start and length."""
        tables = [
            np.column_stack([np.broadcast_to((row, class_id), runs.shape), runs]).astype(np.int32)
            for row, masks in enumerate(self.masks)
            for class_id, runs in sorted(masks.items())
        ]
        files.write_arrays(run.path / "rows.npz", vars(self) | {"masks": np.concatenate(tables)})

    @classmethod
    def load(cls, run: Run) -> Self:
        stored = files.read_arrays(run.path / "rows.npz")
        table = stored.pop("masks")
        masks: list[dict[int, np.ndarray]] = [{} for _ in stored["ids"]]
        starts = np.flatnonzero(np.diff(table[:, :2], axis=0).any(1)) + 1
        for part in np.split(table, starts):
            row, class_id = part[0, :2].tolist()
            masks[row][class_id] = part[:, 2:]
        return cls(**stored, masks=masks)


def parse_masks(cells: Sequence[str], size: np.ndarray) -> Masks:
    """An image's masks from its row of oof.parquet."""
    pixels = int(size.prod())
    return {class_id: rle.parse(cell, pixels) for class_id, cell in enumerate(cells) if cell}


def make_result(
    run: Run,
    rows: Rows,
    scored: np.ndarray,
    predictions: Sequence[Masks],
    classes: list[str],
    model: Mapping[str, object],
) -> Result:
    """Score the `scored` rows' masks, and store the rows and their Dice by class in the run."""
    metric = Dice(len(classes))
    truth = [rows.masks[row] for row in scored]
    dice = metric.by_class(truth, predictions)
    has_defect = areas_of(truth, len(classes)) > 0
    rows.save(run)
    files.write_arrays(run.path / "dice.npz", {"dice": dice, "defect": has_defect})

    cells = np.full(dice.shape, "", object)
    for row, masks in enumerate(predictions):
        for class_id, runs in masks.items():
            cells[row, class_id] = rle.spell(runs)
    by_class = {
        name: {"dice": own_dice.mean()} | _other_scores(own_dice, own_defects)
        for name, own_dice, own_defects in zip(classes, dice.T, has_defect.T, strict=True)
    }
    return Result(
        metric=metric,
        ids=rows.ids[scored],
        folds=rows.folds[scored],
        groups=rows.groups[scored],
        truth=has_defect,
        columns=classes,
        predictions=cells,
        scores=dice.mean(1),
        baseline=float(1 - has_defect.mean()),
        model=model,
        other_scores=_other_scores(dice, has_defect),
        details={"by_class": by_class},
    )


def _other_scores(dice: np.ndarray, has_defect: np.ndarray) -> dict[str, float]:
    scores = {}
    if has_defect.any():
        scores["dice_on_defects"] = float(dice[has_defect].mean())
    if not has_defect.all():
        scores["false_alarm_rate"] = float((1 - dice[~has_defect]).mean())
    return scores
