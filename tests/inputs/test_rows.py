"""Feature columns, and rows with several images."""

import numpy as np
import pytest

from tfcomp.core.errors import InputError
from tfcomp.inputs import features, image_rows
from tfcomp.inputs.reader import read_rows


@pytest.fixture
def table(tmp_path):
    def write(*lines):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.csv"
        path.write_text("\n".join(lines) + "\n")
        return read_rows(path)

    return write


def test_numbers_rise_between_knots_and_gaps_are_marked(table):
    age = features.learn(table("id,Age", "a,10", "b,NA", "c,20", "d,40", "e,"), "age")
    values = age.read(table("id,age", "a,15", "b,900", "c,?", "d,-3"))
    assert age.encode(values).tolist() == [[0.5, 0, 0], [1, 1, 0], [1, 0, 1], [0, 0, 0]]
    with pytest.raises(InputError, match="'old' under 'age' is not a number"):
        age.read(table("id,age", "a,15", "b,old"))


def test_rare_and_new_categories_have_no_input(table):
    cells = ["1", "1", "1", "4+", "4+", "", "", "2"]
    rooms = features.learn(table("id,rooms", *(f"a,{cell}" for cell in cells)), "rooms")
    values = rooms.read(table("id,rooms", "a,1.0", "b,", "c,4+", "d,2", "e,9"))
    assert rooms.encode(values).tolist() == [*np.eye(3).tolist(), [0, 0, 0], [0, 0, 0]]


@pytest.mark.parametrize(
    ("cells", "problem"),
    [
        (["x"] * 3, "the same value in every row"),
        (["x", "y", "z"], "other text in every row"),
        ([*range(30), "3O"], "'3O' under 'f' is not a number"),
    ],
)
def test_unusable_features_are_refused(table, cells, problem):
    with pytest.raises(InputError, match=problem):
        features.learn(table("id,f", *(f"a,{cell}" for cell in cells)), "f")


FILES = ["1/1.png", "1/2.png", "2/1.png", "2/deep/7.png", "x.png", "y.png", "z.png"]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["id,l,r", "b,z,x.png", "a,,y"], {"b": ["x.png", "z.png"], "a": ["y.png"]}),
        (["id,l", "b,z", "a,y", "b,x"], {"b": ["x.png", "z.png"], "a": ["y.png"]}),
        (["id,l", "b,2", "a,1/"], {"b": FILES[2:4], "a": FILES[:2]}),
    ],
)
def test_rows_find_their_images(table, lines, expected):
    rows = image_rows.match(table(*lines), "id", lines[0].split(",")[1:], FILES, "the images")
    assert rows.ids == list(expected)
    for row, names in enumerate(expected.values()):
        assert [FILES[image] for image in rows.images[rows.rows == row]] == names


@pytest.mark.parametrize(
    ("line", "problem"),
    [("b,y,x", "also belongs to 'a'"), ("b,,", "name no image"), ("b,y,w", "line 3: 'w'")],
)
def test_faulty_rows_are_named(table, line, problem):
    with pytest.raises(InputError, match=problem):
        image_rows.match(table("id,l,r", "a,x,", line), "id", ["l", "r"], FILES, "the images")


def test_a_column_of_folders_is_found_only_where_none_names_files(table):
    names = ["cat/a.png", "cat/b.png", "dog/c.png"]
    assert image_rows.folder_column(table("id,y", "cat,0", "dog,1"), names) == "id"
    assert image_rows.folder_column(table("y,id", "cat,a", "dog,c"), names) is None
