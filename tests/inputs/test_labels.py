from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfcomp.core.errors import InputError
from tfcomp.inputs import tags
from tfcomp.inputs.ids import IdIndex
from tfcomp.inputs.labels import encode, read_labels
from tfcomp.inputs.reader import read_table
from tfcomp.inputs.settings import LabelSettings
from tfcomp.inputs.table import Table

FILES = ["01.jpg", "02.jpg", "03.JPG"]


@pytest.fixture
def read(tmp_path):
    def read(text, files=FILES, **options):
        (tmp_path / "l.csv").write_text(text)
        table, index = read_table(tmp_path / "l.csv"), IdIndex(files)
        column = index.id_column(table)
        found = index.match(table, column, "the images")
        schema, truth = read_labels(table, column, LabelSettings(**options))
        found_tags = {
            files[f]: {c for c, on in zip(schema.classes, row, strict=True) if on}
            for f, row in zip(found, truth, strict=True)
        }
        return schema.multilabel, [found_tags[name] for name in files if name in found_tags]

    return read


@pytest.mark.parametrize(
    "text",
    [
        "id,tags\n01,cat dog\n02,dog\n03,\n",
        "id,tags\n03.jpg,\n01.jpg,dog  cat\n02.jpg,dog\n",
        "TAGS,Image\ncat dog,train/01.jpg\ndog,train\\02.jpg\n,03\n",
        ",id,tags\n0,01,cat|dog\n1,02,dog\n2,03,\n",
        'id,tags\n01,"cat, dog"\n02,dog\n03,\n',
        "id,source,tags\n01,x,cat dog\n02,y,dog\n03,z,\n",
        "id,cat,dog\n01,1,1\n02,0,1\n03,0,0\n",
        "id;cat;dog\n01;TRUE;1,0\n02;;true\n03;;0\n",
    ],
)
def test_layouts_of_tags(read, text):
    assert read(text) == (True, [{"cat", "dog"}, {"dog"}, set()])


@pytest.mark.parametrize(
    "text", ["id,label\n01,sea lion\n02,cat\n03,cat\n", "id,cat,sea lion\n01,0,1\n02,1,0\n03,1,0\n"]
)
def test_layouts_of_classes(read, text):
    assert read(text) == (False, [{"sea lion"}, {"cat"}, {"cat"}])


def test_shared_words_need_the_separator(read):
    text = "id,breed\n01,border collie\n02,collie\n03,pug\n"
    with pytest.raises(InputError, match=r"line 2.*--tag_separator"):
        read(text)
    assert read(text, tag_separator="none") == (False, [{"border collie"}, {"collie"}, {"pug"}])
    assert read(text, tag_separator="space") == (True, [{"border", "collie"}, {"collie"}, {"pug"}])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,label\n01,a\n04,b\n", r"not among(.|\n)*line 3: '04'"),
        ("id,label\n01,a\n01.jpg,b\n02,b\n", r"duplicates(.|\n)*line 3"),
        ("01,a\n02,b\n03,b\n", "Add a header"),
        ("id,label\n01,a\n02,\n03,b\n", "line 3 has 0 labels"),
        ("id,label\n01,Cat\n02,cat\n03,dog\n", "letter case"),
        ("id,cat,dog\n01,1,0\n02,0.5,1\n", "'cat' has '0.5' on line 3"),
        ("id,cat,dog\n01,1,0\n02,,\n", "line 3 is unlabelled"),
        ("id,label\n01,a\n02,a\n", "too few classes"),
        ("id,label\n01,7\n02,07\n03,8\n", "leading zeros"),
        ("id,label\n01,cat\n02,dog\n03,cat/dog\n", "--tag_separator='/'"),
        ('id,label\n01,"[0.1, 0.9]"\n02,"[1, 0]"\n', "holds fractions"),
        ("id,sex,sick\n01,1,0\n02,0,1\n", "cannot tell which columns"),
    ],
)
def test_faults_are_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_too_many_classes_are_refused():
    with pytest.raises(InputError, match="--target"):
        encode([[str(n)] for n in range(15_000)])


def test_an_id_never_finds_another_folders_file(read):
    with pytest.raises(InputError, match="not among"):
        read("id,label\ncat/1.jpg,a\ndog/2.jpg,b\n", ["dog/1.jpg", "dog/2.jpg"])
    with pytest.raises(InputError, match="fit several"):
        read("id,label\n1,a\n2,b\n", ["cat/1.jpg", "dog/1.jpg", "dog/2.jpg"])


@pytest.mark.parametrize(
    "cells",
    [
        ("['cat', 'sea lion']", "['sea lion']", "[]"),
        ('["cat","sea lion"]', '["sea lion"]', "[]"),
        ("['cat' 'sea lion']", "['sea lion']", "nan"),
        ("('cat', 'sea lion')", "('sea lion',)", "()"),
        ("{'cat', 'sea lion'}", "{'sea lion'}", "set()"),
        ('{cat,"sea lion"}', '{"sea lion"}', "{}"),
        ('c("cat", "sea lion")', 'c("sea lion")', "character(0)"),
    ],
)
def test_lists_of_tags(read, cells):
    text = pd.DataFrame({"id": ["01", "02", "03"], "animals": cells}).to_csv(index=False)
    assert read(text) == (True, [{"cat", "sea lion"}, {"sea lion"}, set()])


@pytest.mark.parametrize(
    "cells",
    [("[0, 2]", "[1]"), ("[1, 0, 1]", "[0, 1, 0]"), ("1 0 1", "0 1 0"), ("['0', '2']", "['1']")],
)
def test_answers_are_spelt_as_the_labels(tmp_path, cells):
    table = Table(tmp_path, pl.DataFrame({"id": ["a", "b"], "y": cells}))
    schema, truth = read_labels(table, "id", LabelSettings())
    assert truth.tolist() == [[True, False, True], [False, True, False]]
    assert [
        tags.spell(np.array(schema.classes)[row].tolist(), schema.classes, schema.separator)
        for row in truth
    ] == [*cells]


@pytest.mark.parametrize(
    "cells",
    [
        ("1", "1.0", "0"),
        ("1,0", "1", "0,00"),
        ("1", "TRUE", "0"),
        ("1", "yes", "0"),
        ("1.000000e+00", "1", "0"),
    ],
)
def test_one_class_in_two_spellings(read, cells):
    text = "id;label\n" + "".join(f"0{n};{cell}\n" for n, cell in enumerate(cells, 1))
    assert read(text) == (False, [{"1"}, {"1"}, {"0"}])


@pytest.mark.parametrize("gap", ["NaN", "NA", "#N/A", "null"])
def test_a_missing_label_is_no_class(read, gap):
    with pytest.raises(InputError, match="line 3 has 0 labels"):
        read(f"id,label\n01,cat\n02,{gap}\n03,dog\n")


@pytest.mark.parametrize(
    ("heading", "values", "kind"),
    [
        ("age", np.arange(20, 80), "numbers"),
        ("label", np.arange(60) / 10, "numbers"),
        ("count", np.arange(60) % 30, "numbers"),
        ("label", np.arange(60) % 40 + 20, "asked"),
        ("code", np.arange(60) / 10, "asked"),
        ("label", np.arange(60) % 30, "classes"),
        ("landmark_id", np.arange(60) % 30 * 17, "classes"),
        ("stage", np.arange(60) % 4 / 2, "classes"),
    ],
)
def test_measurements_are_not_classes(tmp_path, heading, values, kind):
    table = Table(tmp_path, pl.DataFrame({"id": range(60), heading: values}))
    if kind == "asked":
        with pytest.raises(InputError, match=f"{heading}.*measurements.*--problem=multiclass"):
            read_labels(table, "id", LabelSettings())
    else:
        assert read_labels(table, "id", LabelSettings())[0].kind == kind
    schema, truth = read_labels(table, "id", LabelSettings(), kinds=["numbers"])
    assert schema.to_units(truth)[:, 0] == pytest.approx(values, abs=1e-4)
    schema, _ = read_labels(table, "id", LabelSettings(problem="multiclass"))
    assert len(schema.classes) == len(set(values))


def test_an_empty_cell_is_a_missing_label_only_in_a_column_that_has_zeros(tmp_path):
    (tmp_path / "l.csv").write_text("id,a,b\n1,1,1\n2,0,\n3,,1\n4,NA,1\n")
    _, truth = read_labels(read_table(tmp_path / "l.csv"), "id", LabelSettings(target="a,b"))
    np.testing.assert_array_equal(truth, [[1, 1], [0, 0], [np.nan, 1], [np.nan, 1]])


@pytest.mark.parametrize(
    ("header", "labels"),
    [
        ("id,y,kfold", ["0", "1"]),
        ("id,target,blurry", ["0", "1"]),
        ("id,a,b,c,d,is_valid", ["a", "b", "c", "d"]),
    ],
)
def test_bookkeeping_is_no_label(tmp_path, header, labels):
    table = Table(tmp_path, pl.DataFrame({name: [0, 1, 1] for name in header.split(",")}))
    assert read_labels(table, "id", LabelSettings())[0].classes == labels


@given(
    st.permutations(range(30)),
    st.sampled_from(["index", "Unnamed: 0", "id", "No."]),
    st.integers(0, 1),
)
def test_row_numbers_are_not_the_ids(order, counter, start):
    ids = [str(number) for number in order]
    table = Table(
        Path(), pl.DataFrame({counter: range(start, 30 + start), "image": [*ids[:-1], "typo"]})
    )
    assert IdIndex([f"{number}.png" for number in range(30)]).id_column(table) == "image"


def test_two_columns_that_fit_alike_are_asked_about():
    table = Table(Path(), pl.DataFrame({"a": [0, 2, 1], "b": [2, 0, 1], "label": list("xyx")}))
    index = IdIndex(["0.png", "1.png", "2.png"])
    with pytest.raises(InputError, match="--id_column=a or --id_column=b"):
        index.id_column(table)
    assert index.id_column(table, "B") == "b"


def test_ids_that_have_been_through_a_spreadsheet(read):
    assert read("id,label\n1,a\n2.0,b\n03,b\n") == (False, [{"a"}, {"b"}, {"b"}])
