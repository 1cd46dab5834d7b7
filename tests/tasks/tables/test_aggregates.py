"""Every kind of aggregate against a loop over the rows, on tables made up by Hypothesis."""

from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tfcomp.tasks.tables.as_of import NEVER
from tfcomp.tasks.tables.builder import Builder
from tfcomp.tasks.tables.candidates import Candidates
from tfcomp.tasks.tables.database import Database, Labels
from tfcomp.tasks.tables.dates import DAY
from tfcomp.tasks.tables.features import Condition, Feature
from tfcomp.tasks.tables.schema import MAIN, Link, Relation, Schema, TableSchema

HOUR = 3600
SCHEMA = Schema(
    "y",
    {
        MAIN: TableSchema(dict.fromkeys(["user", "sku", "note"], "category") | {"t": "time"}, "t"),
        "sales": TableSchema(
            dict.fromkeys(["user", "sku", "title"], "category")
            | dict.fromkeys(["units", "rating"], "number")
            | dict.fromkeys(["t", "rated"], "time"),
            "t",
            known_at={"rating": "rated"},
        ),
        "products": TableSchema({"sku": "category", "price": "number"}),
    },
    [
        Relation(MAIN, ["user"], "sales", ["user"], "many_to_many"),
        Relation(MAIN, ["sku"], "products", ["sku"], "many_to_one"),
        Relation("sales", ["sku"], "products", ["sku"], "many_to_one"),
    ],
)
PRICES = {"a": 2.0, "b": 0.5}
SALES = Link("sales", ("user",), ("user",), many=True, shared=True)
PRODUCT = Link("products", ("sku",), ("sku",), many=False, shared=True)
COUNT = Feature("count", source=(SALES,))
UNITS = replace(COUNT, op="sum", column="units")
RETURNS = (Condition("units", "<", "0"),)
WIDE_HAT = "\uff48\uff41\uff54"
TEXTS = ["Red mug 2", "red RED hat", WIDE_HAT, None]
WORDS = {"Red mug 2": {"red", "mug", "2"}, "red RED hat": {"red", "hat"}, WIDE_HAT: {"hat"}}


def days(s):
    return (s.t // DAY).nunique()


def gap(s):
    return (s.t.max() - s.t.min()) / (days(s) - 1) if days(s) > 1 else np.nan


def weights(s):
    return 0.5 ** (s.age / DAY)


# Each reference takes the sales that a row may see, in which late ratings are blank.
REFERENCES = {
    replace(COUNT, op="days"): days,
    replace(COUNT, op="days", window=DAY): lambda s: days(s[s.age <= DAY]),
    replace(COUNT, op="days", half_life=DAY): lambda s: weights(s)[
        ~(s.t // DAY).duplicated()
    ].sum(),
    replace(COUNT, op="gap"): gap,
    replace(COUNT, op="overdue"): lambda s: s.age.min() / gap(s),
    replace(COUNT, half_life=DAY): lambda s: weights(s).sum(),
    replace(COUNT, tenure=DAY): lambda s: len(s) and len(s) / (s.age.max() / DAY + 1),
    replace(COUNT, where=RETURNS, window=DAY): lambda s: (s.units[s.age <= DAY] < 0).sum(),
    replace(COUNT, where=RETURNS): lambda s: (s.units < 0).sum(),
    replace(COUNT, op="since_last", where=RETURNS): lambda s: s.age[s.units < 0].min(),
    replace(COUNT, where=(Condition("rating", ">", "0"),)): lambda s: (s.rating > 0).sum(),
    replace(UNITS, where=(Condition("sku", "=", "a"),)): lambda s: s.units[s.sku == "a"].sum(),
    replace(UNITS, half_life=DAY): lambda s: (weights(s) * s.units).sum(),
    replace(UNITS, op="mean", half_life=DAY): (
        lambda s: (weights(s) * s.units).sum() / weights(s)[s.units.notna()].sum()
    ),
    replace(UNITS, factor="rating"): lambda s: (s.units * s.rating).sum(),
    replace(UNITS, column="rating", divisor="units"): (
        lambda s: (s.rating / s.units)[s.units != 0].sum()
    ),
    replace(UNITS, source=(SALES, PRODUCT), column="price", factor="rating"): (
        lambda s: (s.sku.map(PRICES).astype(float) * s.rating).sum()
    ),
    replace(UNITS, op="mean", column="title", text="word", equals="hat"): (
        lambda s: s.title.dropna().map(lambda text: "hat" in WORDS[text]).astype(float).mean()
    ),
    replace(UNITS, column="title", text="digits"): lambda s: (s.title == TEXTS[0]).sum(),
    Feature("value", (SALES,), column="rating"): lambda s: s.rating.tail(1).max(),
    replace(COUNT, op="pending", column="rating"): lambda s: s.waits.sum(),
    replace(COUNT, op="pending", column="rating", window=DAY): lambda s: s.waits[
        s.age <= DAY
    ].sum(),
    replace(UNITS, op="min", where=RETURNS): lambda s: s.units[s.units < 0].min(),
    replace(UNITS, op="max", factor="rating"): lambda s: (s.units * s.rating).max(),
}

users = st.sampled_from(["u", "u", "v", None])
times = st.integers(0, 12).map(lambda steps: steps * 6 * HOUR)  # with many ties
numbers = st.sampled_from([-2.0, 0.0, 1.0, 3.5, None])
sales = st.fixed_dictionaries(
    {
        "user": users,
        "t": times,
        "sku": st.sampled_from(["a", "b", "unlisted", None]),
        "title": st.sampled_from(TEXTS),
        "units": numbers,
        "rating": numbers,
        "rated": st.none() | times,
    }
)


def frame(table, rows):
    types = {"category": pl.Categorical, "number": pl.Float64, "time": pl.Int64}
    columns = {name: types[kind] for name, kind in SCHEMA.tables[table].columns.items()}
    return pl.DataFrame(rows, columns).with_columns(pl.col(pl.Int64) * 10**6)


def database_of(main, sold):
    products = [{"sku": sku, "price": price} for sku, price in PRICES.items()]
    rows = {MAIN: main, "sales": sold, "products": products}
    return Database(SCHEMA, {name: frame(name, rows[name]) for name in rows})


@pytest.mark.parametrize("lag", [0, 12 * HOUR])
@settings(max_examples=6, phases=[Phase.generate])  # shrinking would take a minute
@given(st.lists(sales, min_size=12, max_size=30))
def test_an_aggregate_is_that_of_the_rows_known_by_then(lag, sold):
    asked = [("u", 0), ("u", 30 * HOUR), ("v", 2 * DAY), ("u", 3 * DAY), (None, DAY)]
    database = database_of([{"user": user, "t": t} for user, t in asked], sold)
    if lag:
        database = database.with_lags({"sales": np.full(len(asked), lag * 10**6)})
    builder = Builder(database, Labels(np.zeros(len(asked)), database.times[MAIN]))
    table = pd.DataFrame(sold).astype(dict.fromkeys(["units", "rating", "rated"], float))
    visible = []
    for user, now in asked:
        if lag:  # everything counts from just after the last sale that a stale table would have
            now = np.nan_to_num(table.t[table.t < now - lag].max() + 1e-6, nan=-1)
        seen = table[(table.user == user) & (table.t < now)].sort_values("t", kind="stable")
        waits = ~(seen.rated < now)
        visible.append(seen.assign(age=now - seen.t, waits=waits, rating=seen.rating.mask(waits)))
    for feature, reference in REFERENCES.items():
        with np.errstate(invalid="ignore"):
            expected = [reference(seen) for seen in visible]
        np.testing.assert_allclose(
            builder.build(feature), expected, rtol=1e-6, atol=1e-8, err_msg=str(feature)
        )


def test_weights_survive_a_long_silence_and_a_neighbour_that_overflows():
    sold = [{"user": "u", "t": 0, "units": 1e308}] * 3 + [{"user": "v", "t": 0, "units": 4.0}]
    for order in (sold, [one | {"user": "uv"[one["user"] == "u"]} for one in sold]):
        database = database_of([{"user": order[-1]["user"], "t": 9000 * DAY}], order)
        builder = Builder(database, Labels(np.zeros(1), database.times[MAIN]))
        assert builder.build(replace(UNITS, op="mean", half_life=HOUR)) == 4


@settings(max_examples=6, phases=[Phase.generate])
@given(st.lists(st.tuples(times, st.sampled_from(TEXTS), st.booleans()), min_size=8, max_size=20))
def test_words_are_encoded_by_the_labels_known_by_then(rows):
    database = database_of([{"t": t, "note": text} for t, text, _ in rows], [])
    labels = Labels(np.array([y for *_, y in rows], float), database.times[MAIN] + DAY * 10**6)
    feature = Feature("target", keys=(Feature("words", column="note"),))
    expected = []
    for now, text, _ in rows:
        known = [(WORDS.get(other, ()), y) for t, other, y in rows if t + DAY < now]
        overall = np.mean([y for _, y in known]) if known else np.nan
        each = [np.array([y for has, y in known if word in has]) for word in WORDS.get(text, ())]
        expected.append(sum((ys.sum() - len(ys) * overall) / (len(ys) + 20) for ys in each))
    np.testing.assert_allclose(Builder(database, labels).build(feature), expected, atol=1e-7)


def test_each_kind_is_proposed_where_it_fits():
    random = np.random.default_rng(0)

    def rows(**choices):
        choices |= {"user": list("uvwxyz"), "sku": list(PRICES), "t": range(0, 90 * DAY, HOUR)}
        return [
            {name: random.choice(one).item() for name, one in choices.items()} for _ in range(90)
        ]

    notes = [f"{colour} mug {size}" for colour in ("red", "tan", "blue") for size in range(40)]
    sold = rows(units=[-1.0, 2.0, 5.0], rating=[1.0, 3.0], rated=[80 * DAY])
    stages = Candidates(database_of(rows(note=notes), sold), NEVER, look_ahead=False)
    first = stages.basic()
    later = [*stages.refinements(first), *stages.target_encodings(first, 2)]
    assert set(map(str, first + later)) >= {
        "distinct days of sales per day since the first",
        "characters in note",
        "note with 'red'",
        "earlier mean target by the words of note",
        "sum of sales.units * rating",
        "mean sales.units / rating",
        "sum of sales.products.price * units",
        "count of sales where units < 0",
        "count of rows still awaiting sales.rating",
        "count of sales(user+sku)",
    }
    assert not any("mug" in str(feature) for feature in first)  # every note has it


def test_texts_may_all_be_missing():
    database = database_of([{"t": 0}], [])
    builder = Builder(database, Labels(np.zeros(1), database.times[MAIN]))
    assert np.isnan(builder.build(Feature("has", column="note", text="word", equals="red")))
    assert builder.build(Feature("target", keys=(Feature("words", column="note"),))) == 0


def test_names():
    value = replace(UNITS, source=(SALES, PRODUCT), column="price", factor="units")
    assert [
        str(replace(value, tenure=DAY)),
        str(replace(COUNT, op="days", where=RETURNS, half_life=7 * DAY)),
        str(Feature("has", column="note", text="word", equals="red")),
        str(Feature("target", keys=(Feature("words", column="note"),))),
    ] == [
        "sum of sales.products.price * units per day since the first",
        "distinct days of sales where units < 0 weighted by recency (halved every 7 days)",
        "note with 'red'",
        "earlier mean target by the words of note",
    ]
