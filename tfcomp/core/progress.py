"""Progress bars, shown when the `tfcomp` logger would show its notes."""

import logging
import sys
from collections.abc import Iterable, Iterator

from tqdm import tqdm


def progress(title: str, total: int, unit: str = "image", initial: int = 0) -> tqdm:
    """A bar with the time left. In a log file it is redrawn rarely."""
    return tqdm(
        desc=title,
        total=total,
        initial=initial,
        unit=unit,
        mininterval=0.2 if sys.stderr.isatty() else 15,
        maxinterval=60,
        disable=not logging.getLogger("tfcomp").isEnabledFor(logging.INFO),
    )


def counted[T](title: str, items: Iterable[T], total: int, unit: str = "image") -> Iterator[T]:
    with progress(title, total, unit) as bar:
        for item in items:
            yield item
            bar.update()
