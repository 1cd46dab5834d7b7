"""Directions from files to a served model."""

import shutil

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from tfcomp import api
from tfcomp.tasks.direction import angles, features, predictor
from tfcomp.tasks.direction.events import read_events
from tfcomp.tasks.direction.meta import read_meta
from tfcomp.tasks.direction.model import Model


def vectors(table):
    return angles.to_vectors(
        np.asarray(table["azimuth"], float), np.asarray(table["zenith"], float)
    )


@pytest.fixture(scope="module")
def odd_events(tmp_path_factory):
    """One pulse, only auxiliary ones, and 62,000 out of order; over two files, with the meta rows mixed."""
    folder, random = tmp_path_factory.mktemp("odd"), np.random.default_rng(0)
    (folder / "test").mkdir()
    counts, ids = np.array([1, 30, 62_000, 70]), np.array([9, 3, 7, 5])
    size = counts.sum()
    pulses = pd.DataFrame(
        {"event_id": np.repeat(ids, counts), "sensor_id": random.integers(5000, size=size)}
    )
    pulses = pulses.assign(
        time=random.integers(6000, 16_000, size), charge=1.0, auxiliary=pulses.event_id == 3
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
    return folder, pulses, counts


def test_the_headline_is_the_error_of_the_stored_directions(detector, direction_runs):
    run = direction_runs[0]
    oof, truth = (
        pd.read_parquet(run.path / "oof.parquet"),
        pd.read_parquet(detector / "train_meta.parquet"),
    )
    assert oof.id.tolist() == truth.event_id.tolist()
    assert run.metrics["oof"] == pytest.approx(
        np.arccos((vectors(oof) * vectors(truth)).sum(1)).mean(), abs=1e-5
    )
    assert list(run.metrics["stages"]) == [
        "line_fit",
        "transformer",
        "long_events",
        "stack",
        "vote",
        "arbiter",
        "flipper",
    ]
    assert run.metrics["oof"] < run.metrics["baseline"]


def test_padding_changes_nothing_and_an_aligned_model_turns_with_the_event(
    detector, direction_runs
):
    model, meta = Model(direction_runs[0]), read_meta(detector, "test", False)
    events, rows = read_events(meta, meta.windows()[0], model.sensors, 64), np.arange(len(meta))
    network = predictor.traced(predictor.load(model, "float32")[0][0])
    grouped, padded = predictor.over_events(network, events, rows, 64), events.padded(rows, 64, 256)
    np.testing.assert_allclose(network(tf.constant(padded)).stack, grouped.stack, atol=2e-3)
    padded[..., :2] = padded[..., 1::-1] * [-1, 1]
    turned = network(tf.constant(padded)).stack.numpy()
    assert np.median(angles.between(turned, grouped.stack[:, [1, 0, 2]] * [-1, 1, 1])) < 1e-3


def test_the_mirror_view_is_what_mirrored_pulses_give(detector, direction_runs):
    meta, mirror = read_meta(detector, "test", False), np.float32([1, -1, 1])
    pulses = read_events(meta, meta.windows()[0], Model(direction_runs[0]).sensors, 64).padded(
        np.arange(20), 64, 64
    )
    ours = features.mirrored(features.describe(tf.constant(pulses), True))
    pulses[..., :3] *= mirror
    theirs = features.describe(tf.constant(pulses), True)
    np.testing.assert_allclose(ours.tokens, theirs.tokens, atol=1e-4)
    np.testing.assert_allclose(ours.frame, theirs.frame * mirror, atol=1e-6)


def test_features_bear_the_rounding_of_a_gpus_matrix_products(
    detector, direction_runs, monkeypatch
):
    def short(x):  # TensorFloat-32
        return tf.bitcast((tf.bitcast(x, tf.int32) + 0x1000) & ~0x1FFF, tf.float32)

    meta = read_meta(detector, "train", False)
    pulses = read_events(meta, meta.windows()[0], Model(direction_runs[0]).sensors, 64).padded(
        np.arange(300), 64, 64
    )
    exact = features.describe(tf.constant(pulses), True)
    monkeypatch.setattr(features.ops, "matmul", lambda a, b: short(a) @ short(b))
    np.testing.assert_allclose(
        features.describe(tf.constant(pulses), True).tokens, exact.tokens, atol=0.05
    )


def test_predict_repeats_the_submission_and_follows_a_sample(detector, direction_runs, tmp_path):
    run = direction_runs[1]
    expected = pd.read_csv(run.path / "submission.csv")
    assert list(expected) == ["event_id", "azimuth", "zenith"]
    expected[::-2].to_parquet(tmp_path / "sample.parquet")
    flags = {"sample_submission": tmp_path / "sample.parquet", "output": tmp_path / "out.csv"}
    api.predict(run=run.path, events=detector, precision="float32", **flags)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv"), expected[::-2], atol=1e-4)


def test_an_ensemble_predicts_and_serves_odd_events_alike(direction_runs, odd_events, tmp_path):
    folder, pulses, counts = odd_events
    run = api.ensemble(
        members=[member.path for member in direction_runs], method="arbiter", run=tmp_path / "both"
    )
    assert run.metrics["comparison"]["best"]["score"] == pytest.approx(
        direction_runs[0].metrics["folds"][0], abs=1e-5
    )
    assert len(pd.read_csv(run.path / "submission.csv")) == 20
    result = api.predict(run=run.path, events=folder, precision="float32")
    assert result.ids.tolist() == [7, 9, 5, 3]
    assert (
        (result.azimuth >= 0)
        & (result.azimuth <= 2 * np.pi)
        & (result.zenith >= 0)
        & (result.zenith <= np.pi)
    ).all()
    api.export(run=run.path, output=tmp_path / "model", precision="float32")
    loaded = tf.saved_model.load(tmp_path / "model")
    serve = loaded.serve
    served = serve(
        counts,
        pulses.sensor_id.values,
        pulses.time.values.astype(float),
        pulses.charge.values.astype("f4"),
        pulses.auxiliary.values,
    )
    assert angles.between(vectors(served)[[2, 0, 3, 1]], vectors(vars(result))).max() < 5e-3
    with pytest.raises(tf.errors.InvalidArgumentError, match="9999"):
        serve([1], [9999], [0.0], [1.0], [False])


def test_an_interrupted_fold_ends_with_the_same_directions(direction_runs, interrupted, tmp_path):
    flags = direction_runs[0].flags | {"run": tmp_path / "run", "only_folds": "1"}
    del flags["checkpoint_seconds"]
    run = interrupted("transformer", **flags)
    np.testing.assert_array_equal(
        *(one.fold_result(1)["directions"] for one in (run, direction_runs[0]))
    )


def test_a_sensor_that_only_training_meets_is_named(detector, tmp_path):
    folder = shutil.copytree(detector, tmp_path / "events")
    pulses = pd.read_parquet(folder / "train/batch_1.parquet")
    pulses.assign(sensor_id=pulses.sensor_id.mask(pulses.index == 7, 9999)).to_parquet(
        folder / "train/batch_1.parquet"
    )
    with pytest.raises(api.InputError, match=r"(?s)^\S+batch_1.parquet has sensors.*  9999$"):
        api.train(events=folder, held_out=90, width=32, depth=1, run=tmp_path / "run")
