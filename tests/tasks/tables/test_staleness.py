"""Training as far from the end of the tables as the test rows are."""

import numpy as np
import pandas as pd
import pytest

from tfcomp import api
from tfcomp.inputs import findings
from tfcomp.tasks.tables.builder import Builder
from tfcomp.tasks.tables.features import Feature
from tfcomp.tasks.tables.job import prepare
from tfcomp.tasks.tables.schema import Link
from tfcomp.tasks.tables.settings import TableSettings

DAYS = pd.date_range("2024-01-01 00:00:01", periods=300)
PINGS = Link("pings", ("user_id",), ("user_id",), many=True, shared=True)


def job(home, test_day):
    """A ping and a labelled row each day, and test rows on a later one."""
    rows = pd.DataFrame({"user_id": "u", "at": DAYS + pd.Timedelta(hours=1)})
    (home / "tables").mkdir(exist_ok=True)
    pings = rows.assign(at=DAYS, number=np.arange(300))
    pings.to_csv(home / "tables/pings.csv", index=False)
    rows.assign(y=np.random.default_rng(0).integers(0, 2, 300)).to_csv(
        home / "train.csv", index=False
    )
    late = rows[-1:].assign(at=rows["at"].max() + pd.Timedelta(days=test_day))
    late.to_csv(home / f"{test_day}.csv", index=False)
    return {
        "tables": home / "tables",
        "labels": home / "train.csv",
        "test_rows": home / f"{test_day}.csv",
    }


@pytest.mark.parametrize(("test_day", "is_stale"), [(1, False), (40, True)])
def test_training_rows_see_what_the_test_rows_would(tmp_path, test_day, is_stale):
    prepared = prepare(TableSettings(**job(tmp_path, test_day)))
    builder = Builder(prepared.data.database, prepared.data.labels)
    latest = builder.build(Feature("value", (PINGS,), column="number"))
    assert latest[-1] == 299
    assert (latest[100:300] == np.arange(100, 300) - 41 * is_stale).all()
    assert latest[20] == (10 if is_stale else 20)  # an early row keeps half of its past
    count = builder.build(Feature("count", source=(PINGS,), window=7 * 86_400))
    assert (count[100:300] == 7).all()
    if is_stale:
        assert builder.build(Feature("staleness", source=(PINGS,)))[-1] == 40 * 86_400 + 3600
    labels_seen = builder.history._history_index((), True).now[299]
    assert (labels_seen < 260) == is_stale
    text = findings.as_text(prepared.findings, details=False)
    assert ("up to 40 days past the end of pings" in text) == is_stale


def test_predicting_at_another_distance_is_warned_of(shop, table_runs, tmp_path, caplog):
    orders = shop.tables["orders"][:600]
    stale = shop.write(tmp_path / "stale", shop.tables | {"orders": orders})
    api.predict(run=table_runs[0].path, tables=stale, rows=shop.flags["test_rows"])
    assert "past the end of items, orders. The model was trained on fresh" in caplog.text

    flags = job(tmp_path, 40)
    run = api.train(**flags, run=tmp_path / "run", folds=2, max_models=1, max_features=5)
    caplog.clear()
    scores = api.predict(run=run.path, tables=flags["tables"], rows=flags["test_rows"]).scores
    assert scores[0, 0] == pytest.approx(pd.read_csv(run.path / "submission.csv").y[0])
    assert "trained" not in caplog.text
    api.predict(run=run.path, tables=flags["tables"], rows=job(tmp_path, 1)["test_rows"])
    assert "trained for stale tables" in caplog.text
