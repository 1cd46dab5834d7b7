"""The report as one HTML file, with no scripts and nothing to fetch."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2

from tfcomp import __version__
from tfcomp.core import files
from tfcomp.core.settings import ReportSettings
from tfcomp.inputs import findings
from tfcomp.inputs.writing import write_table
from tfcomp.reporting import charts, overview
from tfcomp.reporting.exhibits import Bars, Exhibit, Grid, Lines, Listing, Pictures, Points
from tfcomp.reporting.leaderboard import Leaderboard
from tfcomp.runs.run import Run
from tfcomp.workflow import outputs

_ROWS_SHOWN = 12  # of a listing that also goes to a file
_NARROW = 70  # letters that a table can have across half the page


def _card(exhibit: Exhibit, csv_stem: Path, overwrite: bool = False) -> dict[str, Any]:
    card: dict[str, Any] = {"title": exhibit.title, "note": exhibit.note}
    if isinstance(exhibit, Listing):
        rows = exhibit.rows
        if exhibit.file:
            path = csv_stem.with_name(f"{csv_stem.name}_{exhibit.file}")
            outputs.check(path, (), overwrite)
            write_table(path, exhibit.header, rows)
            outputs.remember([path])
            rows = rows[:_ROWS_SHOWN]
            card["note"] = f"{exhibit.note} All {len(rows):,} are in {path.name}."
        cells = [
            ["" if c is None else f"{c:.4f}" if isinstance(c, float) else str(c) for c in row]
            for row in rows
        ]
        width = sum(
            3 + max(map(len, column)) for column in zip(exhibit.header, *cells, strict=True)
        )
        card |= {"header": exhibit.header, "rows": cells, "wide": width > _NARROW}
    elif isinstance(exhibit, Pictures):
        card |= {
            "pictures": [(caption, charts.picture(image)) for caption, image in exhibit.captioned],
            "wide": True,
        }
    elif isinstance(exhibit, Bars):
        longest = max(exhibit.values.values()) or 1
        card |= {
            "axis": exhibit.axis,
            "bars": [(name, value, value / longest) for name, value in exhibit.values.items()],
        }
    elif isinstance(exhibit, Lines | Points | Grid):
        card["chart"] = charts.chart(exhibit)
    return card


def _findings(board: Leaderboard) -> list[findings.Finding]:
    """Of the best run that has read the data."""
    return next(filter(None, (findings.load(entry.run.path) for entry in board.entries)), [])


def write(
    path: Path,
    boards: list[Leaderboard],
    settings: ReportSettings,
    explain: Callable[[Run], list[Exhibit]],
) -> None:
    sections = []
    for board in boards:
        parts = [
            (
                "",
                [
                    _card(exhibit, path)
                    for exhibit in overview.exhibits(
                        board, settings.public_rows, settings.private_rows
                    )
                ],
            )
        ]
        for entry in board.entries[: settings.details]:
            stem = path.with_name(path.stem + "_" + re.sub(r"[^\w.-]+", "_", entry.name))
            parts.append(
                (
                    entry.name,
                    [_card(exhibit, stem, settings.overwrite) for exhibit in explain(entry.run)],
                )
            )
        sections.append(
            {"board": board, "best": board.entries[0], "parts": parts, "findings": _findings(board)}
        )
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True
    )
    files.write_text(
        path, environment.get_template("page.html").render(sections=sections, version=__version__)
    )
    outputs.remember([path])
