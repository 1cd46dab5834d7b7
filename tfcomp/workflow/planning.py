"""The clock behind `--time_limit`, and how its time is shared between folds."""

import logging
import math
import time
from dataclasses import dataclass

_OUTSIDE = 2.0  # seconds for Python to start before the clock does, and to stop after it
_PLANNED = 0.95  # of the limit; the rest is for what plans miss
log = logging.getLogger(__name__)


class Budget:
    """Starts when it is made. Without a limit, time never runs out."""

    def __init__(self, seconds: float = math.inf) -> None:
        self._started = time.perf_counter()
        self._seconds = seconds

    def set_limit(self, limit: float | None) -> None:
        """Plan for a process that must end within `limit` seconds."""
        self._seconds = _PLANNED * limit - _OUTSIDE if limit else math.inf

    @property
    def spent(self) -> float:
        return time.perf_counter() - self._started

    @property
    def left(self) -> float:
        """Seconds that can still be planned for."""
        return self._seconds - self.spent


@dataclass(frozen=True)
class FoldCosts:
    """A task's estimates, in seconds."""

    held_out: float = 0  # what a fold needs beside its training, such as predicting its rows
    test: float = 0  # what each fold adds to the work after the last, such as predicting the test
    closing: float = 0  # the rest of that work
    least_training: float = 0  # for a fold to be worth starting
    # If so, a fold takes the time that it needs, and another starts only if as much is left.
    # Otherwise the folds share the time evenly.
    first_come: bool = False


def training_seconds(
    costs: FoldCosts, left: float, waiting: int, done: int, seconds_so_far: float
) -> float | None:
    """The time for the next of the `waiting` folds, or None if it is not worth starting.

    Fewer folds are trained well rather than all badly, but a run's first fold is always trained.
    """
    if math.isinf(left):
        return left
    room = left - costs.closing - done * costs.test
    overhead = costs.held_out + costs.test
    least = seconds_so_far / done if costs.first_come and done else costs.least_training
    affordable = room / (overhead + least + 1e-9)
    if done and affordable < 1:
        return None
    if room < overhead:
        log.warning("Even one fold may pass the time limit. It gets the least training.")
    sharing = 1 if costs.first_come else max(1, int(min(waiting, affordable)))
    return room / sharing - overhead
