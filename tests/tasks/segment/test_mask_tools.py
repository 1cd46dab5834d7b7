"""Annotation tools' files give the masks that were drawn, or a message that names the cause."""

import base64
import io
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from pycocotools import mask as coco_mask

from tfcomp.core.errors import InputError
from tfcomp.inputs.findings import as_text
from tfcomp.tasks.segment import mask_cells, rle
from tfcomp.tasks.segment.data import read_training_images
from tfcomp.tasks.segment.settings import ShardSettings
from tfcomp.tasks.segment.task import Segmentation

SIZE = (48, 60)
NAMES = {1: "dent", 2: "rust"}


def corners(mask):
    left, top, width, height = coco_mask.toBbox(compressed(mask))
    return np.array([left, top]) + np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * (width, height)


def compressed(mask):
    stored = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    return stored | {"counts": stored["counts"].decode()}


def plain(mask):
    edges = np.flatnonzero(np.diff(mask.ravel("F"), prepend=False))
    return {"size": mask.shape, "counts": np.diff(edges, prepend=0, append=mask.size).tolist()}


def polygon(mask):
    return [corners(mask).ravel().tolist()]


def drawn(bench):
    """For each image: its name, and the class and mask of each shape."""
    for name, truth in zip(bench.names, bench.truth, strict=True):
        yield name, [(kind, truth == kind) for kind in (1, 2) if kind in truth]


def coco(bench, spell=polygon, names=NAMES):
    """As Roboflow writes it, with a first category that stands for the project."""
    images = []
    annotations = []
    for number, (name, shapes) in enumerate(drawn(bench)):
        images.append({"id": number, "file_name": name, "height": SIZE[0], "width": SIZE[1]})
        for kind, mask in shapes:
            box = coco_mask.toBbox(compressed(mask)).tolist()
            shape = {"category_id": kind, "segmentation": spell(mask), "bbox": box}
            annotations.append({"image_id": number, "iscrowd": int(spell is plain), **shape})
    categories = [{"id": key, "name": name} for key, name in ({0: "rust"} | names).items()]
    return {"images": images, "categories": categories, "annotations": annotations}


def write_yolo(bench, folder="labels", spell=corners):
    for name, shapes in drawn(bench):
        lines = [
            f"{kind - 1} " + " ".join(f"{x:.6f}" for x in (spell(mask) / SIZE[::-1]).ravel())
            for kind, mask in shapes
        ]
        bench.write(f"{folder}/{name[:-4]}.txt", "\r\n".join(lines))


def labelme(name, shapes):
    keys = ("label", "shape_type", "points", "mask")
    shapes = [dict(zip(keys, shape, strict=False)) for shape in shapes]
    size = {"imageHeight": SIZE[0], "imageWidth": SIZE[1]}
    return {"shapes": shapes, "imagePath": f"..\\photos\\{name}", "imageData": None, **size}


def write_labelme(bench, folder="images", kind="polygon", file="{}"):
    for name, shapes in drawn(bench):
        outlines = [(NAMES[key], kind, corners(mask).tolist()) for key, mask in shapes]
        bench.write(f"{folder}/{file.format(name[:-4])}.json", labelme(name, outlines))


def assert_truth(bench, data):
    assert data.classes == ["dent", "rust"] and len(data.names) == len(bench.truth)
    assert (bench.painted(data) == bench.truth).all()


@pytest.fixture
def few(bench):
    bench.draw(count=4, size=SIZE)
    return bench


@given(st.lists(st.floats(-2, 12), min_size=12, max_size=12))
def test_polygons_and_compressed_counts_are_those_of_pycocotools(numbers):
    expected = coco_mask.decode(coco_mask.frPyObjects([numbers], 10, 11))[..., 0]
    cell = mask_cells.coco_cell(compressed(expected))
    assert (rle.decode(mask_cells.pairs(cell, "counts", 10, 11), 10, 11) == expected).all()
    if expected.any():
        runs = mask_cells.fill(np.reshape(numbers, (-1, 2)), 10, 11)
        assert (rle.decode(runs, 10, 11) == expected).all()


@pytest.mark.parametrize("spell", [polygon, lambda mask: polygon(mask)[0], plain, compressed])
def test_coco(few, spell):
    few.write("annotations/instances_default.json", coco(few, spell), "utf-8-sig")
    data = few.read(".")
    assert_truth(few, data)
    assert data.form.class_numbers == [1, 2]


def test_labels_takes_the_tools_files_too(few):
    few.write("coco.json", coco(few), "utf-16")
    write_yolo(few)
    few.write("labels/classes.txt", "dent\nrust\n")
    for name in ("coco.json", "labels"):
        flags = {"images": few.home / "images", "labels": few.home / name}
        assert Segmentation().accepts(flags)
        assert_truth(few, read_training_images(ShardSettings(**flags)))


def test_roboflows_zip_with_the_same_names_in_each_part(few):
    few.write("images/_annotations.coco.json", coco(few))
    for part in ("train", "valid"):
        shutil.copytree(few.home / "images", few.home / "export" / part)
    shutil.make_archive(few.home / "export", "zip", few.home / "export")
    assert_truth(few, few.read("export.zip/train", "export.zip/train"))
    assert (few.painted(few.read("export.zip", "export.zip")) == [*few.truth] * 2).all()
    with pytest.raises(InputError, match="fit the same image"):
        few.read("export.zip", mask_format="coco")


def test_coco_entries_without_annotations(bench):
    bench.draw(count=6, size=SIZE, clean=3)
    content = coco(bench)
    bench.write("coco.json", content)
    assert_truth(bench, bench.read("coco.json", without_mask="clean"))
    assert len(bench.read("coco.json", without_mask="leave_out").names) == 3
    bench.write("coco.json", content | {"images": content["images"][:5]})
    assert len(bench.read("coco.json", without_mask="leave_out").names) == 5


def test_annotations_without_an_image(few):
    few.write("coco.json", coco(few))
    (few.home / "images/p03.png").unlink()
    with pytest.raises(InputError, match=r"(?s)--without_image=leave_out.*p03.png"):
        few.read("coco.json")
    assert "no image: p03.png" in as_text(
        few.read("coco.json", without_image="leave_out").findings, False
    )


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("images", {"width": 120}, "p00.png is 48 x 120 and p00.png is 48 x 60"),
        ("images", {"id": 1}, "several images have the same id"),
        ("annotations", {"image_id": 9}, "image_id 9, which is not listed"),
        ("annotations", {"category_id": 9}, "category_id 9, which is not listed"),
        ("annotations", {"segmentation": [[1, 1, 900, 1, 9, 9]]}, "p00.png: .* outside the image"),
        ("annotations", {"segmentation": {"counts": [5, 5]}}, "do not add up"),
        ("annotations", {"segmentation": {}, "bbox": None}, "are boxes"),
        ("annotations", {"segmentation": "text"}, "not valid COCO JSON"),
    ],
)
def test_faults_in_coco_are_named(few, part, change, message):
    content = coco(few)
    content[part][0] |= change
    few.write("coco.json", content)
    with pytest.raises(InputError, match=message):
        few.read("coco.json")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '{"images": [], "annotations": [{"id"', "a.json is not valid COCO JSON"),
        ("a.json", '[{"id": 1}]', "neither COCO JSON"),
        ("data.yaml", "names: [a]", "--masks=train/labels"),
        ("a.xml", "<annotations/>", "expected mask images, COCO JSON"),
    ],
)
def test_other_files_are_named(few, name, text, message):
    with pytest.raises(InputError, match=message):
        few.read(few.write(name, text))


def test_boxes_alone_are_refused_or_filled(few):
    few.write("coco.json", coco(few, lambda mask: []))
    write_yolo(few, spell=lambda m: np.array([corners(m).mean(0), np.ptp(corners(m), axis=0)]))
    write_labelme(few, "labelme", "rectangle")
    for source in ("coco.json", "labels", "labelme"):
        with pytest.raises(InputError, match="only boxes, as for object detection"):
            few.read(source)
        assert (few.painted(few.read(source, boxes="fill")) == few.truth).all()


def test_some_boxes_are_asked_about(few):
    content = coco(few)
    del content["annotations"][0]["segmentation"]
    few.write("coco.json", content)
    with pytest.raises(InputError, match=r"1 of the 5 .*--boxes=fill.*--boxes=unsure"):
        few.read("coco.json")
    assert_truth(few, few.read("coco.json", boxes="fill"))
    few.truth[0] *= 255
    assert_truth(few, few.read("coco.json", boxes="unsure"))


def test_an_unsure_class(few):
    few.write("coco.json", coco(few, names={1: "dent", 2: "Unsure"}))
    assert (few.painted(few.read("coco.json")) == np.uint8([0, 1, 255])[few.truth]).all()
    assert few.read("coco.json", unsure_value="none").classes == ["Unsure", "dent"]
    assert few.read("coco.json", unsure_value="dent").classes == ["Unsure"]
    with pytest.raises(InputError, match="--unsure_value=255: the classes"):
        few.read("coco.json", unsure_value=255)


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("data.yaml", "nc: 3\nnames: ['dent', 'rust', no]"),
        ("data.yaml", "names:\n  1: rust\n  0: dent"),
        ("labels/classes.txt", "dent\r\nrust\r\n\r\n"),
    ],
)
def test_yolo(bench, file, text):
    bench.draw(count=4, size=SIZE, clean=1)
    write_yolo(bench, "labels/train")
    assert bench.read("labels/train").classes == ["0", "1"]
    bench.write(file, text)
    assert_truth(bench, bench.read("labels/train"))
    (bench.home / "images").rename(bench.home / "train")
    (bench.home / "train").rename(bench.write("images/notes.txt", "").parent / "train")
    assert_truth(bench, bench.read(".", "."))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("dent 0.1 0.1 0.2 0.1 0.2 0.2", "p01.txt, line 1, is not valid YOLO"),
        ("0 0.1 0.1 0.2 0.1 0.2 0.2 0.9", "x and y of each corner"),
        ("0 10 10 20 10 20 20", "from 0 to 1"),
        ("2 0.1 0.1 0.2 0.1 0.2 0.2", "classes.txt has no name for class 2"),
    ],
)
def test_faults_in_yolo_are_named(few, line, message):
    write_yolo(few)
    few.write("classes.txt", "dent\nrust")
    few.write("labels/p01.txt", line)
    with pytest.raises(InputError, match=message):
        few.read("labels")


def test_labelme_beside_the_images_or_under_other_names(few):
    write_labelme(few, "renamed", file="{}_done")
    assert_truth(few, few.read("renamed"))
    write_labelme(few)
    assert_truth(few, few.read("images"))
    write_yolo(few, "images")
    with pytest.raises(InputError, match="--mask_format=labelme or --mask_format=yolo"):
        few.read("images")
    assert_truth(few, few.read("images", mask_format="labelme"))
    few.write("images/p01.json", "")
    with pytest.raises(InputError, match=r"p01.json is not valid LabelMe JSON"):
        few.read("images", mask_format="labelme")


def test_labelmes_shapes(bench):
    truth = bench.draw(count=1, size=SIZE)[0] * 0
    patch = np.eye(4, 5, dtype=np.uint8)
    Image.fromarray(patch).save(file := io.BytesIO(), "png")
    shapes = [
        ("dent", "rectangle", [[12, 12], [2, 2]]),
        ("_background_", None, [[4, 4], [6, 4], [6, 6], [4, 6]]),
        ("__ignore__", "rectangle", [[0, 0], [14, 14]]),
        ("dent ", "mask", [[57, 3], [61, 6]], base64.b64encode(file.getvalue()).decode()),
        ("rust", "circle", [[30, 12], [30, 20]]),
        ("rust", "linestrip", [[10, 40], [30, 40], [30, 30]]),
    ]
    bench.write("images/p00.json", labelme("p00.png", shapes))
    truth[:14, :14] = 255
    truth[2:12, 2:12] = 1
    truth[4:6, 4:6] = 255
    truth[3:7, 57:] = patch[:, :3]
    down, across = np.indices(SIZE) + 0.5
    truth[np.hypot(across - 30, down - 12) < 8] = 2
    truth[39:41, 9:31] = truth[29:41, 29:31] = 2
    painted = bench.painted(bench.read("images", line_width=2))[0]
    assert (painted != truth).sum() <= 8 and (painted == truth)[:, :20].all()
    assert (painted == truth)[:, 40:].all()


@pytest.mark.parametrize("fit", ["shown", "stored"])
def test_cocos_sizes_show_whether_it_was_drawn_before_the_exif_turn(bench, fit):
    truth = bench.draw(count=1, size=SIZE)[0]
    exif = Image.Exif()
    exif[274] = 6
    stored = truth if fit == "stored" else np.rot90(truth).copy()
    bench.save("images/p00.png", stored, exif=exif)
    bench.write("coco.json", coco(bench))
    shown = ImageOps.exif_transpose(Image.open(bench.home / "images/p00.png"))
    assert (bench.painted(bench.read("coco.json"))[0] == np.asarray(shown)).all()


def test_flags_of_other_formats_are_refused(few):
    few.write("coco.json", coco(few))
    for flag, value in {"line_width": 3, "mask_values": "binary", "mask_format": "runs"}.items():
        with pytest.raises(InputError, match=f"--{flag} applies only to .*, not in COCO files"):
            few.read("coco.json", **{flag: value})
