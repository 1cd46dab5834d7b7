"""The leaderboard, and the page that explains it."""

import logging
from collections.abc import Callable

from tfcomp.core.settings import ReportSettings
from tfcomp.reporting import leaderboard
from tfcomp.reporting.exhibits import Exhibit
from tfcomp.runs.run import Run
from tfcomp.workflow import outputs

log = logging.getLogger(__name__)


def report(settings: ReportSettings, explain: Callable[[Run], list[Exhibit]]) -> str:
    runs = leaderboard.find_runs(settings.runs)
    if settings.output:
        outputs.check(settings.output, [run.path for run in runs.values()], settings.overwrite)
    else:
        settings.refuse(
            ("public_rows", "private_rows", "details", "overwrite"),
            "is for the page, and needs --output",
        )
    leaderboard.record_public_scores(runs, settings.public_scores)
    boards = leaderboard.rank(runs)
    if settings.output:
        from tfcomp.reporting import page

        page.write(settings.output, boards, settings, explain)
        log.info("Wrote %s.", settings.output)
    return "\n\n".join(map(str, boards))
