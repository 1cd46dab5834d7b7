"""Reading Kaggle's layout, against a plain loop over events."""

import shutil

import numpy as np
import pandas as pd
import pytest

from tfcomp import api
from tfcomp.core.errors import InputError
from tfcomp.tasks.direction import angles
from tfcomp.tasks.direction.events import by_length, read_events, true_directions
from tfcomp.tasks.direction.meta import read_meta
from tfcomp.tasks.direction.sensors import find_geometry, find_ice, read_sensors


def read(folder, part):
    meta = read_meta(folder, part)
    sensors = read_sensors(find_geometry(folder), find_ice(folder))
    return read_events(meta, meta.windows()[0], sensors, limit=40)


def test_prepared_events_match_a_pandas_loop(detector):
    events = read(detector, "test")
    geometry = pd.read_csv(detector / "sensor_geometry.csv")
    pulses = pd.read_parquet(next((detector / "test").iterdir())).merge(geometry, how="left")
    for row, (_, event) in enumerate(pulses.groupby("event_id")):
        event = event.assign(
            time=event.time - event.time.min(),
            later=event.sensor_id.duplicated(),
            spread=np.arange(len(event)) * 40503 % 2**16,
        )
        ranked = event.sort_values(["auxiliary", "later", "spread"])
        ours = events.padded(np.array([row]), 48)[0]
        count = min(len(event), 40)
        expected = ranked[["x", "y", "z", "time", "charge", "auxiliary"]].to_numpy(float)[:count]
        np.testing.assert_allclose(ours[:count, [0, 1, 2, 5, 6, 7]], expected, rtol=1e-6)
        assert (ours[:count, 9] == len(event)).all() and not ours[count:].any()
        used = event[~event.auxiliary] if (~event.auxiliary).sum() > 1 else event
        slope = np.polyfit(used.time, used[["x", "y", "z"]], 1)[0]
        assert angles.between(events.line_fit[row], -slope / np.linalg.norm(slope)) < 1e-3


def test_simulated_particles_come_from_their_direction(detector):
    events = read(detector, "train")
    assert angles.between(events.line_fit, true_directions(events.meta)).mean() < 1.2
    assert 55 < np.median(events.meta["count"]) < 72


def test_batches_hold_every_event_once_in_few_shapes():
    counts = np.random.default_rng(0).integers(1, 5000, 3000)
    batches = list(by_length(counts, np.arange(3000), 3072, 64))
    assert sorted(np.concatenate([rows for rows, _, _ in batches])) == list(range(3000))
    assert all((np.minimum(counts[rows], 3072) <= length).all() for rows, length, _ in batches)
    assert len({length for _, length, _ in batches}) <= 35


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        (
            "train/batch_2.parquet",
            lambda t: t.assign(sensor_id=t.sensor_id.mask(t.index == 7, 9999)),
            "lacks.*\n  9999",
        ),
        (
            "train/batch_1.parquet",
            lambda t: t.assign(time=t.time.mask(t.index == 7)),
            "'time' must hold a number",
        ),
        (
            "train_meta.parquet",
            lambda t: t.assign(last_pulse_index=t.last_pulse_index + 1),
            "inclusive",
        ),
        (
            "train_meta.parquet",
            lambda t: t.assign(last_pulse_index=2**40),
            "more pulses than the limit",
        ),
        ("train_meta.parquet", lambda t: t.assign(zenith=np.degrees(t.zenith)), "not radians"),
        ("train_meta.parquet", lambda t: t.assign(batch_id=t.batch_id + 10), "batch_11.parquet"),
        ("train_meta.parquet", lambda t: pd.concat([t, t[:1]]), "event 0 twice"),
        ("train_meta.parquet", lambda t: t.assign(event_id=2**63), r"below 2\*\*63"),
        ("train_meta.parquet", lambda t: t.drop(columns="azimuth"), "lacks the column 'azimuth'"),
    ],
)
def test_faults_are_named_before_training(detector, tmp_path, name, change, message):
    folder = shutil.copytree(detector, tmp_path / "events")
    change(pd.read_parquet(folder / name)).to_parquet(folder / name)
    with pytest.raises(InputError, match=message):
        api.train(events=folder, run=tmp_path / "run", folds=2)
    assert not (tmp_path / "run").exists()


def test_the_ice_table_is_read_by_depth(detector, tmp_path):
    (tmp_path / "ice.txt").write_text(
        "Depth  scattering_len absorption_len\n2448.07 10 400\n1448.07 40 100\n"
    )
    table = read_sensors(find_geometry(detector), tmp_path / "ice.txt").table
    np.testing.assert_allclose(table[:, 3:], table[:, 2:3] / [500, -500], atol=1e-2)
