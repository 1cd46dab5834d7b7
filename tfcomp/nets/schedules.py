"""Learning-rate schedules: the share of the peak rate at a point, from 0 to 1, of the training."""

import math
from collections.abc import Callable

_WARM_UP = 0.1


def cosine(done: float, passes: float) -> float:
    """A linear warm-up, then half a cosine down to zero."""
    if done < _WARM_UP:
        return done / _WARM_UP
    return (1 + math.cos(math.pi * (done - _WARM_UP) / (1 - _WARM_UP))) / 2


def two_pass(done: float, passes: float) -> float:
    """The full rate, then a fiftieth of it for the last pass (the second half, with fewer than two)."""
    return 1.0 if done < max(0.5, 1 - 1 / passes) else 1 / 50


def constant(done: float, passes: float) -> float:
    return 1.0


SCHEDULES: dict[str, Callable[[float, float], float]] = {"cosine": cosine, "two_pass": two_pass, "constant": constant}
