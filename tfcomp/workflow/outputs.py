"""Files that users name as outputs. None replaces an input, or a file that tfcomp did not write.

A CSV has no place for a mark, so the checksum of each output is kept in the user's cache folder.
"""

from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from tfcomp.core import archives, files
from tfcomp.core.errors import InputError


def check(path: Path, inputs: Collection[Path], overwrite: bool) -> None:
    """Refuse, before the long work, an output that cannot be written or would destroy something.

    `inputs` are files and folders that the command reads.
    """
    files.check_writable(path)
    if not path.exists():
        return
    if any(one.exists() and path.samefile(one) for one in map(archives.on_disk, inputs)):
        raise InputError(
            f"{path} is an input of this command, and would be overwritten. Choose another name."
        )
    if not path.stat().st_size or _is_ours(path):
        return
    if folders := [one for one in inputs if one in path.parents]:
        raise InputError(
            f"{path} is part of the input {folders[0]}, and would be overwritten. Choose another "
            "name."
        )
    if not overwrite:
        raise InputError(
            f"{path} exists, and tfcomp did not write it, or it has been changed since. "
            "Choose another name, or pass --overwrite."
        )


def remember(paths: Iterable[Path]) -> None:
    for path in paths:
        with suppress(OSError):  # without a cache folder, the next command asks for --overwrite
            files.write_text(_entry(path), str(files.checksum(path)))


def _is_ours(path: Path) -> bool:
    if path.name == "submission.csv" and path.with_name("run.json").exists():
        return True
    return _entry(path).is_file() and _entry(path).read_text() == str(files.checksum(path))


def _entry(path: Path) -> Path:
    return files.cache_home() / "outputs" / files.digest(str(path))
