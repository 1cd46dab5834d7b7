"""Masks as they come from a table or a folder, before they are fitted to the images."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tfcomp.inputs.findings import Finding
from tfcomp.tasks.segment import rle

ONE_CLASS = "defect"
UNSURE = -1  # in place of a class: the pixels that count neither in the loss nor in the score
Masks = Mapping[int, np.ndarray]  # one image's runs, by class number; empty ones are left out


@dataclass(frozen=True)
class Annotations:
    classes: list[str]
    masks: list[Masks]  # of every image
    listed: np.ndarray  # whether each image has a row or a file, even an empty one
    lists_defects_only: bool  # whether the layout is one that usually omits clean images
    fit: str  # --masks_fit, as far as the masks settle it
    findings: Sequence[Finding]


def defects(masks: Masks) -> Masks:
    return {kind: runs for kind, runs in masks.items() if kind != UNSURE}


def sort_classes(names: set[str]) -> list[str]:
    return sorted(names, key=lambda name: (len(name) if name.isdigit() else np.inf, name))


def gather(pieces: Iterable[tuple[int, int, np.ndarray]], images: int) -> list[Masks]:
    """Every image's masks, from pieces of image, class and runs, which may overlap."""
    parts: list[dict[int, list[np.ndarray]]] = [{} for _ in range(images)]
    for image, kind, runs in pieces:
        if len(runs):
            parts[image].setdefault(kind, []).append(runs)
    return [{kind: rle.union(np.concatenate(one[kind])) for kind in sorted(one)} for one in parts]
