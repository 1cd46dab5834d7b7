"""The grid search for the rule of each class.

Labelling a map's components once for a threshold gives its counts for every minimum component
area. The minimum total area and the gate then only choose between those counts and an empty mask.
So each map is read once for the coarse grid and once for the fine one, and is never kept.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter

from tfcomp.core.machine import CORES
from tfcomp.tasks.segment import metrics, rle
from tfcomp.tasks.segment.config import SearchConfig
from tfcomp.tasks.segment.metrics import Counts
from tfcomp.tasks.segment.rules import ALWAYS_EMPTY, Rule

THRESHOLDS = np.arange(2, 20) / 20
AREAS = np.append(0, np.round(2 ** np.arange(1.5, 18.1, 0.5))).astype(int)
GATES = (0.0, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.975, 0.99, 0.995, 0.998)
COARSE_THRESHOLDS = range(0, len(THRESHOLDS), 2)  # indices
COARSE_AREAS = range(0, len(AREAS), 2)
_SHRINKAGE = 0.75  # the weight of all classes' mean gain in one class's choice of thresholds
_LEAST_GAIN = 0.5  # over empty masks, in the class's score times the number of images
# For each class that an image has a map of: the class, the probabilities, and any true mask.
type Planes = Iterable[tuple[int, np.ndarray, np.ndarray | None]]


class _Point(NamedTuple):
    """A rule, as indices into the gate's thresholds, `THRESHOLDS`, `AREAS` and `AREAS`."""

    gate: int
    threshold: int
    component: int
    total: int


def _around(index: int, values: np.ndarray) -> range:
    return range(max(index - 1, 0), min(index + 2, len(values)))


def _smooth(gains: np.ndarray) -> np.ndarray:
    return gaussian_filter(gains, 1, mode="nearest")


def _best(gains: np.ndarray, shortfall: np.ndarray) -> tuple[int, ...]:
    """The highest of the points that come closest to the wanted recall or false alarms."""
    allowed = np.where(shortfall == shortfall.min(), gains, -np.inf)
    return tuple(int(index) for index in np.unravel_index(allowed.argmax(), gains.shape))


def count_thresholds(
    probabilities: np.ndarray,
    truth: np.ndarray | None,
    thresholds: Sequence[float],
    areas: np.ndarray,
    by_defect: bool = False,
) -> np.ndarray:
    """`(thresholds, areas, 5)`: `metrics.count_components` for each threshold.

    `thresholds` rise, so each is labelled only in the bounding box of what the one before left.
    """
    true_sizes = np.zeros(0, int)
    if by_defect and truth is not None:
        truth = metrics.label_defects(truth)
        true_sizes = np.bincount(truth[truth > 0])[1:]
    counts = np.zeros((len(thresholds), len(areas), 5), np.int32)
    for number, threshold in enumerate(thresholds):
        above = probabilities > threshold
        left, top, width, height = cv2.boundingRect(above.view(np.uint8))
        if not width:
            break
        box = np.s_[top : top + height, left : left + width]
        probabilities = probabilities[box]
        if truth is not None:
            truth = truth[box]
        counts[number] = metrics.count_components(above[box], truth, true_sizes, areas)
    return counts


class Search:
    """`planes(row)` gives an image's maps at native size, and `gates` are `(rows, classes)`.

    `empty` is `(rows, classes, counts)`: the `Counts` if nothing were predicted.
    """

    def __init__(
        self,
        planes: Callable[[int], Planes],
        gates: np.ndarray,
        empty: np.ndarray,
        config: SearchConfig,
    ) -> None:
        self.planes = planes
        self.gates = gates
        self.empty = empty
        self.config = config
        self.clean = Counts.of(empty).true.sum(1) == 0
        self.gate_thresholds = np.array(config.gate_thresholds, np.float32)
        self.classes = range(gates.shape[1])
        # By class and index of the threshold, and then by row: `metrics.count_components`.
        # Rows that the threshold leaves empty are left out.
        self._counts: dict[tuple[int, int], dict[int, np.ndarray]] = {}

    def rules(self, subsets: Sequence[np.ndarray]) -> list[list[Rule]]:
        """For each subset of the rows, given as booleans, the best rule of each class on it."""
        self._count(dict.fromkeys(self.classes, COARSE_THRESHOLDS))
        peaks = [self._coarse_peaks(rows) for rows in subsets]
        nearby: dict[int, set[int]] = {class_id: set() for class_id in self.classes}
        for by_class in peaks:
            for class_id, peak in by_class.items():
                nearby[class_id].update(_around(peak.threshold, THRESHOLDS))
        self._count(nearby)

        found = []
        for rows, by_class in zip(subsets, peaks, strict=True):
            rules = [ALWAYS_EMPTY] * len(self.classes)
            for class_id, peak in by_class.items():
                rules[class_id] = self._refine(class_id, rows, peak)
            found.append(rules)
        return found

    def _coarse_peaks(self, rows: np.ndarray) -> dict[int, _Point]:
        """The best point of the coarse grid, for each class that can beat empty masks.

        With few defects the highest point is mostly luck. So each class's gains are smoothed, and
        pulled towards the gate and pixel thresholds that suit all classes. Areas are not shared.
        """
        totals = COARSE_AREAS if self.config.total_area else range(1)
        grids = [
            self.gains(class_id, rows, COARSE_THRESHOLDS, COARSE_AREAS, totals)
            for class_id in self.classes
        ]
        gains = np.array([_smooth(own) for own, _ in grids])
        shared = _SHRINKAGE * gains.max((3, 4), keepdims=True).mean(0)
        peaks = {}
        for class_id, (own, (_, shortfall)) in enumerate(zip(gains, grids, strict=True)):
            best = _best(own + shared, shortfall)
            too_many_alarms = self.config.max_false_alarms is not None and shortfall[best] > 0
            if self.config.min_recall or (own[best] > _LEAST_GAIN and not too_many_alarms):
                gate, threshold, component, total = best
                peaks[class_id] = _Point(
                    gate, COARSE_THRESHOLDS[threshold], COARSE_AREAS[component], totals[total]
                )
        return peaks

    def _refine(self, class_id: int, rows: np.ndarray, peak: _Point) -> Rule:
        """The best rule within half a coarse step of the peak."""
        thresholds = _around(peak.threshold, THRESHOLDS)
        components = _around(peak.component, AREAS)
        totals = _around(peak.total, AREAS) if self.config.total_area else range(1)
        gains, shortfall = self.gains(class_id, rows, thresholds, components, totals)
        threshold, component, total = _best(_smooth(gains[peak.gate]), shortfall[peak.gate])
        return Rule(
            gate=round(float(self.gate_thresholds[peak.gate]), 6),
            threshold=float(THRESHOLDS[thresholds[threshold]]),
            smallest_component=int(AREAS[components[component]]),
            smallest_total=int(AREAS[totals[total]]),
        )

    def _count(self, wanted: Mapping[int, Iterable[int]]) -> None:
        """Read the maps, and count pixels at each class's thresholds that have no counts yet."""
        new = {
            class_id: sorted(index for index in indices if (class_id, index) not in self._counts)
            for class_id, indices in wanted.items()
        }
        for class_id, indices in new.items():
            for index in indices:
                self._counts[class_id, index] = {}

        def count_row(row: int) -> None:
            for class_id, probabilities, truth in self.planes(row):
                thresholds = THRESHOLDS[new[class_id]].tolist()
                by_defect = self.config.by_defect
                counts = count_thresholds(probabilities, truth, thresholds, AREAS, by_defect)
                for index, own in zip(new[class_id], counts, strict=True):
                    if own.any():
                        self._counts[class_id, index][row] = own

        with ThreadPoolExecutor(CORES) as pool:
            list(pool.map(count_row, range(len(self.gates))))

    def gains(
        self,
        class_id: int,
        rows: np.ndarray,
        thresholds: Sequence[int],
        components: Sequence[int],
        totals: Sequence[int],
    ) -> tuple[np.ndarray, np.ndarray]:
        """What each rule gains over empty masks, and by how much it misses what is wanted.

        Both are `(gates, thresholds, components, totals)`. The last three arguments are indices
        into `THRESHOLDS` and `AREAS`. A gain is the class's score times the number of rows.
        """
        config = self.config
        changes = [self._changes(class_id, rows, one, components, totals) for one in thresholds]
        change, alarms = (np.stack(parts, axis=1) for parts in zip(*changes, strict=True))
        empty = self.empty[rows, class_id].sum(0)
        sums = Counts.of(empty + change)
        before = np.nan_to_num(config.metric.of_class(Counts.of(empty)))
        gains = (np.nan_to_num(config.metric.of_class(sums)) - before) * rows.sum()
        shortfall = np.zeros(gains.shape)
        if config.min_recall:
            shortfall = config.min_recall - np.nan_to_num(metrics.defect_recall(sums), nan=1)
        elif config.max_false_alarms is not None:
            # Each class has an equal part, so that together they stay within the rate.
            allowed = config.max_false_alarms * self.clean[rows].sum() / len(self.classes)
            shortfall = alarms - allowed
        return gains, np.maximum(shortfall, 0)

    def _changes(
        self,
        class_id: int,
        rows: np.ndarray,
        threshold: int,
        components: Sequence[int],
        totals: Sequence[int],
    ) -> tuple[np.ndarray, np.ndarray]:
        """What a threshold adds to the `Counts` of empty masks, and the clean images it flags.

        Both start with the axes `(gates, components, totals)`.
        """
        stored = self._counts[class_id, threshold]
        marked = sorted(row for row in stored if rows[row])
        counts = np.array([stored[row] for row in marked], float).reshape(-1, len(AREAS), 5)
        predicted, shared, found, detections, correct = np.moveaxis(counts[:, components], -1, 0)
        empty = self.empty[marked, class_id, None]
        before = Counts.of(empty)
        after = before._replace(
            dice=rle.dice(shared, predicted, before.true),
            predicted=predicted,
            shared=shared,
            found=found,
            detections=detections,
            correct=correct,
        )
        flagged = self.clean[marked, None] & (predicted > 0)
        changes = np.dstack([after.as_array() - empty, flagged])
        # A row counts for every gate and total up to the highest that it passes. So it is added
        # only there, and the sums are accumulated downwards.
        gates = np.searchsorted(self.gate_thresholds, self.gates[marked, class_id], "right")
        reached = np.searchsorted(AREAS[totals], predicted, "right")
        shape = (len(self.gate_thresholds) + 1, len(components), len(totals) + 1, changes.shape[-1])
        sums = np.zeros(shape)
        np.add.at(sums, (gates[:, None], np.arange(len(components)), reached), changes)
        sums = np.flip(np.flip(sums[1:, :, 1:], (0, 2)).cumsum(0).cumsum(2), (0, 2))
        return sums[..., :-1], sums[..., -1]

    def surface(self, class_id: int, rule: Rule) -> np.ndarray:
        """A class's score over the coarse `(thresholds, components)`, with the rest of its rule."""
        rows = np.ones(len(self.gates), bool)
        total = AREAS.tolist().index(rule.smallest_total)
        gate_threshold = 0.5 if rule == ALWAYS_EMPTY else rule.gate
        gate = np.abs(self.gate_thresholds - gate_threshold).argmin()
        gains, _ = self.gains(class_id, rows, COARSE_THRESHOLDS, COARSE_AREAS, [total])
        empty = self.config.metric.of_class(Counts.of(self.empty[:, class_id].sum(0)))
        return gains[gate, ..., 0] / len(rows) + np.nan_to_num(empty)
