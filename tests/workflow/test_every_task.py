"""What the workflow promises of any task, as scikit-learn's estimator checks do of any estimator.

A task joins with an entry in `CASES`. The toy task shows that it needs no code of its own for this.
"""

import shutil
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from toy_task import Toy

from tfcomp import api, tasks
from tfcomp.workflow import planning


@dataclass
class Case:
    flags: dict  # of `train`, for the first of the runs
    runs: list  # two finished runs on the same folds, with test predictions
    new_input: dict  # flags of `predict` for the test rows


def toy(request, folder):
    random = np.random.default_rng(0)
    points = pd.DataFrame({"id": [f"p{n}" for n in range(130)], "x": random.normal(size=130)})
    points[:100].assign(y=2 * points.x + random.normal(size=130)).to_csv(folder / "a.csv")
    points[100:].to_csv(folder / "b.csv")
    flags = {"points": folder / "a.csv", "test_points": folder / "b.csv", "folds": 3}
    runs = [api.train(**flags, run=folder / "a"), api.train(**flags, penalty=30, run=folder / "b")]
    return Case(flags, runs, {"points": folder / "b.csv"})


def case_of(runs, *names, **more):
    """`names` pairs a flag of `predict` with the flag of `train` that has its value."""
    flags = runs[0].flags
    return Case(flags, runs, {new: flags[old] for new, old in names} | more)


def classify(request, folder):
    runs = request.getfixturevalue("class_runs")
    return case_of(runs, ("images", "test_images"), precision="float32")


def segment(request, folder):
    runs = request.getfixturevalue("mask_runs")
    return case_of(runs, ("images", "test_images"), precision="float32")


def direction(request, folder):
    runs = request.getfixturevalue("direction_runs")
    return case_of(runs, ("events", "events"), precision="float32")


def tables(request, folder):
    runs = request.getfixturevalue("table_runs")
    return case_of(runs, ("tables", "tables"), ("rows", "test_rows"))


CASES = {make.__name__: make for make in (toy, classify, segment, direction, tables)}


@pytest.fixture(scope="module", params=CASES)
def case(request, tmp_path_factory):
    tasks.TASKS.append(Toy())
    try:
        yield CASES[request.param](request, tmp_path_factory.mktemp(request.param))
    finally:
        tasks.TASKS.pop()


def assert_same_table(ours, theirs):
    pd.testing.assert_frame_equal(pd.read_csv(ours), pd.read_csv(theirs), atol=2e-3)


def test_every_task_has_a_case():
    assert {task.name for task in tasks.TASKS} | {"toy"} == set(CASES)


def test_check_writes_nothing_and_says_what_train_found(case, tmp_path):
    text = api.check(**case.flags | {"run": tmp_path / "run"})
    assert not (tmp_path / "run").exists()
    assert text.startswith("Files")
    assert text.split()[1] in (case.runs[0].path / "check.json").read_text()


def test_the_score_is_that_of_the_stored_rows(case):
    run = case.runs[0]
    scores = pd.read_parquet(run.path / "scores.parquet")
    assert run.metrics["oof"] == pytest.approx(scores.score.mean())
    assert run.metrics["folds"] == pytest.approx(scores.groupby("fold").score.mean().tolist())
    assert scores.id.tolist() == pd.read_parquet(run.path / "oof.parquet").id.tolist()
    assert scores.groupby("group").fold.nunique().max() == 1


def test_a_lost_fold_is_trained_again_to_the_same_result(case, tmp_path):
    before = case.runs[0]
    run = api.Run(shutil.copytree(before.path, tmp_path / "run"))
    lost, *kept = run.done_folds()
    shutil.rmtree(run.fold_path(lost))
    run.reopen()
    api.train(**case.flags | {"run": run.path})
    for fold in kept:
        assert run.fold_result(fold)["seconds"] == before.fold_result(fold)["seconds"]
    assert pd.read_parquet(run.path / "oof.parquet").equals(
        pd.read_parquet(before.path / "oof.parquet")
    )
    assert (run.path / "submission.csv").read_text() == (before.path / "submission.csv").read_text()


def test_a_run_refuses_other_settings_and_is_left_as_it_was(case):
    run = case.runs[0]
    before = (run.path / "metrics.json").stat().st_mtime_ns
    with pytest.raises(api.InputError, match="--seed was 0, and is now 5"):
        api.train(**case.flags | {"run": run.path, "seed": 5})
    api.train(**case.flags | {"run": run.path})
    assert (run.path / "metrics.json").stat().st_mtime_ns == before


def test_a_moved_run_repeats_its_submission(case, tmp_path):
    moved = shutil.copytree(case.runs[0].path, tmp_path / "moved")
    api.predict(run=moved, output=tmp_path / "again.csv", **case.new_input)
    assert_same_table(tmp_path / "again.csv", moved / "submission.csv")


def test_an_ensemble_stands_on_its_own_and_exports(case, tmp_path):
    members = [shutil.copytree(run.path, tmp_path / run.path.name) for run in case.runs]
    metric = case.runs[0].metrics["metric"]
    with pytest.raises(api.InputError, match="--metric=nonsense"):
        api.ensemble(members=members, metric="nonsense", run=tmp_path / "blend")
    run = api.ensemble(members=members, metric=metric, run=tmp_path / "blend")
    assert {"best", run.metrics["method"]} <= run.metrics["comparison"].keys()
    for member in members:
        shutil.rmtree(member)
    api.predict(run=run.path, output=tmp_path / "again.csv", **case.new_input)
    assert_same_table(tmp_path / "again.csv", run.path / "submission.csv")
    api.export(run=run.path, output=tmp_path / "model")
    assert any((tmp_path / "model").iterdir())
    with pytest.raises(api.InputError, match="not empty"):
        api.export(run=run.path, output=tmp_path / "model")


def test_the_best_member_is_ranked_first(case):
    sign = 1 if case.runs[0].metrics["greater_is_better"] else -1
    boards = api.report(runs=[run.path for run in case.runs]).split("\n\n")
    for board in boards:
        scores = [float(line.split()[1]) for line in board.splitlines()[2:-1]]
        assert scores == sorted(scores, key=lambda score: -sign * score)


def test_a_spent_time_limit_leaves_one_fold_and_a_submission(case, tmp_path, monkeypatch):
    monkeypatch.setattr(planning.Budget, "spent", 10_000.0)
    run = api.train(**case.flags | {"run": tmp_path / "run", "time_limit": 600})
    assert len(run.metrics["fold_numbers"]) == 1
    if run.identity["task"] in ("segment", "direction"):
        assert "the time limit cut" in run.summary()
        assert all(taken < planned for taken, planned in run.metrics["cut_short"].values())
    assert len(pd.read_csv(run.path / "submission.csv")) == len(
        pd.read_csv(case.runs[0].path / "submission.csv")
    )
    blend = api.ensemble(members=[case.runs[0].path, run.path], run=tmp_path / "blend")
    assert blend.metrics["fold_numbers"] == run.metrics["fold_numbers"]
