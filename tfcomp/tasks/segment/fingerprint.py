"""What the defaults need to know about the masks."""

import numpy as np

from tfcomp.tasks.segment import rle
from tfcomp.tasks.segment.data import MaskedImages

_MOST_MASKS = 500  # of a class, to measure widths on


def mask_width(runs: np.ndarray, height: int) -> float:
    """Twice the area over the outline's length, which for a long line is its width."""
    area = rle.area(runs)
    left_edges = area - rle.overlap(runs, runs + np.array([height, 0]))
    return area / (len(runs) + left_edges)


def thin_width(data: MaskedImages) -> float:
    """The width of the thinnest class's thinner masks: its lower quartile, in original pixels."""
    quartiles = []
    for class_id, areas in enumerate(data.areas.T):
        rows = np.flatnonzero(areas)
        rows = rows[:: 1 + len(rows) // _MOST_MASKS]
        widths = [mask_width(data.masks[row][class_id], data.sizes[row, 0]) for row in rows]
        if widths:
            quartiles.append(np.quantile(widths, 0.25))
    return float(min(quartiles))


def clean_fraction(data: MaskedImages) -> float:
    return 1 - float(data.has_defect.mean())


def is_rarely_clean(data: MaskedImages) -> bool:
    return clean_fraction(data) < 0.1


def classes_rarely_meet(data: MaskedImages) -> bool:
    classes_in_image = (data.areas[data.has_defect] > 0).sum(1)
    return bool(np.mean(classes_in_image > 1) < 0.1)


def groups_of_rarest_class(data: MaskedImages, groups: np.ndarray) -> int:
    return min(len(np.unique(groups[areas > 0])) for areas in data.areas.T)
