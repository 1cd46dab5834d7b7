"""Files that name the class numbers of YOLO's labels, or the values and colours of mask images."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import yaml

from tfcomp.core import archives
from tfcomp.core.errors import InputError
from tfcomp.inputs import grids
from tfcomp.tasks.segment.mask_pixels import parse_value
from tfcomp.tasks.segment.mask_sources import read_text

BESIDE_YOLO = ("data.yaml", "data.yml", "dataset.yaml", "classes.txt", "obj.names")
BESIDE_PICTURES = ("_classes.csv", "labelmap.txt", "class_names.txt")
_USUAL = {
    "background": re.compile(r"_*background_*", re.IGNORECASE),
    # Not "void", which is also a kind of defect.
    "unsure": re.compile(r"_*(ignored?|unsure|uncertain)_*", re.IGNORECASE),
}
_COLOUR_LINE = re.compile(r"([^#].*?):\s*(\d+\s*,\s*\d+\s*,\s*\d+)\s*(:.*)?")


def means(role: str, name: str, flag: str) -> bool:
    """Whether a class is the "background" or "unsure": as its flag says, or else by its name."""
    return bool(_USUAL[role].fullmatch(name)) if flag == "auto" else name == flag


def find(folders: Sequence[Path], files: Sequence[str]) -> Path | None:
    """The first of these files in the first of the folders that has one."""
    for path in (folder / name for folder in folders for name in files):
        with suppress(OSError), archives.open_file(path):
            return path
    return None


def _from_yaml(path: Path, text: str) -> dict[int, str]:
    try:
        # As text, so that a class called "no" or "010" keeps its name.
        names = yaml.load(text, yaml.BaseLoader)["names"]
        if not isinstance(names, str):
            pairs = names.items() if isinstance(names, dict) else enumerate(names)
            return {int(number): name.strip() for number, name in pairs}
    except yaml.YAMLError, KeyError, TypeError, ValueError, AttributeError:
        pass
    raise InputError(f"{path} needs a list of the classes, as in: names: [crack, dent]")


def _from_table(path: Path, text: str) -> dict[int, str]:
    table = grids.text_table(path, text.encode())
    columns = [table.text(name) for name in table.frame.columns]
    if len(columns) != 2 or not all(map(str.isdecimal, columns[0])):
        raise InputError(f"{path} needs two columns: the number of each class, and its name.")
    return {int(number): name.strip() for number, name in zip(*columns, strict=True)}


def read(path: Path) -> dict[int, str]:
    """The name of each number. CVAT's `labelmap.txt` also names the values of colours."""
    text = read_text(path)
    if path.suffix.lower() in (".yaml", ".yml"):
        return _from_yaml(path, text)
    if path.suffix.lower() == ".csv":
        return _from_table(path, text)
    lines = [line.strip() for line in text.splitlines()]
    coloured = list(filter(None, map(_COLOUR_LINE.fullmatch, lines)))
    if not coloured:
        return {number: name for number, name in enumerate(lines) if name}
    colours = {parse_value("class_names", f"rgb({line[2]})"): line[1] for line in coloured}
    return {number: line[1] for number, line in enumerate(coloured)} | colours
