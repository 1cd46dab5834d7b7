"""The leaderboard, and the page that explains it."""

import logging
from collections.abc import Callable

from tfcomp.core import files
from tfcomp.core.exhibits import Exhibit
from tfcomp.core.run import Run
from tfcomp.core.settings import ReportSettings
from tfcomp.reporting import leaderboard

log = logging.getLogger(__name__)


def report(settings: ReportSettings, explain: Callable[[Run], list[Exhibit]]) -> str:
    if settings.output:
        files.check_writable(settings.output)
    runs = leaderboard.find_runs(settings.runs)
    leaderboard.record_public_scores(runs, settings.public_scores)
    boards = leaderboard.rank(runs)
    if settings.output:
        from tfcomp.reporting import page

        page.write(settings.output, boards, settings, explain)
        log.info("Wrote %s.", settings.output)
    return "\n\n".join(map(str, boards))
