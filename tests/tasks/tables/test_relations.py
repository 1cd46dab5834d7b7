"""Relations that only the values show, keys of several columns, and mere look-alikes."""

from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from tfcomp.inputs.table import Table
from tfcomp.tasks.tables import columns, keys
from tfcomp.tasks.tables.relations import infer_relations
from tfcomp.tasks.tables.schema import MAIN, VERSION

ROWS = 300
CODES = ["".join(letters) for letters in product("ABCD", "KLM", "XYZ")]
DAYS = np.datetime64("2024-01-01") + np.arange(ROWS)


def some(values, seed=0):
    return np.random.default_rng(seed).choice(values, ROWS)


def relations(version=VERSION, **frames):
    tables = {name: Table(Path(name), pl.DataFrame(frame)) for name, frame in frames.items()}
    kinds = {
        name: {column: columns.infer(table, column) for column in table.names}
        for name, table in tables.items()
    }
    return {keys.describe(one): one.type for one in infer_relations(tables, kinds, version)}


def test_codes_find_their_table_under_any_name():
    tables = {
        MAIN: {"origin": some(CODES[:3]), "dest": some([*CODES, "new"]), "seat": some(["A", "B"])},
        "airports": {"faa": CODES, "height": range(36)},
        "weather": {"station": np.char.lower(some(CODES[:3])), "at": DAYS},
    }
    assert relations(**tables) == {
        "main.origin and airports.faa": "many_to_one",
        "main.dest and airports.faa": "many_to_one",
        "weather.station and airports.faa": "many_to_one",
    }
    assert relations(3, **tables) == {}
    del tables["airports"]
    assert relations(**tables) == {"main.origin and weather.station": "many_to_many"}


@pytest.mark.parametrize("ids", [np.arange(100) * 37 + 11, np.arange(70_001, 70_101)])
def test_numbers_do_if_chance_cannot_explain_it(ids):
    found = relations(main={"buyer": some(ids)}, customers={"id": ids})
    assert found == {"main.buyer and customers.id": "many_to_one"}


@pytest.mark.parametrize(
    ("values", "ids"),
    [
        (range(18, 90), range(1, 101)),  # ages
        (range(1, 101), range(1, 101)),  # the ids of something else
        (range(1200, 1500), range(1001, 2001)),  # prices
        ([10, 20, 50], range(10, 900, 10)),  # sizes of packs
        (["A", "B", "C"], list("ABCDE")),  # grades
        (CODES, CODES[::2]),  # another list of codes, which shares some
    ],
)
def test_values_that_may_match_by_chance_do_not(values, ids):
    assert relations(main={"x": some(values), "shop_id": some(values)}, other={"id": ids}) == {}


def test_a_key_of_two_columns():
    store, dept = np.array(list(product(range(5), range(6)))).T
    main = {"store": some(range(5)), "dept": some(range(6), 1), "at": DAYS}
    shelves = {"area": store * 2.5, "store": store, "dept": dept}
    weekly = {
        "at": np.repeat(DAYS[:10], 30),
        "store": np.tile(store, 10),
        "dept": np.tile(dept, 10),
    }
    assert relations(main=main, shelves=shelves, weekly=weekly) == {
        "main.store+dept and shelves.store+dept": "many_to_one",
        "main.store+dept and weekly.store+dept": "many_to_many",
    }


def test_an_amount_that_parts_a_few_duplicates_is_no_key():
    days = np.append(DAYS[:-1], DAYS[0])
    orders = {"user_id": np.arange(ROWS) % 13, "units": np.arange(ROWS) % 2, "at": days}
    assert relations(main=orders, orders=orders) == {
        "main.user_id and orders.user_id": "many_to_many"
    }
