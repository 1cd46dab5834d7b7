"""The one exception that commands show without a traceback."""

import errno
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_EXTRAS = {
    "ai_edge_litert": "litert",
    "cv2": "segment",
    "distributed": "cluster",
    "lightgbm": "tables",
    "onnxruntime": "onnx",
    "psutil": "tables",
    "pycocotools": "segment",
    "pydicom": "dicom",
    "tf2onnx": "onnx",
}


class InputError(ValueError):
    """Something that the user can put right. The message names the place and the remedy."""


def means_full_disk(error: Exception) -> bool:
    """Whether a failed write was for lack of space.

    TensorFlow, among others, raises its own exception without an `errno`. The system's wording of
    the error, which it quotes, is then the only evidence.
    """
    if isinstance(error, OSError) and error.errno in NO_ROOM:
        return True
    return any(os.strerror(code) in str(error) for code in NO_ROOM)


def _means_full_memory(error: Exception) -> bool:
    if isinstance(error, MemoryError):
        return True
    tf = sys.modules.get("tensorflow")  # if it is not loaded, it did not raise the error
    return tf is not None and isinstance(error, tf.errors.ResourceExhaustedError)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn a lack of an optional library, disk space or memory into a message with the remedy."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in _EXTRAS:
            raise
        command = f"pip install '.[{_EXTRAS[error.name]}]'"
        message = f"This needs {error.name}. In tfcomp's source folder, run: {command}"
        raise InputError(message) from None
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise InputError(
            f"There is no room on the disk for {error.filename or 'a temporary file or a log'}. "
            "Finished work is kept: free some space, and give the same command again."
        ) from None
    except Exception as error:
        if not _means_full_memory(error):
            raise
        raise InputError(
            "Memory ran out. Finished work is kept. Free some and give the same command again, "
            "or start a new --run with a smaller --batch_size, smaller images or less data."
        ) from None


def listing(items: Sequence[object], most: int = 10) -> str:
    """Lay items out one a line, for the end of a message."""
    lines = [f"\n  {item}" for item in items[:most]]
    if len(items) > most:
        lines.append(f"\n  ... and {len(items) - most} more")
    return "".join(lines)
