"""Each command of docs/competitions.md, on generated files with the columns that the page shows."""

import re
import shlex
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tfcomp import api

PAGE = (Path(__file__).parents[1] / "docs" / "competitions.md").read_text()
PAGE = PAGE.partition("\n## Features\n")[0]  # the layouts end there
LAYOUTS = {
    command.split("--run=runs/")[1].strip(): (command, shown)
    for command, shown in re.findall(r"```sh\n(.*?)```\s+```text\n(.*?)```", PAGE, re.DOTALL)
}
TINY = {
    "backbone": "vgg_like",
    "filters": 8,
    "convolutions": 4,
    "hidden_layers": 1,
    "hidden_width": 16,
    "image_size": 16,
    "orientations": 1,
    "recipe": "probe",
    "folds": 2,
    "precision": "float32",
}
SPECIES = np.array(["bird", "cat", "dog"])
COUNTS = {"train": 48, "test": 6}


def make_rows(part):
    """Every column that the page uses. The labels follow `level`, which the pixels show."""
    number = np.arange(COUNTS[part])
    level = number // 2 % 3
    names = [f"{part}_{n}" for n in number]
    columns = dict.fromkeys(("id", "image_name", "image", "case", "house", "left"), names)
    columns |= dict.fromkeys(("has_cactus", "malignant", "rust"), (level == 2).astype(int))
    columns |= {
        "level": level,
        "right": [f"{name}_right.png" for name in names],
        "patient_id": [f"patient_{part}_{n // 2}" for n in number],
        "age": 20 + number * 7 % 50,
        "sex": np.array(["male", "female", ""])[number % 3],
        "scab": (level == 0).astype(int),
        "tags": np.array(["haze primary", "clear", "clear water"])[level],
        "grade": level,
        "species": SPECIES[level],
        "price": 100.5 * 2**level + number,
        "length": 10.25 + level + number / 100,
        "mass": 900.5 - 300 * level + number,
    }
    return pd.DataFrame(columns)


def write_dicom(path, pixels):
    import pydicom

    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(pixels, "MONOCHROME2", 8)
    dataset.save_as(path, enforce_file_format=True)


def write_images(layout, part, rows):
    random = np.random.default_rng(len(rows))
    for row in rows.itertuples():
        names = {
            "class_folders": [f"{row.species if part == 'train' else '.'}/{row.id}.png"],
            "image_columns": [f"{row.left}.png", row.right],
            "row_folders": [f"{row.house}/{n}.png" for n in range(1 + row.Index % 3)],
            "dicom": [f"{row.id}.dcm"],
        }
        for name in names.get(layout, [f"{row.id}.png"]):
            path = Path(part, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            pixels = (random.integers(0, 90, (16, 16)) + 80 * row.level).astype(np.uint8)
            if layout == "dicom":
                write_dicom(path, pixels)
                with zipfile.ZipFile("data.zip", "a") as archive:
                    archive.write(path)
            else:
                Image.fromarray(pixels).save(path)


def test_every_command_of_the_page_is_found():
    assert len(LAYOUTS) == PAGE.count("tfcomp train ")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_command_writes_the_submission_that_the_page_shows(layout, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command, shown = LAYOUTS[layout]
    headers = {name: line.split(",") for name, line in re.findall(r"# (\S+)\n(.*)", shown)}
    header = headers.pop("submission.csv")
    rows = {part: make_rows(part) for part in COUNTS}
    for part in COUNTS:
        write_images(layout, part, rows[part])
    for name, columns in headers.items():
        table = rows["train" if name == "train.csv" else "test"][columns]
        if name == "sample_submission.csv":
            table = table.assign(**dict.fromkeys(columns[1:], 0.5))
        table.to_csv(name, index=False)

    words = shlex.split(command.replace("\\\n", ""))[2:]
    flags = dict(word.removeprefix("--").split("=") for word in words)
    run = api.train(**flags, **TINY)

    metrics = run.metrics
    assert (metrics["oof"] > metrics["baseline"]) == metrics["greater_is_better"]
    submission = pd.read_csv(run.path / "submission.csv")
    assert list(submission.columns) == header
    assert list(submission[header[0]]) == list(rows["test"][header[0]].unique())
    example = shown.splitlines()[-1].split(",")[1]
    kind = "i" if example.isdigit() else "f" if "." in example else "O"
    assert submission[header[1]].dtype.kind == kind
