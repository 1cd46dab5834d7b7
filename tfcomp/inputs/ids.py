"""Matching the ids in a table to things that are already known: files, or a run's rows."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from tfcomp.core.errors import InputError, listing

if TYPE_CHECKING:  # naming image files does not need Polars
    from tfcomp.inputs.table import Table

PICTURE_SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jpe",
    ".jfif",
    ".png",
    ".bmp",
    ".gif",
    ".webp",
    ".tif",
    ".tiff",
)
DICOM_SUFFIXES = (".dcm", ".dicom")
# These count as images, so that they are named and not passed over as stray files.
_UNREADABLE_SUFFIXES = (".avif", ".heic", ".heif", ".jp2", ".jxl", ".pgm", ".ppm")
_SUFFIXES = {*PICTURE_SUFFIXES, *DICOM_SUFFIXES, ".npy", *_UNREADABLE_SUFFIXES}
_AMBIGUOUS = -1
_SAMPLE = 200
_WHOLE_NUMBER = re.compile(r"0*(\d+?)(?:[.,]0+)?")
_IMAGE_HEADING = re.compile(r"image|img|file|path|photo|picture|fname", re.IGNORECASE)
_ID_HEADING = re.compile(r"id|name|key", re.IGNORECASE)
_INDEX_HEADING = re.compile(
    r"unnamed: \d+|__index_level_\d+__|index|idx|level_0|row.*|#|n[or]?\.?", re.IGNORECASE
)


def without_suffix(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    return stem if dot + suffix.lower() in _SUFFIXES else name


def ids_for(names: list[str], suffixed: bool) -> list[str]:
    """The shortest spelling that tells all the files apart."""
    bases = [name.rpartition("/")[2] for name in names]
    spellings = (
        [bases]
        if suffixed
        else [[without_suffix(name) for name in spelling] for spelling in (bases, names)]
    )
    return next((ids for ids in spellings if len(set(ids)) == len(ids)), names)


def _spellings(name: str) -> list[str]:
    """From the most exact to the loosest: without the suffix, the folder, and a number's zeros."""
    name = unicodedata.normalize("NFC", name).replace("\\", "/")
    base = name.rpartition("/")[2]
    stem = without_suffix(base)
    number = _WHOLE_NUMBER.fullmatch(stem)  # a spreadsheet turns 007 into 7, and pandas 7 into 7.0
    return [name, without_suffix(name), base, stem, *([f"\0{number[1]}"] if number else [])]


def _evidence(heading: str, cells: Sequence[str]) -> tuple[bool, ...]:
    """What speaks for a column as the ids, the weightiest first."""
    counts_rows = all(cell.isdigit() for cell in cells) and all(
        int(b) - int(a) == 1 for a, b in pairwise(cells)
    )
    return (
        all(without_suffix(cell) != cell for cell in cells),
        not (_INDEX_HEADING.fullmatch(heading) and counts_rows),
        len(set(cells)) > 0.9 * len(cells),
        bool(_IMAGE_HEADING.search(heading)),
        bool(_ID_HEADING.fullmatch(heading)) and not counts_rows,
    )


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
                ours, theirs = (
                    n.replace("\\", "/").split("/")[-2:-1] for n in (name, self.names[row])
                )
                clash = ours and theirs and ours[0].casefold() != theirs[0].casefold()
                return None if clash and row != _AMBIGUOUS else row
        return None

    def position(self, name: str) -> int | None:
        """Where the one known name that fits is."""
        row = self._find(name)
        return None if row == _AMBIGUOUS else row

    def count_known(self, cells: Sequence[str]) -> int:
        """How many known things some cells name."""
        return len({self._find(cell) for cell in set(cells)} - {None})

    def id_column(self, table: Table, given: str = "", usual: str = "") -> str:
        """The column that names the known things. Asks if two fit equally well.

        It is the one `given` by `--id_column`, if the table has that. The `usual` heading settles a
        tie.
        """
        if given and (column := table.find(given)):
            return column
        # A table that holds many other rows too may have to be read through.
        for rows in (_SAMPLE, table.height):
            cells = {name: table.text(name, rows) for name in table.frame.columns}
            known = {name: self.count_known(column) for name, column in cells.items()}
            if max(known.values()) >= min(20, len(self.names)):
                break
        # Row numbers can fit better than ids with a typo, so all that fit well are weighed.
        most = max(known.values())
        evidence = {name: _evidence(name, cells[name]) for name in cells if 2 * known[name] > most}
        best = [
            name for name in evidence if evidence[name] == max(evidence.values())
        ] or table.frame.columns[:1]
        if usual and (column := table.find(usual)) in best:
            return str(column)
        if len({tuple(map(self._find, cells[name])) for name in best}) > 1:
            flags = " or ".join(f"--id_column={name}" for name in best)
            raise InputError(f"{table.path}: several columns could be the ids. Pass {flags}.")
        return best[0]

    def match(
        self,
        table: Table,
        column: str,
        among: str,
        extra_ok: bool = False,
        repeats_ok: bool = False,
    ) -> np.ndarray:
        """For each row of the table, the position of its id; -1 for unknown ids if `extra_ok`."""
        if self._find(column) is not None:
            raise InputError(
                f"{table.path} starts with the id {column!r}. Add a header line that names the "
                "columns."
            )
        ids = table.text(column)
        found = [self._find(name) for name in ids]
        counts = Counter(found)
        for bad, problem in (
            (
                lambda f: f is None and not extra_ok,
                f"are not among {among}. Correct or remove them",
            ),
            (lambda f: f == _AMBIGUOUS, f"fit several of {among}. Give the folder and the suffix"),
            (
                lambda f: f is not None and counts[f] > 1 and not repeats_ok,
                "are duplicates. Keep one row for each",
            ),
        ):
            if rows := [f"{table.line(r)}: {ids[r]!r}" for r, f in enumerate(found) if bad(f)]:
                raise InputError(
                    f"{table.path}: these ids under {column!r} {problem}:{listing(rows)}"
                )
        return np.array([-1 if f is None else f for f in found])

    def order_of(
        self, ids: Sequence[str], theirs: str, ours: str, extra_ok: bool = False
    ) -> np.ndarray:
        """For each known name, its position among `ids`, which must name the same things."""
        found = [self._find(name) for name in ids]
        known = [position for position, row in enumerate(found) if row not in (None, _AMBIGUOUS)]
        extra = [
            name
            for name, row in zip(ids, found, strict=True)
            if row in (None, _AMBIGUOUS) and not extra_ok
        ]
        missing = [self.names[row] for row in sorted(set(range(len(self.names))) - set(found))]
        twice = [
            self.names[row]
            for row, count in Counter(found).items()
            if row is not None and row >= 0 and count > 1
        ]
        problems = [(extra, "only it has"), (missing, "it lacks"), (twice, "it has twice")]
        if reasons := [
            f"{what} {len(names)} ids, such as {names[0]!r}" for names, what in problems if names
        ]:
            raise InputError(f"The rows of {theirs} are not those of {ours}:{listing(reasons)}")
        return np.array(known)[np.argsort(np.array([found[position] for position in known]))]

    def rows_in(self, table: Table, column: str) -> np.ndarray:
        """For each known name, its row in a table that may hold others too."""
        found = self.match(table, column, "the known ids", extra_ok=True)
        rows = np.full(len(self.names), -1)
        rows[found[found >= 0]] = np.flatnonzero(found >= 0)
        if missing := [self.names[i] for i in np.flatnonzero(rows < 0).tolist()]:
            raise InputError(f"{table.path} needs a row for each of these ids:{listing(missing)}")
        return rows
