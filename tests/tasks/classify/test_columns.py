"""Jobs with features and with several images a row, from training to the export."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tfcomp import api
from tfcomp.core.errors import InputError
from tfcomp.inputs import findings
from tfcomp.tasks.classify import model as model_module

TINY = {
    "backbone": "vgg_like",
    "filters": 16,
    "convolutions": 4,
    "hidden_layers": 1,
    "hidden_width": 16,
    "image_size": 16,
    "orientations": 1,
    "recipe": "probe",
    "folds": 3,
    "precision": "float32",
}


@pytest.fixture(scope="module")
def eyes(tmp_path_factory):
    """`red` shows, with noise, in both of a patient's images. `old` follows from the age alone."""
    home = tmp_path_factory.mktemp("eyes")
    random = np.random.default_rng(0)
    for part, count in (("train", 120), ("test", 9)):
        (home / part).mkdir()
        patients = pd.DataFrame({"patient": [f"{part}{n}" for n in random.permutation(count)]})
        patients["age"] = random.integers(20, 80, count).astype(float)
        patients["sex"] = random.choice(["F", "M", ""], count)
        patients["red"] = random.integers(0, 2, count)
        patients["old"] = (patients.age > 50).astype(int)
        patients["cost"] = 100 * patients.red + 3 * patients.age
        patients.loc[::10, "age"] = np.nan
        for side in ("left", "right"):
            patients[side] = patients.patient + "_" + side
            for name, red in zip(patients[side], patients.red, strict=True):
                pixels = random.integers(0, 40, (16, 16, 3)).astype(float)
                pixels[..., 0] += 80 + 50 * red + 30 * random.normal()
                image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
                image.save(home / part / f"{name}.png")
        patients.loc[3, "right"] = None
        patients.to_csv(home / f"{part}_wide.csv", index=False)
        others = list(patients.columns[:-2])
        long = patients.melt(others, value_name="id").dropna(subset="id").drop(columns="variable")
        long.to_csv(home / f"{part}.csv", index=False)
    common = TINY | {"images": home / "train", "test_images": home / "test"}
    common |= {"records": home / "records", "features": "age,sex"}
    long = {"labels": home / "train.csv", "test_rows": home / "test.csv", "target": "red,old"}
    wide = {"labels": home / "train_wide.csv", "test_rows": home / "test_wide.csv"}
    return SimpleNamespace(
        home=home,
        long=common | long | {"metric": "auc", "group_column": "patient"},
        wide=common | wide | {"target": "cost", "metric": "rmse", "image_columns": "left,right"},
    )


@pytest.fixture(scope="module")
def grouped(eyes):
    return api.train(**eyes.long, run=eyes.home / "grouped")


@pytest.fixture(scope="module")
def wide(eyes):
    return api.train(**eyes.wide, run=eyes.home / "wide")


def submission_of(run):
    return pd.read_csv(run.path / "submission.csv", index_col=0)


def test_features_and_both_eyes_beat_one_eye(eyes, grouped, tmp_path):
    sources = grouped.metrics["sources"]
    assert sources["one image"] < sources["images"] < sources["both"] - 0.1
    assert 0.65 < sources["columns"] < 0.85  # one tag of two
    assert sources["both"] == grouped.metrics["oof"]
    assert "auc from one image" in grouped.summary()
    assert any("helps, so" in one.summary for one in findings.load(grouped.path))
    assert list(submission_of(grouped).index) == list(pd.read_csv(eyes.home / "test.csv").id)
    api.report(runs=[grouped.path], output=tmp_path / "report.html", details=0)
    assert "Columns alone" in (tmp_path / "report.html").read_text()


def test_predict_needs_no_labels_and_pools_across_slices(eyes, grouped, tmp_path, monkeypatch):
    monkeypatch.setattr(model_module, "_BATCHES_AT_ONCE", 1)
    monkeypatch.setattr("tfcomp.tasks.classify.predictor.Predictor.batch_size", 7)
    rows = pd.read_csv(eyes.home / "test.csv")[["id", "patient", "sex", "age"]][::-1]
    rows.to_csv(tmp_path / "rows.csv", index=False)
    flags = {"run": grouped.path, "images": eyes.home / "test", "precision": "float32"}
    predicted = api.predict(**flags, rows=tmp_path / "rows.csv")
    expected = submission_of(grouped).loc[rows.id]
    np.testing.assert_allclose(predicted.probabilities, expected, atol=1e-4)
    with pytest.raises(InputError, match=r"--rows is needed.*patient, age, sex"):
        api.predict(**flags)


def test_a_row_of_several_images_gets_one_answer_and_one_fold(eyes, wide):
    assert wide.metrics["rows"] == 120
    sources = wide.metrics["sources"]
    assert sources["both"] < 0.9 * min(sources["images"], sources["columns"])
    test = pd.read_csv(eyes.home / "test_wide.csv", index_col="patient")
    assert list(submission_of(wide).index) == list(test.index)
    assert np.corrcoef(submission_of(wide).cost, test.cost)[0, 1] > 0.7
    stored = np.load(wide.path / "folds.npz")
    patients = [name.partition("_")[0] for name in stored["ids"]]
    assert pd.Series(stored["folds"]).groupby(patients).nunique().max() == 1


def test_an_ensemble_predicts_and_exports_with_features(eyes, wide, tmp_path):
    import tensorflow as tf

    flags = eyes.wide | {"features": "", "folds_from": wide.path, "seed": 1}
    other = api.train(**flags, run=tmp_path / "other")
    run = api.ensemble(members=[wide.path, other.path], method="average", run=tmp_path / "both")
    assert run.metrics["sources"]["columns"] == wide.metrics["sources"]["columns"]
    expected = (submission_of(wide) + submission_of(other)) / 2
    path = eyes.home / "test_wide.csv"
    predicted = api.predict(run=run.path, images=eyes.home / "test", rows=path, precision="float32")
    np.testing.assert_allclose(predicted.values, expected.loc[predicted.ids], rtol=1e-4)

    api.export(run=run.path, output=tmp_path / "model", precision="float32")
    rows = pd.read_csv(eyes.home / "test.csv")
    answer = tf.saved_model.load(tmp_path / "model").signatures["serving_default"](
        image_bytes=tf.constant([(eyes.home / "test" / f"{n}.png").read_bytes() for n in rows.id]),
        feature_age=tf.constant(rows.age, tf.float32),
        feature_sex=tf.constant(rows.sex.fillna("").tolist()),
        key_patient=tf.constant(rows.patient.tolist()),
    )
    np.testing.assert_allclose(answer["values"], expected.loc[rows.patient], rtol=1e-4)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"features": "age,old"}, "'old' is the target"),
        ({"features": "weight"}, "has no column 'weight'"),
        ({"test_rows": None}, "--test_rows is needed"),
        ({"test_images": None}, "--test_images is needed"),
        ({"image_columns": "id", "id_column": "old"}, "has other labels on another line"),
    ],
)
def test_mistakes_are_refused(eyes, change, problem):
    with pytest.raises(InputError, match=problem):
        api.check(**eyes.long | change)


def test_groups_with_different_labels_are_not_pooled(eyes):
    found = api.check(**eyes.long | {"group_column": "sex", "features": "age"})
    assert "not pooled, since their labels differ" in found
