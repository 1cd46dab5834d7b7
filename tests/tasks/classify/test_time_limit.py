"""What a time limit leaves. How long it takes is for the benchmarks."""

import json
import shutil

import pytest

from tfcomp import api
from tfcomp.core import machine
from tfcomp.images import decode
from tfcomp.tasks.classify import defaults, pacing, trials
from tfcomp.tasks.classify.job import ClassifyJob
from tfcomp.tasks.classify.settings import VGG_FLAGS, ClassifySettings
from tfcomp.tasks.classify.task import Classification
from tfcomp.workflow.planning import Budget


@pytest.fixture(scope="module")
def pretrained(data, tmp_path_factory):
    """Flags with a tiny backbone that counts as pretrained."""
    import keras_hub

    folder = tmp_path_factory.mktemp("backbone") / "net"
    net = keras_hub.models.ResNetBackbone([64], [3], [64, 16], [1, 1], [1, 2], "basic_block")
    net.save_to_preset(str(folder))
    scaling = {"config": {"scale": 0.01, "offset": -1}}
    (folder / "image_converter.json").write_text(json.dumps(scaling))
    flags = {name: value for name, value in data.classed.items() if name not in VGG_FLAGS}
    return flags | {"backbone": str(folder), "passes": 1, "folds": 2}


def test_time_without_a_recipe_goes_to_trials_and_their_ensemble(pretrained, tmp_path, monkeypatch):
    monkeypatch.setattr(trials, "_FINE_TUNES", ())
    monkeypatch.setattr(
        trials, "_FROZEN", (trials._Step("probe"), trials._Step("fast"), trials._Step("full"))
    )
    decoded = []
    digest = decode.pixel_digest
    monkeypatch.setattr(decode, "pixel_digest", lambda image: decoded.append(1) or digest(image))
    start = ClassifyJob.start

    def start_or_run_out(job, run, budget):
        if run.path.name.startswith("2_"):  # which must not cost the earlier trials
            raise MemoryError
        return start(job, run, budget)

    monkeypatch.setattr(ClassifyJob, "start", start_or_run_out)
    flags = pretrained | {"records": tmp_path / "records"}
    run = api.train(**flags, time_limit="1h", run=tmp_path / "run")
    assert list(run.metrics["members"]) == ["0_fast_net", "1_probe_net"]
    losses = {method: row["score"] for method, row in run.metrics["comparison"].items()}
    assert list(losses) == ["average", "logistic_stack", "best"]
    assert losses[run.metrics["method"]] <= losses["best"] < run.metrics["baseline"]
    assert len(decoded) == 45 + 11  # no trial fingerprints an image again
    output = tmp_path / "out.csv"
    api.predict(run=run.path, images=flags["test_images"], precision="float32", output=output)
    assert output.read_text() == (run.path / "submission.csv").read_text()
    written = (run.path / "run.json").stat().st_mtime_ns
    api.train(**flags, time_limit="1h", run=run.path)
    assert (run.path / "run.json").stat().st_mtime_ns == written
    hurried = api.train(**flags, time_limit=1, run=tmp_path / "hurried")
    assert list(hurried.metrics["members"]) == ["0_probe_net"]


@pytest.mark.parametrize(
    ("cores", "precision", "enough"),  # seconds, for 45 rows
    [(2, "mixed_bfloat16", 5), (2, "float32", 14), (8, "float32", 4)],
)
def test_a_limit_that_is_short_for_the_machine_goes_to_one_fold(
    pretrained, monkeypatch, cores, precision, enough
):
    monkeypatch.setattr(trials, "_LEAST_HELD_OUT", 20)
    monkeypatch.setattr(machine, "CORES", cores)
    for limit, folds in ((enough - 1, (0,)), (enough, ())):
        flags = pretrained | {"precision": precision, "time_limit": limit}
        assert Classification().prepare(ClassifySettings(**flags)).settings.only_folds == folds


@pytest.mark.parametrize("given", [{}, {"trained_stages": 0}, {"head": "imagenet"}])
def test_flags_that_rule_out_the_middle_recipe_leave_the_other_trials(data, given):
    flags = ClassifySettings(images=data.home / "folders", time_limit="1h", **given)
    names = [trial.name for trial in Classification().prepare(flags).trials()]
    assert len(names) > 3
    assert any("middle" in name for name in names) == (not given)


def test_a_bad_image_leaves_the_folder_of_trials_free(pretrained, tmp_path, monkeypatch):
    monkeypatch.setattr(pacing, "_seconds_a_pixel", lambda *_: pacing._Seconds(0, 0))
    images = shutil.copytree(pretrained["images"], tmp_path / "images")
    (images / "red/2.jpg").write_bytes((images / "red/2.jpg").read_bytes()[:-100])
    with pytest.raises(api.InputError, match=r"2\.jpg"):
        api.train(**pretrained | {"images": images}, time_limit="1h", run=tmp_path / "run")
    assert [path.name for path in (tmp_path / "run").glob("[!.]*")] == []


def test_what_the_flags_leave_open_shrinks_with_the_time(data, tmp_path, monkeypatch):
    monkeypatch.setattr(pacing, "_seconds_a_pixel", lambda *_: pacing._Seconds(1e-5, 1e-6))

    def planned(seconds, optional=False, **more):
        flags = ClassifySettings(images=data.home / "folders", recipe="fast", time_limit=1, **more)
        job = Classification().prepare(flags).within(api.Run(tmp_path), Budget(seconds), optional)
        return job.settings.image_size, job.settings.orientations

    assert planned(1000) == ("64", 8)
    assert planned(1) == ("32", 1)
    assert planned(1, image_size=48) == ("48", 1)
    assert planned(1, orientations=4) == ("32", 4)
    with pytest.raises(api.InputError, match="It needs about"):
        planned(1, optional=True)


def test_the_folds_of_frozen_features_cost_the_same_on_a_slower_backbone(
    data, tmp_path, monkeypatch
):
    def costs(backbone, detectors):
        seconds = pacing._Seconds(backbone, detectors)
        monkeypatch.setattr(pacing, "_seconds_a_pixel", lambda *_: seconds)
        flags = ClassifySettings(images=data.home / "folders", recipe="fast", time_limit=1)
        return Classification().prepare(flags).within(api.Run(tmp_path), Budget(1e6)).costs

    assert costs(1e-4, 1e-6).least_training == costs(1e-5, 1e-6).least_training
    assert costs(1e-4, 1e-6).least_training < costs(1e-4, 1e-5).least_training


def test_a_trained_stage_goes_before_the_images_shrink_by_half(data, tmp_path, monkeypatch):
    monkeypatch.setattr(pacing, "_seconds_a_pixel", lambda *_: pacing._Seconds(1e-4, 1e-5))
    monkeypatch.setattr(defaults, "_MANY_ROWS", 10)

    def plans(**more):
        flags = ClassifySettings(images=data.home / "folders", recipe="fast", time_limit=1, **more)
        job = Classification().prepare(flags)
        planned = (job.within(api.Run(tmp_path), Budget(1.2**n)).settings for n in range(50))
        return {(one.image_size, one.trained_stages) for one in planned}

    assert plans() == {("64", 1), ("48", 1), ("48", 0), ("32", 0)}
    assert plans(trained_stages=1) == {("64", 1), ("48", 1), ("32", 1)}


def test_a_run_that_gave_up_its_trained_stage_resumes_without_it(data, tmp_path, monkeypatch):
    monkeypatch.setattr(defaults, "_MANY_ROWS", 10)
    flags = data.classed | {"recipe": "fast", "image_size": 32, "passes": 1, "run": tmp_path}
    run = api.train(**flags, time_limit=1)
    assert int(run.flags["trained_stages"]) == 0
    job = Classification().prepare(ClassifySettings(**flags, time_limit=1000))
    assert job.within(run, Budget(1000)).settings.trained_stages == 0
