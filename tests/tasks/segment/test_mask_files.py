"""Mask files give the same classes however they are coded, or a question whose answers work."""

import cv2
import numpy as np
import pytest
from PIL import Image

from tfcomp.core.errors import InputError
from tfcomp.inputs.findings import as_text

COLOURS = np.uint8([[0, 0, 0], [0, 200, 0], [255, 0, 0]])


def paletted(indices, colours):
    image = Image.fromarray(indices.astype(np.uint8)).convert("P")
    image.putpalette(np.asarray(colours).ravel().tolist())
    return image


def shuffled_palette(truth, number):
    order = np.random.default_rng(number).permutation(3)
    return paletted(np.argsort(order)[truth], COLOURS[order])


def with_alpha(rgb, alpha):
    return np.dstack([np.broadcast_to(rgb, (*alpha.shape, 3)), alpha]).astype(np.uint8)


def with_border(truth, value):
    band = cv2.dilate(truth, np.ones((5, 5), np.uint8)) > truth
    return np.where(band, value, truth).astype(np.uint8)


TWO_CLASSES = {
    "shuffled palettes": shuffled_palette,
    "palette and rgb": lambda t, n: shuffled_palette(t, n) if n % 2 else COLOURS[t],
    "palette and indices": lambda t, n: paletted(t, COLOURS) if n % 2 else t,
    "black palette": lambda t, n: paletted(t, np.zeros((3, 3), int)),
    "black last": lambda t, n: paletted((t + 2) % 3, COLOURS[[1, 2, 0]]),
    "on white": lambda t, n: np.where(t[..., None] > 0, COLOURS[t], np.uint8(255)),
    "background 3": lambda t, n: np.uint8([3, 1, 2])[t],
    "background 1": lambda t, n: t + 1,
    "background 255": lambda t, n: np.uint8([255, 1, 2])[t],
    "white last": lambda t, n: paletted((t + 2) % 3, [*COLOURS[1:], [255] * 3]),
    "16 bits": lambda t, n: t * np.uint16(1000),
    "overlay": lambda t, n: with_alpha(COLOURS[t], (t > 0) * 100),
}
ONE_CLASS = {
    "1 on 2": lambda m, n: np.uint8([2, 1])[m],
    "black on white": lambda m, n: np.uint8([255, 0])[m],
    "1 or 255": lambda m, n: m * np.uint8(255 if n % 2 else 1),
    "8 or 16 bits": lambda m, n: m * (np.uint8(255) if n % 2 else np.uint16(65535)),
    "black ink": lambda m, n: with_alpha(0, m * 255),
    "white ink": lambda m, n: with_alpha(255, m * 255),
    "cut-out": lambda m, n: with_alpha(
        np.random.default_rng(n).integers(0, 255, (*m.shape, 3)), m * 255
    ),
    "black and white palettes": lambda m, n: paletted(
        m ^ (n % 2), np.roll([[0] * 3, [255] * 3], n, 0)
    ),
}


@pytest.mark.parametrize("coding", TWO_CLASSES)
def test_two_classes(bench, coding):
    truth = bench.draw(clean=2)
    data = bench.from_files(map(TWO_CLASSES[coding], truth, range(12), strict=True))
    assert (bench.painted(data) == truth).all()


@pytest.mark.parametrize("coding", ONE_CLASS)
def test_one_class(bench, coding):
    truth = np.minimum(bench.draw(clean=2), 1)
    data = bench.from_files(map(ONE_CLASS[coding], truth, range(12), strict=True))
    assert data.classes == ["defect"]
    assert (bench.painted(data) == truth).all()


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
@pytest.mark.parametrize(
    "colours",
    [
        COLOURS,
        [[0, 0, 0], [128, 0, 0], [128, 128, 0]],
        [[255, 255, 255], [0, 0, 255], [255, 0, 0]],
        [0, 100, 200],
        [0, 255, 255],
        [255, 0, 0],
        [0, 100, 100],
        [[0, 0, 0], [255, 0, 0], [255, 0, 0]],
    ],
)
def test_soft_edges_make_no_classes(bench, colours, suffix):
    truth = bench.draw(clean=2)
    pictures = np.uint8(colours)[truth]
    if suffix == ".png":
        pictures = [cv2.GaussianBlur(picture, (0, 0), 0.7) for picture in pictures]
    data = bench.from_files(pictures, suffix)
    classes = len(np.unique(colours, axis=0)) - 1
    assert len(data.classes) == classes
    assert (bench.painted(data) != np.minimum(truth, classes)).sum() < 0.04 * (truth > 0).sum()


def test_hairlines_of_exact_colours_stay_classes(bench):
    truth = 0 * bench.draw()
    truth[:, 10, 5:40] = 1
    truth[:, 20:40, 7] = 2
    assert (bench.painted(bench.from_files(COLOURS[truth])) == truth).all()


@pytest.mark.parametrize("form", ["grey", "palette", "rgb"])
def test_voc_borders_are_unsure(bench, form):
    truth = np.array([with_border(one, 255) for one in bench.draw()])
    palette = np.zeros((256, 3), np.uint8)
    palette[[1, 2, 255]] = [[0, 128, 0], [128, 0, 0], [224, 224, 192]]
    pictures = {
        "grey": truth,
        "palette": [paletted(t, palette) for t in truth],
        "rgb": palette[truth],
    }
    data = bench.from_files(pictures[form])
    assert len(data.classes) == 2
    assert (bench.painted(data) == truth).all()
    assert len(bench.from_files([], unsure_value="none").classes) == 3


@pytest.mark.parametrize("values", [(2, 1, 3), (0, 255, 128)])
def test_a_trimap_is_asked_about(bench, values):
    trimaps = np.array([with_border(np.minimum(one, 1), 2) for one in bench.draw()])
    with pytest.raises(InputError, match=f"--unsure_value={values[2]} .*--mask_values=classes"):
        bench.from_files(np.uint8(values)[trimaps])
    data = bench.from_files([], unsure_value=values[2])
    assert (bench.painted(data) == np.uint8([0, 1, 255])[trimaps]).all()
    assert len(bench.from_files([], mask_values="classes").classes) == 2


def test_an_open_background_is_asked_about(bench):
    halves = 1 + 0 * bench.draw()
    halves[:, :20] = 2
    with pytest.raises(InputError, match="--background=1 or --background=2"):
        bench.from_files(halves)
    for background in (1, 2):
        assert (
            bench.painted(bench.from_files([], background=background)) == (halves != background)
        ).all()
    with pytest.raises(InputError, match="hold 1, 2"):
        bench.from_files([], background="red")


def test_mostly_255_beside_class_numbers_is_asked_about(bench):
    truth = bench.draw()
    with pytest.raises(InputError, match="--background=255 or --background=0"):
        bench.from_files(np.uint8([255, 0, 1])[truth])
    assert (bench.painted(bench.from_files([], background=255)) == truth).all()
    assert (bench.painted(bench.from_files([], background=0)) == np.uint8([255, 0, 1])[truth]).all()


def test_colours_beside_class_numbers_are_asked_about(bench):
    truth = bench.draw()
    with pytest.raises(InputError, match="--mask_values=binary"):
        bench.from_files(COLOURS[one] if number % 2 else one for number, one in enumerate(truth))
    assert (bench.painted(bench.from_files([], mask_values="binary")) == (truth > 0)).all()


def test_indices_can_be_asked_for(bench):
    truth = bench.draw()
    pictures = [
        paletted(one, [[0, 0, 0], [9 * n, 9, 99], [99, 9 * n, 9]]) for n, one in enumerate(truth)
    ]
    with pytest.raises(InputError, match="--mask_values=indices"):
        bench.from_files(pictures)
    assert (bench.painted(bench.from_files([], mask_values="indices")) == truth).all()


def test_class_numbers_in_jpeg_are_refused(bench):
    with pytest.raises(InputError, match="JPEG"):
        bench.from_files(bench.draw(), ".jpg")


def test_findings_name_every_file(bench):
    truth = bench.draw(clean=2)
    (bench.home / "masks").mkdir()
    (bench.home / "masks/legend.txt").touch()
    (bench.home / "images/notes.docx").touch()
    text = as_text(bench.from_files(truth + 1).findings, details=True)
    for fact in ("legend.txt", "notes.docx", "background is 1", "2 (7), 3 (6)", "2 are clean"):
        assert fact in text


def test_flags_for_tables_are_refused(bench):
    with pytest.raises(InputError, match="--run_order applies only"):
        bench.from_files(bench.draw(), run_order="rows")


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{}.jpg", "{}.png"),
        ("{}.bmp", "{}.png"),
        ("label_{}.png", "label_{}_GT.png"),
        ("{}.png", "mask_{}.png"),
        ("images/{}.png", "masks/{}.png"),
    ],
)
def test_masks_beside_their_images(bench, image, mask):
    truth = bench.draw(count=3)
    for number, one in enumerate(truth):
        bench.save(f"both/{image.format(number)}", one * 50 + 99)
        bench.save(f"both/{mask.format(number)}", one)
    data = bench.read("both", "both")
    assert data.names == [image.format(number) for number in range(3)]
    assert (bench.painted(data) == truth).all()
    with pytest.raises(InputError, match=r"may be called a_mask.png"):
        bench.read("images")


def test_masks_beside_their_images_in_a_folder_for_each_class(bench):
    truth = bench.draw(count=2)
    for kind, one in zip(("dent", "rust"), truth, strict=True):
        bench.save(f"both/{kind}/Imgs/a.jpg", one)
        bench.save(f"both/{kind}/Imgs/a.png", one > 0)
    data = bench.read("both", "both", mask_folders="classes")
    assert data.classes == ["dent", "rust"] and (bench.painted(data) == truth).all()


LABELMAP = "# label:color_rgb:parts:actions\nbackground:0,0,0::\nrust:0,200,0::\ndent:255,0,0::\n"


@pytest.mark.parametrize(
    ("file", "text", "paint"),
    [
        ("labelmap.txt", LABELMAP, lambda truth: COLOURS[truth]),
        ("labelmap.txt", LABELMAP, lambda truth: paletted(truth, COLOURS)),
        ("labelmap.txt", LABELMAP, lambda truth: truth),
        ("class_names.txt", "_background_\nrust\ndent", lambda truth: paletted(truth, COLOURS)),
        (
            "_classes.csv",
            "Pixel Value, Class\n0, dent\n1, background\n255, rust",
            lambda truth: np.uint8([1, 255, 0])[truth],
        ),
    ],
)
def test_a_legend_names_the_classes(bench, file, text, paint):
    truth = bench.draw(count=3)
    bench.write(f"export/{file}", text)
    for name, one in zip(bench.names, truth, strict=True):
        bench.save(f"export/SegmentationClass/{name}", paint(one))
        bench.save(f"export/SegmentationObject/{name}", one * 7)
    (bench.home / "images").rename(bench.home / "export/JPEGImages")
    data = bench.read("export", "export")
    assert data.names == [f"JPEGImages/{name}" for name in bench.names]
    assert data.classes == ["dent", "rust"]
    assert (bench.painted(data) == np.uint8([0, 2, 1])[truth]).all()
    unsure = bench.read("export", "export/JPEGImages", unsure_value="rust")
    assert unsure.classes == ["dent"]
    assert (bench.painted(unsure) == np.uint8([0, 255, 1])[truth]).all()


def test_a_legend_of_other_masks_is_not_used(bench):
    path = bench.write("class_names.txt", "background\ndent")
    assert bench.from_files(bench.draw(count=3)).classes == ["1", "2"]
    with pytest.raises(InputError, match="does not name all the values"):
        bench.read("masks", class_names=path)
