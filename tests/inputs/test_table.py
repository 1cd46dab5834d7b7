import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfcomp.core.errors import InputError
from tfcomp.inputs.reader import read_rows, read_table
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
    assert (tmp_path / "t.csv").read_text().split() == ["id,'=x", "'=1+1,a", "'@SUM(A1),a", "-x7Qa,a", "-3,a"]
    assert read_table(tmp_path / "t.csv").text("id") == cells


@given(st.lists(st.tuples(*[st.text('ab,;" é', min_size=1).map(lambda s: f"x{s}x")] * 2), min_size=1))
def test_what_is_written_reads_back(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("t") / "t.csv"
    write_table(path, ["id", "label"], rows)
    assert list(read_table(path).frame.rows()) == rows
