"""A run of the first release takes its command again, joins ensembles and keeps its headings."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tfcomp import api
from tfcomp.core.errors import InputError

ARCHIVE = Path(__file__).parents[2] / "stored" / "format_1.zip"


@pytest.fixture
def flags(shop, tmp_path):
    """The command that made the stored run."""
    shutil.unpack_archive(ARCHIVE, tmp_path)
    shop.rows.assign(y=shop.spent < 20)[:200].to_csv(tmp_path / "train.csv", index=False)
    return {
        "tables": tmp_path / "tables",
        "labels": tmp_path / "train.csv",
        "folds": 2,
        "max_models": 1,
        "run": tmp_path / "runs/tables",
    }


def test_a_finished_run_is_found_finished(flags):
    before = {path: path.read_bytes() for path in flags["run"].glob("*.json")}
    api.train(**flags)
    api.train(**flags, schema=flags["run"] / "schema.json")
    assert {path: path.read_bytes() for path in flags["run"].glob("*.json")} == before


def test_an_unfinished_run_resumes_with_its_own_schema(flags, tmp_path):
    run = api.Run(flags["run"])
    schema = (run.path / "schema.json").read_text()
    oof = pd.read_parquet(run.path / "oof.parquet")
    run.reopen()
    shutil.rmtree(run.fold_path(0))
    api.train(**flags)
    assert (run.path / "schema.json").read_text() == schema
    pd.testing.assert_frame_equal(pd.read_parquet(run.path / "oof.parquet"), oof)
    result = api.predict(run=run.path, tables=flags["tables"], rows=tmp_path / "rows.csv")
    np.testing.assert_allclose(result.scores, np.load(tmp_path / "expected.npz")["tables"])
    assert api.train(**flags).finished


def test_other_data_and_newer_flags_are_refused(flags):
    with pytest.raises(InputError, match="--ignore did not exist"):
        api.train(**flags, ignore="orders.state")
    path = flags["tables"] / "orders.csv"
    orders = pd.read_csv(path, dtype=str)
    orders.assign(amount=orders.amount[::-1].values).to_csv(path, index=False)
    with pytest.raises(InputError, match="the tables differ"):
        api.train(**flags)
    orders.assign(tax=1).to_csv(path, index=False)
    orders[["user_id", "amount"]].to_csv(path.with_name("refunds.csv"), index=False)
    with pytest.raises(InputError, match=r"\n  orders.tax\n  refunds$"):
        api.train(**flags)


def test_it_joins_a_new_run_in_an_ensemble(flags, tmp_path):
    new = api.train(**flags | {"run": tmp_path / "new"}, max_features=10)
    # As it would be if that release had read the times on another scale.
    identity = api.Run(flags["run"]).identity
    identity["data"]["labels"] = "another fingerprint"
    (flags["run"] / "run.json").write_text(json.dumps(identity))
    run = api.ensemble(members=[flags["run"], new.path], method="average", run=tmp_path / "both")
    where = {"tables": flags["tables"], "rows": tmp_path / "rows.csv"}
    each = [api.predict(run=path, **where).scores for path in (flags["run"], new.path)]
    np.testing.assert_allclose(api.predict(run=run.path, **where).scores, np.mean(each, axis=0))


def test_it_writes_its_score_under_the_name_of_the_target(flags, tmp_path):
    path = flags["run"] / "model.json"
    description = json.loads(path.read_text())
    description["target"]["classes"] = ["fraud", "legit"]
    path.write_text(json.dumps(description))
    where = {"run": flags["run"], "tables": flags["tables"], "rows": tmp_path / "rows.csv"}
    expected = np.load(tmp_path / "expected.npz")["tables"][:, 0]
    assert api.predict(**where, output=tmp_path / "a.csv").names == ["y"]
    np.testing.assert_allclose(pd.read_csv(tmp_path / "a.csv").y, expected)
    api.predict(**where, positive_class="fraud", output=tmp_path / "b.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "b.csv").y_fraud, 1 - expected)
