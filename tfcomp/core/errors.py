"""The one exception that commands show without a traceback."""

import errno
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_EXTRAS = {"cv2": "segment", "distributed": "cluster", "lightgbm": "tables", "psutil": "tables"}


class InputError(ValueError):
    """Something that the user can put right. The message names the place and the cure."""


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn what the machine lacks (an optional library, disk space or memory) into a message with the cure."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in _EXTRAS:
            raise
        raise InputError(
            f"This needs {error.name}. In tfcomp's source folder, run: pip install '.[{_EXTRAS[error.name]}]'"
        ) from None
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise InputError(
            f"There is no room on the disk for {error.filename or 'a temporary file or a log'}. "
            "Finished work is kept: free some space, and give the same command again."
        ) from None
    except Exception as error:
        # TensorFlow's goes by its name, so that TensorFlow need not be loaded.
        if not isinstance(error, MemoryError) and type(error).__name__ != "ResourceExhaustedError":
            raise
        raise InputError(
            "Memory ran out. Finished work is kept. Free some and give the same command again, or start a new --run "
            "with a smaller --batch_size, smaller images or less data."
        ) from None


def listing(items: Sequence[object], most: int = 10) -> str:
    """Lay items out one a line, for the end of a message."""
    lines = [f"\n  {item}" for item in items[:most]]
    if len(items) > most:
        lines.append(f"\n  ... and {len(items) - most} more")
    return "".join(lines)
