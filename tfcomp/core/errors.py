"""The one exception that commands show without a traceback."""

from collections.abc import Sequence


class InputError(ValueError):
    """Something that the user can put right. The message names the place and the cure."""


def listing(items: Sequence[object], most: int = 10) -> str:
    """Lay items out one a line, for the end of a message."""
    lines = [f"\n  {item}" for item in items[:most]]
    if len(items) > most:
        lines.append(f"\n  ... and {len(items) - most} more")
    return "".join(lines)
