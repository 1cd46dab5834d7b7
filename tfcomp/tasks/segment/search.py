"""The grid search for the rule of each class.

Labelling a map's components once for a threshold gives its pixel counts for every minimum component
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
from tfcomp.tasks.segment import rle
from tfcomp.tasks.segment.rules import ALWAYS_EMPTY, Rule

THRESHOLDS = np.arange(2, 20) / 20
AREAS = np.append(0, np.round(2 ** np.arange(1.5, 18.1, 0.5))).astype(int)
GATES = (0.0, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.975, 0.99, 0.995, 0.998)
COARSE_THRESHOLDS = range(0, len(THRESHOLDS), 2)  # indices
COARSE_AREAS = range(0, len(AREAS), 2)
_SHRINKAGE = 0.75  # the weight of all classes' mean gain in one class's choice of thresholds
_LEAST_GAIN = 0.5  # over empty masks, in Dice summed over the images
# For each class that an image has a map of: the class, the probabilities, and any true mask.
Planes = Iterable[tuple[int, np.ndarray, np.ndarray | None]]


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


def _argmax(values: np.ndarray) -> list[int]:
    return [int(index) for index in np.unravel_index(values.argmax(), values.shape)]


def count_pixels(
    probabilities: np.ndarray,
    truth: np.ndarray | None,
    thresholds: Sequence[float],
    areas: np.ndarray,
) -> np.ndarray:
    """`(2, thresholds, areas)`: the pixels in components of at least each area, and the true ones.

    `thresholds` rise, so each is labelled only in the bounding box of what the one before left.
    """
    counts = np.zeros((2, len(thresholds), len(areas)), np.int32)
    for number, threshold in enumerate(thresholds):
        above = (probabilities > threshold).view(np.uint8)
        left, top, width, height = cv2.boundingRect(above)
        if not width:
            break
        box = np.s_[top : top + height, left : left + width]
        probabilities = probabilities[box]
        components, labels, stats, _ = cv2.connectedComponentsWithStats(above[box])
        sizes = stats[1:, cv2.CC_STAT_AREA]
        kept = sizes[:, None] >= areas
        counts[0, number] = sizes @ kept
        if truth is not None:
            truth = truth[box]
            counts[1, number] = np.bincount(labels[truth], minlength=components)[1:] @ kept
    return counts


class Search:
    """`planes(row)` gives an image's maps at native size. The arrays are `(rows, classes)`."""

    def __init__(
        self,
        planes: Callable[[int], Planes],
        gates: np.ndarray,
        true_areas: np.ndarray,
        gate_thresholds: Sequence[float],
        total_area: bool = True,
    ) -> None:
        self.planes = planes
        self.gates = gates
        self.true_areas = true_areas
        self.gate_thresholds = np.array(gate_thresholds, np.float32)
        self.total_area = total_area
        self.classes = range(gates.shape[1])
        # By class and index of the threshold: `count_pixels` as (2, rows, areas).
        self._counts: dict[tuple[int, int], np.ndarray] = {}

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
        totals = COARSE_AREAS if self.total_area else range(1)
        gains = np.array(
            [
                _smooth(self.gains(class_id, rows, COARSE_THRESHOLDS, COARSE_AREAS, totals))
                for class_id in self.classes
            ]
        )
        shared = _SHRINKAGE * gains.max((3, 4), keepdims=True).mean(0)
        peaks = {}
        for class_id, own in enumerate(gains):
            gate, threshold, component, total = _argmax(own + shared)
            if own[gate, threshold, component, total] > _LEAST_GAIN:
                peaks[class_id] = _Point(
                    gate, COARSE_THRESHOLDS[threshold], COARSE_AREAS[component], totals[total]
                )
        return peaks

    def _refine(self, class_id: int, rows: np.ndarray, peak: _Point) -> Rule:
        """The best rule within half a coarse step of the peak."""
        thresholds = _around(peak.threshold, THRESHOLDS)
        components = _around(peak.component, AREAS)
        totals = _around(peak.total, AREAS) if self.total_area else range(1)
        gains = self.gains(class_id, rows, thresholds, components, totals)[peak.gate]
        threshold, component, total = _argmax(_smooth(gains))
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
                self._counts[class_id, index] = np.zeros((2, len(self.gates), len(AREAS)), np.int32)

        def count_row(row: int) -> None:
            for class_id, probabilities, truth in self.planes(row):
                thresholds = THRESHOLDS[new[class_id]].tolist()
                counts = count_pixels(probabilities, truth, thresholds, AREAS)
                for number, index in enumerate(new[class_id]):
                    self._counts[class_id, index][:, row] = counts[:, number]

        with ThreadPoolExecutor(CORES) as pool:
            list(pool.map(count_row, range(len(self.gates))))

    def gains(
        self,
        class_id: int,
        rows: np.ndarray,
        thresholds: Sequence[int],
        components: Sequence[int],
        totals: Sequence[int],
    ) -> np.ndarray:
        """The summed Dice above that of empty masks, `(gates, thresholds, components, totals)`.

        The last three arguments are indices into `THRESHOLDS` and `AREAS`.
        """
        gains = np.empty((len(self.gate_thresholds), len(thresholds), len(components), len(totals)))
        for number, index in enumerate(thresholds):
            counts = self._counts[class_id, index]
            marked = rows & (counts[0, :, 0] > 0)  # the other rows are empty under every rule
            predicted, intersection = counts[:, marked][..., components]
            true = self.true_areas[marked, class_id, None]
            gain = rle.dice(intersection, predicted, true) - np.where(true == 0, 1, 0)
            large_enough = predicted[..., None] >= AREAS[totals]
            passed = self.gates[marked, class_id] >= self.gate_thresholds[:, None]
            gains[:, number] = np.tensordot(passed, np.where(large_enough, gain[..., None], 0), 1)
        return gains

    def surface(self, class_id: int, rule: Rule) -> np.ndarray:
        """A class's Dice over the coarse `(thresholds, components)`, with the rest of its rule."""
        rows = np.ones(len(self.gates), bool)
        total = AREAS.tolist().index(rule.smallest_total)
        gate_threshold = 0.5 if rule == ALWAYS_EMPTY else rule.gate
        gate = np.abs(self.gate_thresholds - gate_threshold).argmin()
        gains = self.gains(class_id, rows, COARSE_THRESHOLDS, COARSE_AREAS, [total])[gate, ..., 0]
        return gains / len(rows) + (self.true_areas[:, class_id] == 0).mean()
