import pandas as pd
import polars as pl
import pytest

from tfcomp.core.errors import InputError
from tfcomp.inputs import frames
from tfcomp.inputs.folders import find_tables
from tfcomp.inputs.reader import read_table


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def contents(folder, **options):
    return {
        name: read_table(source).frame.rows()
        for name, source in find_tables(folder, **options).tables.items()
    }


def test_parts_are_joined_and_every_other_file_is_named(tmp_path):
    write(
        tmp_path,
        {
            "users/part-0001-a1.csv": "id,plan\n1,a",
            "users/part-0002-b7.csv": "PLAN,ID\nb,2",
            "users/part-0003-c2.csv": "",
            "users/_SUCCESS": "",
            "table_1.csv": "a,b\n1,2",
            "table_2.csv": "c,d\n3,4",
            "orders_1.csv": "id,n\n1,5",
            "orders_2.csv": "id,n\n2,6",
            "notes.docx": "",
            "old/a.csv": "a,b\n1,2",
            "old/b.csv": "c,d\n1,2",
            "runs/a/run.json": "{}",
            "runs/a/submission.csv": "id,y\n1,1",
        },
    )
    assert contents(tmp_path) == {
        "users": [("1", "a"), ("2", "b")],
        "table_1": [("1", "2")],
        "table_2": [("3", "4")],
        "orders": [("1", "5"), ("2", "6")],
    }
    assert {path.name for path in find_tables(tmp_path).left_out} == {
        "_SUCCESS",
        "notes.docx",
        "old",
        "runs",
    }
    assert {"orders_1", "orders_2"} <= contents(tmp_path, known=["orders_1", "orders_2"]).keys()
    assert read_table(tmp_path / "users").where(1).endswith("part-0002-b7.csv, line 2")


@pytest.mark.parametrize(
    "pattern",
    [
        "sales_{}.csv",
        "{}_sales.csv",
        "sales/{}.csv",
        "sales/day={}/part-0.csv",
        "sales/{}/data.csv",
    ],
)
def test_a_date_in_a_files_path_becomes_a_column(tmp_path, pattern):
    days = ("2024-01-31", "2024-02-01")
    write(tmp_path, {pattern.format(day): f"id,n\n{number},5" for number, day in enumerate(days)})
    assert contents(tmp_path) == {"sales": [("0", "5", days[0]), ("1", "5", days[1])]}


def test_one_days_file_is_still_the_known_table(tmp_path):
    write(tmp_path, {"sales_20240131.csv": "id,day\n1,2024-01-31"})
    assert contents(tmp_path, known=["sales"]) == {"sales": [("1", "2024-01-31")]}


def test_parts_without_a_header_are_refused(tmp_path):
    write(tmp_path, {"users/part-0.csv": "1,a\n2,b", "users/part-1.csv": "3,c\n4,d"})
    with pytest.raises(InputError, match="Each part needs the header"):
        contents(tmp_path)


def test_each_sheet_is_a_table(tmp_path):
    with pd.ExcelWriter(tmp_path / "shop.xlsx") as book:
        pd.DataFrame({"read me": []}).to_excel(book, sheet_name="notes", index=False)
        pd.DataFrame({"id": ["007"], "at": [pd.Timestamp("2024-01-31 10:30")]}).to_excel(
            book, sheet_name="a", index=False
        )
        pd.DataFrame({"id": [12345678901234], "n": [0.25]}).to_excel(
            book, sheet_name="b", index=False
        )
    assert contents(tmp_path) == {
        "a": [("007", "2024-01-31 10:30:00")],
        "b": [("12345678901234", "0.25")],
    }
    with pytest.raises(InputError, match="several sheets"):
        read_table(tmp_path / "shop.xlsx")


def test_dataframes_are_read_like_files():
    labels = pd.DataFrame(
        {"label": [1, "a", None], 3: [[1], [], [2, 3]]}, pd.Index([5, 6, 7], name="id")
    )
    with frames.as_files(
        {"labels": labels, "tables": {"a": pl.DataFrame({"n": [1]})}, "run": "x"}
    ) as flags:
        table = read_table(flags["labels"])
        assert list(map(table.text, table.names)) == [
            ["5", "6", "7"],
            ["1", "a", ""],
            ["[1]", "[]", "[2, 3]"],
        ]
        assert (contents(flags["tables"]), flags["run"]) == ({"a": [(1,)]}, "x")
    assert not flags["labels"].exists()
