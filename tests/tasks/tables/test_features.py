"""Features against a loop in pandas, and their blindness to the future."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfcomp import api
from tfcomp.tasks.tables.as_of import NEVER, AsOfIndex
from tfcomp.tasks.tables.builder import Builder
from tfcomp.tasks.tables.candidates import Candidates
from tfcomp.tasks.tables.data import read_inputs
from tfcomp.tasks.tables.features import Feature
from tfcomp.tasks.tables.settings import TableSettings
from tfcomp.tasks.tables.timeline import KNOWN, LABEL, Timeline, assemble


@pytest.fixture(scope="module")
def world(shop):
    """The shop's history, and every feature that the stages could propose for it."""
    inputs = read_inputs(TableSettings(**shop.flags))
    order = np.argsort(inputs.rows["when"].to_numpy(), kind="stable")
    timeline = Timeline.of(inputs.rows["when"].to_numpy()[order], 2, 0)
    history = inputs.rows[order].with_columns(
        pl.Series(LABEL, inputs.y[order]), pl.Series(KNOWN, timeline.known)
    )
    database, labels, _ = assemble(inputs.schema, inputs.sides, history, None)
    stages = Candidates(database, NEVER, look_ahead=False)
    first = stages.basic()
    features, x = Builder(database, labels).matrix(
        [
            *first,
            *stages.refinements(first),
            *stages.key_crosses(first),
            *stages.pairs(first),
            *stages.target_encodings(first, 2),
        ]
    )
    return inputs, history, timeline, features, x


def test_features_are_what_their_names_say(shop, world):
    _, history, timeline, features, x = world
    columns = dict(zip(map(str, features), x.T, strict=True))
    assert len(columns) == len(set(features)) > 200
    rows = history.to_pandas().astype({"user_id": str, "channel": str})
    t = shop.tables
    rows["when"] = pd.to_datetime(rows["when"], unit="us")
    users = t["users"].merge(t["regions"], left_on="region_id", right_on="id").set_index("user_id")
    for place, row in list(rows.iterrows())[::23]:
        orders = t["orders"][(t["orders"].user_id == row.user_id) & (t["orders"].placed < row.when)]
        recent = orders[orders.placed >= row.when - pd.Timedelta(days=30)]
        items = t["items"][t["items"].order_id.isin(orders.order_id)]
        own = rows[(rows.user_id == row.user_id) & (rows.when < row.when)]
        known = rows[rows[KNOWN] < timeline.times[place]]
        mine = known[LABEL][known.user_id == row.user_id]
        likes = users.likes[row.user_id].split(",")
        expected = {
            "users.regions(region_id).tax": users.tax[row.user_id],
            "users.likes[length]": len(likes),
            "users.likes=app": "app" in likes,
            "position of channel in users.likes": likes.index(row.channel)
            if row.channel in likes
            else -1,
            "count of users.orders": len(orders),
            "mean users.orders.amount": orders.amount.mean(),
            "spread of users.orders.amount": orders.amount.std(ddof=0),
            "greatest users.orders.amount": orders.amount.max(),
            "sum of users.orders.amount in the last 30 days": recent.amount.sum(),
            "mean users.orders.amount over the last 3": orders.amount.tail(3).mean(),
            "share missing of users.orders.amount": orders.amount.isna().mean(),
            "share of users.orders.state=paid over the last 10": (
                orders.state.tail(10) == "paid"
            ).mean(),
            # An order with a whole hour counts from the end of that hour.
            "seconds since the last of users.orders": (
                row.when - orders.placed.max()
            ).total_seconds()
            - 3599.999,
            "users.latest orders.amount": orders.amount.tail(1).max(),
            "count of users.orders.items": len(items),
            "sum of users.orders.amount where state = paid": orders.amount[
                orders.state == "paid"
            ].sum(),
            "distinct users.orders.state": orders.state.nunique(),
            "mean users.latest orders.items.products.price": items[
                items.order_id.isin(orders.order_id.tail(1))
            ]
            .merge(t["products"])
            .price.mean(),
            "count of rows by user_id": len(own),
            "distinct channel by user_id": own.channel.nunique(),
            "(discount) - (least discount by user_id)": row.discount - own.discount.min(),
            "earlier mean target by user_id": (mine.sum() - len(mine) * known[LABEL].mean())
            / (len(mine) + 20),
            "weekday of the row": row.when.isoweekday(),
        }
        for name, value in expected.items():
            np.testing.assert_allclose(
                columns[name][place], value, rtol=1e-5, atol=1e-5, err_msg=name
            )


def test_a_plan_survives_json(world):
    features = world[3]
    assert [
        Feature.from_json(json.loads(json.dumps(feature.as_json()))) for feature in features
    ] == features


@settings(max_examples=6)
@given(st.integers(1, 699))
def test_no_feature_changes_when_later_rows_go(world, place):
    inputs, history, timeline, features, x = world
    now = timeline.times[place]
    orders = inputs.sides["orders"].filter(pl.col("placed") < now)
    sides = inputs.sides | {
        "orders": orders,
        "items": inputs.sides["items"].join(orders, "order_id", "semi", maintain_order="left"),
    }
    # Not even the labels of the row's own block may matter.
    earlier = history[: place + 1].with_columns(
        pl.when(pl.col(KNOWN) < now).then(LABEL).otherwise(7).alias(LABEL)
    )
    database, labels, _ = assemble(inputs.schema, sides, earlier, None)
    built, ours = Builder(database, labels, np.array([place])).matrix(features)
    assert built == features
    np.testing.assert_array_equal(ours[0], x[place])


@settings(max_examples=4)
@given(st.integers(701, 798))
def test_no_score_changes_when_later_rows_go(shop, table_runs, tmp_path_factory, place):
    home = tmp_path_factory.mktemp("cut")
    now = shop.rows.when[place]
    orders = shop.tables["orders"][shop.tables["orders"].placed < now]
    items = shop.tables["items"][shop.tables["items"].order_id.isin(orders.order_id)]
    shop.rows[700 : place + 1][::-1].to_csv(home / "rows.csv", index=False)
    tables = shop.write(home / "tables", shop.tables | {"orders": orders, "items": items})
    scores = api.predict(run=table_runs[0].path, tables=tables, rows=home / "rows.csv").scores[
        ::-1, 0
    ]
    np.testing.assert_allclose(
        scores, pd.read_csv(table_runs[0].path / "submission.csv").churn[: len(scores)], rtol=1e-12
    )


def test_looking_ahead_is_a_choice(world):
    inputs, history, _, features, _ = world
    database, labels, _ = assemble(inputs.schema, inputs.sides, history, None)
    ahead = {
        str(f): f for f in Candidates(database, NEVER, look_ahead=True).basic() if f not in features
    }
    assert ahead and all("looks ahead" in name for name in ahead)
    total = Builder(database, labels).build(ahead["count of rows by user_id (looks ahead)"])
    assert (total == history.select(pl.len().over("user_id")).to_series().to_numpy()).all()


@given(
    st.lists(st.tuples(*[st.integers(-1, 2)] * 2, st.integers(0, 4)), max_size=15),
    st.lists(st.tuples(*[st.integers(-1, 3)] * 2, st.integers(0, 5)), min_size=1, max_size=6),
)
def test_ranges_hold_the_earlier_rows_of_a_key_of_two_columns(rows, queries):
    (*keys, times), (*asked, now) = (
        np.array(part, np.int64).reshape(-1, 3).T for part in (rows, queries)
    )
    past = AsOfIndex(keys, times, asked, now)
    for (a, b, time), start, end in zip(queries, *past.span(), strict=True):
        seen = [
            n
            for n, row in enumerate(rows)
            if row[:2] == (a, b) and min(a, b) >= 0 and row[2] < time
        ]
        assert past.rows[start:end].tolist() == sorted(seen, key=lambda n: rows[n][2])


@given(st.lists(st.integers(0, 25), min_size=150, max_size=200), st.integers(0, 2))
def test_folds_run_forward_and_use_no_label_before_it_is_known(days, delay):
    times = np.sort([*days, *range(26), *[-9] * 40]) * 10**6
    timeline = Timeline.of(times, 3, delay)
    assert (timeline.known >= times + timeline.delay).all()
    for fold in range(3):
        own = timeline.folds == fold
        assert times[timeline.training_rows(fold)].max() + timeline.delay < times[own].min()
        assert timeline.known[own].min() >= times[own].max()
