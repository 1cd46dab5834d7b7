"""Numbers, grades and tags with gaps, from the table to the submission, export and report."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn import metrics as reference

from tfcomp import api
from tfcomp.core import functions
from tfcomp.core.errors import InputError
from tfcomp.inputs.schema import Schema
from tfcomp.scoring.catalogue import metric_for
from tfcomp.tasks.classify import explaining, submission
from tfcomp.tasks.classify.model import ClassModel


@pytest.fixture(scope="module")
def table(data):
    """What can be read off each image's colours."""
    paths = sorted((data.home / "train").iterdir())
    red, green, blue = np.array([np.mean(Image.open(path), (0, 1)) for path in paths]).T
    tags = (np.array([red, green, blue]) > 110).astype(int)
    frame = pd.DataFrame({"id": [path.stem for path in paths], "red": red * 10, "blue": blue})
    frame = frame.assign(grade=8 + tags.sum(0), r=tags[0], g=tags[1])
    frame.loc[:9, ["blue", "g"]] = np.nan
    frame.to_csv(data.home / "targets.csv", index=False)
    return frame


@pytest.fixture(scope="module")
def train(data, table):
    def train(name, **flags):
        common = data.tagged | {"labels": data.home / "targets.csv", "recipe": "probe", "folds": 2}
        return api.train(**common, **flags, run=data.home / f"targets_{name}")

    return train


def by_fold(run, table, function):
    oof = pd.read_parquet(run.path / "oof.parquet")
    return [function(table.loc[part.index], part) for _, part in oof.groupby("fold")]


def served(run, data, folder):
    import tensorflow as tf

    api.export(run=run.path, output=folder, precision="float32")
    images = [path.read_bytes() for path in sorted((data.home / "test").iterdir())]
    return tf.saved_model.load(folder).signatures["serving_default"](tf.constant(images))


def test_numbers_on_two_scales(data, table, train, tmp_path):
    def own(true, predicted):
        return np.abs(true - predicted).mean()

    runs = [
        train("own", target=["red", "blue"], metric=own),
        train("rmsle", target="red,blue", metric="rmsle"),
    ]

    def mae(true, predicted):
        return (true[["red", "blue"]] - predicted[["red", "blue"]]).abs().mean().mean()

    metrics = runs[0].metrics
    assert metrics["folds"] == pytest.approx(by_fold(runs[0], table, mae), rel=1e-4)
    assert not metrics["greater_is_better"]
    assert metrics["oof"] < 0.6 * metrics["baseline"]

    functions._GIVEN.clear()  # as in another process
    prediction = api.predict(run=runs[0].path, images=data.home / "test", precision="float32")
    written = pd.read_csv(runs[0].path / "submission.csv", index_col=0)
    assert list(written) == ["red", "blue"]
    assert prediction.values == pytest.approx(written.to_numpy(), rel=1e-4)

    members = [run.path for run in runs]
    with pytest.raises(InputError, match="To run that function here, pass --metric"):
        api.ensemble(members=members, run=tmp_path / "every")
    every = api.ensemble(members=members, run=tmp_path / "every", metric="mae")
    assert max(row["score"] for row in every.metrics["comparison"].values()) < metrics["baseline"]
    mean = api.ensemble(members=members, run=tmp_path / "mean", metric="mae", method="average")
    expected = (written + pd.read_csv(runs[1].path / "submission.csv", index_col=0)) / 2
    values = served(mean, data, tmp_path / "export")["values"].numpy()
    assert values == pytest.approx(expected.to_numpy(), rel=1e-3)
    shown = {exhibit.title: exhibit for exhibit in explaining.explain(runs[0])}
    assert [line[:2] for line in shown["Errors by target"].rows] == [["red", 60], ["blue", 50]]


def test_grades(data, train, tmp_path):
    run = train("grades", target="grade", metric="qwk")
    assert run.metrics["oof"] > 0.5
    p = pd.read_parquet(run.path / "test.parquet")[["8", "9", "10", "11"]].to_numpy()
    expected = 8 + np.digitize(p @ np.arange(4), run.metrics["cut_points"])
    assert pd.read_csv(run.path / "submission.csv")["grade"].tolist() == expected.tolist()
    labels = served(run, data, tmp_path / "export")["labels"].numpy()
    assert labels.astype(int).tolist() == expected.tolist()


def test_tags_with_gaps(table, train, tmp_path):
    run = train("gaps", target="r,g", metric="auc")

    def auc(true, predicted):
        known = {name: true[name].dropna() for name in "rg"}
        return np.mean(
            [reference.roc_auc_score(y, predicted[n][y.index]) for n, y in known.items()]
        )

    assert run.metrics["folds"] == pytest.approx(by_fold(run, table, auc))
    assert pd.read_csv(run.path / "submission.csv")["g"].nunique() > 2
    members = [run.path, shutil.copy(run.path / "oof.parquet", tmp_path / "other.parquet")]
    for metric in ("f2", "f1_macro"):
        blended = api.ensemble(members=members, run=tmp_path / metric, metric=metric)
        assert ClassModel(blended).decision is not None
        assert blended.metrics["oof"] > blended.metrics["baseline"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"target": "red", "metric": "auc"}, "If they are measurements"),
        ({"target": "red", "metric": "rsme"}, "is unknown"),
        ({"target": "red", "label_column": "blue"}, "only one"),
        ({"target": "red", "answers": "labels"}, "not for numbers"),
        ({"target": "blue"}, "line 2 is unlabelled"),
        ({"target": "r,g", "metric": "f1_macro", "decision": "flat"}, "does not apply"),
    ],
)
def test_refusals(train, flags, message):
    with pytest.raises(InputError, match=message):
        train("refused", **flags)


def test_a_submission_for_map_at_k_lists_the_likeliest_first(tmp_path):
    schema = Schema(list("abcd"), False)
    (tmp_path / "sample.csv").write_text("id,label\nx,a b c\n")
    p = np.array([[0.2, 0.1, 0.4, 0.3]])
    for sample in (None, tmp_path / "sample.csv"):
        layout = submission.plan(schema, metric_for("map@3", schema), ["x"], ["x"], sample)
        layout.write(tmp_path / "out.csv", schema, p, p > 0.35)
        assert (tmp_path / "out.csv").read_text().splitlines() == ["id,label", "x,c d a"]
