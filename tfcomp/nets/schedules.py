"""Learning-rate schedules.

Each shape gives the fraction of the peak rate at a point of the training, `progress`, from 0 to 1.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

_WARM_UP = 0.1


def cosine(progress: float, epochs: float) -> float:
    """A linear warm-up, then half a cosine down to zero."""
    if progress < _WARM_UP:
        return progress / _WARM_UP
    return (1 + math.cos(math.pi * (progress - _WARM_UP) / (1 - _WARM_UP))) / 2


def two_pass(progress: float, epochs: float) -> float:
    """The full rate, then a fiftieth of it for the last epoch or, if shorter, the second half."""
    return 1.0 if progress < max(0.5, 1 - 1 / epochs) else 1 / 50


def constant(progress: float, epochs: float) -> float:
    return 1.0


SCHEDULES: dict[str, Callable[[float, float], float]] = {
    "cosine": cosine,
    "two_pass": two_pass,
    "constant": constant,
}


@dataclass(frozen=True)
class Schedule:
    shape: str  # a key of `SCHEDULES`
    peak_rate: float
    epochs: float

    def rate_at(self, progress: float) -> float:
        return self.peak_rate * SCHEDULES[self.shape](progress, self.epochs)
