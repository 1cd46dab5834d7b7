"""Listing the sets of records in a folder, and deleting those that are no longer used."""

import re
import time
from datetime import datetime
from pathlib import Path

from tfcomp.core import files
from tfcomp.core.errors import InputError
from tfcomp.images import records

_SET = re.compile(r"\d+x.+-[0-9a-f]{12}")
_SHARD = re.compile(r"chunk\d+-view\d\.tfrecord")


def list_and_prune(home: Path, unused_seconds: float | None) -> str:
    """A line for each set, the longest unused first."""
    if not home.is_dir():
        raise InputError(f"--records: there is no folder {home}.")
    sets = [path for path in home.iterdir() if _SET.fullmatch(path.name) and _own_files(path)]
    if not sets:
        return f"There are no records in {home}."
    width = max(len(path.name) for path in sets) + 2
    lines = [f"{'images x size':<{width}}{'GB':>8}  last used"]
    for folder in sorted(sets, key=_last_use):
        used = _last_use(folder)
        size = sum(path.stat().st_size for path in _own_files(folder))
        when = datetime.fromtimestamp(used).strftime("%Y-%m-%d %H:%M")
        line = f"{folder.name:<{width}}{size / 1e9:>8.2f}  {when}"
        if unused_seconds is not None and time.time() - used >= unused_seconds:
            _delete(folder)
            line += "  deleted"
        lines.append(line)
    return "\n".join(lines)


def _own_files(folder: Path) -> list[Path]:
    named = (records.MANIFEST, records.THUMBNAILS, records.LOCK)
    return [
        path
        for path in folder.glob("*")
        if path.name in named or _SHARD.fullmatch(path.name) or path.name.startswith(files.PARTIAL)
    ]


def _last_use(folder: Path) -> float:
    return max(path.stat().st_mtime for path in _own_files(folder))


def _delete(folder: Path) -> None:
    """Whatever else a user has put there stays."""
    for path in _own_files(folder):
        path.unlink()
    if not any(folder.iterdir()):
        folder.rmdir()
