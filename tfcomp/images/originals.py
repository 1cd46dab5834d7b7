"""How a run read its training images, and where to find them again."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from tfcomp.images import decode
from tfcomp.images.bands import Bands
from tfcomp.inputs.ids import IdIndex
from tfcomp.runs.run import Run

GONE = "The training images are no longer where run.flags says."
_EXAMPLES = 6


def bands_of(run: Run) -> Bands:
    """How a trained run reads its images."""
    return Bands.of(run.identity["settings"])


def _training_files(run: Run) -> tuple[Path, list[str]]:
    folder = Path(run.flags.get("images") or run.path / "images")
    try:
        return folder, decode.list_images(folder)
    except ValueError:
        return folder, []


def finder(run: Run) -> Callable[[str], Image.Image | None]:
    """From an id to its image, if the run's folder of images is still there and has it."""
    folder, names = _training_files(run)
    index = IdIndex(names)
    read = partial(decode.decode, bands=bands_of(run))

    def find(name: str) -> Image.Image | None:
        row = index.position(name)
        return None if row is None else decode.attempt(read, folder / names[row], [])

    return find


def examples(
    run: Run, scratch: Path, ids: Sequence[str] = (), most_pixels: float = math.inf
) -> list[decode.ImageFile]:
    """A few images to try a model on: its training images, or those of them with these `ids`.

    If they are gone, random ones are written to `scratch`.
    """
    folder, names = _training_files(run)
    bands = bands_of(run)
    if ids:
        rows = map(IdIndex(names).position, ids)
        names = [names[row] for row in rows if row is not None]
    spread = names[:: math.ceil(len(names) / _EXAMPLES) or 1]
    checked = (decode.attempt(partial(decode.check, bands=bands), folder / n, []) for n in spread)
    found = [file for file, _ in filter(None, checked) if file.height * file.width <= most_pixels]
    if len(found) > 1:
        return found
    random = np.random.default_rng(0)
    paths = []
    for number in range(_EXAMPLES):
        coarse = random.integers(256, size=(8, 6, max([3, *bands.numbers])), dtype=np.uint8)
        pixels = coarse.repeat(8, axis=0).repeat(12, axis=1)
        if bands.channels > 3:
            paths.append(scratch / f"{number}.tif")
            tifffile.imwrite(paths[-1], pixels, photometric="minisblack", planarconfig="contig")
        else:
            paths.append(scratch / f"{number}.png")
            Image.fromarray(pixels[..., :3]).save(paths[-1])
    return decode.survey(paths, bands)
