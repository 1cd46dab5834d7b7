"""Run-length masks: `(runs, 2)` arrays of start and length, counted from 0 down the columns."""

import numpy as np

EMPTY = np.zeros((0, 2), np.int32)


def encode(mask: np.ndarray) -> np.ndarray:
    """The runs of a boolean `(height, width)` mask."""
    edges = np.flatnonzero(np.diff(mask.ravel("F"), prepend=False, append=False))
    runs = edges.astype(np.int32).reshape(-1, 2)
    runs[:, 1] -= runs[:, 0]
    return runs


def decode(runs: np.ndarray, height: int, width: int) -> np.ndarray:
    """A boolean mask from sorted runs that do not overlap."""
    edges = np.cumsum(runs, axis=1).ravel()
    lengths = np.diff(edges, prepend=0, append=height * width)
    return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(width, height).T


def place(patch: np.ndarray, top: int, left: int, height: int) -> np.ndarray:
    """The runs of a boolean patch that lies within an image of this height."""
    line = len(patch) + 1  # a blank row ends each run within its column
    runs = encode(np.pad(patch, ((0, 1), (0, 0))))
    column, row = np.divmod(runs[:, 0], line)
    return union(np.column_stack([(left + column) * height + top + row, runs[:, 1]]))


def to_counts(runs: np.ndarray, pixels: int) -> list[int]:
    """COCO's notation: the lengths of background and defect in turn."""
    counts = np.diff(np.cumsum(runs, axis=1).ravel(), prepend=0, append=pixels)
    return np.trim_zeros(counts, "b").tolist()


def parse(text: str, pixels: int) -> np.ndarray:
    """The runs that `spell` wrote."""
    return from_pairs(np.array(text.split(), np.int64).reshape(-1, 2), pixels)


def from_pairs(pairs: np.ndarray, pixels: int, first_pixel: int = 1) -> np.ndarray:
    """Sorted and joined runs, from starts and lengths as a table has them. Raises `ValueError`."""
    runs = pairs - (first_pixel, 0)
    runs = runs[runs[:, 1] != 0]
    outside = runs[(runs < 0).any(1) | (runs.sum(1) > pixels)]
    if len(outside):
        start, length = outside[0]
        where = f"past the end of the image's {pixels} pixels"
        if start < 0 or length < 0:
            where = f"before pixel {first_pixel}"
        raise ValueError(f"the run '{start + first_pixel} {length}' goes {where}")
    return union(runs)


def to_columns(runs: np.ndarray, order: str, height: int, width: int) -> np.ndarray:
    """The same mask, from runs that go along the "rows" or down the "columns"."""
    return encode(decode(runs, width, height).T) if order == "rows" else runs


def union(runs: np.ndarray) -> np.ndarray:
    """Runs in any order, which may touch or overlap, as `encode` would give them."""
    runs = runs[runs[:, 1] > 0]
    if not len(runs):
        return EMPTY
    runs = runs[np.argsort(runs[:, 0], kind="stable")]
    reach = np.maximum.accumulate(runs.sum(1))
    first = np.append(True, runs[1:, 0] > reach[:-1])
    starts = runs[first, 0]
    ends = reach[np.roll(first, -1)]
    return np.column_stack([starts, ends - starts]).astype(np.int32)


def without(runs: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The part of sorted `runs` that is in none of the `others`."""

    def gaps(some: np.ndarray) -> np.ndarray:
        edges = np.concatenate([[0], np.cumsum(some, axis=1).ravel(), [np.iinfo(np.int32).max]])
        return union(np.column_stack([edges[::2], edges[1::2] - edges[::2]]))

    return gaps(union(np.concatenate([gaps(runs), others])))


def spell(runs: np.ndarray, first_pixel: int = 1) -> str:
    return " ".join(map(str, np.add(runs, (first_pixel, 0)).ravel().tolist()))


def area(runs: np.ndarray) -> int:
    return int(runs[:, 1].sum())


def overlap(first: np.ndarray, second: np.ndarray) -> int:
    return area(first) + area(second) - area(union(np.concatenate([first, second])))


def dice(intersection: np.ndarray, predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    """From counts of pixels. Two empty masks score 1."""
    total = predicted + true
    return np.where(total > 0, 2 * intersection / np.maximum(total, 1), 1.0)
