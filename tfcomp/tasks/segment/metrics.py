"""The metrics of masks. Each is a ratio of counts that add up over the images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import cv2
import numpy as np

from tfcomp.core.errors import InputError
from tfcomp.scoring.metric import Metric
from tfcomp.tasks.segment import rle
from tfcomp.tasks.segment.annotations import UNSURE, Masks, defects

# A true defect is found if this much of it is predicted, and a predicted one is correct if this
# much of it is true. Unlike matching in pairs, that accepts a crack that is drawn in two pieces.
COVERED = 0.25


class Counts(NamedTuple):
    """Of one mask, or summed over many. In an array of counts, these are the last axis."""

    masks: np.ndarray
    dice: np.ndarray
    true: np.ndarray  # pixels
    predicted: np.ndarray
    shared: np.ndarray
    defects: np.ndarray  # 8-connected components of the truth
    found: np.ndarray
    detections: np.ndarray  # those of the prediction
    correct: np.ndarray

    @classmethod
    def of(cls, counts: np.ndarray) -> Self:
        return cls(*np.moveaxis(counts, -1, 0))

    def as_array(self) -> np.ndarray:
        return np.stack(np.broadcast_arrays(*self), axis=-1)


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """NaN where there is nothing to measure."""
    return part / np.where(whole > 0, whole, np.nan)


def mean_dice(counts: Counts) -> np.ndarray:
    return ratio(counts.dice, counts.masks)


def iou(counts: Counts) -> np.ndarray:
    return ratio(counts.shared, counts.true + counts.predicted - counts.shared)


def pooled_dice(counts: Counts) -> np.ndarray:
    return ratio(2 * counts.shared, counts.true + counts.predicted)


def defect_precision(counts: Counts) -> np.ndarray:
    return ratio(counts.correct, counts.detections)


def defect_recall(counts: Counts) -> np.ndarray:
    return ratio(counts.found, counts.defects)


def defect_f1(counts: Counts) -> np.ndarray:
    precision = defect_precision(counts)
    recall = defect_recall(counts)
    harmonic_mean = np.nan_to_num(ratio(2 * precision * recall, precision + recall))
    return np.where(counts.defects + counts.detections > 0, harmonic_mean, np.nan)


@dataclass(frozen=True)
class MaskMetric(Metric):
    """The mean of the classes' scores. Its predictions are `count_masks`, which hold the truth."""

    name: str
    of_class: Callable[[Counts], np.ndarray]
    with_background: bool = False
    by_defect: bool = False  # whether it needs the counts of components
    greater_is_better = True

    def of_sums(self, sums: np.ndarray) -> np.ndarray:
        """From `(..., classes + 1, counts)`. A class that is nowhere to be seen is left out."""
        scores = self.of_class(Counts.of(sums if self.with_background else sums[..., :-1, :]))
        mean = ratio(np.nansum(scores, -1), np.isfinite(scores).sum(-1))
        return np.nan_to_num(mean, nan=1)

    def score(self, truth: np.ndarray, predictions: np.ndarray) -> float:
        return float(self.of_sums(predictions.sum(0)))

    def row_scores(
        self, truth: np.ndarray, predictions: np.ndarray, folds: np.ndarray, groups: np.ndarray
    ) -> np.ndarray:
        """The jackknife's values, pooled over all folds. For a mean, they are the rows' own."""
        sums = predictions.sum(0)
        without = self.of_sums(sums - predictions)
        return self.of_sums(sums) + (len(predictions) - 1) * (without.mean() - without)


DICE = MaskMetric("dice", mean_dice)
METRICS = (
    DICE,
    MaskMetric("miou", iou, with_background=True),
    MaskMetric("pooled_dice", pooled_dice),
    MaskMetric("defect_f1", defect_f1, by_defect=True),
)


def named(name: str) -> MaskMetric:
    for metric in METRICS:
        if metric.name == name.lower():
            return metric
    names = ", ".join(metric.name for metric in METRICS)
    raise InputError(f"--metric={name}: for masks, expected one of {names}.")


def label_defects(mask: np.ndarray) -> np.ndarray:
    """Each pixel's 8-connected component, counted from 1, or 0 outside the mask."""
    return cv2.connectedComponents(np.ascontiguousarray(mask).view(np.uint8))[1]


def count_components(
    mask: np.ndarray, truth: np.ndarray | None, true_sizes: np.ndarray, areas: np.ndarray
) -> np.ndarray:
    """`(areas, 5)`: predicted, shared, found, detections and correct, in components of each size.

    `truth` numbers the true defects from 1, and `true_sizes` are their areas. A boolean `truth`
    will do for the first two counts.
    """
    count, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    sizes = stats[1:, cv2.CC_STAT_AREA]
    kept = sizes[:, None] >= areas
    counts = np.zeros((len(areas), 5), np.int32)
    counts[:, 0] = sizes @ kept
    counts[:, 3] = kept.sum(0)
    if truth is not None:
        both = mask & (truth > 0)
        components = labels[both].astype(int) - 1
        shared = np.bincount(components, minlength=count - 1)
        counts[:, 1] = shared @ kept
        counts[:, 4] = kept[shared >= COVERED * sizes].sum(0)
        if len(true_sizes):
            # For each defect, its pixels by how many of the `areas` their component reaches.
            places = (truth[both] - 1) * (len(areas) + 1) + kept.sum(1)[components]
            pixels = np.bincount(places, minlength=len(true_sizes) * (len(areas) + 1))
            covered = np.cumsum(pixels.reshape(len(true_sizes), -1)[:, :0:-1], axis=1)[:, ::-1]
            counts[:, 2] = (covered >= COVERED * true_sizes[:, None]).sum(0)
    return counts


def count_masks(
    truth: Sequence[Masks],
    predictions: Sequence[Masks],
    sizes: np.ndarray,
    classes: int,
    by_defect: bool = True,
) -> np.ndarray:
    """`(images, classes + 1, counts)`. The last class is the background. Unsure pixels are none."""
    counts = np.zeros((len(truth), classes + 1, len(Counts._fields)))
    columns = Counts.of(counts)  # views
    for row, (true, predicted) in enumerate(zip(truth, predictions, strict=True)):
        unsure = true.get(UNSURE, rle.EMPTY)
        for class_id in {*defects(true), *predicted}:
            pair = (true.get(class_id, rle.EMPTY), predicted.get(class_id, rle.EMPTY))
            at = (row, class_id)
            columns.true[at], columns.predicted[at], columns.shared[at] = _pixels(*pair, unsure)
            if by_defect:
                counts[row, class_id, -4:] = _defects(*pair, unsure, sizes[row])
        any_true = rle.union(np.concatenate([rle.EMPTY, *defects(true).values()]))
        any_predicted = rle.union(np.concatenate([rle.EMPTY, *predicted.values()]))
        true_area, predicted_area, shared = _pixels(any_true, any_predicted, unsure)
        sure = sizes[row].prod() - rle.area(unsure)
        columns.true[row, -1] = sure - true_area
        columns.predicted[row, -1] = sure - predicted_area
        columns.shared[row, -1] = sure - true_area - predicted_area + shared
    columns.masks[:] = 1
    columns.dice[:] = rle.dice(columns.shared, columns.predicted, columns.true)
    return counts


def _pixels(true: np.ndarray, predicted: np.ndarray, unsure: np.ndarray) -> tuple[int, int, int]:
    """The true, the predicted and the shared pixels, outside the unsure ones."""

    def sure_area(*masks: np.ndarray) -> int:
        return rle.area(rle.union(np.concatenate([*masks, unsure]))) - rle.area(unsure)

    true_area = sure_area(true)
    predicted_area = sure_area(predicted)
    return true_area, predicted_area, true_area + predicted_area - sure_area(true, predicted)


def _defects(
    true: np.ndarray, predicted: np.ndarray, unsure: np.ndarray, size: np.ndarray
) -> list[int]:
    """The last four of `Counts`."""
    sure = ~rle.decode(unsure, *size)
    labels = label_defects(rle.decode(true, *size) & sure)
    true_sizes = np.bincount(labels[labels > 0])[1:]
    mask = np.ascontiguousarray(rle.decode(predicted, *size) & sure)
    return [len(true_sizes), *count_components(mask, labels, true_sizes, np.zeros(1))[0, 2:]]
