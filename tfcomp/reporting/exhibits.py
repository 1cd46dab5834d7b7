"""What a report can show, as plain data. Tasks make these, and `reporting` draws them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image


@dataclass(frozen=True)
class Exhibit:
    """On its own, a note that something cannot be shown."""

    title: str
    note: str


@dataclass(frozen=True)
class Listing(Exhibit):
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    file: str = (
        ""  # if given, all the rows also go to a CSV of this name, and the page shows the first
    )


@dataclass(frozen=True)
class Lines(Exhibit):
    axes: tuple[str, str]
    series: Mapping[str, tuple[Any, Any]]
    log_x: bool = False


@dataclass(frozen=True)
class Points(Exhibit):
    axes: tuple[str, str]
    series: Mapping[str, tuple[Any, Any]]


@dataclass(frozen=True)
class Bars(Exhibit):
    axis: str
    values: Mapping[str, float]


@dataclass(frozen=True)
class Grid(Exhibit):
    axes: tuple[str, str]
    columns: Sequence[Any]
    rows: Sequence[Any]
    values: np.ndarray


@dataclass(frozen=True)
class Pictures(Exhibit):
    captioned: Sequence[tuple[str, Image.Image]]
