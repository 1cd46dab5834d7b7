"""A folder of images to predict, and the files that its masks are written to."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self
from urllib.parse import quote

import numpy as np
import polars as pl
from PIL import Image
from pycocotools import mask as coco_mask

from tfcomp.core import files
from tfcomp.images import decode
from tfcomp.images.bands import Bands
from tfcomp.images.new_images import NewImages
from tfcomp.inputs.findings import Finding
from tfcomp.inputs.ids import ids_for
from tfcomp.inputs.writing import write_table
from tfcomp.runs.run import Run
from tfcomp.tasks.segment import pictures, rle
from tfcomp.tasks.segment.annotations import Masks
from tfcomp.tasks.segment.data import sizes_of
from tfcomp.tasks.segment.defects import Defect, find_defects
from tfcomp.tasks.segment.file_settings import SegmentPredictSettings
from tfcomp.tasks.segment.maps import Maps
from tfcomp.tasks.segment.mask_sources import masks_among
from tfcomp.tasks.segment.mask_table import Form
from tfcomp.tasks.segment.submission import Layout

TEST_FILES = ("defects.csv", "defects.json", "index_masks")  # in a run, beside submission.csv
_LARGEST_INDEX = 254  # 255 is read as "unsure"
_DEFECT_COLUMNS = {
    "image": str,
    "class": str,
    "left": int,
    "top": int,
    "width": int,
    "height": int,
    "area": int,
    "length": float,
    "confidence": float,
}


@dataclass(frozen=True)
class Folder:
    """The images to predict, in the order of the layout's ids."""

    layout: Layout
    names: list[str]
    images: list[decode.ImageFile]
    sizes: np.ndarray  # (images, 2)
    findings: Sequence[Finding]

    @property
    def coco_ids(self) -> Sequence[int]:
        return self.layout.coco_ids or range(1, len(self.names) + 1)

    def save(self, run: Run) -> None:
        rows = {"ids": self.layout.ids, "names": self.names, "sizes": self.sizes}
        files.write_arrays(run.path / "test_rows.npz", rows | {"coco_ids": self.coco_ids})

    @classmethod
    def load(cls, run: Run, layout: Layout) -> Self:
        """A run's test images, in another layout and without their files."""
        stored = files.read_arrays(run.path / "test_rows.npz")
        names = stored.get("names", stored["ids"])[layout.images].tolist()
        if "coco_ids" in stored and not layout.coco_ids:
            layout = replace(layout, coco_ids=stored["coco_ids"][layout.images].tolist())
        return cls(layout, names, [], stored["sizes"][layout.images], ())


def read_folder(
    path: Path,
    classes: list[str],
    form: Form,
    bands: Bands,
    sample: Path | None,
    id_column: str,
    for_folds: bool = False,
) -> Folder:
    """Match the files with the rows of the submission, and check that they can be decoded."""
    listed = NewImages.list_folder(path)
    if form.masks_beside and (masks := masks_among(listed.names)):
        unmasked = [name for name in listed.names if name not in masks]
        listed = NewImages(listed.folder, unmasked, sorted([*listed.skipped, *masks]))
    ids = ids_for(listed.names, form.suffixed_ids)
    layout = Layout.plan(form, classes, listed.names, ids, sample, id_column)
    names = [listed.names[row] for row in layout.images]
    images = listed.read(layout.images, bands, for_folds)
    return Folder(layout, names, images, sizes_of(images), listed.findings(layout.images))


@dataclass(frozen=True)
class MaskPrediction:
    folder: Folder
    classes: list[str]
    gates: np.ndarray  # (images, classes): the gate's probabilities
    runs: list[Masks]
    found: list[list[Defect]]  # by image, the most confident first

    @classmethod
    def from_maps(
        cls,
        folder: Folder,
        classes: list[str],
        by_image: Iterable[Sequence[Maps]],
        decide: Callable[[Sequence[Maps], Sequence[int]], Masks],
    ) -> Self:
        """`by_image` holds the maps of every model that votes."""
        gates = []
        runs = []
        found = []
        for maps, size in zip(by_image, folder.sizes, strict=True):
            gates.append(np.mean([one.gate for one in maps], axis=0))
            runs.append(decide(maps, size))
            found.append(find_defects(runs[-1], maps, size))
        return cls(folder, classes, np.array(gates), runs, found)

    @property
    def ids(self) -> list[str]:
        return self.folder.layout.ids

    @property
    def sizes(self) -> np.ndarray:
        return self.folder.sizes

    def __len__(self) -> int:
        return len(self.runs)

    def masks(self, image: int) -> np.ndarray:
        """Booleans `(height, width, classes)`."""
        runs = (self.runs[image].get(class_id, rle.EMPTY) for class_id in range(len(self.classes)))
        return np.stack([rle.decode(one, *self.sizes[image]) for one in runs], axis=-1)

    @property
    def class_numbers(self) -> list[int]:
        """The classes' numbers in the training data, or else counted from 1."""
        own = self.folder.layout.form.class_numbers
        if not own and all(name.isdecimal() for name in self.classes):
            own = list(map(int, self.classes))
        if len(set(own)) == len(self.classes):
            return list(own)
        return list(range(1, len(self.classes) + 1))

    @property
    def class_indices(self) -> list[int]:
        """The classes' values in `index_mask`: their numbers, if a PNG file can hold those."""
        numbers = self.class_numbers
        if all(0 < number <= _LARGEST_INDEX for number in numbers):
            return numbers
        return list(range(1, len(numbers) + 1))

    def index_mask(self, image: int) -> np.ndarray:
        """uint8 `(height, width)`. Where defects overlap, the more confident one shows."""
        height, width = self.sizes[image].tolist()
        indices = self.class_indices
        pixels = np.zeros(height * width, np.uint8)
        for defect in reversed(self.found[image]):
            for start, length in defect.runs.tolist():
                pixels[start : start + length] = indices[defect.class_id]
        return pixels.reshape(width, height).T

    @property
    def defects(self) -> pl.DataFrame:
        rows = [
            (
                name,
                self.classes[defect.class_id],
                *defect.box,
                defect.area,
                round(defect.length, 1),
                round(defect.confidence, 4),
            )
            for name, defects in zip(self.ids, self.found, strict=True)
            for defect in defects
        ]
        return pl.DataFrame(rows, _DEFECT_COLUMNS, orient="row")

    def coco(self) -> dict[str, object]:
        """A COCO data set. Its annotations have scores, so they also serve as COCO's results."""
        numbers = self.class_numbers
        images = []
        annotations: list[dict[str, object]] = []
        for row, name in enumerate(self.folder.names):
            height, width = self.sizes[row].tolist()
            image_id = self.folder.coco_ids[row]
            images.append({"id": image_id, "file_name": name, "height": height, "width": width})
            for defect in self.found[row]:
                annotation = {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": numbers[defect.class_id],
                    "segmentation": _compressed(defect.runs, height, width),
                    "bbox": list(defect.box),
                    "area": defect.area,
                    "iscrowd": 0,
                    "score": round(defect.confidence, 4),
                }
                annotations.append(annotation)
        categories = [
            {"id": number, "name": name} for number, name in zip(numbers, self.classes, strict=True)
        ]
        return {"info": {}, "images": images, "categories": categories, "annotations": annotations}

    def write_to_run(self, run: Run) -> None:
        defects, coco, index_masks = (run.path / name for name in TEST_FILES)
        files.remove(index_masks)  # of a run that has since gained folds
        self.write(
            SegmentPredictSettings(
                output=run.path / "submission.csv",
                defects=defects,
                coco=coco,
                index_masks=index_masks,
            )
        )

    def write(self, settings: SegmentPredictSettings) -> None:
        if settings.output:
            self.folder.layout.write(settings.output, self.classes, self.runs, self.sizes)
        if settings.probabilities:
            lines = (
                [name, *(f"{probability:.7g}" for probability in gate)]
                for name, gate in zip(self.ids, self.gates, strict=True)
            )
            write_table(settings.probabilities, ["id", *self.classes], lines)
        if settings.defects:
            write_table(settings.defects, list(_DEFECT_COLUMNS), self.defects.iter_rows())
        if settings.coco:
            # In ASCII, since pycocotools opens the file in the system's encoding.
            files.write_text(settings.coco, json.dumps(self.coco()) + "\n")
        if settings.index_masks:
            with files.atomic(settings.index_masks) as partial:
                self._write_index_masks(partial)
        if settings.masks:
            with files.atomic(settings.masks) as partial:
                self._write_masks(partial)
        if settings.overlays:
            with files.atomic(settings.overlays) as partial:
                self._write_overlays(partial)

    def _write_masks(self, home: Path) -> None:
        # A class's name must not be taken for a path.
        subfolders = [quote(name, safe=" #").replace(".", "%2E") for name in self.classes]
        for subfolder in subfolders:  # also for a class that was not found
            (home / subfolder).mkdir(parents=True, exist_ok=True)
        for row, name in enumerate(ids_for(self.folder.names, suffixed=False)):
            for class_id, runs in self.runs[row].items():
                mask = Image.fromarray(rle.decode(runs, *self.sizes[row]) * np.uint8(255))
                _save_png(mask, home / subfolders[class_id] / f"{name}.png")

    def _write_index_masks(self, home: Path) -> None:
        """The palette makes small numbers visible, and `_classes.csv` names them."""
        indices = self.class_indices
        palette = np.zeros((256, 3), np.uint8)
        palette[indices] = [pictures.colour(class_id) for class_id in range(len(indices))]
        for row, name in enumerate(ids_for(self.folder.names, suffixed=False)):
            mask = Image.fromarray(self.index_mask(row))
            mask.putpalette(palette.tobytes())
            _save_png(mask, home / f"{name}.png")
        legend = [(0, "background"), *zip(indices, self.classes, strict=True)]
        write_table(home / "_classes.csv", ["Pixel Value", "Class"], legend)

    def _write_overlays(self, home: Path) -> None:
        for row, name in enumerate(ids_for(self.folder.names, suffixed=False)):
            overlay = pictures.overlay(self.folder.images[row].decode(), self.runs[row])
            _save_png(overlay, home / f"{name}.png")


def _compressed(runs: np.ndarray, height: int, width: int) -> dict[str, object]:
    plain = {"size": [height, width], "counts": rle.to_counts(runs, height * width)}
    return plain | {"counts": coco_mask.frPyObjects(plain, height, width)["counts"].decode()}


def _save_png(image: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, compress_level=1)
