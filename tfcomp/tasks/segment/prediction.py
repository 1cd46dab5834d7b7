"""A folder of images to predict, and the files that its masks are written to."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import numpy as np
from PIL import Image

from tfcomp.core import files
from tfcomp.images import decode
from tfcomp.images.bands import Bands
from tfcomp.images.new_images import NewImages
from tfcomp.inputs.findings import Finding
from tfcomp.inputs.ids import ids_for
from tfcomp.inputs.writing import write_table
from tfcomp.tasks.segment import pictures, rle
from tfcomp.tasks.segment.annotations import Masks
from tfcomp.tasks.segment.data import sizes_of
from tfcomp.tasks.segment.file_settings import SegmentPredictSettings
from tfcomp.tasks.segment.mask_table import Form
from tfcomp.tasks.segment.submission import Layout


@dataclass(frozen=True)
class Folder:
    """The images to predict, in the order of the layout's ids."""

    layout: Layout
    names: list[str]
    images: list[decode.ImageFile]
    sizes: np.ndarray  # (images, 2)
    findings: Sequence[Finding]


def read_folder(
    path: Path, classes: list[str], form: Form, bands: Bands, sample: Path | None, id_column: str
) -> Folder:
    """Match the files with the rows of the submission, and check that they can be decoded."""
    listed = NewImages.list_folder(path)
    ids = ids_for(listed.names, form.suffixed_ids)
    layout = Layout.plan(form, classes, listed.names, ids, sample, id_column)
    names = [listed.names[row] for row in layout.images]
    images = listed.read(layout.images, bands)
    return Folder(layout, names, images, sizes_of(images), listed.findings(layout.images))


@dataclass(frozen=True)
class MaskPrediction:
    folder: Folder
    classes: list[str]
    gates: np.ndarray  # (images, classes): the gate's probabilities
    runs: list[Masks]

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

    def write(self, settings: SegmentPredictSettings) -> None:
        if settings.output:
            self.folder.layout.write(settings.output, self.classes, self.runs, self.sizes)
        if settings.probabilities:
            lines = (
                [name, *(f"{probability:.7g}" for probability in gate)]
                for name, gate in zip(self.ids, self.gates, strict=True)
            )
            write_table(settings.probabilities, ["id", *self.classes], lines)
        if settings.masks:
            with files.atomic(settings.masks) as partial:
                self._write_masks(partial)
        if settings.overlays:
            with files.atomic(settings.overlays) as partial:
                self._write_overlays(partial)

    def _write_masks(self, home: Path) -> None:
        home.mkdir()  # also if all masks are empty
        # A class's name must not be taken for a path.
        subfolders = [quote(name, safe=" #").replace(".", "%2E") for name in self.classes]
        for row, name in enumerate(ids_for(self.folder.names, suffixed=False)):
            for class_id, runs in self.runs[row].items():
                mask = Image.fromarray(rle.decode(runs, *self.sizes[row]) * np.uint8(255))
                _save_png(mask, home / subfolders[class_id] / f"{name}.png")

    def _write_overlays(self, home: Path) -> None:
        for row, name in enumerate(ids_for(self.folder.names, suffixed=False)):
            overlay = pictures.overlay(self.folder.images[row].decode(), self.runs[row])
            _save_png(overlay, home / f"{name}.png")


def _save_png(image: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, compress_level=1)
