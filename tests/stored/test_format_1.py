"""Runs and records of format version 1 still open, predict, export and join ensembles.

`records_1.zip` has what `tfcomp shard` made of the images in `format_1.zip`, with its labels.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tfcomp import api

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format_1")
    shutil.unpack_archive(HERE / "format_1.zip", folder)
    shutil.unpack_archive(HERE / "records_1.zip", folder)
    return folder


def answers(task, run, stored):
    if task == "tables":
        return api.predict(run=run, tables=stored / "tables", rows=stored / "rows.csv").scores
    if task == "direction":
        return api.predict(run=run, events=stored / "events", precision="float32").zenith
    prediction = api.predict(run=run, images=stored / "images", precision="float32")
    if task == "classify":
        return prediction.probabilities
    return np.array([prediction.masks(row) for row in range(len(prediction.ids))])


def assert_as_released(task, found, stored):
    expected = np.load(stored / "expected.npz")[task]
    if task == "segment":
        assert (found != expected).sum() < 0.01 * expected.sum()
    else:
        tolerance = {"classify": 1e-4, "direction": 1e-3, "tables": 0}[task]
        np.testing.assert_allclose(found, expected, atol=tolerance)


@pytest.mark.parametrize("task", ["classify", "segment", "direction", "tables"])
def test_a_run_predicts_as_it_did_joins_an_ensemble_and_exports(stored, tmp_path, task):
    run = stored / "runs" / task
    assert_as_released(task, answers(task, run, stored), stored)
    twin = shutil.copytree(run, tmp_path / "twin")
    blend = api.ensemble(members=[run, twin], method="best", run=tmp_path / "blend")
    assert blend.metrics["greater_is_better"] == api.Run.open(run).metrics["greater_is_better"]
    assert_as_released(task, answers(task, blend.path, stored), stored)
    api.export(run=run, output=tmp_path / "model")
    assert {"saved_model.pb", "model.json"} & {path.name for path in (tmp_path / "model").iterdir()}


def test_runs_are_ranked(stored):
    assert api.report(runs=[stored / "runs"]).count("baseline") == 4


@pytest.mark.parametrize(
    ("labels", "flags"),
    [
        ("classes.csv", {"image_size": 16, "orientations": 2}),
        ("masks.csv", {"scale": 0.5, "run_order": "columns"}),
    ],
)
def test_records_are_reused_as_they_are(stored, labels, flags):
    def shards():
        return {path: path.read_bytes() for path in stored.glob("records/*/*.tfrecord")}

    before = shards()
    api.shard(images=stored / "images", labels=stored / labels, records=stored / "records", **flags)
    assert shards() == before
