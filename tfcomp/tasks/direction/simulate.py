"""A toy neutrino detector, for the demo, the tests and the benchmarks. Its events stand in for no real figure."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tfcomp.inputs.writing import write_table
from tfcomp.tasks.direction import angles
from tfcomp.tasks.direction.sensors import GEOMETRY, ORIGIN_DEPTH

_LIGHT, _INDEX = 0.2998, 1.35  # metres a nanosecond; of refraction
_CHERENKOV = np.arccos(1 / _INDEX)
_STRING = 60  # sensors
# Quantiles of the number of pulses, like those of IceCube's public events.
_QUANTILES = (0, 0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.96, 0.99, 0.999, 1)
_LENGTHS = (22, 30, 40, 48, 63, 89, 143, 254, 1345, 19_000, 62_000)


def detector(rings: int = 5) -> np.ndarray:
    """Positions `(sensors, 3)`: strings 125 m apart on a hexagonal grid, with a sensor every 17 m."""
    span = range(-rings, rings + 1)
    strings = [(125 * (a + b / 2), 108.25 * b) for a in span for b in span if abs(a + b) <= rings]
    return np.array(
        [(x, y, 500 - 17.0 * level) for x, y in strings for level in range(_STRING)], np.float32
    )


def clearness(z: np.ndarray | int) -> np.ndarray:
    """Layers of ice, with dust a little below the middle."""
    return 1 + 0.25 * np.sin(z / 45) - 0.6 * np.exp(-(((z + 90) / 60) ** 2))


def _light(
    random: np.random.Generator,
    positions: np.ndarray,
    clear: np.ndarray,
    source: np.ndarray,
    count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The sensors and times of a particle's pulses: a track three times in four, otherwise a cascade."""
    offsets = positions - (
        positions[random.integers(len(positions))] + random.normal(0, 45, 3)
    ).astype(np.float32)
    along, distance = (
        offsets @ -source.astype(np.float32),
        np.sqrt(np.einsum("ij,ij->i", offsets, offsets)) + 1,
    )
    if random.random() < 0.75:
        across = np.sqrt(np.maximum(distance**2 - along**2, 1))
        path, emitted = across / np.sin(_CHERENKOV), along - across / np.tan(_CHERENKOV)
        start, end = -random.exponential(400), random.exponential(400)
        path = path + np.maximum(np.maximum(start - emitted, emitted - end), 0)
        brightness, arrival = 1 / np.sqrt(path + 5), np.clip(emitted, start, end) + _INDEX * path
    else:
        path, arrival = distance, _INDEX * distance
        cone = np.exp(-(((along / distance - np.cos(_CHERENKOV)) / 0.5) ** 2))
        brightness = (1 + 4 * cone * np.exp(-distance / 150)) / (distance + 5)
    ladder = np.cumsum(brightness * np.exp(-path / (40 * clear)), dtype=float)
    sensors = np.searchsorted(ladder, random.random(count) * ladder[-1])
    scattering = random.gamma(path[sensors] / (45 * clear[sensors]), 170)
    return sensors, arrival[sensors] / _LIGHT + scattering + random.normal(0, 3, count)


def _event(
    random: np.random.Generator, positions: np.ndarray, clear: np.ndarray, source: np.ndarray
) -> tuple[np.ndarray, ...]:
    total = round(np.exp(np.interp(random.random(), _QUANTILES, np.log(_LENGTHS))))
    noise = min(total - 6, random.poisson(36 + 3 * np.log(total / 63)))
    sensors, times = _light(random, positions, clear, source, total - noise)
    sensors = np.append(sensors, random.integers(len(positions), size=noise))
    times = np.append(times - times.min(), random.uniform(-4000, 7000, noise)) + 9900
    order = np.argsort(times)
    sensors, times = sensors[order], times[order].astype(np.int64)
    # A pulse is auxiliary unless a sensor up to two places along its string first fires within a microsecond.
    first = np.full(len(positions) + 4, np.inf)
    first[sensors[::-1] + 2] = times[::-1]
    near = [
        (np.abs(first[sensors + 2 + step] - times) < 1000)
        & ((sensors + step) // _STRING == sensors // _STRING)
        for step in (-2, -1, 1, 2)
    ]
    return (
        sensors.astype(np.int16),
        times,
        np.round(random.gamma(6, 1 / 6, total) * 20) / 20 + 0.025,
        ~np.any(near, axis=0),
    )


def simulate(folder: Path, train: int, test: int, seed: int = 0, per_file: int = 20_000) -> None:
    """Write a data set in Kaggle's layout. `test_truth.parquet` has the test events' angles."""
    random, positions = np.random.default_rng(seed), detector()
    clear = clearness(positions[:, 2])
    write_table(
        folder / GEOMETRY,
        ("sensor_id", "x", "y", "z"),
        ([n, *row] for n, row in enumerate(positions.tolist())),
    )
    ice = (
        [round(ORIGIN_DEPTH - z, 2), 25 * clearness(z), 110 * clearness(z)]
        for z in range(550, -551, -10)
    )
    write_table(folder / "ice_transparency.csv", ("depth", "scattering_len", "absorption_len"), ice)
    batch = 0
    for part, ids in (("train", np.arange(train)), ("test", train + np.arange(test))):
        (folder / part).mkdir(exist_ok=True)
        metas = []
        for some in np.split(ids, range(per_file, len(ids), per_file)) if len(ids) else ():
            batch += 1
            azimuth, zenith = (
                random.uniform(0, 2 * np.pi, len(some)),
                np.arccos(random.uniform(-1, 1, len(some))),
            )
            events = [
                _event(random, positions, clear, source)
                for source in angles.to_vectors(azimuth, zenith)
            ]
            counts = np.array([len(event[0]) for event in events])
            columns = [*map(np.concatenate, zip(*events, strict=True)), np.repeat(some, counts)]
            pulses = pa.table(
                columns, names=["sensor_id", "time", "charge", "auxiliary", "event_id"]
            )
            pq.write_table(pulses, folder / part / f"batch_{batch}.parquet")
            ends = np.cumsum(counts)
            meta = {
                "batch_id": np.full(len(some), batch),
                "event_id": some,
                "first_pulse_index": ends - counts,
            }
            metas.append(
                pa.table(
                    meta | {"last_pulse_index": ends - 1, "azimuth": azimuth, "zenith": zenith}
                )
            )
        if metas:
            table = pa.concat_tables(metas)
            if part == "test":
                pq.write_table(
                    table.select(["event_id", "azimuth", "zenith"]), folder / "test_truth.parquet"
                )
                table = table.drop_columns(["azimuth", "zenith"])
            pq.write_table(table, folder / f"{part}_meta.parquet")
