"""Probability maps on disk, and their way back to native size."""

import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from tfcomp.core import files

FLOOR = 12  # of 255: below every threshold, so stored as 0


@dataclass(frozen=True)
class Maps:
    """What the networks say about one image."""

    gate: np.ndarray  # (classes,): probabilities
    planes: dict[
        int, np.ndarray
    ]  # by class: uint8 probabilities at the U-Net's size; blank ones are left out


def native(plane: np.ndarray, height: int, width: int) -> np.ndarray:
    """Probabilities `(height, width)` from a stored plane."""
    return cv2.resize(
        plane.astype(np.float32) / 255, (width, height), interpolation=cv2.INTER_LINEAR
    )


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
            for kind, plane in maps.planes.items():
                add(f"{row}/{kind}", plane)
        add("rows", np.array(list(gates)))
        add("gates", np.array(list(gates.values()), np.float32))


class MapStore:
    """The maps in some files, by row. Planes are read when they are asked for."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self.gates: dict[int, np.ndarray] = {}
        self._archives: dict[int, tuple[Path, np.lib.npyio.NpzFile]] = {}
        self._kinds: dict[int, list[int]] = {}
        for path in paths:
            with files.intact(path):
                archive = np.load(path, allow_pickle=False)
                rows = archive["rows"].tolist()
                self.gates.update(zip(rows, archive["gates"], strict=True))
            self._archives.update(dict.fromkeys(rows, (path, archive)))
            for row, _, kind in (name.partition("/") for name in archive.files if "/" in name):
                self._kinds.setdefault(int(row), []).append(int(kind))

    def __getitem__(self, row: int) -> Maps:
        path, archive = self._archives[row]
        with files.intact(path):
            return Maps(
                self.gates[row],
                {kind: archive[f"{row}/{kind}"] for kind in self._kinds.get(row, ())},
            )
