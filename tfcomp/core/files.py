"""Writing files so that a killed job, or a second job, cannot leave them half-done."""

import errno
import hashlib
import json
import os
import secrets
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import google_crc32c
import numpy as np

from tfcomp.core.errors import InputError, means_full_disk

if TYPE_CHECKING:
    import pyarrow as pa

PARTIAL = ".partial-"
_NEARLY_FULL = 2**16  # bytes


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a name to write a file or folder to; it becomes `path` when the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Random, since jobs may write the same file at once. Keras and NumPy need the suffix kept.
    partial = path.with_name(f"{PARTIAL}{secrets.token_hex(4)}-{path.name}")
    try:
        yield partial
        partial.replace(path)
    except InputError:
        raise
    except Exception as error:
        # Each library has its own exception for a full disk, and few name the file.
        if means_full_disk(error) or free_bytes(path) < _NEARLY_FULL:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path)) from error
        raise
    finally:
        remove(partial)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def remove_partials(folder: Path) -> None:
    """Clear away what killed jobs left in a folder that no job is writing."""
    for path in list(folder.rglob(f"{PARTIAL}*")):
        remove(path)


def read_text(path: Path) -> str:
    """A user's flagfile or JSON."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Mapping[str, object]) -> None:
    write_text(path, json.dumps(content, indent=1, ensure_ascii=False) + "\n")


def damaged(path: Path) -> InputError:
    remedy = "Restore it from a copy, or "
    if path.with_name("predictions.npz").exists():  # a trained fold
        remedy += "delete that fold's folder and give the command that made the run again."
    else:
        remedy += "make the run again in a new folder."
    return InputError(f"{path} is {'damaged' if path.exists() else 'missing'}. {remedy}")


@contextmanager
def intact(path: Path) -> Iterator[None]:
    """Report any failure to read a run's file inside the block as damage to that file."""
    try:
        yield
    except PermissionError:
        raise
    except OSError, zipfile.BadZipFile, zlib.error, ValueError, KeyError, EOFError:
        raise damaged(path) from None


def read_json(path: Path) -> dict[str, Any]:
    with intact(path):
        return json.loads(path.read_text(encoding="utf-8"))


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    with atomic(path) as partial:
        np.savez(partial, allow_pickle=False, **arrays)


def read_arrays(path: Path, *names: str) -> dict[str, np.ndarray]:
    """Read the named arrays, or all of them."""
    with intact(path), np.load(path, allow_pickle=False) as stored:
        return {name: stored[name] for name in names or stored.files}


def read_parquet(path: Path) -> pa.Table:
    import pyarrow.parquet as pq

    with intact(path), pq.ParquetFile(path, page_checksum_verification=True) as file:
        table = file.read()
        if not len(table):  # the footer has no checksum, and a damaged one can list no rows
            raise EOFError
        return table


def write_parquet(path: Path, table: pa.Table) -> None:
    import pyarrow.parquet as pq

    with atomic(path) as partial:
        pq.write_table(table, partial, write_page_checksum=True)


def cache_home() -> Path:
    """Where tfcomp keeps what belongs to no run."""
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "tfcomp"


def digest(*parts: object) -> str:
    """A short fingerprint of bytes, arrays and whatever JSON can hold."""
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            part = repr(part.shape).encode() + part.tobytes()
        data = part if isinstance(part, bytes) else json.dumps(part, default=str).encode()
        state.update(len(data).to_bytes(8, "little"))
        state.update(data)
    return state.hexdigest()[:32]


def digest_files(path: Path | None) -> str:
    """A fingerprint of what a file holds, or the files directly in a folder."""
    if path is None:
        paths = []
    elif path.is_dir():
        paths = sorted(filter(Path.is_file, path.iterdir()))
    else:
        paths = [path]
    return digest([digest(one.read_bytes()) for one in paths])


def checksum(path: Path) -> int | None:
    """The CRC-32C of a whole file; None if it is gone."""
    if not path.is_file():
        return None
    crc = 0
    with path.open("rb") as file:
        while block := file.read(2**22):
            crc = google_crc32c.extend(crc, block)
    return crc


def free_bytes(path: Path) -> int:
    """Free space on the disk that holds `path`, or would."""
    return shutil.disk_usage(_nearest_existing(path)).free


def check_writable(path: Path) -> None:
    """Refuse, before the long work, a file that could not be written after it."""
    parent = _nearest_existing(path.parent)
    if path.is_dir() or not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"Cannot write the file {path}. Choose another name.")


def check_empty(folder: Path) -> Path:
    """Refuse a folder that `atomic` could not write, or only by destroying something."""
    if folder.is_file() or any(folder.glob("*")):
        raise InputError(f"{folder} is not empty. Choose a new folder.")
    check_writable(folder / "file")
    return folder


def _nearest_existing(path: Path) -> Path:
    return next(p for p in (path.absolute(), *path.absolute().parents) if p.exists())
