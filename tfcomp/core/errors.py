"""The one exception that commands show without a traceback."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

_EXTRAS = {"cv2": "segment", "distributed": "cluster", "lightgbm": "tables", "polars": "tables", "psutil": "tables"}


class InputError(ValueError):
    """Something that the user can put right. The message names the place and the cure."""


@contextmanager
def naming_extras() -> Iterator[None]:
    """Turn a missing optional library into the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in _EXTRAS:
            raise
        raise InputError(
            f"This needs {error.name}. In tfcomp's source folder, run: pip install '.[{_EXTRAS[error.name]}]'"
        ) from None


def listing(items: Sequence[object], most: int = 10) -> str:
    """Lay items out one a line, for the end of a message."""
    lines = [f"\n  {item}" for item in items[:most]]
    if len(items) > most:
        lines.append(f"\n  ... and {len(items) - most} more")
    return "".join(lines)
