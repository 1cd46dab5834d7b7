from decimal import Decimal

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfcomp.core.errors import InputError
from tfcomp.inputs.reader import column_names, read_rows, read_table
from tfcomp.inputs.writing import write_table

CLEAN = "id,tags\n007,a b\n008,c\n009,\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n\n,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("009,", "009"),
        "\ufeff" + CLEAN,
        "My labels\n\n" + CLEAN,
        "My labels,\n" + CLEAN,
        "Labels, second try\n" + CLEAN.replace(",", ";"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        '"id","tags"\n"007","a b"\n"008","c"\n"009",""',
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    table = read_table(tmp_path / "t.csv")
    assert (table.names, list(map(table.text, table.names))) == (
        ["id", "tags"],
        [["007", "008", "009"], ["a b", "c", ""]],
    )


def test_decimal_commas(tmp_path):
    (tmp_path / "t.csv").write_text("id;a;b\nx;0,25;1e-3\ny;1;0,5\n")
    table = read_table(tmp_path / "t.csv")
    assert [table.numbers(c).tolist() for c in "ab"] == [[0.25, 1], [0.001, 0.5]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"id,tags\n1,a\n2,a,b\n3,c\n", "line 3"),
        (b'id,tags\n1,"a\n2,b\n3,c\n', "quote"),
        (b"id,tags\n" + b"1,a\n" * 300 + b"2,a,,,,b\n", "line 302"),
        (b"id,a,a\n1,0,1\n", "twice"),
        (b"id,tags\n", "header and rows"),
        (b"", "is empty"),
        ("id,tags\n1,é\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_faults_are_named(tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_rows(tmp_path / "t.csv")


def test_formulas_stay_text_and_ids_stay_ids(tmp_path):
    cells = ["=1+1", "@SUM(A1)", "-x7Qa", "-3"]
    write_table(tmp_path / "t.csv", ["id", "=x"], [[cell, "a"] for cell in cells])
    assert (tmp_path / "t.csv").read_text().split() == [
        "id,'=x",
        "'=1+1,a",
        "'@SUM(A1),a",
        "-x7Qa,a",
        "-3,a",
    ]
    assert read_table(tmp_path / "t.csv").text("id") == cells


@given(
    st.lists(st.tuples(*[st.text('ab,;" é', min_size=1).map(lambda s: f"x{s}x")] * 2), min_size=1)
)
def test_what_is_written_reads_back(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("t") / "t.csv"
    write_table(path, ["id", "label"], rows)
    assert list(read_table(path).frame.rows()) == rows


ROWS = [(f"00{n}", f"name {n}", f"{n}.5") for n in range(1, 7)]
BODY = "".join(",".join(row) + "\n" for row in ROWS)


def cells(table):
    return table.names, list(zip(*map(table.text, table.names), strict=True))


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("# Exported: 2024-01-31\n# By: me\nid,name,size\n" + BODY, "header is on line 3"),
        ("Exported:,today,\nid,name,size\n" + BODY, "header is on line 2"),
        ("```csv\nid,name,size\n" + BODY + "```\n", "header is on line 2"),
        ("id,name,size\n,,cm\n" + BODY, "line 2 holds units"),
        ("id,name,size\n" + BODY + "Total,,24\n", "line 8 holds totals"),
        ("id,name,size\n" + BODY + ",,24.0\n", "line 8 holds totals"),
        ("id,name,size\n" + BODY.replace("003", "id,name,size\n003"), "line 4 repeats the header"),
        (
            "id, name, size\n"
            + BODY.replace(",n", ', "n').replace(",", '", ').replace('",  "', ', "'),
            "",
        ),
    ],
)
def test_what_is_no_row_is_left_out_and_named(tmp_path, text, note):
    (tmp_path / "t.csv").write_text(text)
    table = read_table(tmp_path / "t.csv")
    assert cells(table) == (["id", "name", "size"], ROWS)
    assert note in str(table)


@pytest.mark.parametrize("last", ["#7,x,1", '7,5" disk,1', "7,Total,1", ",,1", "7,'a,1"])
def test_odd_rows_are_rows(tmp_path, last):
    (tmp_path / "t.csv").write_text("id,name,size\n" + BODY + last + "\n")
    assert cells(read_table(tmp_path / "t.csv"))[1] == [*ROWS, tuple(last.split(","))]


def test_a_first_row_with_a_word_for_its_id_is_a_row(tmp_path):
    (tmp_path / "t.csv").write_text("id,size\nguest,\n" + "1,2\n" * 9)
    assert read_table(tmp_path / "t.csv").height == 10


STORED = pd.DataFrame({"id": [7, 12], "^n.*$": ["a", "b"], "*": [1.0, 2.5], "flag": [True, False]})


@pytest.mark.parametrize(
    "name",
    [
        "t.csv",
        "t.csv.gz",
        "t.CSV.bz2",
        "t.csv.xz",
        "t.csv.zip",
        "t [1].parquet",
        "t.xlsx",
        "decimal.parquet",
    ],
)
def test_a_value_means_the_same_in_any_storage(tmp_path, name):
    path = tmp_path / name
    if name == "decimal.parquet":
        STORED.assign(
            id=[Decimal("7.00"), Decimal("12.00")], **{"*": [Decimal("1.00"), Decimal("2.50")]}
        ).to_parquet(path)
    elif path.suffix == ".xlsx":
        STORED.to_excel(path, index=False, startrow=2, startcol=1)
    else:
        STORED.to_parquet(path) if path.suffix == ".parquet" else STORED.to_csv(path, index=False)
    table = read_table(path)
    assert table.names == list(STORED) == column_names(path)
    assert [table.text(name) for name in table.names[:3]] == [["7", "12"], ["a", "b"], ["1", "2.5"]]
    assert [cell.lower() for cell in table.text("flag")] == ["true", "false"]
    assert table.numbers("*").tolist() == [1, 2.5]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('a,b\n"1,234",x\n999,y', [1234, 999]),
        ("a;b\n1,234;x\n999;y", [1.234, 999]),
        ("a;b\n1,234;0.5\n999;y", [1234, 999]),
        ("a\tb\n1,234\t0,5\n999\ty", [1.234, 999]),
        ("a\tb\n1.234\t0,5\n999\ty", [1234, 999]),
        ("a\tb\n1.234\tx\n999\ty", [1.234, 999]),
        ('a,b\n"12,34,567",x\n1.5,y', [1234567, 1.5]),
        ("a\tb\n1,234\tx\n999\ty", None),
        ("a;b\n1.234;x\n999;y", None),
    ],
)
def test_the_decimal_mark_follows_the_evidence(tmp_path, text, expected):
    (path := tmp_path / "t.csv").write_text(text)
    if expected is None:
        with pytest.raises(InputError, match="--decimal_mark"):
            read_table(path).numbers("a")
        assert {
            read_table(path, decimal_mark=mark).numbers("a")[0] for mark in ("point", "comma")
        } == {1.234, 1234}
    else:
        assert read_table(path).numbers("a").tolist() == expected


@pytest.mark.parametrize(
    "name", ["t.parquet", "t.xlsx", "t.csv.gz", "t.csv.zip", "t.csv.xz", "t.csv.zst"]
)
def test_damaged_files_are_named(tmp_path, name):
    (tmp_path / name).write_text("id,label\n1,a\n")
    with pytest.raises(InputError, match=f"Cannot read .*{name}"):
        read_table(tmp_path / name)
