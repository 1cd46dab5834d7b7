"""Runs of format version 1 open and predict as they did."""

import shutil
from pathlib import Path

import numpy as np

from tfcomp import api


def test_stored_runs_predict_as_they_did(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format_1.zip"), tmp_path)
    expected, runs = np.load(tmp_path / "expected.npz"), tmp_path / "runs"
    images = {"images": tmp_path / "images", "precision": "float32"}
    np.testing.assert_allclose(
        api.predict(run=runs / "classify", **images).probabilities, expected["classify"], atol=1e-4
    )
    masks = api.predict(run=runs / "segment", **images)
    changed = sum((masks.masks(row) != mask).sum() for row, mask in enumerate(expected["segment"]))
    assert changed < 0.01 * expected["segment"].sum()
    zenith = api.predict(
        run=runs / "direction", events=tmp_path / "events", precision="float32"
    ).zenith
    np.testing.assert_allclose(zenith, expected["direction"], atol=1e-3)
    scores = api.predict(
        run=runs / "tables", tables=tmp_path / "tables", rows=tmp_path / "rows.csv"
    ).scores
    np.testing.assert_allclose(scores, expected["tables"])
    assert api.report(runs=[runs]).count("baseline") == 4
