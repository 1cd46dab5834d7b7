"""Whether two sets of images can be told apart, by a few statistics of each image.

Images that were skipped in annotating are like the annotated ones, however faint their defects are.
Clean images seldom are.
"""

import math
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from tfcomp.images import decode

_FEWEST = 30  # images of each set
_MOST = 200
_MOST_PIXELS = 1e8  # to decode of each set
_SIDE = 512
_SCALES = 4
# What clean images reach against those with faint defects, on the magnetic tiles.
_FAINT_AUC = 0.7


def _statistics(file: decode.ImageFile) -> list[float]:
    """The brightness and contrast, and at each scale the texture and the strongest spots in it."""
    image = file.decode().convert("L")
    grey = np.asarray(image.reduce(int(np.sqrt(file.height * file.width)) // _SIDE + 1), np.float32)
    statistics = [grey.mean(), grey.std()]
    level: np.ndarray = grey / (grey.mean() + 8)
    for _ in range(_SCALES):
        coarser = np.asarray(cv2.pyrDown(level))
        detail = level - cv2.pyrUp(coarser, dstsize=level.shape[::-1])
        height, width = detail.shape
        # The edge of a part would outweigh any defect.
        detail = detail[height // 10 : height - height // 10, width // 10 : width - width // 10]
        texture = np.abs(detail).mean() + 1e-4
        statistics += [texture, *np.divide([detail.min(), detail.max(), detail.std()], texture)]
        level = coarser
    return list(map(float, statistics))


def held_out_auc(first: np.ndarray, second: np.ndarray) -> float:
    """How well a ridge regression tells two sets `(rows, features)` apart, leaving one row out."""
    both = np.vstack([first, second])
    ranks = np.column_stack([np.searchsorted(np.sort(column), column) for column in both.T])
    features = (ranks - ranks.mean(0)) / (ranks.std(0) + 1e-9)
    targets = np.repeat([1 / len(first), -1 / len(second)], [len(first), len(second)])
    gram = features.T @ features + 20 * np.eye(features.shape[1])
    hat = features @ np.linalg.solve(gram, features.T)
    own = hat.diagonal()
    ours, theirs = np.split((hat @ targets - own * targets) / (1 - own), [len(first)])
    return float(np.sign(ours[:, None] - theirs).mean() + 1) / 2


def are_alike(first: Sequence[decode.ImageFile], second: Sequence[decode.ImageFile]) -> bool:
    """Whether they differ clearly less than clean images do from those with faint defects."""
    if min(len(first), len(second)) < _FEWEST:
        return False
    random = np.random.default_rng(0)

    def sample(files: Sequence[decode.ImageFile]) -> np.ndarray:
        pixels = np.mean([file.height * file.width for file in files])
        count = int(np.clip(_MOST_PIXELS / pixels, _FEWEST, _MOST))
        rows = random.permutation(len(files))[:count].tolist()
        chosen = {files[row].path: files[row] for row in rows}

        def read(path: Path) -> list[float]:
            return _statistics(chosen[path])

        return np.array(decode.read_all(read, list(chosen)))

    ours = sample(first)
    theirs = sample(second)
    standard_error = math.sqrt((1 / len(ours) + 1 / len(theirs)) / 12)
    return held_out_auc(ours, theirs) < _FAINT_AUC - 3 * standard_error
