"""Running networks forward: batch sizes, overlapping calls, and the check for NaN."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from tfcomp.core.errors import InputError

NAN_CURE = (
    "Pass --precision=float32 or, in training, start a new --run with a lower --learning_rate."
)
Item = TypeVar("Item")
Result = TypeVar("Result")


def batch_size(height: int, width: int) -> int:
    """Enough images to fill the cores, and few enough that their maps mostly stay in the cache."""
    return int(np.clip(2**20 // (height * width), 8, 256))


def overlapped(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, with two calls under way while the caller handles a result."""
    with ThreadPoolExecutor(2) as pool:
        waiting: deque[Future[Result]] = deque()
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > 2:
                yield waiting.popleft().result()
        for future in waiting:
            yield future.result()


def require_finite(*outputs: ArrayLike) -> None:
    if not all(np.isfinite(output).all() for output in outputs):
        raise InputError(f"The network predicts NaN. {NAN_CURE}")
