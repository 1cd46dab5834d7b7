"""How much memory a job may still use."""

import math
from collections.abc import Iterable

import psutil

from tfcomp.core.errors import InputError
from tfcomp.core.machine import container_room
from tfcomp.inputs.reader import Source, cell_count

_BYTES_PER_CELL = 40  # at the peak of reading, converting and sorting


def limit_of(flag: float | None) -> float:
    """--memory_limit in GB, which is infinite if the flag is not given."""
    return math.inf if flag is None else flag


def spare_bytes(limit: float) -> float:
    free = 0.9 * min(psutil.virtual_memory().available, container_room())
    return min(free, limit * 1e9 - psutil.Process().memory_info().rss)


def check_room(sources: Iterable[Source], limit: float = math.inf) -> None:
    """Refuse tables that would not fit, before reading them."""
    needed = _BYTES_PER_CELL * sum(map(cell_count, sources))
    spare = spare_bytes(limit)
    if needed > spare:
        raise InputError(
            f"The tables need about {needed / 1e9:.1f} GB of memory, and {spare / 1e9:.1f} GB are "
            "available. Raise --memory_limit, or leave out tables, columns or old rows."
        )
