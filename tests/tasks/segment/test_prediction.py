"""The table of defects, COCO JSON and class-index files, from hand-made probabilities."""

import cv2
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from PIL import Image
from pycocotools.coco import COCO
from scipy import ndimage

from tfcomp.images.bands import Bands
from tfcomp.runs.run import Run
from tfcomp.tasks.segment import rle
from tfcomp.tasks.segment.defects import find_defects, length
from tfcomp.tasks.segment.file_settings import SegmentPredictSettings
from tfcomp.tasks.segment.maps import Maps
from tfcomp.tasks.segment.mask_table import Form
from tfcomp.tasks.segment.prediction import Folder, MaskPrediction, read_folder
from tfcomp.tasks.segment.submission import Layout


def above_half(maps, size):
    return {kind: rle.encode(plane > 127) for kind, plane in maps[0].planes.items()}


def predicted(bench, classes, planes, form=None, sample=None):
    folder = read_folder(bench.home / "images", classes, form or Form(), Bands(), sample, "")
    maps = ([Maps(np.ones(len(classes)), one)] for one in planes)
    return MaskPrediction.from_maps(folder, classes, maps, above_half)


def planes_of(truth):
    return [{k - 1: np.uint8(one == k) * 204 for k in (1, 2) if k in one} for one in truth]


@given(arrays(bool, (6, 7)))
def test_defects_are_the_connected_areas(mask):
    plane = np.arange(42, dtype=np.uint8).reshape(6, 7)
    voters = [Maps(np.ones(1), {0: plane}), Maps(np.ones(1), {})]
    found = find_defects({0: rle.encode(mask)}, voters, mask.shape)
    labels, count = ndimage.label(mask, np.ones((3, 3)))
    assert len(found) == count
    for defect in found:
        own = rle.decode(defect.runs, 6, 7)
        label = labels[own][0]
        down, across = ndimage.find_objects(labels)[label - 1]
        assert (own == (labels == label)).all() and defect.area == own.sum()
        assert defect.box[:2] == (across.start, down.start)
        assert defect.box[2:] == (across.stop - across.start, down.stop - down.start)
        assert defect.confidence == pytest.approx(plane[own].mean() / 255 / 2)


def test_length_follows_a_crack():
    def drawn(points, thickness=1):
        canvas = np.zeros((320, 320), np.uint8)
        return cv2.polylines(canvas, [np.int32(points)], False, 1, thickness) > 0

    assert length(np.ones((1, 1), bool)) == 1
    assert length(np.ones((1, 50), bool)) == 50
    assert length(drawn([(0, 0), (240, 100)])) == pytest.approx(260, rel=0.03)
    angles = np.linspace(0, np.pi, 60)
    arc = 160 + 150 * np.column_stack([np.cos(angles), np.sin(angles)])
    assert length(drawn(arc)) == pytest.approx(150 * np.pi, rel=0.03)
    assert length(drawn([(160, 160), (160, 160)], 300)) == pytest.approx(300, rel=0.05)


def test_every_output_holds_the_same_defects(bench):
    truth = bench.draw(count=4, size=(48, 60), clean=1)
    names = {"defects": "d.csv", "coco": "d.json", "index_masks": "indices", "masks": "folders"}
    paths = {flag: bench.home / name for flag, name in names.items()}
    classes = ["=dent()", "rust ü", "unseen"]
    predicted(bench, classes, planes_of(truth)).write(SegmentPredictSettings(**paths))

    table = pd.read_csv(paths["defects"])
    assert list(table["image"]) == ["p00.png", "p01.png", "p02.png", "p02.png"]
    assert list(table["class"]) == ["'=dent()", "rust ü"] * 2
    assert list(table["confidence"]) == [0.8] * 4
    coco = COCO(paths["coco"])
    assert [one["name"] for one in coco.loadCats([1, 2, 3])] == classes
    painted = np.zeros_like(truth)
    for one, row in zip(coco.dataset["annotations"], table.itertuples(), strict=True):
        mask = coco.annToMask(one)
        image = bench.names.index(coco.imgs[one["image_id"]]["file_name"])
        painted[image] += mask * one["category_id"]
        assert (
            one["bbox"] == [row.left, row.top, row.width, row.height] == [*cv2.boundingRect(mask)]
        )
        assert one["area"] == row.area == mask.sum()
    assert (painted == truth).all() and len(coco.imgs) == 4
    assert (np.array([Image.open(paths["index_masks"] / n) for n in bench.names]) == truth).all()
    assert len(list(paths["masks"].iterdir())) == 3


def test_written_files_can_be_trained_on(bench):
    truth = bench.draw(count=4)
    outputs = {"coco": bench.home / "d.json", "index_masks": bench.home / "indices"}
    found = predicted(bench, ["dent", "rust"], planes_of(truth), Form(class_numbers=(7, 3)))
    found.write(SegmentPredictSettings(**outputs))
    for path in outputs.values():
        data = bench.read(path)
        assert (data.classes, data.form.class_numbers) == (["dent", "rust"], [7, 3])
        assert (bench.painted(data) == truth).all()


def test_a_coco_sample_gives_the_image_ids_which_a_run_keeps(bench):
    truth = bench.draw(count=3)
    images = [{"id": 40, "file_name": "p01.png"}, {"id": 7, "file_name": "p00.png"}]
    sample = bench.write("test.json", {"images": images, "categories": []})
    found = predicted(bench, ["a", "b"], planes_of(truth[[1, 0]]), sample=sample)
    results = COCO(sample).loadRes(found.coco()["annotations"])
    assert [(one["image_id"], one["category_id"]) for one in results.anns.values()] == [
        (40, 2),
        (7, 1),
    ]
    run = Run(bench.home / "run")
    found.folder.save(run)
    layout = Layout(Form(), ["p00", "p01"], np.array([1, 0]), [])
    stored = Folder.load(run, layout)
    assert (stored.names, stored.coco_ids) == (["p00.png", "p01.png"], [7, 40])


def test_masks_beside_new_images_are_not_predicted(bench):
    truth = bench.draw(count=1)
    bench.save("images/p00_mask.png", truth[0])
    assert predicted(bench, ["a"], [{}], Form(masks_beside=True)).ids == ["p00.png"]


def test_nothing_found_is_an_empty_table(bench):
    bench.draw(count=1)
    found = predicted(bench, ["dent"], [{}])
    assert found.defects.shape == (0, 9) and not found.index_mask(0).any()


@pytest.mark.parametrize(
    ("classes", "own", "numbers", "indices"),
    [
        (["2", "10"], (), [2, 10], [2, 10]),
        (["0", "1"], (), [0, 1], [1, 2]),
        (["a", "b"], (7, 300), [7, 300], [1, 2]),
        (["a", "b"], (7, 3), [7, 3], [7, 3]),
    ],
)
def test_classes_keep_their_numbers_and_the_surer_one_shows(bench, classes, own, numbers, indices):
    bench.draw(count=1)
    planes = {kind: np.zeros((48, 48), np.uint8) for kind in (0, 1)}
    planes[0][:, :2] = 250
    planes[1][:, 1:3] = 200
    found = predicted(bench, classes, [planes], Form(class_numbers=own))
    assert [one["id"] for one in found.coco()["categories"]] == numbers
    assert found.index_mask(0)[5, :4].tolist() == [indices[0], indices[0], indices[1], 0]


def test_a_run_holds_the_defects_of_its_submission(plates, mask_runs):
    home = mask_runs[0].path
    cells = pd.read_csv(home / "submission.csv", index_col=0)["EncodedPixels"].dropna()
    areas = {key: sum(map(int, cell.split()[1::2])) for key, cell in cells.items()}
    table = pd.read_csv(home / "defects.csv", dtype={"class": str})
    assert (
        areas
        and table.groupby(table["image"] + "_" + table["class"])["area"].sum().to_dict() == areas
    )
    assert len(COCO(home / "defects.json").anns) == len(table)
    assert len(list((home / "index_masks").glob("*.png"))) == len(list(plates.home.glob("test/*")))
