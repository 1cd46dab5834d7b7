"""Run lengths, and masks in the forms that people keep them in."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image, ImageFilter, ImageOps

from tfcomp.core.errors import InputError
from tfcomp.tasks.segment import rle
from tfcomp.tasks.segment.annotations import UNSURE, exclude_each_other
from tfcomp.tasks.segment.data import read_training_images
from tfcomp.tasks.segment.settings import ShardSettings
from tfcomp.tasks.segment.submission import Layout
from tfcomp.tasks.segment.task import Segmentation

# Numbered down the columns: 1 3 5 over 2 4 6.
WORKED = np.array([[1, 0, 1], [1, 1, 0]], bool)
INDICES = np.zeros((20, 30), np.uint8)
INDICES[:8, :9], INDICES[12:, 20:] = 1, 2


def test_runs_go_down_the_columns_from_one():
    assert rle.spell(rle.encode(WORKED)) == "1 2 4 2"
    assert (rle.decode(rle.parse("1 2 4 2", 6), 2, 3) == WORKED).all()
    assert rle.decode(rle.parse("1 6", 6), 2, 3).all()
    assert rle.spell(rle.parse("5 2 1 1 2 1 4 2", 6)) == "1 2 4 3"


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=9)))
def test_coding_agrees_with_a_pixel_loop(plates, mask):
    text = plates.plain_runs(mask)
    assert rle.spell(rle.encode(mask)) == text
    assert (rle.decode(rle.parse(text, mask.size), *mask.shape) == mask).all()
    assert rle.overlap(rle.encode(mask), rle.encode(mask[::-1])) == (mask & mask[::-1]).sum()
    rest = rle.without(rle.encode(mask), rle.encode(mask[::-1]))
    assert rest.tolist() == rle.encode(mask & ~mask[::-1]).tolist()


def test_classes_exclude_each_other_unless_one_lies_on_another():
    stain = np.array([[0, 1000]])
    assert exclude_each_other([{0: stain, 1: np.array([[999, 100]]), UNSURE: stain}], 2)
    assert not exclude_each_other([{0: stain, 1: np.array([[500, 5]])}], 2)
    assert not exclude_each_other([{0: stain}], 1)


@pytest.fixture
def home(tmp_path):
    (tmp_path / "images").mkdir()
    for name, size in (("a_1.png", (3, 2)), ("b.png", (30, 20)), ("c.png", (30, 20))):
        Image.new("L", size).save(tmp_path / "images" / name)
    return tmp_path


def from_csv(home, text, **flags):
    (home / "labels.csv").write_text(text, encoding="utf-8")
    assert Segmentation().accepts({"images": home, "labels": home / "labels.csv"})
    return read_training_images(
        ShardSettings(
            images=home / "images", labels=home / "labels.csv", without_mask="clean", **flags
        )
    )


@pytest.mark.parametrize(
    "text",
    [
        "ImageId_ClassId,EncodedPixels\na_1.png_2,1 2 4 2\na_1.png_10,\nb.png_2,\nb.png_10,600 1\n",
        "ImageId,ClassId,EncodedPixels\nb.png,10,600 1\na_1.png,2,1 2 4 2\n",
        "\ufeffMasks;;\n\nencodedpixels;classid;IMAGEID\r\n"
        "1 2;2;a_1\r\n;;\r\n4 2;2;a_1\r\n600 1;10;b\r\n-1;2;c\r\n",
        ",ImageId,ClassId,EncodedPixels\n0,a_1.png,2.0,1 2 4 2\n1,b.png,10.0,600 1\n2,c.png,,\n",
    ],
)
def test_every_layout_gives_the_same_masks(home, text):
    data = from_csv(home, text)
    assert data.classes == ["2", "10"]
    assert data.areas.tolist() == [[4, 0], [0, 1], [0, 0]]
    assert (rle.decode(data.masks[0][0], 2, 3) == WORKED).all()
    assert rle.decode(data.masks[1][1], 20, 30)[-1, -1]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (
            "a_1.png,1,4 4",
            "line 2, a_1.png: the run '4 4' goes past the end of the image's 6 pixels",
        ),
        ("a_1.png,1,0 2", "before pixel 1"),
        ("a_1.png,1,1 2 3", "not pairs"),
        ("a_1.png,,1 2", "no class"),
        ("z.png,1,1 2", "'z.png'"),
        ("a_1.png,1,", "nothing to learn"),
    ],
)
def test_bad_rows_are_named(home, row, message):
    with pytest.raises(InputError, match=message):
        from_csv(
            home,
            f"ImageId,ClassId,EncodedPixels\n{row}\nb.png,1,\n",
            run_start="1",
            mask_format="runs",
        )


def test_submissions_follow_the_labels_or_the_sample(home):
    data = from_csv(home, "ImageId_ClassId,EncodedPixels\na_1.png_1,1 2 4 2\nb.png_2,7 1\n")

    def written(sample):
        (home / "sample.csv").write_text(sample or "")
        layout = Layout.plan(
            data.form, data.classes, data.names, data.ids, sample and home / "sample.csv"
        )
        layout.write(
            home / "out.csv",
            data.classes,
            [data.masks[row] for row in layout.images],
            data.sizes[layout.images],
        )
        return (home / "out.csv").read_text().splitlines()

    assert written(None)[:3] == ["ImageId_ClassId,EncodedPixels", "a_1.png_1,1 2 4 2", "a_1.png_2,"]
    assert written("Id,rle\nb_2,1 1\na_1_1,1 1\nb_1,1 1\n") == [
        "Id,rle",
        "b_2,7 1",
        "a_1_1,1 2 4 2",
        "b_1,",
    ]
    assert written("ImageId,EncodedPixels,ClassId\nb.png,1 9,0\n")[1:] == [
        "b.png,1,",
        "b.png,2,7 1",
    ]


def from_files(home, pictures, **flags):
    for name, picture in pictures.items():
        (home / "masks" / name).parent.mkdir(parents=True, exist_ok=True)
        (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(
            home / "masks" / name
        )
    data = read_training_images(
        ShardSettings(images=home / "images", masks=home / "masks", without_mask="clean", **flags)
    )
    assert not data.masks[0] and not data.masks[2]
    return {name: rle.decode(data.masks[1][kind], 20, 30) for kind, name in enumerate(data.classes)}


def with_palette():
    image = Image.fromarray(INDICES).convert("P")
    image.putpalette([0, 0, 0, 200, 0, 0, 0, 90, 0])
    return image


@pytest.mark.parametrize(
    ("pictures", "classes"),
    [
        ({"b.png": INDICES, "c.png": 0 * INDICES}, ["1", "2"]),
        ({"b_mask.png": INDICES.astype(np.uint16)}, ["1", "2"]),
        ({"b.png": with_palette()}, ["1", "2"]),
        (
            {"b.png": np.uint8([[0, 0, 0], [0, 0, 255], [255, 0, 0]])[INDICES]},
            ["#0000ff", "#ff0000"],
        ),
        (
            {"dent/b.png": np.uint8(INDICES == 1) * 255, "rust/b.png": np.uint8(INDICES == 2)},
            ["dent", "rust"],
        ),
    ],
)
def test_masks_of_several_classes(home, pictures, classes):
    masks = from_files(home, pictures)
    assert list(masks) == classes
    assert all((masks[name] == (kind + 1 == INDICES)).all() for kind, name in enumerate(classes))


@pytest.mark.parametrize("form", ["bits", "ones", "white", "rgb", "soft"])
def test_binary_masks(home, form):
    white = Image.fromarray(np.uint8(INDICES > 0) * 255)
    soft = white.filter(ImageFilter.GaussianBlur(0.6))
    forms = {
        "bits": INDICES > 0,
        "ones": np.uint8(INDICES > 0),
        "white": white,
        "rgb": white.convert("RGB"),
        "soft": soft,
    }
    masks = from_files(home, {"b.png": forms[form]})
    assert list(masks) == ["defect"] and (masks["defect"] == (INDICES > 0)).all()


def test_ambiguous_and_unfit_masks_are_named(home):
    greys = {"b.png": np.uint8([0, 100, 255])[INDICES]}
    with pytest.raises(InputError, match=r"values 100, 255, .* --mask_values=classes"):
        from_files(home, greys)
    assert list(from_files(home, greys, mask_values="classes")) == ["100", "255"]
    with pytest.raises(InputError, match=r"b.png is 30 x 20 and b.png is 20 x 30"):
        from_files(home, {"b.png": INDICES.T.copy()})
    with pytest.raises(InputError, match=r"stray.png"):
        from_files(home, {"stray.png": INDICES})


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("fit", ["shown", "stored"])
def test_masks_stay_on_their_defect_through_an_exif_turn(home, orientation, fit):
    exif = Image.Exif()
    exif[274] = orientation
    stored = Image.fromarray(np.uint8(INDICES == 1) * 255)
    stored.save(home / "images/b.png", exif=exif)
    shown = ImageOps.exif_transpose(Image.open(home / "images/b.png"))
    (home / "masks").mkdir()
    Image.fromarray(np.asarray(shown if fit == "shown" else stored)).save(home / "masks/b.png")
    settings = {"images": home / "images", "masks": home / "masks", "without_mask": "clean"}
    if orientation < 5:  # the size does not tell
        with pytest.raises(InputError, match="--masks_fit"):
            read_training_images(ShardSettings(**settings))
        settings["masks_fit"] = fit
    data = read_training_images(ShardSettings(**settings))
    assert (rle.decode(data.masks[1][0], *data.sizes[1]) == (np.asarray(shown) > 0)).all()
