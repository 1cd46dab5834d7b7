"""The rows that a run is scored on, and its result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tfcomp.core import files
from tfcomp.runs.run import Run
from tfcomp.scoring.folds import tuning_parts
from tfcomp.tasks.segment import metrics, rle
from tfcomp.tasks.segment.annotations import Masks, areas_of
from tfcomp.tasks.segment.metrics import Counts, MaskMetric
from tfcomp.workflow.results import Result

UNMEASURED = "false alarms are unmeasured, since no image is clean"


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

    def count(
        self, scored: np.ndarray, predictions: Sequence[Masks], classes: int, by_defect: bool = True
    ) -> np.ndarray:
        truth = [self.masks[row] for row in scored]
        return metrics.count_masks(truth, predictions, self.sizes[scored], classes, by_defect)

    def row_scores(self, metric: MaskMetric, scored: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return metric.row_scores(counts, counts, self.folds[scored], self.groups[scored])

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
    metric: MaskMetric,
    rows: Rows,
    scored: np.ndarray,
    predictions: Sequence[Masks],
    classes: list[str],
    model: Mapping[str, object],
) -> Result:
    """Score the `scored` rows' masks, and store the rows and their Dice by class in the run."""
    counts = rows.count(scored, predictions, len(classes))
    each = Counts.of(counts[:, :-1])
    has_defect = each.true > 0
    clean = has_defect.sum(1) == 0
    rows.save(run)
    files.write_arrays(run.path / "dice.npz", {"dice": each.dice, "defect": has_defect})

    cells = np.full(has_defect.shape, "", object)
    for row, masks in enumerate(predictions):
        for class_id, runs in masks.items():
            cells[row, class_id] = rle.spell(runs)
    overall = {one.name: one.of_sums(counts.sum(0)) for one in metrics.METRICS}
    by_class = {}
    for class_id, name in enumerate(classes):
        sums = Counts.of(counts[:, class_id].sum(0))
        own = {
            "dice": metrics.mean_dice(sums),
            "iou": metrics.iou(sums),
            "pooled_dice": metrics.pooled_dice(sums),
        }
        by_class[name] = _measured(own | _other_scores(counts[:, [class_id]], clean))
    nothing = rows.count(scored, [{}] * len(scored), len(classes), metric.by_defect)
    return Result(
        metric=metric,
        ids=rows.ids[scored],
        folds=rows.folds[scored],
        groups=rows.groups[scored],
        truth=has_defect,
        columns=classes,
        predictions=cells,
        scores=rows.row_scores(metric, scored, counts),
        baseline=metric.score(nothing, nothing),
        model=model,
        other_scores=_measured(overall | _other_scores(counts[:, :-1], clean)),
        details={"by_class": by_class},
    )


def _other_scores(counts: np.ndarray, clean: np.ndarray) -> dict[str, np.ndarray]:
    """Over all the masks in `(images, classes, counts)`."""
    each = Counts.of(counts)
    sums = Counts.of(counts.sum((0, 1)))
    has_defect = each.true > 0
    defects = np.asarray(has_defect.sum())
    scores = {
        "dice_on_defects": metrics.ratio(each.dice[has_defect].sum(), defects),
        "defect_precision": metrics.defect_precision(sums),
        "defect_recall": metrics.defect_recall(sums),
    }
    if clean.any():
        marked = each.predicted > 0
        scores["false_alarm_rate"] = np.asarray(marked[~has_defect].mean())
        scores["clean_images_flagged"] = np.asarray(marked[clean].any(1).mean())
    return scores


def _measured(scores: Mapping[str, np.ndarray]) -> dict[str, float]:
    return {name: float(score) for name, score in scores.items() if np.isfinite(score)}
