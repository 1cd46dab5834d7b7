"""The files of annotation tools: COCO JSON, YOLO's polygons and LabelMe."""

import base64
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import TypedDict

import cv2
import numpy as np

from tfcomp.core.errors import InputError
from tfcomp.images import pictures
from tfcomp.inputs.findings import Finding
from tfcomp.tasks.segment import class_names, mask_cells, rle
from tfcomp.tasks.segment.file_settings import MaskSettings
from tfcomp.tasks.segment.mask_cells import Cell, CocoRuns
from tfcomp.tasks.segment.mask_sources import ImageFinder, Source, read_text
from tfcomp.tasks.segment.shapes import MALFORMED, Drawing, Export, Shape, fault

_CORNERS = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])  # around a box's centre
_CIRCLE_CORNERS = 180


class _CocoAnnotation(TypedDict, total=False):
    segmentation: CocoRuns | list[list[float]]
    bbox: list[float]


class _LabelMeShape(TypedDict, total=False):
    label: str
    points: list[list[float]]
    shape_type: str
    mask: str


@contextmanager
def _reading(place: Path | str, expected: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (*MALFORMED, RecursionError) as error:
        raise InputError(f"{place} is not valid {expected}: {fault(error)}.") from None


def _size(height: float | str | None, width: float | str | None) -> tuple[int, int] | None:
    return (int(height), int(width)) if height and width else None


def _coco_runs(stored: CocoRuns, height: int, width: int) -> np.ndarray:
    cell = mask_cells.coco_cell(stored)
    if cell.numbers.sum() != height * width or cell.numbers.min() < 0:
        raise ValueError(f"the run lengths do not add up to the image's {width} x {height} pixels")
    return rle.union(mask_cells.pairs(cell, "counts", height, width))


def _coco_shape(annotation: _CocoAnnotation, label: str) -> Shape:
    """`iscrowd` is not looked at: CVAT sets it for every mask that was drawn with a brush."""
    stored = annotation.get("segmentation") or []
    if isinstance(stored, dict):
        return Shape(label, partial(_coco_runs, stored))
    outlines = stored if all(isinstance(one, list) for one in stored) else [stored]
    if parts := [np.array(outline, float).ravel() for outline in outlines if outline]:
        return Shape(label, partial(mask_cells.draw, Cell(parts), "polygons"))
    box = Cell([np.array(annotation["bbox"], float)])
    return Shape(label, partial(mask_cells.draw, box, "boxes_xywh"), "box")


def _by_id(entries: Sequence[Mapping[str, str]], kind: str) -> dict[str, Mapping[str, str]]:
    by_id = {str(entry["id"]): entry for entry in entries}
    if any(by_id[str(entry["id"])] != entry for entry in entries):
        raise ValueError(f"several {kind} have the same id")
    return by_id


def _coco_file(
    path: Path, row_of: Callable[[str], int], numbers: dict[str, int]
) -> Iterator[Drawing]:
    """The file's classes are added to `numbers`."""
    content = json.loads(read_text(path))
    images = _by_id(content["images"], "images")
    categories = _by_id(content.get("categories", []), "categories")
    labels = {key: str(category["name"]).strip() for key, category in categories.items()}
    shapes: dict[str, list[Shape]] = {key: [] for key in images}
    # Roboflow's first category stands for the project, and may have the name of a real one.
    used = {str(annotation["category_id"]) for annotation in content["annotations"]}
    for key in sorted(labels, key=used.__contains__):
        if key.isdecimal():
            numbers[labels[key]] = int(key)
    for annotation in content["annotations"]:
        image = str(annotation["image_id"])
        category = str(annotation["category_id"])
        if image not in images:
            raise ValueError(f"an annotation has the image_id {image}, which is not listed")
        if labels and category not in labels:
            raise ValueError(f"an annotation has the category_id {category}, which is not listed")
        shapes[image].append(_coco_shape(annotation, labels.get(category, category)))
    for key, entry in images.items():
        name = entry["file_name"].replace("\\", "/")
        size = _size(entry.get("height"), entry.get("width"))
        yield Drawing(name, row_of(name), shapes[key], size)


def read_coco(source: Source, names: Sequence[str], settings: MaskSettings) -> Export:
    finder = ImageFinder(names)

    def row_of(file: str, name: str) -> int:
        """Roboflow keeps a file in each folder of images, and names those without the folder."""
        return finder.named((Path(file).parent / name).as_posix(), name)

    drawings: list[Drawing] = []
    numbers: dict[str, int] = {}
    for file, path in zip(source.files, source.paths, strict=True):
        with _reading(path, "COCO JSON"):
            drawings += _coco_file(path, partial(row_of, file), numbers)
    # CVAT lists every image of a task, also those that nobody has looked at yet. So if the file
    # makes no choice among the images, an entry without annotations does not say "clean".
    lists_all = len({one.row for one in drawings} - {-1}) == len(names)
    if lists_all:
        drawings = [one for one in drawings if one.shapes]
    return Export(drawings, numbers, lists_defects_only=lists_all)


def read_coco_images(path: Path) -> dict[int, str]:
    """The file name of each image id."""
    with _reading(path, "COCO JSON"):
        images = _by_id(json.loads(read_text(path))["images"], "images")
        return {int(key): str(entry["file_name"]) for key, entry in images.items()}


def _fill_shares(points: np.ndarray, height: int, width: int) -> np.ndarray:
    return mask_cells.fill(points * (width, height), height, width)


def _yolo_shape(line: str, labels: Mapping[int, str], names_file: Path | None) -> Shape:
    number, *coordinates = map(float, line.split())
    if number < 0 or number % 1 or len(coordinates) < 4 or len(coordinates) % 2:
        raise ValueError("expected a class number, and then x and y of each corner")
    if labels and number not in labels:
        raise ValueError(f"{names_file} has no name for class {number:g}")
    points = np.reshape(coordinates, (-1, 2))
    if points.max() > 2:
        raise ValueError("x and y must be shares of the image's sides, from 0 to 1")
    label = labels.get(int(number), f"{number:g}")
    if len(points) == 2:
        centre, sides = points
        return Shape(label, partial(_fill_shares, centre + sides * _CORNERS), "box")
    return Shape(label, partial(_fill_shares, points))


def read_yolo(source: Source, names: Sequence[str], settings: MaskSettings) -> Export:
    # data.yaml is two folders above both labels/train and train/labels.
    folders = (source.folder / source.files[0]).parents[: source.files[0].count("/") + 3]
    names_file = settings.class_names or class_names.find(folders, class_names.BESIDE_YOLO)
    labels = class_names.read(names_file) if names_file else {}
    finder = ImageFinder(names)
    drawings = []
    for file, path in zip(source.files, source.paths, strict=True):
        shapes = []
        for number, line in enumerate(read_text(path).splitlines(), 1):
            if line.strip():
                with _reading(f"{path}, line {number},", "YOLO text"):
                    shapes.append(_yolo_shape(line, labels, names_file))
        drawings.append(Drawing(file, finder.of_file(file), shapes))
    origin = f"are from {names_file}" if names_file else "are not given (--class_names)"
    return Export(
        drawings,
        {name: number + 1 for number, name in labels.items()},  # 0 is for the background
        lists_defects_only=True,
        is_upright=True,
        findings=[Finding("Classes", f"The names of the classes {origin}")],
    )


def _stroke(points: np.ndarray, thickness: int, height: int, width: int) -> np.ndarray:
    """The pixels whose centres are within half the thickness of a line."""
    mask_cells.require_within(points, height, width)
    radius = thickness / 2
    parts = []
    for start, end in zip(points, [*points[1:], points[-1]], strict=True):
        outline = np.concatenate([_circle(start, radius), _circle(end, radius)])
        hull = cv2.convexHull(outline.astype(np.float32))[:, 0]
        parts.append(mask_cells.rasterise(hull.astype(float), height, width))
    return rle.union(np.concatenate(parts))


def _circle(centre: np.ndarray, radius: float) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, _CIRCLE_CORNERS, endpoint=False)
    return centre + radius * np.column_stack([np.cos(angles), np.sin(angles)])


def _disc(points: np.ndarray, height: int, width: int) -> np.ndarray:
    mask_cells.require_within(points, height, width)
    centre, edge = points
    radius = float(np.linalg.norm(edge - centre))
    return mask_cells.rasterise(_circle(centre, radius), height, width)


def _patch(encoded: str, corner: np.ndarray, height: int, width: int) -> np.ndarray:
    """A small PNG file in base64, placed at a corner."""
    try:
        with pictures.open_image(base64.b64decode(encoded)) as image:
            patch = np.asarray(image.convert("L")) > 0
    except OSError:
        raise ValueError("a mask is not a PNG file") from None
    mask_cells.require_within(corner, height, width)
    left, top = corner.astype(int).tolist()
    inside = patch[max(-top, 0) : max(height - top, 0), max(-left, 0) : max(width - left, 0)]
    return rle.place(inside, max(top, 0), max(left, 0), height)


def _labelme_shape(stored: _LabelMeShape, line_width: int, are_boxes: bool) -> Shape:
    label = str(stored["label"] or "").strip()
    points = np.array(stored["points"], float).reshape(-1, 2)
    if not len(points):
        raise ValueError("a shape has no points")
    match stored.get("shape_type") or "polygon":
        case "polygon" | "rotation" | "oriented_rectangle":
            return Shape(label, partial(mask_cells.fill, points))
        case "rectangle":
            corners = (points.min(0) + points.max(0)) / 2 + np.ptp(points, axis=0) * _CORNERS
            return Shape(label, partial(mask_cells.fill, corners), "box" if are_boxes else "mask")
        case "circle":
            return Shape(label, partial(_disc, points))
        case "line" | "linestrip" | "point":
            return Shape(label, partial(_stroke, points, line_width), "line")
        case "mask":
            return Shape(label, partial(_patch, stored["mask"], points[0]))
        case other:
            raise ValueError(f"a shape of the type {other!r} has no area")


def read_labelme(source: Source, names: Sequence[str], settings: MaskSettings) -> Export:
    finder = ImageFinder(names)
    entries = []
    kinds = set()
    for file, path in zip(source.files, source.paths, strict=True):
        with _reading(path, "LabelMe JSON"):
            content = json.loads(read_text(path))
            # The file's own name comes first, since renaming the pair leaves imagePath behind.
            row = finder.of_file(file)
            if row < 0:
                row = finder.named(PureWindowsPath(content.get("imagePath") or "").name)
            size = _size(content.get("imageHeight"), content.get("imageWidth"))
            entries.append((file, row, size, content["shapes"]))
            kinds |= {shape.get("shape_type") for shape in content["shapes"]}
    # Beside other shapes a rectangle is an area, as in LabelMe's own export.
    are_boxes = kinds == {"rectangle"} or settings.boxes != "auto"
    drawings = []
    for file, row, size, stored in entries:
        with _reading(source.folder / file, "LabelMe JSON"):
            shapes = [_labelme_shape(one, settings.line_width, are_boxes) for one in stored]
        drawings.append(Drawing(file, row, shapes, size))
    return Export(drawings, is_upright=True, has_holes=True)


READERS = {"coco": read_coco, "labelme": read_labelme, "yolo": read_yolo}
