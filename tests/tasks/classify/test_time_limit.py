"""What a time limit leaves. How long it takes is for the benchmarks."""

import json

import keras_hub
import pandas as pd

from tfcomp import api
from tfcomp.tasks.classify import trials


def test_no_time_still_leaves_a_usable_run(data, tmp_path):
    flags = data.tagged | {"time_limit": 1, "run": tmp_path / "run"}
    assert api.train(**flags).metrics["fold_numbers"] == [0]
    assert len(pd.read_csv(tmp_path / "run/submission.csv")) == 11


def test_time_without_a_recipe_goes_to_trials_and_their_ensemble(data, tmp_path, monkeypatch):
    keras_hub.models.ResNetBackbone(
        [64], [3], [64, 16], [1, 1], [1, 2], "basic_block"
    ).save_to_preset(str(tmp_path / "net"))
    (tmp_path / "net/image_converter.json").write_text(
        json.dumps({"config": {"scale": 0.01, "offset": -1}})
    )
    monkeypatch.setattr(trials, "_LADDER", [*trials._LADDER[:2], trials._LADDER[3]])
    flags = data.classed | {"backbone": str(tmp_path / "net"), "passes": 1, "folds": 2}
    run = api.train(**flags, time_limit="1h", run=tmp_path / "run")
    assert list(run.metrics["members"]) == ["0_probe_net", "1_fast_net"]
    assert run.metrics["oof"] <= min(run.metrics["members"].values())
    api.predict(
        run=run.path, images=data.home / "test", precision="float32", output=tmp_path / "out.csv"
    )
    assert (tmp_path / "out.csv").read_text() == (run.path / "submission.csv").read_text()
    assert list(api.train(**flags, time_limit=1, run=tmp_path / "hurried").metrics["members"]) == [
        "0_probe_net"
    ]
