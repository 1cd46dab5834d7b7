"""Other formats than the SavedModel, the check of every export, loaded runs and students."""

import json
import shutil
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from tfcomp import api
from tfcomp.images import decode
from tfcomp.nets import exporting, portable, storage, transformer
from tfcomp.tasks.classify import serving
from tfcomp.tasks.classify.model import ClassModel
from tfcomp.tasks.classify.teacher import Teacher


@pytest.fixture(scope="module")
def blend(full_run, fast_run, tmp_path_factory):
    """Its members take different sizes, and one reads the original size."""
    members = [full_run.path, fast_run.path]
    return api.ensemble(members=members, method="average", run=tmp_path_factory.mktemp("blend"))


@pytest.mark.parametrize(("kind", "file"), [("onnx", "model.onnx"), ("litert", "model.tflite")])
def test_a_portable_model_answers_as_predict_does(data, blend, tmp_path, kind, file):
    api.export(run=blend.path, format=kind, output=tmp_path / "model")
    description = json.loads((tmp_path / "model/model.json").read_text())
    images = [Image.open(path) for path in sorted((data.home / "test").iterdir())]
    inputs = {"sizes": np.float32([image.size[::-1] for image in images])}
    for name, frame in description["inputs"].items():
        size = (frame["width"], frame["height"])
        inputs[name] = np.stack([image.resize(size, Image.BILINEAR) for image in images])
    np.savez(tmp_path / "batch.npz", **inputs)
    alone = "import runpy, sys; sys.modules.update(tensorflow=None, tfcomp=None); "
    alone += f"runpy.run_path({portable.runtimes.__file__!r}, run_name='__main__')"
    command = [sys.executable, "-c", alone, tmp_path / "model" / file, tmp_path / "batch.npz"]
    subprocess.run(command, check=True)

    answer = np.load(tmp_path / "batch.npz")
    expected = api.predict(run=blend.path, images=data.home / "test", precision="float32")
    assert description["classes"] == expected.classes
    np.testing.assert_allclose(answer["probabilities"], expected.probabilities, atol=1e-3)
    np.testing.assert_array_equal(answer["chosen"], expected.chosen)


def test_litert_takes_a_second_backbones_resizing_and_blocks(tmp_path):
    pixels = keras.Input((6, 8, 3), dtype="uint8")
    resized = keras.layers.Resizing(9, 10, interpolation="bicubic")(pixels)
    model = keras.Model(
        pixels, transformer.TransformerBlock(2, 8)(keras.layers.Reshape((45, 6))(resized / 100))
    )
    random = np.random.default_rng(0)
    model.set_weights([random.normal(0, 0.5, weight.shape) for weight in model.weights])
    x = random.integers(256, size=(2, 6, 8, 3), dtype=np.uint8)
    expected = tf.function(model)(x)  # outside a graph, Keras rounds the resized pixels
    specs = [tf.TensorSpec((None, 6, 8, 3), tf.uint8, "x")]
    path = portable.save(tmp_path, "litert", [model], lambda x: {"y": model(x)}, specs, {})
    np.testing.assert_allclose(portable.run(path, [{"x": x}])[0]["y"], expected, atol=1e-3)


@pytest.mark.parametrize("groups", [2, 4])
def test_grouped_convolutions_are_exported_without_xla(tmp_path, groups):
    images = keras.Input((7, 7, 4))
    model = keras.Model(images, keras.layers.Conv2D(8, 3, 2, "same", groups=groups)(images))
    storage.save(model, tmp_path / "net.npz")
    loaded = storage.load(tmp_path / "net.npz", "float32")
    serve = (lambda x: {"y": loaded(x)}, [tf.TensorSpec((None, 7, 7, 4))])
    exporting.save_signatures(tmp_path / "model", [loaded], serve=serve)
    assert b"_XlaMustCompile" not in (tmp_path / "model/saved_model.pb").read_bytes()
    x = np.random.default_rng(0).normal(size=(2, 7, 7, 4)).astype(np.float32)
    served = tf.saved_model.load(str(tmp_path / "model"))
    np.testing.assert_allclose(served.serve(x)["y"], model(x), atol=1e-5)


def test_an_export_that_differs_from_its_run_is_not_written(full_run, tmp_path, monkeypatch):
    run = shutil.copytree(full_run.path, tmp_path / "run")
    flags = (run / "run.flags").read_text()
    (run / "run.flags").write_text(flags.replace("--images=", "--images=/gone"))
    numbers = serving.numbers
    monkeypatch.setattr(serving, "numbers", lambda model, x: numbers(model, x[:, ::-1]))
    with pytest.raises(api.InputError, match="differ from the run's"):
        api.export(run=run, output=tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_a_loaded_run_answers_again_without_its_files(data, full_run, tmp_path):
    copy = shutil.copytree(full_run.path, tmp_path / "run")
    loaded = api.load(copy)
    everything = loaded.predict(images=data.home / "test", precision="float32")
    for path in copy.rglob("*.npz"):
        path.unlink()
    one = loaded.predict(images=data.home / "test/003.png", precision="float32")
    assert one.ids == ["003"]
    np.testing.assert_allclose(one.probabilities[0], everything.probabilities[3], atol=1e-5)


def test_a_folds_teacher_is_the_network_that_held_that_fold_out(data, full_run):
    teacher = Teacher(full_run.path)
    images = decode.survey(sorted((data.home / "train").iterdir()))
    answers = teacher.answers(images, teacher.model.schema, "float32")
    folds = np.load(full_run.path / "rows.npz")["folds"]
    for fold, own in answers.items():
        held_out = full_run.fold_result(fold)["branches"].mean(0)
        np.testing.assert_allclose(
            own[folds == fold], teacher.model.combiner.apply(held_out), atol=1e-4
        )


def test_a_student_is_one_network_in_one_view_scored_beside_its_teacher(data, blend, tmp_path):
    network = {
        name: value for name, value in data.tagged.items() if name not in ("images", "labels")
    }
    run = api.distil(**network, teacher=blend.path, pseudo_labels=True, run=tmp_path / "student")
    model = ClassModel(run)
    assert (model.views, model.served_folds, model.folds) == (1, [0], [0, 1, 2])
    assert run.metrics["teacher"]["oof"] == pytest.approx(blend.metrics["oof"])
    assert run.metrics["oof"] > blend.metrics["oof"] - 0.1
    assert "the teacher has" in run.summary()
    assert api.train(**run.flags).metrics == run.metrics
    with pytest.raises(api.InputError, match="its own teacher"):
        api.distil(teacher=run.path, run=tmp_path / "again")
