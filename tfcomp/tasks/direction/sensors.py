"""The detector: where each sensor is, and how clear the ice is there."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tfcomp.core.errors import InputError, listing
from tfcomp.inputs.reader import read_rows
from tfcomp.inputs.table import Table

GEOMETRY = "sensor_geometry.csv"
ORIGIN_DEPTH = 1948.07  # metres below the surface at which IceCube has z = 0


@dataclass(frozen=True)
class Sensors:
    ids: np.ndarray  # sorted
    positions: np.ndarray  # (sensors, 3), in metres
    ice: (
        np.ndarray
    )  # (depths, 3): depth, scattering length and absorption length; no rows without a table

    @property
    def table(self) -> np.ndarray:
        """`(sensors, 5)`: x, y, z, and the two lengths as standardised logarithms."""
        clearness = np.zeros((len(self.ids), 2))
        for column, lengths in enumerate(np.log(self.ice[:, 1:].T) if len(self.ice) else ()):
            here = np.interp(ORIGIN_DEPTH - self.positions[:, 2], self.ice[:, 0], lengths)
            clearness[:, column] = (here - lengths.mean()) / (lengths.std() or 1)
        return np.column_stack([self.positions, clearness]).astype(np.float32)

    def rows(self, ids: np.ndarray, source: Path) -> np.ndarray:
        """Where the sensors of some pulses are in `table`."""
        if self.ids[0] == 0 and self.ids[-1] == len(self.ids) - 1 and ids.dtype.kind in "iu":
            rows, unknown = ids, (ids < 0) | (ids >= len(self.ids))
        else:
            rows = np.minimum(np.searchsorted(self.ids, ids), len(self.ids) - 1)
            unknown = self.ids[rows] != ids
        if unknown.any():
            raise InputError(
                f"{source} has sensors that {GEOMETRY} lacks. Add them:{listing(np.unique(ids[unknown]).tolist())}"
            )
        return rows


def _finite(table: Table, columns: list[str]) -> np.ndarray:
    values = np.column_stack([table.numbers(column) for column in columns])
    for row, _ in np.argwhere(~np.isfinite(values))[:1]:
        raise InputError(f"{table.where(row)}: a value is missing.")
    return values


def read_geometry(folder: Path, ice: np.ndarray) -> Sensors:
    table = read_rows(folder / GEOMETRY)
    values = _finite(table, [table.require(name) for name in ("sensor_id", "x", "y", "z")])
    ids, first, counts = np.unique(
        values[:, 0].astype(np.int64), return_index=True, return_counts=True
    )
    if (counts > 1).any():
        raise InputError(
            f"{table.path} has these sensors twice:{listing(ids[counts > 1].tolist())}"
        )
    return Sensors(ids, values[first, 1:], ice)


def read_ice(folder: Path, path: Path | None) -> np.ndarray:
    path = path or next(iter(sorted(folder.glob("ice_transparency.*"))), None)
    if path is None:
        return np.zeros((0, 3))
    table = read_rows(path, separators="\t;,| ")
    starts = ("depth", "scat", "abs")
    columns = [name for start in starts for name in table.names if name.lower().startswith(start)]
    if len(columns) != len(starts):
        raise InputError(
            f"{path} needs the columns depth, scattering_len and absorption_len. It has:{listing(table.names)}"
        )
    values = _finite(table, columns)
    for row, _ in np.argwhere(values[:, 1:] <= 0)[:1]:
        raise InputError(f"{table.where(row)}: lengths must be above 0.")
    return values[np.argsort(values[:, 0])]
