"""Tables of masks: their notations, the order of their runs, and their id column."""

import json

import numpy as np
import pandas as pd
import pytest

from tfcomp.core.errors import InputError
from tfcomp.tasks.segment import mask_cells, rle
from tfcomp.tasks.segment.data import read_training_images
from tfcomp.tasks.segment.settings import ShardSettings
from tfcomp.tasks.segment.submission import Layout
from tfcomp.tasks.segment.task import Segmentation

HEADER = ["file_name", "category_id", "segmentation"]


def box(mask):
    lines, columns = np.nonzero(mask)
    return [int(n) for n in (columns.min(), lines.min(), columns.max() + 1, lines.max() + 1)]


def corners(mask):
    left, top, right, bottom = box(mask)
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]])


def runs(mask, order="F", first=1):
    edges = np.flatnonzero(np.diff(mask.ravel(order), prepend=False, append=False))
    return " ".join(f"{start + first} {end - start}" for start, end in edges.reshape(-1, 2))


def counts(mask, order="F"):
    edges = np.flatnonzero(np.diff(mask.ravel(order), prepend=False))
    return np.diff(edges, prepend=0, append=mask.size).tolist()


NOTATIONS = {
    "nested": lambda m: [corners(m).ravel().tolist()],
    "flat": lambda m: " ".join(map(str, corners(m).ravel())),
    "decimals": lambda m: (corners(m).ravel() + 0.25).tolist(),
    "points": lambda m: corners(m).tolist(),
    "tuples": lambda m: [list(map(tuple, corners(m).tolist()))],
    "objects": lambda m: json.dumps([{"x": x, "y": y} for x, y in corners(m).tolist()]),
    "shares": lambda m: (corners(m) / m.shape[::-1]).ravel().tolist(),
    "wkt": lambda m: f"POLYGON (({', '.join(f'{x} {y}' for x, y in corners(m))}))",
    "counts": counts,
    "counts along rows": lambda m: counts(m, "C"),
    "coco object": lambda m: {"size": list(m.shape), "counts": counts(m)},
    "listed runs": lambda m: np.array(runs(m).split(), int).reshape(-1, 2).tolist(),
    "runs": runs,
    "runs from 0": lambda m: runs(m, first=0),
    "runs along rows": lambda m: runs(m, "C"),
    "runs along rows from 0": lambda m: runs(m, "C", 0),
}


@pytest.mark.parametrize("size", [(48, 48), (48, 96)])
@pytest.mark.parametrize("notation", NOTATIONS)
def test_every_notation_gives_the_same_masks(bench, notation, size):
    truth = bench.draw(size=size)
    assert (bench.painted(bench.from_rows(HEADER, bench.rows(NOTATIONS[notation]))) == truth).all()


def test_polygons_have_their_area_parts_and_holes():
    def area(text):
        return rle.area(mask_cells.draw(mask_cells.parse(text), "polygons", 100, 100))

    assert area("10 10 90 20 30 81") == pytest.approx(2740, rel=0.005)
    assert area("[[0, 0, 4, 0, 4, 4, 0, 4], [10, 10, 12, 10, 12, 12, 10, 12]]") == 20
    assert (
        area("[[[0, 0], [4, 0], [4, 4], [0, 4]], [[10, 10], [12, 10], [12, 12], [10, 12]]]") == 20
    )
    with_hole = "((0 0, 9 0, 9 9, 0 9), (1 1, 3 1, 3 3, 1 3))"
    assert area(f"MULTIPOLYGON ({with_hole}, ((20 20, 21 20, 21 21, 20 21)))") == 78
    assert area("-5 -5 5 -5 5 5 -5 5") == 25
    assert area("3 3 9 3 9 3") == 7


def test_compressed_counts():
    # 40 is "X1"; the last count is written as its difference from the second, -1.
    assert mask_cells.parse('{"size": [7, 7], "counts": "X132O"}').numbers.tolist() == [40, 3, 2, 2]


def test_polygons_of_larger_images_are_not_taken_for_runs(bench):
    bench.draw()
    rows = bench.rows(lambda mask: (corners(mask) * 8).ravel().tolist())
    with pytest.raises(InputError, match=r"'segmentation' in .*labels.csv.*--mask_format=polygons"):
        bench.from_rows(HEADER, rows)
    with pytest.raises(InputError, match="outside the image"):
        bench.from_rows(HEADER, rows, mask_format="polygons")


def test_boxes_are_asked_about(bench):
    truth = bench.draw()
    with pytest.raises(InputError, match=r"--mask_format=boxes_xywh.*--mask_format=boxes_xyxy"):
        bench.from_rows(HEADER, bench.rows(box))
    assert (
        bench.painted(bench.from_rows(HEADER, bench.rows(box), mask_format="boxes_xyxy")) == truth
    ).all()
    rows = [
        (name, kind, [x, y, right - x, low - y])
        for name, kind, (x, y, right, low) in bench.rows(box)
    ]
    assert (bench.painted(bench.from_rows(HEADER, rows, mask_format="boxes_xywh")) == truth).all()


def test_an_order_that_nothing_shows_is_asked_about(bench):
    truth = bench.draw(visible=False)
    rows = bench.rows(lambda mask: runs(mask, "C"))
    with pytest.raises(InputError, match=r"--run_order=columns.*--run_order=rows"):
        bench.from_rows(HEADER, rows)
    assert (bench.painted(bench.from_rows(HEADER, rows, run_order="rows")) == truth).all()
    assert (
        bench.painted(bench.from_rows(HEADER, rows, run_order="columns")) == truth.swapaxes(1, 2)
    ).all()


@pytest.mark.parametrize("order", "CF")
def test_shapes_alone_tell_the_order_on_oblong_images(bench, order):
    truth = bench.draw(size=(48, 96), visible=False)
    assert (
        bench.painted(bench.from_rows(HEADER, bench.rows(lambda mask: runs(mask, order)))) == truth
    ).all()


@pytest.mark.parametrize("sample", [False, True])
@pytest.mark.parametrize(
    "spell",
    [lambda m: runs(m, "C"), lambda m: runs(m, first=0), lambda m: " ".join(map(str, counts(m)))],
)
def test_submissions_count_as_the_labels_do(bench, spell, sample):
    bench.draw(size=(48, 60))
    rows = bench.rows(spell)
    data = bench.from_rows(HEADER, rows)
    layout = Layout.plan(
        data.form, data.classes, data.names, data.ids, bench.home / "labels.csv" if sample else None
    )
    layout.write(bench.home / "out.csv", data.classes, data.masks, data.sizes)
    assert (
        list(pd.read_csv(bench.home / "out.csv").dropna().itertuples(index=False, name=None))
        == rows
    )


@pytest.mark.parametrize("index", ["", "Unnamed: 0", "index", "id"])
def test_row_numbers_are_not_the_ids(bench, index):
    truth = bench.draw(count=30, clean=15, name="{}")
    rows = [
        (number, name[:-4], *rest) for number, (name, *rest) in enumerate(bench.rows(runs)[::-1])
    ]
    data = bench.from_rows([index, "ImageId", "ClassId", "EncodedPixels"], rows)
    assert (bench.painted(data) == truth[list(map(int, data.ids))]).all()


def test_two_columns_of_ids_are_asked_about(bench):
    truth = bench.draw()
    before = dict(zip(bench.names, np.roll(bench.names, 1), strict=True))
    rows = [(before[row[0]], *row) for row in bench.rows(runs)]
    header = ["earlier", "later", "class", "rle"]
    with pytest.raises(InputError, match="--id_column=earlier or --id_column=later"):
        bench.from_rows(header, rows)
    assert (bench.painted(bench.from_rows(header, rows, id_column="later")) == truth).all()


def test_an_unknown_column_may_be_the_classes(bench):
    truth = bench.draw()
    header = ["image", "sort", "mask"]
    with pytest.raises(InputError, match="--class_column=sort, or --class_column=none"):
        bench.from_rows(header, bench.rows(runs))
    assert Segmentation().accepts({"images": bench.home, "labels": bench.home / "labels.csv"})
    assert (
        bench.painted(bench.from_rows(header, bench.rows(runs), class_column="sort")) == truth
    ).all()
    assert (
        bench.painted(bench.from_rows(header, bench.rows(runs), class_column="none")) == (truth > 0)
    ).all()


def test_column_flags_decide_between_masks_and_classes(tmp_path):
    (tmp_path / "labels.csv").write_text("id,label,segmentation\na,cat,1 2\n")
    flags = {"images": tmp_path, "labels": tmp_path / "labels.csv"}
    assert Segmentation().accepts(flags)
    assert not Segmentation().accepts(flags | {"label_column": "label"})
    (tmp_path / "labels.csv").write_text("id,shape\na,1 2\n")
    assert Segmentation().accepts(flags | {"mask_column": "shape"})


def test_a_class_named_mask_is_not_a_mask(tmp_path):
    (tmp_path / "labels.csv").write_text("image,mask\na.png,1\nb.png,0\n")
    assert not Segmentation().accepts({"images": tmp_path, "labels": tmp_path / "labels.csv"})


@pytest.mark.parametrize("file", ["labels.parquet", "labels.xlsx", "labels.csv.gz"])
def test_other_kinds_of_table(bench, file):
    truth = bench.draw()
    frame = pd.DataFrame(bench.rows(NOTATIONS["nested"]), columns=HEADER).assign(area=1, iscrowd=0)
    write = {"parquet": frame.to_parquet, "xlsx": frame.to_excel, "gz": frame.to_csv}
    write[file.rpartition(".")[2]](bench.home / file)
    flags = {"images": bench.home / "images", "labels": bench.home / file}
    assert Segmentation().accepts(flags)
    assert (bench.painted(read_training_images(ShardSettings(**flags))) == truth).all()
