"""A toy neutrino detector, for the demo, the tests and the benchmarks.

A score on its events says nothing about the score on real ones.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tfcomp.inputs.writing import write_table
from tfcomp.tasks.direction import angles
from tfcomp.tasks.direction.meta import PULSE_COLUMNS
from tfcomp.tasks.direction.sensors import GEOMETRY, ORIGIN_DEPTH

_LIGHT_SPEED = 0.2998  # metres a nanosecond
_REFRACTIVE_INDEX = 1.35
_CHERENKOV_ANGLE = np.arccos(1 / _REFRACTIVE_INDEX)
_SENSORS_ON_A_STRING = 60
# Quantiles of the number of pulses, like those of IceCube's public events.
_QUANTILES = (0, 0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.96, 0.99, 0.999, 1)
_LENGTHS = (22, 30, 40, 48, 63, 89, 143, 254, 1345, 19_000, 62_000)


def _sensor_positions(rings: int = 5) -> np.ndarray:
    """`(sensors, 3)`: strings 125 m apart on a hexagonal grid, with a sensor every 17 m."""
    span = range(-rings, rings + 1)
    strings = [(125 * (a + b / 2), 108.25 * b) for a in span for b in span if abs(a + b) <= rings]
    heights = [500 - 17.0 * level for level in range(_SENSORS_ON_A_STRING)]
    return np.array([(x, y, z) for x, y in strings for z in heights], np.float32)


def _clearness(z: np.ndarray) -> np.ndarray:
    """Layers of ice, with dust a little below the middle."""
    return 1 + 0.25 * np.sin(z / 45) - 0.6 * np.exp(-(((z + 90) / 60) ** 2))


class _Detector:
    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.positions = _sensor_positions()
        self.clearness = _clearness(self.positions[:, 2])

    def _signal(self, source: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The sensors and times of a particle's pulses. Three in four are tracks, not cascades."""
        random = self.random
        vertex = self.positions[random.integers(len(self.positions))] + random.normal(0, 45, 3)
        offsets = self.positions - vertex.astype(np.float32)
        along = offsets @ -source.astype(np.float32)
        distance = np.sqrt(np.einsum("ij,ij->i", offsets, offsets)) + 1
        if random.random() < 0.75:
            across = np.sqrt(np.maximum(distance**2 - along**2, 1))
            emitted = along - across / np.tan(_CHERENKOV_ANGLE)
            start = -random.exponential(400)
            end = random.exponential(400)
            beyond_the_track = np.maximum(np.maximum(start - emitted, emitted - end), 0)
            path = across / np.sin(_CHERENKOV_ANGLE) + beyond_the_track
            brightness = 1 / np.sqrt(path + 5)
            arrival = np.clip(emitted, start, end) + _REFRACTIVE_INDEX * path
        else:
            path = distance
            cone = np.exp(-(((along / distance - np.cos(_CHERENKOV_ANGLE)) / 0.5) ** 2))
            brightness = (1 + 4 * cone * np.exp(-distance / 150)) / (distance + 5)
            arrival = _REFRACTIVE_INDEX * distance
        cumulative = np.cumsum(brightness * np.exp(-path / (40 * self.clearness)), dtype=float)
        sensors = np.searchsorted(cumulative, random.random(count) * cumulative[-1])
        scattering = random.gamma(path[sensors] / (45 * self.clearness[sensors]), 170)
        return sensors, arrival[sensors] / _LIGHT_SPEED + scattering + random.normal(0, 3, count)

    def _auxiliary(self, sensors: np.ndarray, times: np.ndarray) -> np.ndarray:
        """True unless a sensor up to two places along the string first fires within 1,000 ns."""
        first_time = np.full(len(self.positions) + 4, np.inf)  # with two spare places at each end
        first_time[sensors[::-1] + 2] = times[::-1]
        string = sensors // _SENSORS_ON_A_STRING
        coincident = np.zeros(len(sensors), bool)
        for step in (-2, -1, 1, 2):
            in_time = np.abs(first_time[sensors + 2 + step] - times) < 1000
            coincident |= in_time & ((sensors + step) // _SENSORS_ON_A_STRING == string)
        return ~coincident

    def event(self, source: np.ndarray) -> dict[str, np.ndarray]:
        """The `PULSE_COLUMNS` of a particle from this direction, with noise."""
        random = self.random
        total = round(np.exp(np.interp(random.random(), _QUANTILES, np.log(_LENGTHS))))
        noise = min(total - 6, random.poisson(36 + 3 * np.log(total / 63)))
        sensors, times = self._signal(source, total - noise)
        sensors = np.append(sensors, random.integers(len(self.positions), size=noise))
        times = np.append(times - times.min(), random.uniform(-4000, 7000, noise)) + 9900
        order = np.argsort(times)
        sensors = sensors[order]
        times = times[order].astype(np.int64)
        return {
            "sensor_id": sensors.astype(np.int16),
            "time": times,
            "charge": np.round(random.gamma(6, 1 / 6, total) * 20) / 20 + 0.025,
            "auxiliary": self._auxiliary(sensors, times),
        }

    def write_file(self, folder: Path, number: int, ids: np.ndarray) -> pa.Table:
        """Write one file of pulses, and return its rows of the meta table."""
        azimuth = self.random.uniform(0, 2 * np.pi, len(ids))
        zenith = np.arccos(self.random.uniform(-1, 1, len(ids)))
        events = [self.event(source) for source in angles.to_vectors(azimuth, zenith)]
        counts = np.array([len(event["time"]) for event in events])
        pulses = {name: np.concatenate([one[name] for one in events]) for name in PULSE_COLUMNS}
        pulses["event_id"] = np.repeat(ids, counts)
        pq.write_table(pa.table(pulses), folder / f"batch_{number}.parquet")
        ends = np.cumsum(counts)
        meta = {
            "batch_id": np.full(len(ids), number),
            "event_id": ids,
            "first_pulse_index": ends - counts,
            "last_pulse_index": ends - 1,
            "azimuth": azimuth,
            "zenith": zenith,
        }
        return pa.table(meta)


def simulate(folder: Path, train: int, test: int, seed: int = 0, per_file: int = 20_000) -> None:
    """Write a data set in Kaggle's layout. `test_truth.parquet` has the test events' angles."""
    detector = _Detector(seed)
    geometry = [[number, *position] for number, position in enumerate(detector.positions.tolist())]
    write_table(folder / GEOMETRY, ("sensor_id", "x", "y", "z"), geometry)
    z = np.arange(550, -551, -10)
    clearness = _clearness(z)
    ice = np.column_stack([np.round(ORIGIN_DEPTH - z, 2), 25 * clearness, 110 * clearness]).tolist()
    write_table(folder / "ice_transparency.csv", ("depth", "scattering_len", "absorption_len"), ice)

    number = 0
    for part, ids in (("train", np.arange(train)), ("test", train + np.arange(test))):
        (folder / part).mkdir(exist_ok=True)
        tables = []
        for start in range(0, len(ids), per_file):
            number += 1
            tables.append(detector.write_file(folder / part, number, ids[start : start + per_file]))
        if not tables:
            continue
        meta = pa.concat_tables(tables)
        if part == "test":
            truth = meta.select(["event_id", "azimuth", "zenith"])
            pq.write_table(truth, folder / "test_truth.parquet")
            meta = meta.drop_columns(["azimuth", "zenith"])
        pq.write_table(meta, folder / f"{part}_meta.parquet")
