"""The detector: where each sensor is, and how clear the ice is there."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tfcomp.core.errors import InputError, listing
from tfcomp.inputs.reader import is_table_file, read_rows
from tfcomp.inputs.table import Table

GEOMETRY = "sensor_geometry.csv"
ORIGIN_DEPTH = 1948.07  # metres below the surface at which IceCube has z = 0


@dataclass(frozen=True)
class Sensors:
    ids: np.ndarray  # sorted
    positions: np.ndarray  # (sensors, 3), in metres
    ice: np.ndarray  # (depths, 3): depth, scattering length and absorption length; may be empty

    @property
    def table(self) -> np.ndarray:
        """`(sensors, 5)`: x, y, z, and the ice's two lengths as standardised logarithms."""
        clearness = np.zeros((len(self.ids), 2))
        if len(self.ice):
            depths = ORIGIN_DEPTH - self.positions[:, 2]
            for column, lengths in enumerate(np.log(self.ice[:, 1:].T)):
                at_sensors = np.interp(depths, self.ice[:, 0], lengths)
                clearness[:, column] = (at_sensors - lengths.mean()) / (lengths.std() or 1)
        return np.column_stack([self.positions, clearness]).astype(np.float32)

    def rows(self, ids: np.ndarray, source: Path) -> np.ndarray:
        """Where the sensors of some pulses are in `table`."""
        numbered_from_0 = self.ids[0] == 0 and self.ids[-1] == len(self.ids) - 1
        if numbered_from_0 and ids.dtype.kind in "iu":
            rows = ids
            unknown = (ids < 0) | (ids >= len(self.ids))
        else:
            rows = np.minimum(np.searchsorted(self.ids, ids), len(self.ids) - 1)
            unknown = self.ids[rows] != ids
        if unknown.any():
            raise InputError(
                f"{source} has sensors that the sensor geometry lacks. "
                f"Add them:{listing(np.unique(ids[unknown]).tolist())}"
            )
        return rows


def find_geometry(folder: Path) -> Path | None:
    """The folder's sensor_geometry table in any format. The CSV comes first."""
    candidates = [folder / GEOMETRY, *sorted(folder.glob("sensor_geometry.*"))]
    return next(filter(is_table_file, candidates), None)


def find_ice(folder: Path) -> Path | None:
    return min(folder.glob("ice_transparency.*"), default=None)


def read_sensors(geometry: Path, ice: Path | None = None) -> Sensors:
    table = read_rows(geometry)
    values = _finite(table, ["sensor_id", "x", "y", "z"])
    ids, rows, counts = np.unique(
        values[:, 0].astype(np.int64), return_index=True, return_counts=True
    )
    if twice := ids[counts > 1].tolist():
        raise InputError(f"{table.path} has these sensors twice:{listing(twice)}")
    return Sensors(ids, values[rows, 1:], _read_ice(ice) if ice else np.zeros((0, 3)))


def _read_ice(path: Path) -> np.ndarray:
    table = read_rows(path, separators="\t;,| ")
    starts = ("depth", "scat", "abs")
    columns = [name for start in starts for name in table.names if name.lower().startswith(start)]
    if len(columns) != len(starts):
        raise InputError(
            f"{path} needs the columns depth, scattering_len and absorption_len. "
            f"It has:{listing(table.names)}"
        )
    values = _finite(table, columns)
    _refuse(table, values[:, 1:] <= 0, "lengths must be above 0")
    return values[np.argsort(values[:, 0])]


def _finite(table: Table, columns: list[str]) -> np.ndarray:
    values = np.column_stack([table.numbers(column) for column in columns])
    _refuse(table, ~np.isfinite(values), "a value is missing")
    return values


def _refuse(table: Table, faulty_cells: np.ndarray, fault: str) -> None:
    if faulty_cells.any():
        row = int(faulty_cells.any(axis=1).argmax())
        raise InputError(f"{table.where(row)}: {fault}.")
