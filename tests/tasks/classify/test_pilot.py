"""The pilot's choices, and the recipes that it chooses between."""

import json
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from PIL import Image

from tfcomp import api
from tfcomp.inputs import findings
from tfcomp.nets import catalogue
from tfcomp.nets.backbones.hub import HubModel
from tfcomp.tasks.classify import pilot
from tfcomp.tasks.classify.settings import ClassifySettings
from tfcomp.tasks.classify.task import Classification


def five_stages():
    """It counts as pretrained, since its BatchNorm has statistics."""
    keras.utils.set_random_seed(0)
    images = keras.Input((None, None, 3))
    x = layers.Rescaling(1 / 128, -1)(images)
    for _ in range(5):
        x = layers.Conv2D(12, 3, 2, "same", kernel_initializer="he_normal")(x)
        norm = layers.BatchNormalization()
        x = layers.ReLU()(norm(x))
        norm.moving_mean.assign(np.linspace(-0.2, 0, 12))
    return keras.Model(images, x)


@pytest.fixture
def chosen(data, monkeypatch):
    """The flags that the pilot picks, if each set of features has the labels at this strength."""
    monkeypatch.setattr(HubModel, "fetch", lambda self: data.home)
    random = np.random.default_rng(0)
    targets = random.normal(size=(300, 4))
    noise = random.normal(size=(300, 20))
    sample = SimpleNamespace(targets=targets, parts=np.arange(300) % 10)

    def choose(middle=1, second=1, by_side=lambda side: 1, **flags):
        def features(self, backbone, size, grids=False):
            usual = second if backbone.name == catalogue.SECOND else by_side(size[0])
            strengths = [usual] * 5 + [middle, 1] * grids
            return [noise + strength * np.tile(targets, 5) / 2 for strength in strengths]

        monkeypatch.setattr(pilot._Pilot, "features", features)
        given = {name: data.tagged[name] for name in ("images", "labels")}
        settings = ClassifySettings(**given | {"orientations": 8} | flags)
        job = Classification().prepare(settings)
        vars(job.data).update(sample=sample, sizes=np.full((60, 2), 200.0))
        settings = type(job)(settings, job.inputs).within(None, None).settings
        return (
            settings.recipe,
            settings.image_size,
            settings.second_size or settings.second_backbone,
        )

    return choose


def test_a_dearer_option_is_taken_where_it_gains(chosen):
    assert chosen(second=0.5) == ("fast", "96", "none")
    assert chosen(second=1.5) == ("fast", "96", catalogue.SECOND)
    assert chosen(second=1, middle=2) == ("middle", "96", "none")
    assert chosen(second=0.2, by_side=lambda side: min(side, 128) / 128)[1] == "128"
    assert chosen(second=0.2, by_side=lambda side: side / 128)[1] == "168"


def test_a_far_better_second_backbone_goes_first_on_upright_images(chosen):
    assert chosen(second=3, middle=0.5, orientations=2) == ("fast", "168", "128")
    assert chosen(second=3, middle=0.5, orientations=8) == ("fast", "96", catalogue.SECOND)


def test_given_flags_win(chosen):
    everything = {"middle": 2, "second": 3, "by_side": lambda side: side / 128}
    assert chosen(**everything) == ("middle", "128", "168")  # the second backbone gets the 168
    assert chosen(**everything, recipe="fast") == ("fast", "128", "none")
    assert chosen(**everything, image_size=64, second_backbone="none") == ("middle", "64", "none")
    assert chosen(**everything, learning_rate=0.01)[0] == "fast"
    assert chosen(**everything, backbone="timm/other")[2] == "none"


@pytest.fixture(scope="module")
def flags(data):
    given = {name: data.tagged[name] for name in ("images", "labels", "test_images", "records")}
    small = {"image_size": 32, "orientations": 2, "folds": 2, "precision": "float32"}
    return given | small | {"backbone": five_stages()}


def test_a_run_keeps_its_pilots_choices_and_evidence(flags, tmp_path, monkeypatch):
    monkeypatch.setattr(pilot, "_MIDDLE_GAIN", -10)
    run = api.train(**flags, run=tmp_path, only_folds=[0])
    assert (run.flags["recipe"], run.flags["optimizer"]) == ("middle", "muon")
    monkeypatch.setattr(pilot, "choose", None)
    assert api.train(**flags, run=tmp_path).metrics["oof"] > 0.9
    assert any("the middle stage" in one.summary for one in findings.load(tmp_path))


def test_the_middle_and_a_second_backbone_are_served_as_they_were_validated(flags, tmp_path):
    five_stages().save(tmp_path / "second.keras")
    more = {
        "recipe": "middle",
        "second_backbone": str(tmp_path / "second.keras"),
        "size_input": True,
    }
    run = api.train(**flags | more, run=tmp_path / "run", only_folds=[0])
    trained, _, ridge, _, squares = run.fold_result(0, "branches")["branches"].mean(0)
    rows = np.load(run.path / "rows.npz")
    truth = rows["truth"][rows["folds"] == 0]
    assert ((trained > 0.5) == truth).mean() > 0.8
    assert ((ridge > 0.5) == truth).mean() > 0.8
    assert ((squares > 0.5) == truth).mean() > 0.8

    (ids, _), validated = run.read_frame("oof.parquet", 2)
    predicted = api.predict(run=run.path, images=flags["images"], precision="float32")
    held_out = predicted.probabilities[np.isin(predicted.ids, ids)]
    assert np.abs(held_out - validated).mean() < 0.02  # the stack was fitted to all of them
    assert "Worst errors" in [exhibit.title for exhibit in Classification().explain(run)]

    api.export(run=run.path, output=tmp_path / "model", precision="float32")
    serve = tf.saved_model.load(str(tmp_path / "model")).signatures["serving_default"]
    served = serve(tf.constant([(flags["images"] / "000.png").read_bytes()]))["probabilities"]
    np.testing.assert_allclose(served[0], predicted.probabilities[0], atol=0.02)


def test_a_run_from_before_the_variances_resumes_without_them(flags, tmp_path):
    probe = flags | {"recipe": "probe", "run": tmp_path}
    run = api.train(**probe, variances=0, only_folds=[0])
    identity = run.identity
    del identity["settings"]["variances"]
    (tmp_path / "run.json").write_text(json.dumps(identity))
    assert api.train(**probe).metrics["oof"] > 0.9
    assert run.fold_result(1, "branches")["branches"].shape[1] == 3


@pytest.mark.parametrize(("recipe", "kind"), [("probe", "onnx"), ("fast", "litert")])
def test_variances_tell_classes_that_differ_only_in_what_occurs_together(recipe, kind, tmp_path):
    """In one class, red and green are bright in the same places. In the other, they never are."""
    random = np.random.default_rng(0)
    for number in range(60):
        red, blue = random.permuted(np.tile(np.arange(64) % 2, (2, 1)), axis=1).reshape(2, 8, 8)
        pixels = 200 * np.dstack([red, red ^ (number % 2), blue]).repeat(4, 0).repeat(4, 1)
        pixels += random.integers(20, size=pixels.shape)
        folder = tmp_path / "images" / "ab"[number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
    images = keras.Input((None, None, 3))
    job = {
        "images": tmp_path / "images",
        "records": tmp_path / "records",
        "backbone": keras.Model(images, layers.AveragePooling2D(4)(images)),
        "recipe": recipe,
        "image_size": 32,
        "orientations": 2,
        "folds": 2,
        "metric": "accuracy",
    }
    assert api.train(**job, variances=0, run=tmp_path / "means").metrics["oof"] < 0.7
    run = api.train(**job, run=tmp_path / "run")
    assert run.metrics["oof"] == 1
    api.export(run=run.path, format=kind, output=tmp_path / kind)  # it is checked against the run


def test_a_full_fine_tune_with_muon_repeats_from_its_flags_on_two_devices(
    flags, tmp_path, on_two_devices
):
    five_stages().save(tmp_path / "net.keras")
    more = {"backbone": tmp_path / "net.keras", "recipe": "full", "test_images": ""}
    run = on_two_devices(**flags | more, run=tmp_path / "run", only_folds=0)
    assert run.metrics["oof"] > 0.9
    assert (run.flags["augment"], run.flags["average_weights"]) == ("crop,colour", "0.25")
    assert api.train(**run.flags).metrics == run.metrics
