"""Directions from files to a served model."""

import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from tfcomp import api
from tfcomp.tasks.direction import angles
from tfcomp.tasks.direction.events import read_events
from tfcomp.tasks.direction.meta import read_meta
from tfcomp.tasks.direction.model import DirectionModel

LARGE_ID = 2**53 + 1  # no float holds it


def vectors(table):
    azimuth = np.asarray(table["azimuth"], float)
    zenith = np.asarray(table["zenith"], float)
    return angles.to_vectors(azimuth, zenith)


@pytest.fixture(scope="module")
def odd_events(tmp_path_factory):
    """An event of one pulse, one of only auxiliary pulses, and one of 62,000 out of order.

    They lie in two files, whose rows are mixed in the meta table.
    """
    folder = tmp_path_factory.mktemp("odd")
    (folder / "test").mkdir()
    random = np.random.default_rng(0)
    counts = np.array([1, 30, 62_000, 70])
    ids = np.array([LARGE_ID, 3, 7, 5])
    event_of_pulse = np.repeat(ids, counts)
    pulses = pd.DataFrame(
        {
            "event_id": event_of_pulse,
            "sensor_id": random.integers(5000, size=counts.sum()),
            "time": random.integers(6000, 16_000, counts.sum()),
            "charge": 1.0,
            "auxiliary": event_of_pulse == 3,
        }
    )
    pulses[:31].set_index("event_id").to_parquet(folder / "test/batch_1.parquet")
    pulses[31:].set_index("event_id").to_parquet(folder / "test/batch_2.parquet")
    first = np.array([0, 1, 0, 62_000])
    meta = {
        "batch_id": [1, 1, 2, 2],
        "event_id": ids,
        "first_pulse_index": first,
        "last_pulse_index": first + counts - 1,
    }
    pd.DataFrame(meta).iloc[[2, 0, 3, 1]].to_parquet(folder / "test_meta.parquet")
    return SimpleNamespace(folder=folder, pulses=pulses, counts=counts)


def test_the_headline_is_the_error_of_the_stored_directions(detector, direction_runs):
    run = direction_runs[0]
    oof = pd.read_parquet(run.path / "oof.parquet")
    truth = pd.read_parquet(detector / "train_meta.parquet")
    assert oof.id.tolist() == truth.event_id.tolist()
    errors = np.arccos((vectors(oof) * vectors(truth)).sum(1))
    assert run.metrics["oof"] == pytest.approx(errors.mean(), abs=1e-5)
    stages = "line_fit transformer long_events stack vote arbiter flipper"
    assert " ".join(run.metrics["stages"]) == stages
    assert run.metrics["oof"] < run.metrics["baseline"]


def test_padding_changes_nothing_and_an_aligned_model_turns_with_the_event(
    detector, direction_runs
):
    model = DirectionModel(direction_runs[0])
    network = model.load_networks("float32")[0]
    meta = read_meta(detector, "test")
    events = read_events(meta, meta.windows()[0], model.sensors, network.limit)
    rows = np.arange(len(meta))
    by_length = network.predict(events, rows).stack
    padded = events.padded(rows, 256)
    np.testing.assert_allclose(network.estimate(tf.constant(padded)).stack, by_length, atol=2e-3)
    padded[..., :2] = padded[..., 1::-1] * [-1, 1]
    turned = network.estimate(tf.constant(padded)).stack.numpy()
    assert np.median(angles.between(turned, by_length[:, [1, 0, 2]] * [-1, 1, 1])) < 1e-3


def test_predict_follows_a_sample(detector, direction_runs, tmp_path):
    run = direction_runs[1]
    expected = pd.read_csv(run.path / "submission.csv")[::-2]
    assert list(expected) == ["event_id", "azimuth", "zenith"]
    output = tmp_path / "out.parquet"
    api.predict(
        run=run.path,
        events=detector,
        precision="float32",
        sample_submission=expected.reset_index(drop=True),
        output=output,
    )
    np.testing.assert_allclose(pd.read_parquet(output), expected, atol=1e-4)


def test_an_ensemble_predicts_and_serves_odd_events_alike(direction_runs, odd_events, tmp_path):
    members = [member.path for member in direction_runs]
    run = api.ensemble(members=members, method="arbiter", run=tmp_path / "both")
    best_alone = direction_runs[0].metrics["folds"][0]
    assert run.metrics["comparison"]["best"]["score"] == pytest.approx(best_alone, abs=1e-5)
    assert len(pd.read_csv(run.path / "submission.csv")) == 20

    output = tmp_path / "odd.csv"
    result = api.predict(run=run.path, events=odd_events.folder, precision="float32", output=output)
    assert result.ids.tolist() == pd.read_csv(output).event_id.tolist() == [7, LARGE_ID, 5, 3]
    assert ((result.azimuth >= 0) & (result.azimuth <= 2 * np.pi)).all()
    assert ((result.zenith >= 0) & (result.zenith <= np.pi)).all()

    api.export(run=run.path, output=tmp_path / "model", precision="float32")
    loaded = tf.saved_model.load(tmp_path / "model")
    pulses = odd_events.pulses
    served = loaded.serve(
        odd_events.counts,
        pulses.sensor_id.to_numpy(),
        pulses.time.to_numpy(float),
        pulses.charge.to_numpy(np.float32),
        pulses.auxiliary.to_numpy(),
    )
    assert angles.between(vectors(served)[[2, 0, 3, 1]], vectors(vars(result))).max() < 5e-3
    with pytest.raises(tf.errors.InvalidArgumentError, match="9999"):
        loaded.serve([1], [9999], [0.0], [1.0], [False])


def test_an_interrupted_fold_ends_with_the_same_directions(direction_runs, interrupted, tmp_path):
    unbroken = direction_runs[0]
    flags = unbroken.flags | {"run": tmp_path / "run", "only_folds": "1"}
    del flags["checkpoint_seconds"]
    run = interrupted("transformer", **flags)
    np.testing.assert_array_equal(
        run.fold_result(1)["directions"], unbroken.fold_result(1)["directions"]
    )


def test_a_sensor_that_only_training_meets_is_named(detector, tmp_path):
    folder = shutil.copytree(detector, tmp_path / "events")
    pulses = pd.read_parquet(folder / "train/batch_1.parquet")
    pulses.loc[7, "sensor_id"] = 9999
    pulses.to_parquet(folder / "train/batch_1.parquet")
    with pytest.raises(api.InputError, match=r"(?s)^\S+batch_1.parquet has sensors.*  9999$"):
        api.train(events=folder, held_out=90, width=32, depth=1, run=tmp_path / "run")
