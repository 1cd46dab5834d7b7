import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from tfcomp import api
from tfcomp.core.errors import InputError
from tfcomp.nets import catalogue, storage

SOURCE = """
import keras

def small():
    images = keras.Input((None, None, 3))
    x = keras.layers.Rescaling(1 / 255)(images)
    x = keras.layers.Conv2D(8, 3, 2, activation="relu", name="logits_0")(x)
    return keras.Model(images, keras.layers.Conv2D(8, 3, 2)(x) * 2)
"""


@keras.saving.register_keras_serializable("tests")
class Twice(keras.Layer):
    def call(self, x):
        return 2 * x


def sequential(*layers):
    return keras.Sequential([keras.Input((16, 16, 3)), *layers])


@pytest.fixture
def job(data, tmp_path):
    flags = {name: data.classed[name] for name in ("images", "records", "image_size", "folds")}
    flags["orientations"] = 1
    return flags | {"only_folds": [0], "precision": "float32", "run": tmp_path / "run"}


def test_a_run_outlives_the_code_of_its_backbone(job, tmp_path):
    code = tmp_path / "nets.py"
    code.write_text(SOURCE)
    job |= {"backbone": f"{code}:small", "passes": 30, "learning_rate": 0.02}
    run = api.train(**job, test_images=job["images"])
    assert run.flags["recipe"] == "full" and run.metrics["scores"]["accuracy"] > 0.9
    api.train(**job, test_images=job["images"])  # its random weights come out the same
    code.write_text(SOURCE.replace('"relu"', '"tanh"'))
    with pytest.raises(InputError, match="local weights differ"):
        api.train(**job, test_images=job["images"])

    code.unlink()
    api.predict(run=run.path, images=job["images"], output=tmp_path / "p.csv")
    expected = pd.read_csv(run.path / "submission.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "p.csv"), expected, atol=1e-4)
    api.export(run=run.path, output=tmp_path / "export")
    assert tf.saved_model.contains_saved_model(str(tmp_path / "export"))


def test_a_model_from_python_keeps_its_features_and_its_changes_are_noticed(job):
    convolution = keras.layers.Conv2D(8, 3, 2, bias_initializer="random_normal")
    model = sequential(keras.layers.Rescaling(1 / 255), convolution, Twice())
    assert "recipe fast" in api.check(**job, backbone=model)
    run = api.train(**job, backbone=model, recipe="probe")
    pixels = np.random.default_rng(0).integers(0, 256, (2, 16, 16, 3), np.uint8)
    code = storage.load_trunk(run, "float32")(pixels)["features_code"]
    np.testing.assert_allclose(code, np.mean(model(pixels), (1, 2)), atol=1e-5)
    api.train(**job, backbone=model, recipe="probe")

    with pytest.MonkeyPatch.context() as patch, pytest.raises(InputError, match="layer Twice"):
        patch.delitem(keras.saving.get_custom_objects(), "tests>Twice")
        storage.load_trunk(run, "float32")
    convolution.bias.assign(convolution.bias + 1)
    with pytest.raises(InputError, match="local weights differ"):
        api.train(**job, backbone=model, recipe="probe")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: keras.Sequential([keras.layers.Dense(2)]), "starts with a keras.Input"),
        (lambda: keras.Sequential([keras.Input((4,)), Twice()]), r"goes from \[\(None, 4\)\]"),
        (lambda: sequential(keras.layers.Lambda(lambda x: x)), "no Lambda layers"),
    ],
)
def test_a_model_that_a_run_cannot_use_is_refused(job, make, message):
    with pytest.raises(InputError, match=message):
        api.check(**job, backbone=make())


def test_a_wrong_import_path_is_named():
    with pytest.raises(InputError, match="--backbone=json:gone cannot be imported"):
        catalogue.choose("json:gone").fingerprint()
