"""Probability maps, and how they are stored."""

import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from tfcomp.core import files

FLOOR = 12  # of 255. It is below every threshold, so probabilities up to it are stored as 0.


@dataclass(frozen=True)
class Maps:
    """The networks' probabilities for one image."""

    gate: np.ndarray  # (classes,)
    planes: dict[int, np.ndarray]  # by class, uint8 at the U-Net's size; blank ones are left out


def to_native_size(plane: np.ndarray, height: int, width: int) -> np.ndarray:
    """Probabilities `(height, width)` from a stored plane."""
    probabilities = plane.astype(np.float32) / 255
    return cv2.resize(probabilities, (width, height), interpolation=cv2.INTER_LINEAR)


def write(path: Path, rows: Iterable[tuple[int, Maps]]) -> None:
    """Write an `.npz` one image at a time: `ROW/CLASS` for each plane, `rows` and their `gates`."""
    with (
        files.atomic(path) as partial,
        zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):

        def add(name: str, array: np.ndarray) -> None:
            with archive.open(f"{name}.npy", "w") as file:
                np.save(file, array)

        gates = {}
        for row, maps in rows:
            gates[row] = maps.gate
            for class_id, plane in maps.planes.items():
                add(f"{row}/{class_id}", plane)
        add("rows", np.array(list(gates)))
        add("gates", np.array(list(gates.values()), np.float32))


class MapStore:
    """The maps in some files, by row. Planes are read when they are asked for."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self.gates: dict[int, np.ndarray] = {}
        self._archives: dict[int, tuple[Path, np.lib.npyio.NpzFile]] = {}
        self._classes: dict[int, list[int]] = {}
        for path in paths:
            with files.intact(path):
                archive = np.load(path, allow_pickle=False)
                rows = archive["rows"].tolist()
                self.gates.update(zip(rows, archive["gates"], strict=True))
            self._archives.update(dict.fromkeys(rows, (path, archive)))
            for name in archive.files:
                if "/" in name:
                    row, class_id = map(int, name.split("/"))
                    self._classes.setdefault(row, []).append(class_id)

    def __getitem__(self, row: int) -> Maps:
        path, archive = self._archives[row]
        classes = self._classes.get(row, ())
        with files.intact(path):
            planes = {class_id: archive[f"{row}/{class_id}"] for class_id in classes}
        return Maps(self.gates[row], planes)
