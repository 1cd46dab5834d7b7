"""Matching the ids in a table to things that are already known: files, or a run's rows."""

import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from tfcomp.core.errors import InputError, listing
from tfcomp.core.table import Table

# These count as images, so that they are named and not passed over as stray files.
UNREADABLE_SUFFIXES = (".avif", ".heic", ".heif", ".jp2", ".jxl", ".dcm", ".pgm", ".ppm")
_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", *UNREADABLE_SUFFIXES}
_AMBIGUOUS = -1


def without_suffix(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    return stem if dot + suffix.lower() in _SUFFIXES else name


def ids_for(names: list[str], suffixed: bool) -> list[str]:
    """The shortest spelling that tells all the files apart."""
    bases = [name.rpartition("/")[2] for name in names]
    spellings = [bases] if suffixed else [[without_suffix(name) for name in spelling] for spelling in (bases, names)]
    return next((ids for ids in spellings if len(set(ids)) == len(ids)), names)


def _spellings(name: str) -> list[str]:
    """From the most exact to the loosest: with and without the suffix, then the folder."""
    name = unicodedata.normalize("NFC", name).replace("\\", "/")
    base = name.rpartition("/")[2]
    return [name, without_suffix(name), base, without_suffix(base)]


class IdIndex:
    """Finds a name whether or not either side has the folder, the suffix or the same case."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._exact: dict[str, int] = {}
        self._folded: dict[str, int] = {}
        for row, name in enumerate(names):
            for key in _spellings(name):
                for known, spelt in ((self._exact, key), (self._folded, key.casefold())):
                    known[spelt] = row if known.get(spelt, row) == row else _AMBIGUOUS
        self._exact.update((name, row) for row, name in enumerate(names))

    def _find(self, name: str) -> int | None:
        if name in self._exact:
            return self._exact[name]
        for key in _spellings(name):
            row = self._exact.get(key, self._folded.get(key.casefold()))
            if row is not None:
                # "dog/1.jpg" must not stand in for a missing "cat/1.jpg".
                ours, theirs = (n.replace("\\", "/").split("/")[-2:-1] for n in (name, self.names[row]))
                clash = ours and theirs and ours[0].casefold() != theirs[0].casefold()
                return None if clash and row != _AMBIGUOUS else row
        return None

    def position(self, name: str) -> int | None:
        """Where the one known name that fits is."""
        row = self._find(name)
        return None if row == _AMBIGUOUS else row

    def count_known(self, cells: Sequence[str]) -> int:
        """How many known things the first cells of a column name."""
        return len({self._find(cell) for cell in cells[:200]} - {None})

    def id_column(self, table: Table) -> int:
        """The column that names the most known things."""
        return max(range(len(table.names)), key=lambda c: (self.count_known(table.columns[c]), table.is_named(c)))

    def match(
        self, table: Table, column: int, among: str, extra_ok: bool = False, repeats_ok: bool = False
    ) -> np.ndarray:
        """For each row of the table, the position of its id; -1 for unknown ids if `extra_ok`."""
        if table.is_named(column) and self._find(table.names[column]) is not None:
            raise InputError(
                f"{table.path} starts with the id {table.names[column]!r}. Add a header line that names the columns."
            )
        ids = table.columns[column]
        found = [self._find(name) for name in ids]
        counts = Counter(found)
        for bad, problem in (
            (lambda f: f is None and not extra_ok, f"are not among {among}. Correct or remove them"),
            (lambda f: f == _AMBIGUOUS, f"fit several of {among}. Give the folder and the suffix"),
            (lambda f: f is not None and counts[f] > 1 and not repeats_ok, "are duplicates. Keep one row for each"),
        ):
            if rows := [f"line {table.lines[r]}: {ids[r]!r}" for r, f in enumerate(found) if bad(f)]:
                raise InputError(f"{table.path}: these ids {problem}:{listing(rows)}")
        return np.array([-1 if f is None else f for f in found])

    def order_of(self, ids: Sequence[str], theirs: str, ours: str) -> np.ndarray:
        """For each known name, its position among `ids`, which must name the same things."""
        found = [self._find(name) for name in ids]
        extra = [name for name, row in zip(ids, found, strict=True) if row in (None, _AMBIGUOUS)]
        missing = [self.names[row] for row in sorted(set(range(len(self.names))) - set(found))]
        twice = [self.names[row] for row, count in Counter(found).items() if row is not None and row >= 0 and count > 1]
        problems = [(extra, "only it has"), (missing, "it lacks"), (twice, "it has twice")]
        if reasons := [f"{what} {len(names)} ids, such as {names[0]!r}" for names, what in problems if names]:
            raise InputError(f"The rows of {theirs} are not those of {ours}:{listing(reasons)}")
        return np.argsort(np.array(found))

    def rows_in(self, table: Table, column: int) -> np.ndarray:
        """For each known name, its row in a table that may hold others too."""
        found = self.match(table, column, "the known ids", extra_ok=True)
        rows = np.full(len(self.names), -1)
        rows[found[found >= 0]] = np.flatnonzero(found >= 0)
        if missing := [self.names[i] for i in np.flatnonzero(rows < 0).tolist()]:
            raise InputError(f"{table.path} needs a row for each of these ids:{listing(missing)}")
        return rows
