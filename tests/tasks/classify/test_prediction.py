import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from tfcomp import api
from tfcomp.core.errors import InputError
from tfcomp.inputs.labels import Schema
from tfcomp.scoring.catalogue import metric_named
from tfcomp.tasks.classify import submission

LOG_LOSS = metric_named("log_loss", multilabel=False)
SERVE = """
import json, pathlib, sys
sys.modules["tfcomp"] = None
import tensorflow as tf
files = [path.read_bytes() for path in sorted(pathlib.Path(sys.argv[1]).iterdir())]
for folder in sys.argv[2:]:
    model = tf.saved_model.load(folder)
    answer = model.signatures["serving_default"](image_bytes=tf.constant(files))
    pixels = tf.io.decode_png(files[0])[None]
    answer["first"] = model.signatures["pixels"](pixels=pixels)["probabilities"]
    lists = {name: value.numpy().tolist() for name, value in answer.items()}
    print(json.dumps(lists, default=bytes.decode))
"""


def test_predict_repeats_the_tags_and_probabilities_of_the_run(data, fast_run, tmp_path):
    api.predict(
        run=fast_run.path,
        images=data.home / "test",
        output=tmp_path / "s.csv",
        probabilities=tmp_path / "p.csv",
        precision="float32",
    )
    assert (tmp_path / "s.csv").read_text() == (fast_run.path / "submission.csv").read_text()
    written = pd.read_csv(tmp_path / "p.csv", dtype={"image_name": str}).rename(
        columns={"image_name": "id"}
    )
    pd.testing.assert_frame_equal(
        written, pd.read_parquet(fast_run.path / "test.parquet"), check_dtype=False, atol=1e-6
    )


def test_exports_answer_as_predict_does_without_tfcomp(
    data, full_run, fast_run, class_runs, tmp_path
):
    inner = api.ensemble(
        members=[full_run.path, fast_run.path], method="logistic_stack", run=tmp_path / "inner"
    )
    runs = [
        api.ensemble(
            members=[inner.path, full_run.path],
            method="average",
            decision="expected",
            run=tmp_path / "outer",
        ),
        api.ensemble(
            members=[run.path for run in class_runs],
            method="randomized_ridge",
            classifiers=3,
            run=tmp_path / "codes",
        ),
    ]
    shutil.rmtree(inner.path)  # an ensemble stands on its own
    for number, run in enumerate(runs):
        api.export(run=run.path, output=tmp_path / str(number), precision="float32")
    printed = subprocess.check_output(
        [sys.executable, "-c", SERVE, data.home / "test", "0", "1"], cwd=tmp_path
    )
    for run, answer in zip(runs, map(json.loads, printed.splitlines()), strict=True):
        flags = {"images": data.home / "test", "output": tmp_path / "s.csv", "precision": "float32"}
        expected = api.predict(run=run.path, **flags, answers="labels")
        np.testing.assert_allclose(answer["probabilities"], expected.probabilities, atol=1e-4)
        np.testing.assert_allclose(answer["first"], expected.probabilities[:1], atol=1e-4)
        np.testing.assert_allclose(
            pd.read_parquet(run.path / "test.parquet").iloc[:, 1:],
            expected.probabilities,
            atol=2e-3,
        )
        assert answer["chosen"] == expected.chosen.tolist()
        assert answer["classes"][0] == expected.classes
        written = pd.read_csv(tmp_path / "s.csv", keep_default_na=False)
        assert answer["labels"] == written.iloc[:, 1].tolist()


@pytest.mark.parametrize(
    ("sample", "metric", "expected"),
    [
        (None, "accuracy", "id,label a,cat b,dog"),
        ("Image,Class\nb.jpg,cat\na.jpg,cat", "log_loss", "Image,Class b.jpg,dog a.jpg,cat"),
        ("id,dog,cat\nb,0,1\na,0,1", "accuracy", "id,dog,cat b,1,0 a,0,1"),
        ("id,dog,cat\nb,0,1\na,0,1", "log_loss", "id,dog,cat b,0.75,0.25 a,0.1,0.9"),
        ("id,dog,cat\nb,0.5,0.5", "accuracy", "id,dog,cat b,0.75,0.25"),
        (None, "log_loss", "id,label_dog a,0.1 b,0.75"),
        ("id,is_cat\na,0.5\nb,0.5", "accuracy", "id,is_cat a,0.9 b,0.25"),
        ("id,Dog\na,0\nb,0", "log_loss", "id,Dog a,0.1 b,0.75"),
        ("id,hasDog\na,0\nb,0", "accuracy", "id,hasDog a,0 b,1"),
    ],
)
def test_submissions_follow_the_sample(tmp_path, sample, metric, expected):
    schema = Schema(["cat", "dog"], False)
    p = np.array([[0.9, 0.1], [0.25, 0.75]])
    (tmp_path / "sample.csv").write_text(sample or "")
    layout = submission.plan(
        schema,
        metric_named(metric, False),
        ["a.jpg", "b.jpg"],
        ["a", "b"],
        sample and tmp_path / "sample.csv",
    )
    layout.write(tmp_path / "s.csv", schema, p[layout.rows], p[layout.rows] > 0.5)
    assert (tmp_path / "s.csv").read_text().split() == expected.split()


@pytest.mark.parametrize(
    ("classes", "sample", "expected"),
    [
        (["0", "1"], None, "id,label a,0.1"),
        (["0", "1"], "id,target\na,0", "id,target a,0.1"),
        (["Yes", "no"], "id,target\na,0", "id,target a,0.9"),
        (["fraud", "not_fraud"], "id,target\na,0", "id,target a,0.9"),
        (["fraud", "not_fraud"], None, "id,label_fraud a,0.9"),
        (["x", "y", "z"], None, "id,x,y,z a,0.9,0.1,0"),
    ],
)
def test_log_loss_gets_probabilities_of_a_named_class(tmp_path, classes, sample, expected):
    schema = Schema(classes, False)
    p = np.array([[0.9, 0.1, 0]])[:, : len(classes)]
    (tmp_path / "sample.csv").write_text(sample or "")
    layout = submission.plan(schema, LOG_LOSS, ["a.jpg"], ["a"], sample and tmp_path / "sample.csv")
    layout.write(tmp_path / "s.csv", schema, p, p > 0.5)
    assert (tmp_path / "s.csv").read_text().split() == expected.split()


def test_whose_probability_a_sample_wants_is_asked(tmp_path):
    (sample := tmp_path / "sample.csv").write_text("id,target\na,0.5")
    with pytest.raises(InputError, match="--positive_class=fraud or --positive_class=legit"):
        submission.plan(Schema(["fraud", "legit"], False), LOG_LOSS, ["a"], ["a"], sample)
    schema = Schema(["fraud", "legit"], False, positive_class="Fraud")
    assert submission.plan(schema, LOG_LOSS, ["a"], ["a"], sample).classes == [0]


def test_a_sample_id_without_an_image_is_named(data, full_run, tmp_path):
    (tmp_path / "sample.csv").write_text("image_name,tags\n001,x\n999,x\n")
    with pytest.raises(InputError, match="line 3: '999'"):
        api.predict(
            run=full_run.path, images=data.home / "test", sample_submission=tmp_path / "sample.csv"
        )
