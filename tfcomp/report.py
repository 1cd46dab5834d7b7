"""The `report` command."""

from collections.abc import Sequence
from typing import Any

from tfcomp import api, cli
from tfcomp.core.settings import ReportSettings


def _report(**flags: Any) -> None:
    """Print a leaderboard of runs, and write an HTML page that explains them."""
    print(api.report(**flags))


def main(arguments: Sequence[str] | None = None) -> None:
    cli.run("report", _report, [ReportSettings], arguments)


if __name__ == "__main__":
    main()
