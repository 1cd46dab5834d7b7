"""How a run read its training images, and where to find them again."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PIL import Image

from tfcomp.images import decode
from tfcomp.images.bands import Bands
from tfcomp.inputs.ids import IdIndex
from tfcomp.runs.run import Run

GONE = "The training images are no longer where run.flags says."


def bands_of(run: Run) -> Bands:
    """How a trained run reads its images."""
    return Bands.of(run.identity["settings"])


def finder(run: Run) -> Callable[[str], Image.Image | None]:
    """From an id to its image, if the run's folder of images is still there and has it."""
    folder = Path(run.flags.get("images") or run.path / "images")
    try:
        names = decode.list_images(folder)
    except ValueError:
        names = []
    index = IdIndex(names)
    read = partial(decode.decode, bands=bands_of(run))

    def find(name: str) -> Image.Image | None:
        row = index.position(name)
        return None if row is None else decode.attempt(read, folder / names[row], [])

    return find
