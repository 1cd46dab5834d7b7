"""Writing CSV files, in which users' text stays text."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from tfcomp.core.files import atomic

# What a spreadsheet would run. Ids such as "-x7Qa" are left alone: a scorer must find them.
FORMULA = re.compile(r"=|[-+@].*[(|!]", re.DOTALL)


def guarded(row: Sequence[object]) -> list[object]:
    """Text that a spreadsheet would run gets a leading apostrophe."""
    return [f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell for cell in row]


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with atomic(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(guarded(header))
        writer.writerows(map(guarded, rows))
