"""What `check` tells, what answers say of themselves, and what predict and export do with a run."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tfcomp import api
from tfcomp.core.errors import InputError
from tfcomp.inputs import findings
from tfcomp.tasks.tables import keys
from tfcomp.tasks.tables.exporting import history_columns
from tfcomp.tasks.tables.features import Feature
from tfcomp.tasks.tables.schema import MAIN, Link, Schema, TableSchema, read_schema
from tfcomp.tasks.tables.timeline import KNOWN, LABEL

QUICK = {"max_models": 1, "folds": 2}
ODD_NAMES = ["*", "^a$", 'b["c"].{d}', "likes[length]"]


@pytest.fixture(scope="module")
def fraud(tmp_path_factory, few_trees):
    """Fraud goes with a large amount and a risky user. The run is inside the folder of tables."""
    home = tmp_path_factory.mktemp("fraud")
    random = np.random.default_rng(0)
    users = pd.DataFrame(
        {"user_id": [f"{n:04d}" for n in range(200)], "risky": random.random(200) < 0.5}
    )
    users = users.assign(
        **{name: random.integers(0, 3, 200) for name in ODD_NAMES},
        likes=["a,b", "b", "b,a", "a"] * 50,
    )
    who = random.integers(0, 200, 500)
    rows = pd.DataFrame(
        {"user_id": users.user_id.values[who], "date": pd.date_range("2023", periods=500)}
    )
    rows = rows.assign(
        amount=random.normal(size=500).round(2), **{"^.*$": random.choice(["p", "q"], 500)}
    )
    odds = rows.amount + 2 * users.risky.values[who] + random.normal(size=500)
    (home / "tables").mkdir()
    users.to_csv(home / "tables/users.csv", index=False)
    rows.assign(y=np.where(odds > 1, "fraud", "legit"))[:400].to_csv(
        home / "train.csv", index=False
    )
    rows[400:].to_csv(home / "test.csv", index=False)
    flags = {
        "tables": home / "tables",
        "labels": home / "train.csv",
        "test_rows": home / "test.csv",
        **QUICK,
    }
    run = api.train(**flags, run=home / "tables/runs/first/a")
    return run, flags, users, rows[400:]


def test_check_accounts_for_every_file(shop, table_runs, tmp_path):
    folder = shop.write(
        tmp_path / "tables", shop.tables | {"weather": pd.DataFrame({"rain": [1.5], "wind": [2]})}
    )
    (folder / "notes.pdf").write_text("")
    text = api.check(**shop.flags | {"tables": folder}, ignore="orders.state")
    for fact in (
        "notes.pdf",
        "no key links it to the rows): weather",
        "orders.state",
        "orders: dated by placed",
    ):
        assert fact in text
    assert (
        "items: dated by the rows that it points to" in text
        and f"1 ({shop.churn[:700].sum()})" in text
    )
    assert findings.as_text(findings.load(table_runs[0].path), details=True) == api.check(
        **shop.flags
    )


def test_a_run_among_the_tables_is_no_table_and_can_be_resumed(fraud):
    run, flags, _, _ = fraud
    assert api.train(**flags, run=run.path).metrics == run.metrics


def test_a_score_says_whose_it_is(fraud, tmp_path):
    run, flags, _, rows = fraud
    written = pd.read_csv(run.path / "submission.csv")
    assert (
        list(written) == [*rows, "y_legit"]
        and np.corrcoef(written.y_legit, rows.amount)[0, 1] < -0.3
    )
    where = {"run": run.path, "tables": flags["tables"], "rows": flags["test_rows"]}
    result = api.predict(**where, positive_class="fraud", output=tmp_path / "a.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "a.csv").y_fraud, 1 - written.y_legit)
    np.testing.assert_allclose(result.scores[:, 0], 1 - written.y_legit)
    rows[["date"]].assign(is_fraud=0).to_csv(tmp_path / "sample.csv", index=False)
    api.predict(**where, sample_submission=tmp_path / "sample.csv", output=tmp_path / "b.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "b.csv").is_fraud, 1 - written.y_legit)
    rows[["date"]].assign(y=0).to_csv(tmp_path / "sample.csv", index=False)
    with pytest.raises(InputError, match="--positive_class=fraud"):
        api.check(**flags, sample_submission=tmp_path / "sample.csv")


def test_files_that_went_through_a_spreadsheet_predict_the_same(fraud, tmp_path):
    run, _, users, rows = fraud
    (tmp_path / "tables").mkdir()
    users.assign(risky=users.risky * 1).to_csv(tmp_path / "tables/users.csv", index=False)
    saved = rows.assign(
        user_id=rows.user_id.astype(int), date=(rows.date - pd.Timestamp("1899-12-30")).dt.days
    )
    saved.to_csv(tmp_path / "rows.csv", index=False, sep=";", decimal=",")
    scores = api.predict(
        run=run.path, tables=tmp_path / "tables", rows=tmp_path / "rows.csv"
    ).scores
    np.testing.assert_allclose(scores[:, 0], pd.read_csv(run.path / "submission.csv").y_legit)


def test_letter_case_and_width_do_not_change_predictions(shop, table_runs, tmp_path):
    def scores(run, rows, tables):
        rows.to_csv(tmp_path / "rows.csv", index=False)
        return api.predict(run=run, tables=tables, rows=tmp_path / "rows.csv").scores

    rows = shop.rows[700:]
    full_width = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}
    respelt = rows.assign(
        channel=rows.channel.str.upper(), user_id=rows.user_id.str.translate(full_width)
    )
    items = shop.tables["items"].assign(sku=lambda table: table.sku.str.upper())
    orders = shop.tables["orders"].assign(state=lambda table: table.state.str.title())
    tables = shop.write(tmp_path / "tables", shop.tables | {"items": items, "orders": orders})
    run = table_runs[0].path
    np.testing.assert_allclose(
        scores(run, respelt, tables), scores(run, rows, shop.flags["tables"])
    )


@pytest.mark.parametrize(
    ("version", "expected"), [(3, ["web", "web", "AB", "aB"]), (2, ["WEB", "Web", "AB", "aB"])]
)
def test_case_is_kept_where_it_tells_values_apart_and_in_earlier_runs(version, expected):
    schema = Schema("y", {MAIN: TableSchema({"a": "category"})}, [], version=version)
    frames = {
        MAIN: pl.DataFrame({"a": ["web", "aB", "Ab"]}, {"a": pl.Categorical}),
        keys.NEW_ROWS: pl.DataFrame({"a": ["WEB", "Web", "AB", "aB"]}, {"a": pl.Categorical}),
    }
    assert keys.harmonise(schema, frames)[keys.NEW_ROWS]["a"].to_list() == expected


def test_keys_in_another_case_link_their_tables(shop, tmp_path):
    products = shop.tables["products"].assign(sku=lambda table: table.sku.str.upper())
    tables = shop.write(tmp_path, shop.tables | {"products": products})
    text = api.check(**shop.flags | {"tables": tables})
    assert "items.sku and products.sku: many to one; 100% match" in text


def test_keys_that_no_longer_match_are_named(fraud, tmp_path, caplog):
    run, flags, _, rows = fraud
    where = {"run": run.path, "tables": flags["tables"], "rows": tmp_path / "rows.csv"}
    rows.assign(user_id="u" + rows.user_id).to_csv(tmp_path / "rows.csv", index=False)
    api.predict(**where)
    assert (
        "0% of the keys match between main.user_id and users.user_id, and in training 100%"
        in caplog.text
    )
    rows.assign(user_id="00" + rows.user_id).to_csv(tmp_path / "rows.csv", index=False)
    with pytest.raises(InputError, match="differ in leading zeros"):
        api.predict(**where)


def test_a_saved_schema_gives_the_same_run_and_the_first_form_still_works(fraud, tmp_path):
    run, flags, _, _ = fraud
    again = api.train(**flags, schema=run.path / "schema.json", run=tmp_path / "again")
    assert again.metrics["oof"] == run.metrics["oof"]
    stored = json.loads((run.path / "schema.json").read_text())
    assert {name.strip() for name in stored["tables"]["users"]["columns"]} >= set(ODD_NAMES)
    tables = {
        name: {"columns": t["columns"], "time": t["time"]} for name, t in stored["tables"].items()
    }
    (tmp_path / "old.json").write_text(
        json.dumps({"target": "y", "tables": tables, "relations": stored["relations"]})
    )
    assert "1 relations" in api.check(**flags, schema=tmp_path / "old.json")


def test_an_export_holds_only_the_history_that_its_features_read(table_runs, tmp_path):
    run = table_runs[0]
    schema = read_schema(run.path / "schema.json")
    users = Link("users", ("user_id",), ("user_id",), False, True)
    channel = Feature("category", column="channel")
    region = Feature("category", (users,), column="region_id")
    assert history_columns([channel, region, Feature("count", source=(users,))], schema) == []
    assert history_columns([channel, Feature("count", keys=(region,))], schema) == [
        "user_id",
        "when",
    ]
    assert history_columns([Feature("target", keys=(channel,))], schema) == [
        "when",
        "channel",
        LABEL,
        KNOWN,
    ]
    api.export(run=run.path, output=tmp_path / "model")
    held = [
        name for path in tmp_path.glob("model/history.parquet") for name in pd.read_parquet(path)
    ]
    assert held == json.loads((tmp_path / "model/model.json").read_text())["history_columns"]
    assert (LABEL in held) == ("earlier mean target" in (run.path / "importance.csv").read_text())


def test_flags_that_would_be_ignored_are_refused(fraud, tmp_path):
    run, flags, _, _ = fraud
    for name, value in {"group_column": "a", "fold_column": "a", "folds_from": run.path}.items():
        with pytest.raises(InputError, match=f"--{name} does not apply"):
            api.check(**flags, **{name: value})
    for name, value in {"answers": "labels", "id_column": "a", "precision": "float32"}.items():
        with pytest.raises(
            InputError, match=f"--{name} does not apply|do not apply here: --{name}"
        ):
            api.predict(
                run=run.path, tables=flags["tables"], rows=flags["test_rows"], **{name: value}
            )
    with pytest.raises(InputError, match="--precision does not apply"):
        api.export(run=run.path, output=tmp_path / "model", precision="float32")
