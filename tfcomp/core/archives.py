"""Reading files and folders that may lie in a zip, through paths such as `data.zip/train/1.jpg`."""

import os
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import IO

from tfcomp.core.errors import InputError

_UTF8_NAME = 0x800  # bits of a member's flags
_ENCRYPTED = 0x1
# ZipFile locks its reads, but not its count of open members.
_LOCK = threading.Lock()

type Walk = Iterator[tuple[Path, list[str], list[str]]]


class _Archive:
    """An open zip, with its directory as a tree."""

    def __init__(self, path: Path) -> None:
        try:
            self.zip = zipfile.ZipFile(path)
        except zipfile.BadZipFile, NotImplementedError, ValueError:
            raise InputError(f"{path} is not a zip, or is cut short. Fetch it again.") from None
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        self.members: dict[str, zipfile.ZipInfo] = {}
        self.children: dict[str, set[str]] = {"": set()}
        for member in self.zip.infolist():
            name = _name_of(member)
            if name.endswith("/"):
                continue
            if member.flag_bits & _ENCRYPTED:
                raise InputError(f"{path} has a password. Unpack it first.")
            parts = [part for part in name.split("/") if part not in ("", ".", "..")]
            if self.members.setdefault("/".join(parts), member).CRC != member.CRC:
                raise InputError(f"{path} holds different files named {name}. Unpack it first.")
            for depth, part in enumerate(parts):
                self.children.setdefault("/".join(parts[:depth]), set()).add(part)


def _name_of(member: zipfile.ZipInfo) -> str:
    """Some programs write backslashes, and some write UTF-8 without saying so."""
    name = member.filename.replace("\\", "/")
    if not member.flag_bits & _UTF8_NAME:
        with suppress(UnicodeError):
            return name.encode("cp437").decode("utf-8")
    return name


@lru_cache(maxsize=8)
def _cached(path: Path, state: tuple[int, ...]) -> _Archive:
    return _Archive(path)


def _zip_of(path: Path) -> Path | None:
    if ".zip" not in str(path).lower():
        return None
    zips = (one for one in (path, *path.parents) if one.suffix.lower() == ".zip")
    return next(filter(Path.is_file, zips), None)


def _locate(path: Path) -> tuple[_Archive, str] | None:
    """The zip that a path leads into, and the name inside it."""
    file = _zip_of(path)
    if file is None:
        return None
    status = file.stat()
    with _LOCK:
        # A changed zip is opened again. So is one in a forked process, which shares its position.
        archive = _cached(file, (status.st_mtime_ns, status.st_size, os.getpid()))
    return archive, "/".join(path.parts[len(file.parts) :])


def on_disk(path: Path) -> Path:
    """The zip that holds a path, or else the path itself."""
    return _zip_of(path) or path


def is_folder(path: Path) -> bool:
    """A zip counts as one."""
    if located := _locate(path):
        archive, name = located
        return name in archive.children
    return path.is_dir()


def walk(folder: Path) -> Walk:
    """As `os.walk`: each folder with its folders, which the caller may prune, and its files."""

    def unreadable(error: OSError) -> None:
        raise InputError(f"Cannot list the folder {error.filename}: {error.strerror}.")

    if located := _locate(folder):
        yield from _walk_archive(folder, *located)
        return
    for parent, folders, files in os.walk(folder, onerror=unreadable, followlinks=True):
        yield Path(parent), folders, files


def _walk_archive(folder: Path, archive: _Archive, name: str) -> Walk:
    prefix = f"{name}/" if name else ""
    children = sorted(archive.children[name])
    folders = [child for child in children if prefix + child in archive.children]
    yield folder, folders, [child for child in children if prefix + child in archive.members]
    for child in folders:
        yield from _walk_archive(folder / child, archive, prefix + child)


@contextmanager
def open_file(path: Path) -> Iterator[IO[bytes]]:
    """A seekable file. Damage to a zip's member is an `OSError`, as that to a disk would be."""
    located = _locate(path)
    if located is None:
        with path.open("rb") as file:
            yield file
        return
    archive, name = located
    if name not in archive.members:
        raise FileNotFoundError("the zip has no such file")
    try:
        with _LOCK:
            member = archive.zip.open(archive.members[name])
        try:
            yield member
        finally:
            with _LOCK:
                member.close()
    except (zipfile.BadZipFile, EOFError) as error:
        raise OSError(f"it is damaged in the zip ({error})") from None


def read_bytes(path: Path) -> bytes:
    with open_file(path) as file:
        return file.read()
