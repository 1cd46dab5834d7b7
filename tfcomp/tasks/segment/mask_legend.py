"""What the values of a folder's masks stand for: the background, "unsure", or a class."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tfcomp.core.errors import InputError
from tfcomp.tasks.segment import rle
from tfcomp.tasks.segment.class_names import means
from tfcomp.tasks.segment.file_settings import MaskSettings
from tfcomp.tasks.segment.mask_coding import Coding
from tfcomp.tasks.segment.mask_pixels import (
    COLOUR,
    MAX_CLASSES,
    WHITE,
    count_values,
    parse_value,
    read_pixels,
    spell,
)

_VOC_VOID = COLOUR + 0xE0E0C0  # the colour of index 255 in Pascal VOC's palette


@dataclass(frozen=True)
class Regions:
    """One file's areas, by value."""

    runs: dict[int, np.ndarray]
    frame: Counter[int]  # pixels along the image's four sides
    contacts: Counter[tuple[int, int]]  # the length of the border between two values, each way


def read_regions(path: Path, coding: Coding) -> Regions:
    values = coding.values(read_pixels(path))
    present = count_values(values)
    if len(present) > MAX_CLASSES + 2:
        raise InputError(
            f"{path} has over {MAX_CLASSES} values or colours, too many for classes. "
            "Save masks as PNG without smoothing, or pass --mask_values=binary."
        )
    contacts: Counter[tuple[int, int]] = Counter()
    for first, second in ((values[1:], values[:-1]), (values[:, 1:], values[:, :-1])):
        differ = first != second
        pairs = first[differ].astype(np.int64) << 32 | second[differ]
        for pair, length in count_values(pairs).items():
            one, other = divmod(pair, 2**32)
            contacts[one, other] += length
            contacts[other, one] += length
    frame = count_values(np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]]))
    return Regions({value: rle.encode(values == value) for value in present}, frame, contacts)


@dataclass(frozen=True)
class Legend:
    background: int
    unsure: int | None
    classes: list[int]
    merged: bool  # whether those values are all one class


def _flag(name: str, value: int) -> str:
    return f"--{name}='{spell(value)}'" if value >= COLOUR else f"--{name}={value}"


def _listed(values: Sequence[int]) -> str:
    first = ", ".join(map(spell, values[:8]))
    return f"{first} ..." if len(values) > 8 else first


def _given(settings: MaskSettings, flag: str, areas: Counter[int]) -> int:
    value = parse_value(flag, getattr(settings, flag))
    if value and value not in areas:
        held = _listed(sorted(areas))
        raise InputError(f"{_flag(flag, value)}: the masks in {settings.source} hold {held}.")
    return value


def _background(files: Sequence[Regions], areas: Counter[int], settings: MaskSettings) -> int:
    """Defects are islands, so the background has most of the area and of the images' sides."""
    if settings.background != "auto":
        return _given(settings, "background", areas)
    frame: Counter[int] = Counter()
    for file in files:
        frame.update(file.frame)
    outer = frame.most_common(1)[0][0]
    frame_share = frame[outer] / frame.total()
    area_share = areas[outer] / areas.total()
    blank = {value for file in files if len(file.runs) == 1 for value in file.runs}
    if outer == 0 or (0 in areas and (area_share < 0.5 or frame_share < 0.6)):
        return 0
    if blank == {0} and len(areas) == 2 and area_share < 0.75:
        return 0
    if 0 not in areas:
        is_clear = frame_share > 0.7 and area_share > 0.5
    else:
        # Among class numbers, the large area may as well be a class, or "not labelled".
        numbered = any(0 < value <= MAX_CLASSES for value in areas)
        usual = len(areas) == 2 or (outer == WHITE and not numbered)
        is_clear = usual and frame_share > 0.8 and area_share > 0.7
    if is_clear and blank <= {outer}:
        return outer
    other = 0
    if 0 not in areas:
        other = next((value for value, _ in areas.most_common() if value != outer), 0)
    raise InputError(
        f"Which value is the background of the masks in {settings.source}? They hold "
        f"{_listed(sorted(areas))}, and {spell(outer)} covers {area_share:.0%}. "
        f"Pass {_flag('background', outer)} or {_flag('background', other)}."
    )


def _border(files: Sequence[Regions], marked: list[int], background: int) -> int | None:
    """A value that lies as a band between the other classes and the background, as in a trimap."""
    contacts: Counter[tuple[int, int]] = Counter()
    for file in files:
        contacts.update(file.contacts)
    for value in marked:
        others = [other for other in marked if other != value]
        inner = sum(contacts[value, other] for other in others)
        bare = sum(contacts[background, other] for other in others)
        outer = contacts[value, background]
        if inner > 2 * bare and 2.5 * inner > outer > inner / 2.5:
            return value
    return None


def _unsure(
    files: Sequence[Regions],
    marked: list[int],
    background: int,
    settings: MaskSettings,
) -> int | None:
    if len(marked) < 2:
        return None
    indices = all(value <= MAX_CLASSES for value in marked[:-1])
    if marked[-1] == WHITE and indices:
        return WHITE
    if _VOC_VOID in marked:
        return _VOC_VOID
    if settings.mask_values != "auto":
        return None
    candidate = _border(files, marked, background)
    reason = "lies as a band around the defects"
    if candidate is None and len(marked) == 2 and marked[-1] == WHITE:
        candidate = marked[0]
        reason = "is between black and white"
    if candidate is None:
        return None
    raise InputError(
        f"The masks in {settings.source} hold the values {_listed(marked)}, and {spell(candidate)} "
        f"{reason}. Pass {_flag('unsure_value', candidate)} if it marks a border or unsure pixels, "
        "to be ignored; --mask_values=classes if each value is a class; or --mask_values=binary "
        "if there is one kind of defect."
    )


def names_all(names: Mapping[int, str], values: set[int]) -> bool:
    """Whether a file of class names is one for masks with these values."""
    return values <= {*names, 0, WHITE, _VOC_VOID} and any(value in names for value in values - {0})


def by_names(settings: MaskSettings, names: Mapping[int, str], values: set[int]) -> MaskSettings:
    """The settings, with the values that the names of the classes settle."""
    held = {value: names[value] for value in sorted(values) if value in names}

    def value_of(role: str, flag: str) -> str | None:
        return next((spell(value) for value, name in held.items() if means(role, name, flag)), None)

    unsure = value_of("unsure", settings.unsure_value) or settings.unsure_value
    if unsure == "auto" and values <= {*held, 0}:
        unsure = "none"
    background = value_of("background", settings.background) or settings.background
    return replace(settings, mask_values="classes", background=background, unsure_value=unsure)


def choose(files: Sequence[Regions], settings: MaskSettings) -> Legend:
    areas: Counter[int] = Counter()
    for file in files:
        areas.update({value: rle.area(runs) for value, runs in file.runs.items()})
    background = _background(files, areas, settings)
    marked = sorted(set(areas) - {background})
    # Some files of 0 and 1, and others of 0 and 255.
    two_notations = marked == [1, WHITE] and not any({1, WHITE} <= set(f.runs) for f in files)
    two_notations &= settings.mask_values == "auto" and settings.unsure_value == "auto"
    if settings.unsure_value == "none" or two_notations:
        unsure = None
    elif settings.unsure_value == "auto":
        unsure = _unsure(files, marked, background, settings)
    else:
        unsure = _given(settings, "unsure_value", areas)
    classes = [value for value in marked if value != unsure]
    merged = len(classes) == 1 or two_notations or settings.mask_values == "binary"
    return Legend(background, unsure, classes, merged)
