import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

from tfcomp import api
from tfcomp.core.errors import InputError
from tfcomp.scoring import catalogue, classification
from tfcomp.tasks.classify.ensembling import METHODS
from tfcomp.tasks.classify.model import ClassModel
from tfcomp.workflow.choosing import compare, pick


@pytest.fixture
def tables(tmp_path):
    """Labels, and three members' CSVs with test files, each in its own row and column order."""
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (420, 3))
    truth = random.random((400, 3)) < 1 / (1 + np.exp(-logits[:400]))
    ids = [f"{n:04d}" for n in range(420)]
    labels = pd.DataFrame(truth.astype(int), ids[:400], list("abc"))
    labels.to_csv(tmp_path / "labels.csv", index_label="image")
    frames = []
    for number, noise in enumerate((1, 1, 9)):
        noisy = logits + random.normal(0, noise, logits.shape)
        frame = pd.DataFrame(1 / (1 + np.exp(-noisy)), ids, list("abc"))
        frames.append(frame)
        for part, rows in (("oof", frame[:400]), ("test", frame[400:])):
            rows = rows.sample(frac=1, random_state=number)
            rows = rows.sample(frac=1, axis=1, random_state=number)
            rows.to_csv(tmp_path / f"m{number}_{part}.csv", index_label="id")
    settings = {
        "members": [tmp_path / f"m{n}_oof.csv" for n in range(3)],
        "labels": tmp_path / "labels.csv",
        "run": tmp_path / "run",
    }
    return settings, frames


def test_csvs_are_matched_by_id_and_class(tables):
    settings, frames = tables
    run = api.ensemble(**settings, method="average")
    got = (
        pd.concat([pd.read_parquet(run.path / f"{part}.parquet") for part in ("oof", "test")])
        .set_index("id")
        .sort_index()
    )
    np.testing.assert_allclose(got[list("abc")], sum(frames) / 3, atol=1e-6)
    assert list(pd.read_csv(run.path / "submission.csv")) == ["image", "a", "b", "c"]
    with pytest.raises(InputError, match="no model for them"):
        api.export(run=run.path, output=run.path / "model")


def test_auto_prints_its_table_without_tensorflow(tables):
    settings, _ = tables
    flags = [
        f"--members={','.join(map(str, settings['members']))}",
        f"--labels={settings['labels']}",
        f"--run={settings['run']}",
    ]
    program = (
        "import sys; from tfcomp.ensemble import main; main()\n"
        "assert 'tensorflow' not in sys.modules"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", program, *flags, "--metric=log_loss"], text=True
    )
    metrics = api.Run.open(settings["run"]).metrics
    assert "logistic_stack" in printed and "kept" in printed
    assert (
        metrics["method"] != "average" and metrics["oof"] <= min(metrics["members"].values()) + 1e-9
    )


def test_the_headline_is_not_fitted_on_its_own_rows(tmp_path):
    random = np.random.default_rng(0)
    ids = pd.Index([f"i{n}" for n in range(80)], name="id")
    pd.Series(np.arange(80) % 2, ids, name="label").to_csv(tmp_path / "labels.csv")
    for number in range(40):
        pd.DataFrame(random.dirichlet([2, 2], 80), ids).to_csv(tmp_path / f"{number}.csv")
    members = [tmp_path / f"{number}.csv" for number in range(40)]
    run = api.ensemble(
        members=members,
        labels=tmp_path / "labels.csv",
        method="logistic_stack",
        run=tmp_path / "run",
    )
    # On the rows that it was fitted to, a stack of 40 random members would beat chance by far.
    assert run.metrics["oof"] > np.log(2)


@pytest.mark.parametrize("method", ["auto", "best"])
def test_the_best_of_forty_coins_is_a_coin(tmp_path, method):
    random = np.random.default_rng(0)
    labels = pd.DataFrame({"id": [f"i{n}" for n in range(100)], "label": [0, 1] * 50})
    honest = []
    flattered = []
    for trial in range(8):
        members = [labels[["id"]].assign(p=random.random(100)) for _ in range(40)]
        run = api.ensemble(
            members=members,
            labels=labels,
            metric="accuracy",
            method=method,
            run=tmp_path / str(trial),
        )
        honest.append(run.metrics["oof"])
        flattered.append(max(run.metrics["members"].values()))
        oof = pd.read_parquet(run.path / "oof.parquet").merge(labels)
        assert ((oof["1"] > oof["0"]) == oof.label).mean() == pytest.approx(honest[-1])
    assert np.mean(honest) < 0.55 < np.mean(flattered) - 0.04


def test_a_member_that_lacks_a_fold_joins_on_the_others(data, full_run, tmp_path):
    partial = api.train(**data.tagged, recipe="probe", only_folds="0,2", run=tmp_path / "partial")
    for method in ("average", "ridge"):
        run = api.ensemble(
            members=[full_run.path, partial.path], method=method, run=tmp_path / method
        )
        assert run.metrics["fold_numbers"] == [0, 2]
        again = api.predict(run=run.path, images=data.home / "test", precision="float32")
        np.testing.assert_allclose(
            pd.read_parquet(run.path / "test.parquet").iloc[:, 1:], again.probabilities, atol=5e-3
        )


@pytest.mark.parametrize(
    "flags",
    [
        {"decision": "flat"},
        {"penalty": 1, "method": "vote"},
        {"components": 3, "method": "average"},
        {"label_column": "y"},
        {"folds": 4},
    ],
)
def test_flags_that_would_be_ignored_are_refused(class_runs, tmp_path, flags):
    with pytest.raises(InputError, match=f"--{next(iter(flags))}"):
        api.ensemble(members=[run.path for run in class_runs], run=tmp_path / "run", **flags)


def test_groups_shape_the_folds_of_tables_and_must_fit_those_of_runs(
    tables, full_run, fast_run, tmp_path
):
    settings, _ = tables
    groups = pd.DataFrame({"id": [f"{n:04d}" for n in range(400)], "group": np.arange(400) // 10})
    run = api.ensemble(**settings, groups=groups, method="average")
    rows = pd.read_parquet(run.path / "oof.parquet").merge(groups)
    assert rows.groupby("group").fold.nunique().max() == 1

    rows = pd.read_parquet(full_run.path / "oof.parquet")[["id", "fold"]]
    flags = {"members": [full_run.path, fast_run.path], "method": "average"}
    run = api.ensemble(
        **flags, groups=rows.rename(columns={"fold": "group"}), run=tmp_path / "within"
    )
    assert pd.read_parquet(run.path / "scores.parquet").group.nunique() == 3
    with pytest.raises(InputError, match="Train the members with these groups"):
        api.ensemble(
            **flags, groups=rows[["id"]].assign(group=np.arange(60) // 10), run=tmp_path / "across"
        )


def test_the_simplest_within_noise_wins_but_never_below_the_best_member():
    random = np.random.default_rng(0)
    base, noise = random.normal(size=(2, 1000))
    noise -= noise.mean()

    def kept(average, best, stack):
        scores = {
            "average": base + noise + average,
            "best": base + best,
            "stack": base - noise + stack,
        }
        return pick(compare(scores, 1, None), 1)

    assert kept(0.5, 0, 0.52) == "average"
    assert kept(0.5, 0, 1) == "stack"
    assert kept(0, 0.01, 0.02) == "best"


def test_a_member_without_weight_is_left_out(tables):
    settings, frames = tables
    always_wrong = 1.0 - pd.read_csv(settings["labels"], dtype={"image": str}).set_index("image")
    always_wrong.to_csv(settings["members"][1], index_label="id")
    run = api.ensemble(**settings, method="selection", metric="log_loss")
    weights = run.metrics["weights"]
    kept = [entry["name"] for entry in ClassModel(run).description["members"]]
    assert kept == ["m0_oof.csv", "m2_oof.csv"] and weights["m1_oof.csv"] == 0
    expected = sum(weight * frame for weight, frame in zip(weights.values(), frames, strict=True))
    test = pd.read_parquet(run.path / "test.parquet").set_index("id").sort_index()
    np.testing.assert_allclose(test[list("abc")], expected[400:], atol=1e-6)


def test_a_new_metric_needs_only_its_class_and_an_entry(tables, monkeypatch):
    """This one is no mean over rows, so its row scores come from the jackknife."""

    class MicroF1(classification.ClassMetric):
        spelling = "micro_f1"
        targets = ("tags",)
        greater_is_better = True
        judges_probabilities = False

        def score(self, truth, predictions):
            return 2 * (truth & predictions).sum() / (truth.sum() + predictions.sum())

    monkeypatch.setattr(catalogue, "METRICS", [*catalogue.METRICS, MicroF1])
    settings, _ = tables
    run = api.ensemble(**settings, metric="micro_f1", method="selection", decision="flat")
    oof = pd.read_parquet(run.path / "oof.parquet").set_index("id")
    truth = pd.read_csv(settings["labels"], dtype={"image": str}).set_index("image")
    expected = [
        f1_score(truth.loc[rows.index], rows[list("abc")] > 0.5, average="micro")
        for _, rows in oof.groupby("fold")
    ]
    assert run.metrics["folds"] == pytest.approx(expected)
    assert run.metrics["oof"] > run.metrics["baseline"]
    assert run.metrics["weights"]["m2_oof.csv"] < 0.25


@pytest.mark.parametrize("method", [name for name in METHODS if name != "best"])
def test_every_method_serves_tags_and_classes(method, full_run, fast_run, class_runs, tmp_path):
    flags = {"method": method} | ({"classifiers": 8} if method == "randomized_ridge" else {})
    tags = api.ensemble(members=[full_run.path, fast_run.path], **flags, run=tmp_path / "tags")
    classes = api.ensemble(
        members=[run.path for run in class_runs], **flags, run=tmp_path / "classes"
    )
    assert tags.metrics["oof"] > 0.9 and classes.metrics["scores"]["accuracy"] > 0.9
    assert (tags.metrics["method"], classes.metrics["metric"]) == (method, "log_loss")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame[1:], "it lacks 1 ids, such as '000'"),
        (lambda frame: pd.concat([frame, frame[:1]]), "twice"),
        (lambda frame: frame.assign(fold=np.arange(60) // 20), "different folds"),
        (lambda frame: frame.drop(columns="red"), r"lacks:\s+red"),
        (lambda frame: frame.assign(red=-3.0), "line 2: -3.0 under 'red' is not a probability"),
    ],
)
def test_members_that_do_not_match_are_refused(full_run, tmp_path, change, message):
    frame = pd.read_parquet(full_run.path / "oof.parquet")
    change(frame).to_csv(tmp_path / "other.csv", index=False)
    settings = {
        "members": [full_run.path, tmp_path / "other.csv"],
        "method": "average",
        "run": tmp_path / "run",
    }
    with pytest.raises(InputError, match=message):
        api.ensemble(**settings)
    frame.assign(fold=frame.fold + 1).to_csv(tmp_path / "other.csv", index=False)
    assert api.ensemble(**settings).metrics["oof"] == pytest.approx(
        full_run.metrics["oof"], abs=0.02
    )


def test_runs_on_other_data_are_refused(full_run, class_runs, tmp_path):
    with pytest.raises(InputError, match="are not those of"):
        api.ensemble(members=[full_run.path, class_runs[0].path], run=tmp_path)
