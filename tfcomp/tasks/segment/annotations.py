"""Masks as they come from a table, a folder or a tool, before they are fitted to the images."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np

from tfcomp.core.errors import InputError, listing
from tfcomp.images.decode import ImageFile
from tfcomp.inputs.findings import Finding
from tfcomp.tasks.segment import rle

ONE_CLASS = "defect"
UNSURE = -1  # in place of a class: the pixels that count neither in the loss nor in the score
_SLIGHT_OVERLAP = 0.02  # of a class's pixels
type Masks = Mapping[int, np.ndarray]  # one image's runs, by class number; empty ones are left out


@dataclass(frozen=True)
class Annotations:
    classes: list[str]
    masks: list[Masks]  # of every image
    listed: np.ndarray  # whether each image has a row or a file, even an empty one
    lists_defects_only: bool  # whether the layout is one that usually omits clean images
    fit: str  # --masks_fit, as far as the masks settle it
    findings: Sequence[Finding]
    numbers: Sequence[int] = ()  # of the classes, if the files number them apart from their names


def defects(masks: Masks) -> Masks:
    return {class_id: runs for class_id, runs in masks.items() if class_id != UNSURE}


def areas_of(masks: Sequence[Masks], classes: int) -> np.ndarray:
    """The pixels in each mask, `(images, classes)`."""
    areas = np.zeros((len(masks), classes), np.int64)
    for row, one in enumerate(masks):
        for class_id, runs in defects(one).items():
            areas[row, class_id] = rle.area(runs)
    return areas


def exclude_each_other(masks: Sequence[Masks], classes: int) -> bool:
    """Whether there are several classes, and a pixel has one of them at most.

    Outlines that were drawn one by one overlap a little where they meet. Each class is judged by
    its own area, so that a crack that lies within a large stain is not overlooked.
    """
    shared = np.zeros(classes, np.int64)
    for one in masks:
        for (first, ours), (second, theirs) in combinations(defects(one).items(), 2):
            shared[[first, second]] += rle.overlap(ours, theirs)
    return classes > 1 and bool((shared <= _SLIGHT_OVERLAP * areas_of(masks, classes).sum(0)).all())


def stored_size(image: ImageFile) -> tuple[int, int]:
    """The height and width before the EXIF orientation is applied."""
    is_transposed = image.view & 4
    return (image.width, image.height) if is_transposed else (image.height, image.width)


def settle_fit(
    fit: str, sized: Iterable[tuple[str, tuple[int, int], ImageFile]], source: Path
) -> str:
    """`--masks_fit` as far as the sizes settle it, from each mask's name, size and image."""
    misfits = []
    for name, (height, width), image in sized:
        is_transposed = image.view & 4
        if fit == "auto" and is_transposed and height != width:
            fit = "shown" if height == image.height else "stored"
        expected = stored_size(image) if fit == "stored" else (image.height, image.width)
        if (height, width) != expected:
            theirs = f"{image.path.name} is {image.height} x {image.width}"
            misfits.append(f"{name} is {height} x {width} and {theirs}")
    if misfits:
        problem = f"These masks in {source} do not have their image's size"
        raise InputError(f"{problem}:{listing(misfits)}")
    return fit


def sort_classes(names: set[str]) -> list[str]:
    """Numbers in their order, and then the other names."""
    return sorted(names, key=lambda name: (len(name) if name.isdigit() else np.inf, name))


def checked_classes(names: set[str], source: Path) -> list[str]:
    """Names that were typed, in their order."""
    classes = sort_classes(names)
    folded = [name.casefold() for name in classes]
    if twice := [name for name in classes if len(name) > 1 and folded.count(name.casefold()) > 1]:
        raise InputError(f"{source}: the class {twice[0]!r} is also spelt in another letter case.")
    return classes


def gather(pieces: Iterable[tuple[int, int, np.ndarray]], images: int) -> list[Masks]:
    """Every image's masks, from pieces of image, class and runs, which may overlap."""
    parts: list[dict[int, list[np.ndarray]]] = [{} for _ in range(images)]
    for image, class_id, runs in pieces:
        if len(runs):
            parts[image].setdefault(class_id, []).append(runs)
    return [
        {class_id: rle.union(np.concatenate(one[class_id])) for class_id in sorted(one)}
        for one in parts
    ]
