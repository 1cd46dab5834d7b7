"""Single defects: the connected areas of a class's mask, with their measures."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from tfcomp.tasks.segment import rle
from tfcomp.tasks.segment.annotations import Masks
from tfcomp.tasks.segment.maps import Maps, to_native_size

_MOST_CELLS = 2000  # the length of a defect with more pixels is measured on a coarser grid
# Half of the steps from a pixel. Without the knight's moves, a slanted path would be a staircase
# that is up to 8 % too long; with them it is under 3 %.
_STEPS = ((0, 1), (1, -1), (1, 0), (1, 1), (1, -2), (1, 2), (2, -1), (2, 1))


@dataclass(frozen=True)
class Defect:
    class_id: int
    box: tuple[int, int, int, int]  # left, top, width and height
    area: int
    length: float
    confidence: float  # the mean probability of its pixels
    runs: np.ndarray


def length(shape: np.ndarray) -> float:
    """From end to end of a connected boolean shape, without leaving it, as along a bent crack.

    One end is the pixel farthest from any start, and the other is the pixel farthest from that.
    """
    from scipy.sparse import csgraph, csr_matrix  # SciPy is slow to load

    cell = math.ceil(math.sqrt(shape.sum() / _MOST_CELLS))
    for axis in (0, 1):
        shape = np.logical_or.reduceat(shape, np.arange(0, shape.shape[axis], cell), axis)
    pixels = np.argwhere(shape) + 2
    numbers = np.full(np.add(shape.shape, 4), -1)
    numbers[*pixels.T] = np.arange(len(pixels))
    neighbours = np.stack([numbers[*(pixels + step).T] for step in _STEPS], axis=1)
    starts, steps = np.nonzero(neighbours >= 0)
    distances = np.linalg.norm(_STEPS, axis=1)[steps]
    graph = csr_matrix((distances, (starts, neighbours[starts, steps])), (len(pixels),) * 2)
    end = csgraph.dijkstra(graph, directed=False, indices=0).argmax()
    return float(csgraph.dijkstra(graph, directed=False, indices=end).max()) * cell + 1


def find_defects(masks: Masks, maps: Sequence[Maps], size: Sequence[int]) -> list[Defect]:
    """An image's defects, the most confident first. `maps` are those of all the models."""
    height, width = map(int, size)
    found = []
    for class_id, runs in masks.items():
        planes = [one.planes[class_id] for one in maps if class_id in one.planes]
        total = np.zeros((height, width), np.float32)
        for plane in planes:
            total += to_native_size(plane, height, width)
        mask = np.ascontiguousarray(rle.decode(runs, height, width), np.uint8)
        _, labels, stats, _ = cv2.connectedComponentsWithStats(mask)
        for label, (left, top, across, down, area) in enumerate(stats[1:].tolist(), 1):
            window = np.s_[top : top + down, left : left + across]
            shape = np.asarray(labels)[window] == label
            confidence = float(total[window][shape].mean()) / len(maps)
            own_runs = rle.place(shape, top, left, height)
            box = (left, top, across, down)
            found.append(Defect(class_id, box, area, length(shape), confidence, own_runs))
    return sorted(found, key=lambda defect: -defect.confidence)
