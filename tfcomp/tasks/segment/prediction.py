"""Using a finished run: masks for a folder, and export."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import numpy as np
from PIL import Image

from tfcomp import nets
from tfcomp.core import files
from tfcomp.core.progress import counted
from tfcomp.core.settings import ExportSettings, PredictSettings
from tfcomp.images import decode, levels
from tfcomp.images.originals import bands_of
from tfcomp.images.tiff import Bands
from tfcomp.inputs.findings import Finding, left_out, show
from tfcomp.inputs.ids import ids_for
from tfcomp.inputs.writing import write_table
from tfcomp.nets import exporting, hardware
from tfcomp.runs.run import Run
from tfcomp.tasks import deferred
from tfcomp.tasks.segment import maps, pictures, rle
from tfcomp.tasks.segment.annotations import Masks
from tfcomp.tasks.segment.data import sizes_of
from tfcomp.tasks.segment.mask_table import Form
from tfcomp.tasks.segment.model import Model
from tfcomp.tasks.segment.preparation import working_size
from tfcomp.tasks.segment.submission import Layout

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prediction:
    ids: list[str]
    classes: list[str]
    sizes: np.ndarray  # (images, 2)
    gates: np.ndarray  # (images, classes): the gate's probabilities
    runs: list[Masks]

    def masks(self, image: int) -> np.ndarray:
        """Booleans `(height, width, classes)`."""
        runs = (self.runs[image].get(kind, rle.EMPTY) for kind in range(len(self.classes)))
        return np.stack([rle.decode(one, *self.sizes[image]) for one in runs], axis=-1)


@dataclass(frozen=True)
class Folder:
    layout: Layout
    names: list[str]  # in the order of the layout's ids
    images: list[decode.ImageFile]
    findings: Sequence[Finding]


def plan_folder(
    folder: Path,
    classes: list[str],
    form: Form,
    sample: Path | None,
    bands: Bands,
    id_column: str = "",
) -> Folder:
    """The submission's layout and its files, every one of which has been decoded once to be sure."""
    names, skipped = decode.scan_folder(folder)
    layout = Layout.plan(form, classes, names, ids_for(names, form.suffixed_ids), sample, id_column)
    unasked = sorted(set(names) - {names[row] for row in layout.images})
    findings = [
        Finding("Files", f"{folder.name}: {len(layout.ids):,} images to predict"),
        *left_out(skipped, f"files in {folder.name} are not images"),
        *left_out(unasked, f"images in {folder.name} are not in the sample submission"),
    ]
    names = [names[row] for row in layout.images]
    paths = [folder / name for name in names]
    levels.check_fit(paths, bands)
    return Folder(layout, names, decode.check_all(paths, bands), findings)


def _look(
    model: Model, images: Sequence[decode.ImageFile], precision: str, skip: bool
) -> Iterator[maps.Maps]:
    def pixels(file: decode.ImageFile) -> np.ndarray:
        size = working_size(np.array([file.height, file.width]), model.description["scale"])
        image = decode.decode(file.path, bands)
        return decode.resize(image, int(size[0]), int(size[1]), len(image.getbands()))

    nets.start()
    from tfcomp.tasks.segment.predictor import Predictor

    bands = bands_of(model.run)  # members may differ in theirs
    thresholds = [rule.gate for rule in model.rules()] if skip else None
    return Predictor.load(model, precision).runner(thresholds)(map(pixels, images))


def predict(run: Run, settings: PredictSettings) -> Prediction:
    model = Model(run)
    settings.allow("images", "probabilities", "sample_submission", "masks", "overlays")
    outputs = settings.checked_outputs()
    folder = plan_folder(
        settings.required("images"),
        model.classes,
        model.form,
        settings.sample_submission,
        bands_of(model.voters[0].run),
        settings.id_column,
    )
    show(folder.findings)
    precision = hardware.detect(settings.precision).precision
    # Where the gates vote first, a member's U-Net may be asked although its own gate said no.
    skip = len(model.voters) == 1 or not model.gates_first
    answers = zip(
        *(_look(voter, folder.images, precision, skip) for voter in model.voters), strict=True
    )
    gates, masks, sizes = [], [], sizes_of(folder.images)
    for answer, size in zip(counted("Predicting", answers, len(sizes)), sizes, strict=True):
        gates.append(np.mean([one.gate for one in answer], axis=0))
        masks.append(model.masks(answer, size))
    result = Prediction(folder.layout.ids, model.classes, sizes, np.array(gates), masks)
    if settings.output:
        folder.layout.write(settings.output, model.classes, masks, sizes)
    if settings.probabilities:
        lines = (
            [name, *(f"{p:.7g}" for p in row)] for name, row in zip(result.ids, gates, strict=True)
        )
        write_table(settings.probabilities, ["id", *model.classes], lines)
    _write_pictures(result, folder, settings)
    log.info("Predicted %d images. %s", len(masks), " ".join(f"Wrote {path}." for path in outputs))
    return result


def _write_pictures(result: Prediction, folder: Folder, settings: PredictSettings) -> None:
    def save(image: Image.Image, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path, compress_level=1)

    with ExitStack() as stack:
        masks, overlays = (
            path and stack.enter_context(files.atomic(path))
            for path in (settings.masks, settings.overlays)
        )
        for home in filter(None, (masks, overlays)):
            home.mkdir()
        for row, name in enumerate(ids_for(folder.names, suffixed=False)):
            if overlays:
                save(
                    pictures.overlay(folder.images[row].decode(), result.runs[row]),
                    overlays / f"{name}.png",
                )
            for kind, runs in result.runs[row].items() if masks else ():
                assert masks
                label = quote(result.classes[kind], safe=" #").replace(
                    ".", "%2E"
                )  # a class's name is not a path
                save(
                    Image.fromarray(rle.decode(runs, *result.sizes[row]) * np.uint8(255)),
                    masks / label / f"{name}.png",
                )


def write_test_results(model: Model, folder: Folder, precision: str) -> None:
    """No image skips the U-Net here: an ensemble's gates may outvote this run's."""
    path = model.run.path / "test_maps.npz"
    answers = counted(
        "Predicting", _look(model, folder.images, precision, skip=False), len(folder.images)
    )
    maps.write(path, enumerate(answers))
    sizes, store = sizes_of(folder.images), maps.MapStore([path])
    files.write_arrays(model.run.path / "test_rows.npz", {"ids": folder.layout.ids, "sizes": sizes})
    masks = [model.masks([store[row]], size) for row, size in enumerate(sizes)]
    folder.layout.write(model.run.path / "submission.csv", model.classes, masks, sizes)


def export(run: Run, settings: ExportSettings) -> None:
    exporting.export(Model(run), settings, deferred(__package__, "serving", "save"))
