"""Finding a run's training images again, to show them."""

from collections.abc import Callable
from pathlib import Path

from PIL import Image

from tfcomp.core.ids import IdIndex
from tfcomp.core.run import Run
from tfcomp.images import decode

GONE = "The training images are no longer where run.flags says."


def finder(run: Run) -> Callable[[str], Image.Image | None]:
    """From an id to its image, if the run's folder of images is still there and has it."""
    folder = Path(run.flags.get("images") or run.path / "images")
    try:
        names = decode.list_images(folder)
    except ValueError:
        names = []
    index = IdIndex(names)

    def find(name: str) -> Image.Image | None:
        row = index.position(name)
        return None if row is None else decode.attempt(decode.decode, folder / names[row], [])

    return find
