"""Files as people save them, and the schema that is inferred from them."""

import json
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tfcomp.core.errors import InputError
from tfcomp.inputs.table import Table
from tfcomp.tasks.tables import columns, reading, times
from tfcomp.tasks.tables.data import read_inputs
from tfcomp.tasks.tables.settings import TableSettings
from tfcomp.tasks.tables.submission import Layout
from tfcomp.tasks.tables.target import Target
from tfcomp.tasks.tables.times import DateOptions, TimeFormat

MOMENTS = [pd.Timestamp(text).value // 1000 for text in ("2024-02-01", "2024-03-25")]


def typed(tmp_path, text, dates="auto"):
    (tmp_path / "t.csv").write_bytes(text.encode())
    raw = reading.read(tmp_path / "t.csv")
    kinds = {name: columns.infer(raw, name) for name in raw.names}
    return {
        name.lower(): (
            times.read(raw, name, TimeFormat(), DateOptions(dates))
            if kind == "time"
            else columns.convert(raw, name, kind)
        ).to_list()
        for name, kind in kinds.items()
    }


@pytest.mark.parametrize(
    "text",
    [
        "code,day,size\n007,2024-02-01,1.5\n7,2024-03-25,\n",
        "\ufeffExport;;\r\n\r\nCODE;Day;Size\r\n007;01.02.2024;1,5\r\n;;\r\n7;25.03.2024;NA\r\n",
        "size\tday\tcode\n1.5\t2/1/2024\t007\nNaN\t3/25/2024\t7\n\n",
        ',code,day,size\n0,007,"Feb 1, 2024","1,5"\n1,7,"March 25, 2024",?\n',
        "code, day, size,\n007, 2024-02-01T01:00:00+01:00, 1.5,\n7, 2024-03-25T00:00:00Z, ,\n",
        "code,day,size\r007,2024-02-01,$1.50\r7,2024-03-25,#DIV/0!\r",
        "code,day,size\n007,2024/02/01 00:00,1.5\n7,25 Mar 2024\n",
        'code,day,size\n007,"Thursday, February 1st, 2024",1.5\n'
        '7,"Mon, 25 Mar 2024 00:00:00 GMT",\n',
        "code,day,size\n007,01FEB2024,1.5\n7,25MAR2024,\n",
    ],
)
def test_every_spelling_gives_the_same_table(tmp_path, text):
    assert typed(tmp_path, text) == {"code": ["007", "7"], "day": MOMENTS, "size": [1.5, None]}


@pytest.mark.parametrize(
    "cells",
    [
        ("20240201", "20240325"),
        ("45323", "45376.0"),
        ("202402010000", "202403250000"),
        *([str(m * 1000 // unit) for m in MOMENTS] for unit in (10**9, 10**6, 1)),
    ],
)
def test_times_as_numbers(tmp_path, cells):
    raw = Table(tmp_path, pl.DataFrame({"t": cells}))
    assert times.read(raw, "t", TimeFormat(), DateOptions()).to_list() == MOMENTS


def test_numbers_as_spreadsheets_show_them_and_a_typo_among_them(tmp_path):
    cells = ["1\u00a0234,5", "(7)", "\u22127", "7-", "12 %", "1.234,5 \u20ac"]
    assert typed(tmp_path, "a;b\n" + "".join(f"x;{cell}\n" for cell in cells))["b"] == [
        1234.5,
        -7,
        -7,
        -7,
        12,
        1234.5,
    ]
    with pytest.raises(InputError, match="line 202: '1O' under 'b' is no number"):
        typed(tmp_path, "a,b\n" + "x,1.5\n" * 200 + "x,1O\n")
    with pytest.raises(InputError, match="line 32: '1O'"):
        typed(tmp_path, "a,b\n" + "x,1.5\n" * 30 + "x,1O\n")
    assert typed(tmp_path, "a,b\n" + "x,10\n" * 200 + "x,D\n")["b"][-2:] == ["10", "D"]


def test_headings_of_groups_of_columns_are_passed_over(tmp_path):
    text = "Exported:,today,,\nOrder,,Amount,\ncode,kind,net,tax\n007,a,1.5,2\n"
    assert typed(tmp_path, text) == {"code": ["007"], "kind": ["a"], "net": [1.5], "tax": [2]}


@pytest.mark.parametrize(
    ("other", "expected"), [("0,5", [1234, 999]), ("12.25", [1.234, 999]), ("7", None)]
)
def test_a_dot_beside_semicolons_goes_by_the_other_numbers(tmp_path, other, expected):
    text = f"a;b\n{other};1.234\n3;999\n"
    if expected:
        assert typed(tmp_path, text)["b"] == expected
    else:
        with pytest.raises(InputError, match=r"is '1.234' under 'b' a fraction"):
            typed(tmp_path, text)


@pytest.mark.parametrize(
    "cell",
    [
        *(
            "1. Februar 2024",
            "1 de febrero de 2024",
            "jeudi 1er f\u00e9vrier 2024",
            "2024\u5e742\u67081\u65e5",
        ),
        *(
            "Thu Feb 1 00:00:00 2024",
            "01-Feb-24",
            "2024-W05-4",
            "20240201T000000Z",
            "Feb 2024",
            "02/2024",
        ),
        *("1 Feb 2024 12:00 AM", "2024-01-31 19:00-05:00"),
    ],
)
def test_dates_in_other_words(tmp_path, cell):
    assert typed(tmp_path, f"a,placed\n1,{cell}\n")["placed"] == MOMENTS[:1]


def test_dates_that_cannot_be_read_are_not_taken_for_categories(tmp_path):
    with pytest.raises(InputError, match="is not a date"):
        typed(tmp_path, "a,placed\n1,1 helmikuuta 2024\n")


@pytest.mark.parametrize(
    "cell",
    ["9999-12-31", "1900-01-01 00:00:00", "1970-01-01", "0000-00-00", "0001-01-01", "0", "pending"],
)
def test_placeholders_are_no_dates(tmp_path, cell):
    assert typed(tmp_path, f"a,day\n1,2024-02-01\n2,{cell}\n3,2024-03-25\n")["day"] == [
        MOMENTS[0],
        None,
        MOMENTS[1],
    ]


def test_the_first_day_of_1970_is_a_birthday_among_others(tmp_path):
    assert typed(tmp_path, "a,born\n1,1970-01-01\n2,1970-03-01\n")["born"][0] == 0


@pytest.mark.parametrize(
    ("kind", "expected", "storages"),
    [
        ("number", [1, 0], [[True, False], ["TRUE", "false"], ["1", "0"], ["Yes", "No"]]),
        (
            "number",
            [90, 86_400],
            [
                *(
                    pl.Series([90_000, 86_400_000]).cast(pl.Duration("ms")).cast(pl.Duration(u))
                    for u in ("ms", "ns")
                ),
                ["0 days 00:01:30", "1 days 00:00:00"],
            ],
        ),
        (
            "category",
            ["1", "20"],
            [[1, 20], [1.0, 20.0], ["1.00", "20"], [Decimal("1.00"), Decimal("20.00")]],
        ),
        ("category", ["\u00e9"], [["\u00e9"], ["e\u0301"]]),
    ],
)
def test_a_value_means_the_same_in_any_storage(tmp_path, kind, expected, storages):
    name = "x" if kind == "number" else "x_id"
    for cells in storages:
        raw = Table(tmp_path, pl.DataFrame({name: cells}))
        assert columns.infer(raw, name) == kind
        assert columns.convert(raw, name, kind).to_list() == expected


def test_a_month_is_seen_only_once_it_is_over(shop, tmp_path):
    months = shop.tables["orders"].assign(period=lambda t: t.pop("placed").dt.strftime("%Y-%m"))
    inputs = read_inputs(
        TableSettings(**shop.flags | {"tables": shop.write(tmp_path, {"totals": months})})
    )
    table = inputs.schema.tables["totals"]
    seen = pd.to_datetime(
        inputs.sides["totals"][table.time].to_numpy() + int(table.known_after * 1e6) + 1000,
        unit="us",
    )
    assert (seen >= pd.to_datetime(months.period) + pd.offsets.MonthBegin()).all()


def test_doubtful_dates_are_asked_about(tmp_path):
    text = "a,day\n1,01/02/2024\n2,03/04/2024\n"
    with pytest.raises(InputError, match="under 'day': '01/02/2024' can be read two ways"):
        typed(tmp_path, text)
    assert typed(tmp_path, text, "day_first")["day"][0] == MOMENTS[0]
    for cell in ("2024-02-31", "41/02/2024"):
        with pytest.raises(InputError, match=f"line 3: '{cell}'"):
            typed(tmp_path, f"a,day\n1,2024-02-01\n2,{cell}\n")


@pytest.mark.parametrize(
    "text", ["user,churn\nb,0\n007,0\n", "Churn;User\n0;b\n0;007\n", "user,x\nb,0\n007,0\n"]
)
def test_a_samples_columns_may_come_in_any_order(tmp_path, text):
    (tmp_path / "sample.csv").write_text(text)
    rows = Table(tmp_path, pl.DataFrame({"user": ["007", "7", "b"], "x": [1, 2, 3]}))
    layout = Layout.plan(rows, Target("churn", "binary", ["0", "1"]), tmp_path / "sample.csv")
    assert layout.frame(np.array([[0.1], [0.2], [0.3]])).rows() == [("b", 0.3), ("007", 0.1)]


def test_written_text_stays_text(tmp_path):
    reading.write(
        tmp_path / "out.csv", pl.DataFrame({"=name": ["=1+1", "-x7", "@SUM(A1)"], "n": [-1, 2, 3]})
    )
    assert (tmp_path / "out.csv").read_text() == "'=name,n\n'=1+1,-1\n-x7,2\n'@SUM(A1),3\n"


def test_names_that_look_like_patterns_are_written_as_they_were_read(tmp_path):
    (tmp_path / "in.csv").write_text("*,^a$,b\n1,2,3\n")
    frame = reading.read(tmp_path / "in.csv").frame
    assert [frame.select(name).width for name in frame.columns] == [1, 1, 1]
    reading.write(tmp_path / "out.csv", frame)
    assert (tmp_path / "out.csv").read_text() == "*,^a$,b\n1,2,3\n"


def test_the_shop_is_understood(shop):
    inputs = read_inputs(TableSettings(**shop.flags))
    schema = inputs.schema
    assert {(r.left, *r.left_key, r.right, *r.right_key, r.type) for r in schema.relations} == {
        ("main", "user_id", "users", "user_id", "many_to_one"),
        ("orders", "user_id", "users", "user_id", "many_to_one"),
        ("users", "region_id", "regions", "id", "many_to_one"),
        ("items", "order_id", "orders", "order_id", "many_to_one"),
        ("items", "sku", "products", "sku", "many_to_one"),
    }
    assert {name: table.time for name, table in schema.tables.items() if table.time} == {
        "main": "when",
        "orders": "placed",
    }
    assert schema.tables["users"].columns["likes"] == "multi_category"
    assert inputs.sides["users"]["user_id"].to_list() == shop.tables["users"].user_id.tolist()


def test_shared_keys_whole_days_and_stray_labels(shop, tmp_path):
    orders = shop.tables["orders"].assign(placed=lambda t: t.placed.dt.date)
    answers = shop.rows.assign(churn=shop.churn)
    folder = shop.write(
        tmp_path / "tables", {"orders": orders, "test_labels": answers, "test": shop.rows}
    )
    schema = read_inputs(TableSettings(**shop.flags | {"tables": folder})).schema
    assert list(schema.tables) == ["main", "orders"]
    assert [r.type for r in schema.relations] == ["many_to_many"]
    assert 86_399 < schema.tables["orders"].known_after < 86_400


def test_an_edited_schema_is_followed_and_checked(shop, tmp_path):
    stored = read_inputs(TableSettings(**shop.flags)).schema.as_json()

    def with_kind(column, kind):
        stored["tables"]["orders"]["columns"][column] = kind
        (tmp_path / "schema.json").write_text(json.dumps(stored))
        return read_inputs(TableSettings(**shop.flags, schema=tmp_path / "schema.json"))

    with pytest.raises(InputError, match=r"line 2: '\w+' under 'state' is not a number"):
        with_kind("state", "number")
    assert "state" not in with_kind("state", "ignore").sides["orders"].columns
    with pytest.raises(InputError, match=r"orders.amount is 'money'"):
        with_kind("amount", "money")


def test_answers_and_late_dates_in_a_table_of_users_neither_leak_nor_hide_it(shop, tmp_path):
    users = shop.tables["users"].assign(Churn=np.arange(40) % 2, left=["2024-03-01", None] * 20)
    logins = shop.rows.assign(when=shop.rows.when - pd.Timedelta(hours=1))
    visits = pd.DataFrame(
        {"user_id": shop.rows.user_id, "seenAt": shop.rows.when.dt.as_unit("s").astype(int)}
    )
    folder = shop.write(tmp_path / "tables", {"users": users, "logins": logins, "visits": visits})
    tables = read_inputs(TableSettings(**shop.flags | {"tables": folder})).schema.tables
    assert {name: table.time for name, table in tables.items()} == {
        "main": "when",
        "logins": "when",
        "users": None,
        "visits": "seenAt",
    }
    assert tables["users"].columns["Churn"] == "ignore"
