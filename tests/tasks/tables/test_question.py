"""Labels from a question, against brute force."""

import numpy as np
import pandas as pd
import pytest

from tfcomp import api
from tfcomp.core.errors import InputError
from tfcomp.tasks.tables import main_rows
from tfcomp.tasks.tables.settings import TableSettings

RANDOM = np.random.default_rng(0)
SALES = pd.DataFrame(
    {
        # Many are at midnight, and so on the edges of the windows.
        "sold": pd.Timestamp("2024") + pd.to_timedelta(RANDOM.integers(0, 500, 700) * 12, "h"),
        "customer": RANDOM.geometric(0.08, 700) + 100,
        "unit price": RANDOM.integers(1, 50, 700) / 4,
        "quantity": RANDOM.integers(-1, 4, 700),
        "shop": RANDOM.choice(["web", "town", "fair"], 700),
    }
)
QUESTION = {"entity": "Customer", "event": "Sales", "aggregate": "none", "horizon": "14d"}
DAY = pd.Timedelta("1D")


@pytest.fixture
def made(tmp_path):
    def make(sales=SALES, **flags):
        sales.to_csv(tmp_path / "sales.csv", index=False)
        main = main_rows.read(TableSettings(tables=tmp_path, **QUESTION | flags))
        return [
            table.frame.to_pandas().astype({"customer": int}) for table in (main.rows, main.test)
        ]

    return make


@pytest.mark.parametrize(
    ("aggregate", "label"),
    [
        ("none", lambda rows: len(rows) == 0),
        ("any(shop = 'web')", lambda rows: (rows.shop == "web").any()),
        ("COUNT(*)", len),
        ("distinct(shop)", lambda rows: rows.shop.nunique()),
        ('sum("unit price"*Quantity)', lambda rows: rows["unit price"] @ rows.quantity),
        ("mean(quantity)", lambda rows: rows.quantity.mean()),
    ],
)
def test_labels(made, aggregate, label):
    rows, _ = made(aggregate=aggregate, where="quantity>0", active="20d", every="month")
    expected = []
    for date in pd.date_range("2024-02", "2024-08", freq="MS"):
        for customer, own in SALES[SALES.quantity > 0].groupby("customer"):
            if own.sold.between(date - 20 * DAY, date, "left").any():
                ahead = own[own.sold.between(date, date + 14 * DAY, "left")]
                expected.append((customer, date, float(label(ahead))))
    assert list(rows.itertuples(index=False, name=None)) == [
        row for row in expected if not np.isnan(row[2])
    ]


def test_events_after_as_of_change_nothing_and_no_label_is_cut_short(made):
    now = pd.Timestamp("2024-07-03")
    rows, scored = made(as_of="2024-07-03")
    assert rows.date.max() == now - 14 * DAY and set(rows.date.dt.day_of_week) == {now.weekday()}
    assert set(scored.customer) == set(
        SALES.customer[SALES.sold.between(now - 84 * DAY, now, "left")]
    )
    last = SALES[:1].assign(sold=now - pd.Timedelta("1s"), customer=np.nan)
    for ours, theirs in zip(
        (rows, scored), made(pd.concat([SALES[SALES.sold < now], last])), strict=True
    ):
        pd.testing.assert_frame_equal(ours, theirs)
    assert made(as_of="2024-10-15")[0].date.max() + 14 * DAY <= SALES.sold.max()


def test_days_may_be_numbers(made):
    by_date, _ = made(SALES.assign(sold=SALES.sold.dt.date), every="14d")
    numbered = SALES.assign(sold=SALES.sold.dt.day_of_year)
    by_number, _ = made(numbered, time_column="sold", horizon=14)
    assert (
        by_number.to_numpy().tolist()
        == by_date.assign(date=by_date.date.dt.day_of_year).to_numpy().tolist()
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"horizon": None}, "also pass --horizon"),
        ({"event": "orders"}, "has these tables"),
        ({"aggregate": "sum"}, "with its column"),
        ({"aggregate": "sum(shop)"}, "cannot be taken of text"),
        ({"aggregate": "sum(price)"}, "has no column 'price'"),
        ({"where": "quantity >"}, "It is SQL"),
        ({"where": "shop"}, "expected a condition"),
        ({"horizon": "100d"}, "too few for 5 folds"),
        ({"label_delay": "1d"}, "shorter than --horizon"),
        ({"as_of": "soon"}, "expected 2024-12-31"),
        ({"every": "often"}, "expected month"),
        (
            {
                "sales": pd.concat([SALES, SALES]).assign(
                    sold=[*SALES.sold, *SALES.sold[1:], "2030-01-01 00:00:00"]
                )
            },
            "Pass --as_of",
        ),
    ],
)
def test_refusals(made, flags, message):
    with pytest.raises(InputError, match=message):
        made(**flags)


def test_a_run_waits_for_its_labels_and_scores_the_entities_of_later_tables(tmp_path, few_trees):
    # Each sale is dated a month before it is made too, which must not date the table.
    sales = SALES.assign(created=SALES.sold - 30 * DAY)
    earlier = {"sales": sales[sales.sold < "2024-08-01"]}
    flags = QUESTION | {"time_column": "sold", "folds": 2, "max_models": 1, "max_features": 10}
    run = api.train(tables=earlier, **flags, run=tmp_path / "run")
    assert float(run.flags["label_delay"]) == 14 * 86_400 and 0.65 < run.metrics["oof"] < 0.9
    assert "sales: dated by sold" in (run.path / "check.json").read_text()
    assert "rows by" not in (run.path / "importance.csv").read_text()
    assert list(pd.read_csv(run.path / "labels.csv")) == ["customer", "date", "no_sales_ahead"]
    assert api.train(**run.flags | {"tables": earlier}).metrics == run.metrics

    submission = pd.read_csv(run.path / "submission.csv")
    where = {"run": run.path, "tables": {"sales": sales}}
    then = api.predict(**where, as_of=submission.date[0])
    np.testing.assert_allclose(then.scores[:, 0], submission.no_sales_ahead)
    now = api.predict(**where).frame
    assert {str(date) for date in now["date"]} == {str(SALES.sold.max() + pd.Timedelta("1h"))}
    assert set(map(int, now["customer"])) > set(SALES.customer[SALES.sold > "2024-08-01"])
