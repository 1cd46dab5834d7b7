"""Which tables a folder holds. Every file is either part of one, or named as left out."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tfcomp.core.errors import InputError
from tfcomp.inputs import reader
from tfcomp.inputs.reader import Source

_PART_NUMBER = re.compile(
    r"(?:[-_ .]?(?:part|chunk|shard))?[-_ .(]*\d[\d\-_ .)]*(?:of[-_]\d+)?$|^part-\d.*",
    re.IGNORECASE,
)
_LEADING_DATE = re.compile(r"^(19|20)\d\d[\d\-_ .]*")


@dataclass
class Folder:
    tables: dict[str, Source] = field(default_factory=dict)
    left_out: dict[Path, str] = field(default_factory=dict)  # with the reason

    def add(self, name: str, source: Source) -> None:
        for other, theirs in self.tables.items():
            if other.casefold() == name.casefold():
                raise InputError(
                    f"{theirs.path} and {source.path} are both the table {name!r}. Keep or rename "
                    "one."
                )
        self.tables[name] = source


def find_tables(folder: Path, known: Collection[str] = (), taken: Collection[Path] = ()) -> Folder:
    """A table is a file, a sheet, a folder of parts, or a series of numbered or dated files.

    The names of a schema's tables are `known`, and settle which files belong together. Paths that
    other flags have `taken` are passed over.
    """
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    found = Folder()
    known = {name.casefold() for name in known}
    series: dict[str, list[Path]] = defaultdict(list)
    for path in sorted(set(folder.iterdir()) - set(taken)):
        if reader.is_hidden(path, folder) and _stem(path).casefold() not in known:
            found.left_out[path] = "a hidden or temporary file"
        elif path.is_dir():
            _add_folder(found, path, taken)
        elif not reader.is_table_file(path):
            found.left_out[path] = "not a CSV, TSV, Parquet or Excel file"
        elif _stem(path).casefold() in known:
            found.add(_stem(path), Source(path))
        else:
            series[_series_name(path)].append(path)
    for name, paths in series.items():
        name = name or "parts"
        if (name.casefold() in known and _stem(paths[0]) != name) or _are_parts(paths):
            found.add(name, Source(folder / name, tuple(paths)))
        else:
            for table, source in (pair for path in paths for pair in _tables_in_file(path)):
                found.add(table, source)
    return found


def _stem(path: Path) -> str:
    return reader.uncompressed(path).stem


def _series_name(path: Path) -> str:
    """A file's name without its number or date."""
    return _PART_NUMBER.sub("", _LEADING_DATE.sub("", _stem(path)))


def _are_parts(paths: list[Path]) -> bool:
    """Whether numbered files are one table. `orders_2.csv` beside `orders.csv` may be a copy."""
    if (
        len(paths) < 2
        or len(set(map(_stem, paths))) < len(paths)
        or _series_name(paths[0]) in map(_stem, paths)
    ):
        return False
    return all(reader.DATE_IN_NAME.search(path.name) for path in paths) or _share_columns(paths)


def _share_columns(paths: Collection[Path]) -> bool:
    headers = {frozenset(map(str.casefold, reader.column_names(path))) for path in paths}
    return len(headers - {frozenset()}) == 1


def _add_folder(found: Folder, folder: Path, taken: Collection[Path]) -> None:
    if next(folder.rglob("run.json"), None):
        found.left_out[folder] = "a folder of tfcomp's runs"
        return
    files = [path for path in sorted(folder.rglob("*")) if path.is_file() and path not in taken]
    parts = [
        path for path in files if reader.is_table_file(path) and not reader.is_hidden(path, folder)
    ]
    numbered = len(parts) > 1 and len(set(map(_series_name, parts))) == 1
    if not parts:
        found.left_out[folder] = "a folder without tables"
    elif numbered or _share_columns(parts):
        found.add(
            _stem(folder) if reader.format_of(folder) in reader.PARQUET else folder.name,
            Source(folder, (*parts,)),
        )
        found.left_out |= dict.fromkeys(set(files) - set(parts), "not a part of the folder's table")
    else:
        found.left_out[folder] = "a folder of different tables; move them up to use them"


def _tables_in_file(path: Path) -> Iterator[tuple[str, Source]]:
    sheets = reader.sheets_with_tables(path) if reader.format_of(path) in reader.EXCEL else []
    if len(sheets) > 1:
        yield from ((sheet, Source(path, sheet=sheet)) for sheet in sheets)
    else:
        yield _stem(path), Source(path)
