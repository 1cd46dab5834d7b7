"""The decision rule of each class, and the search for it.

Labelling a map's components once for a threshold gives its pixel counts at every smallest component.
The total area and the gate then only choose between those counts and an empty mask, so maps are read
once for the coarse grid and once for the fine one, and never held.
"""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter

from tfcomp.core.machine import CORES
from tfcomp.tasks.segment import rle

# Every second value is the coarse grid.
THRESHOLDS = np.arange(2, 20) / 20
AREAS = np.append(0, np.round(2 ** np.arange(1.5, 18.1, 0.5))).astype(int)
GATES = np.array([0, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.975, 0.99, 0.995, 0.998])
_COARSE = range(0, len(THRESHOLDS), 2), range(0, len(AREAS), 2)
_LEANING = 0.75
_LEAST_GAIN = 0.5  # in masks' worth of Dice
Planes = Iterable[
    tuple[int, np.ndarray, np.ndarray | None]
]  # class, probabilities, and the true mask if any


class Rule(NamedTuple):
    """A mask is the pixels above `threshold`, in components and in all of at least so many pixels."""

    gate: float = 0.5
    threshold: float = 0.5
    smallest_component: int = 0
    smallest_total: int = 0

    def mask(self, probabilities: np.ndarray) -> np.ndarray:
        """Without regard to the gate."""
        _, labels, stats, _ = cv2.connectedComponentsWithStats(
            (probabilities > self.threshold).view(np.uint8)
        )
        areas = stats[:, cv2.CC_STAT_AREA]
        keep = areas >= self.smallest_component
        keep[0] = False
        return (keep & (areas[keep].sum() >= self.smallest_total))[labels]


SILENT = Rule(gate=1.0, threshold=1.0)  # for a class that empty masks serve best


def _around(place: int, values: np.ndarray) -> range:
    return range(max(place - 1, 0), min(place + 2, len(values)))


def count_pixels(
    probabilities: np.ndarray,
    truth: np.ndarray | None,
    thresholds: Sequence[float],
    areas: np.ndarray,
) -> np.ndarray:
    """`(2, thresholds, areas)`: the pixels in components of at least each area, and the true ones among them.

    `thresholds` rise, so each is labelled only in the box of what the last one left.
    """
    counts = np.zeros((2, len(thresholds), len(areas)), np.int32)
    for number, threshold in enumerate(thresholds):
        above = (probabilities > threshold).view(np.uint8)
        left, top, width, height = cv2.boundingRect(above)
        if not width:
            break
        box = np.s_[top : top + height, left : left + width]
        probabilities, truth = probabilities[box], None if truth is None else truth[box]
        found, labels, stats, _ = cv2.connectedComponentsWithStats(above[box])
        sizes = stats[1:, cv2.CC_STAT_AREA]
        kept = sizes[:, None] >= areas
        counts[0, number] = sizes @ kept
        if truth is not None:
            counts[1, number] = np.bincount(labels[truth], minlength=found)[1:] @ kept
    return counts


@dataclass
class Search:
    """`planes(row)` gives an image's maps at native size. `gates` and `true_areas` are `(rows, classes)`."""

    planes: Callable[[int], Planes]
    gates: np.ndarray
    true_areas: np.ndarray
    gate_grid: np.ndarray
    total_area: bool = True

    def __post_init__(self) -> None:
        self._counts: dict[
            tuple[int, int], np.ndarray
        ] = {}  # by class and threshold: (2, rows, areas)

    def rules(self, subsets: Sequence[np.ndarray]) -> list[list[Rule]]:
        """For each subset of the rows, the best rule of each class on it."""
        classes = range(self.gates.shape[1])
        self._count(dict.fromkeys(classes, _COARSE[0]))
        peaks = [self._coarse(rows) for rows in subsets]
        self._count(
            {
                k: {t for peak in peaks if k in peak for t in _around(peak[k][1], THRESHOLDS)}
                for k in classes
            }
        )
        return [
            [self._fine(kind, rows, *peak[kind]) if kind in peak else SILENT for kind in classes]
            for rows, peak in zip(subsets, peaks, strict=True)
        ]

    def _coarse(self, rows: np.ndarray) -> dict[int, tuple[int, int, int, int]]:
        """The best place in the grids, for each class that can beat empty masks.

        With few defects the highest point is luck. So each surface is smoothed, and leans towards the
        gates and thresholds that suit all classes. Areas are a class's own.
        """
        totals = _COARSE[1] if self.total_area else range(1)
        gains = [self.gains(kind, rows, *_COARSE, totals) for kind in range(self.gates.shape[1])]
        smooth = np.array([gaussian_filter(one, 1, mode="nearest") for one in gains])
        leaning = _LEANING * smooth.max((3, 4), keepdims=True).mean(0)
        peaks = {
            kind: np.unravel_index((one + leaning).argmax(), one.shape)
            for kind, one in enumerate(smooth)
        }
        return {
            kind: (int(g), _COARSE[0][t], _COARSE[1][a], totals[b])
            for kind, (g, t, a, b) in peaks.items()
            if smooth[kind, g, t, a, b] > _LEAST_GAIN
        }

    def _fine(
        self, kind: int, rows: np.ndarray, gate: int, threshold: int, component: int, total: int
    ) -> Rule:
        """The best rule within half a coarse step."""
        grids = (
            _around(threshold, THRESHOLDS),
            _around(component, AREAS),
            _around(total, AREAS) if self.total_area else [0],
        )
        smooth = gaussian_filter(self.gains(kind, rows, *grids)[gate], 1, mode="nearest")
        t, a, b = (
            grid[place]
            for grid, place in zip(
                grids, np.unravel_index(smooth.argmax(), smooth.shape), strict=True
            )
        )
        return Rule(
            round(float(self.gate_grid[gate]), 6),
            float(THRESHOLDS[t]),
            int(AREAS[a]),
            int(AREAS[b]),
        )

    def _count(self, wanted: dict[int, Iterable[int]]) -> None:
        new = {
            kind: sorted(t for t in places if (kind, t) not in self._counts)
            for kind, places in wanted.items()
        }
        for kind, places in new.items():
            self._counts |= {
                (kind, t): np.zeros((2, len(self.gates), len(AREAS)), np.int32) for t in places
            }

        def one(row: int) -> None:
            for kind, probabilities, truth in self.planes(row):
                counts = count_pixels(probabilities, truth, THRESHOLDS[new[kind]].tolist(), AREAS)
                for number, t in enumerate(new[kind]):
                    self._counts[kind, t][:, row] = counts[:, number]

        with ThreadPoolExecutor(CORES) as pool:
            list(pool.map(one, range(len(self.gates))))

    def gains(
        self,
        kind: int,
        rows: np.ndarray,
        thresholds: Sequence[int],
        components: Sequence[int],
        totals: Sequence[int],
    ) -> np.ndarray:
        """The summed Dice above empty masks', `(gates, thresholds, components, totals)`, at places in the grids."""
        result = np.empty((len(self.gate_grid), len(thresholds), len(components), len(totals)))
        for number, t in enumerate(thresholds):
            counts = self._counts[kind, t]
            some = rows & (counts[0, :, 0] > 0)
            (chosen, hits), true = (
                counts[:, some][..., components],
                self.true_areas[some, kind, None],
            )
            gain = rle.dice(hits, chosen, true) - (true == 0)
            passed = self.gates[some, kind] >= self.gate_grid[:, None]
            result[:, number] = np.tensordot(
                passed, gain[..., None] * (chosen[..., None] >= AREAS[totals]), 1
            )
        return result

    def surface(self, kind: int, rule: Rule) -> np.ndarray:
        """A class's Dice on all rows over the coarse `(thresholds, smallest components)`, with the rest of its rule."""
        rows, total = np.ones(len(self.gates), bool), AREAS.tolist().index(rule.smallest_total)
        gains = self.gains(kind, rows, *_COARSE, [total])
        return (
            gains[np.abs(self.gate_grid - (0.5 if rule == SILENT else rule.gate)).argmin(), ..., 0]
            / len(rows)
            + (self.true_areas[:, kind] == 0).mean()
        )
