"""The clock behind `--time_limit`."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

_OUTSIDE = 2.0  # seconds for Python to start before the clock does, and to stop after it
log = logging.getLogger(__name__)


class Budget:
    """Starts when it is made. Without a limit, time never runs out."""

    def __init__(self, limit: float | None = None) -> None:
        self.whole_job = True
        self.started = time.perf_counter()
        self.limit = limit or math.inf

    @property
    def spent(self) -> float:
        return time.perf_counter() - self.started

    @property
    def left(self) -> float:
        """Seconds that can still be planned for. A twentieth of the limit is kept for what plans miss."""
        return (0.95 * self.limit - _OUTSIDE if self.whole_job else self.limit) - self.spent

    def part(self, seconds: float) -> "Budget":
        """A budget for one step, starting now. The margins stay with this one."""
        part = Budget(max(seconds, 1e-3))
        part.whole_job = False
        return part


@dataclass(frozen=True)
class FoldClock:
    """Shares a budget between the folds that wait. Fewer folds are trained rather than none well."""

    budget: Budget
    waiting: Sequence[int]
    each: float = 0  # seconds that a fold needs beside its training, such as for its held-out rows
    later: float = 0  # and that it adds to the work after the last fold
    closing: float = 0  # the rest of that work
    least: float = 0  # of training, for a fold to be worth starting

    def training_seconds(self, fold: int, done: int) -> float | None:
        """None if there is no time for this fold. The first is always trained."""
        room, overhead = self.budget.left - self.closing - done * self.later, self.each + self.later
        count = min(len(self.waiting) - self.waiting.index(fold), room / (overhead + self.least + 1e-9))
        if not done and room < overhead:
            log.warning(
                "Even one fold may pass the time limit. It gets the least training, and is finished all the same."
            )
        return None if done and count < 1 else room / max(1, int(count)) - overhead
