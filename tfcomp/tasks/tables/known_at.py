"""When a value becomes known, as a sum such as `scheduled + delay*1m + 30m`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

import polars as pl

from tfcomp.core.options import Seconds
from tfcomp.tasks.tables.reading import safe_name

ALWAYS = "always"  # as soon as its row is
_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T][\d:]+)?")


def _terms(text: str, kinds: Mapping[str, str]) -> list[str]:
    """A plus sign within a column's name adds nothing."""
    with_plus = sorted(
        (name for name in kinds if "+" in name and name != text), key=len, reverse=True
    )
    for name in with_plus:
        text = text.replace(name, name.replace("+", "\0"))
    return [term.strip().replace("\0", "+") for term in text.split("+")]


@dataclass(frozen=True)
class TimeExpression:
    time: str | None  # a column of times
    lengths: dict[str, float]  # columns of numbers, with the seconds that one of each stands for
    seconds: float

    @classmethod
    def parse(cls, text: str, kinds: Mapping[str, str]) -> "TimeExpression":
        """Raises ValueError with the term that is wrong."""
        if kinds.get(text) == "time":
            return cls(text, {}, 0)
        time = None
        lengths = {}
        seconds = 0.0
        anchored = False
        for term in _terms(text, kinds):
            column, _, unit = map(str.strip, term.rpartition("*"))
            term, column = (safe_name(name) for name in (term, column))
            if kinds.get(term) == "time" and not anchored:
                time = term
                anchored = True
            elif _DATE.fullmatch(term) and not anchored:
                seconds += (datetime.fromisoformat(term) - datetime(1970, 1, 1)) / timedelta(
                    seconds=1
                )
                anchored = True
            elif not re.match(r"\d", unit) or (column and kinds.get(column) != "number"):
                raise ValueError(
                    f"{term!r} is none of: a column of times, a column of numbers with its unit "
                    "as in delay*1m, a length such as 30m"
                )
            elif column:
                lengths[column] = float(Seconds(unit))
            else:
                seconds += Seconds(unit)
        if not anchored and not lengths:
            raise ValueError(f"{text!r} needs a column of times to count from")
        return cls(time, lengths, seconds)

    def times(self, frame: Mapping[str, pl.Series] | pl.DataFrame) -> pl.Series:
        """Microseconds since 1970; null where a term is."""
        terms = [
            (frame[name] * unit * 1e6).cast(pl.Int64, strict=False)
            for name, unit in self.lengths.items()
        ]
        first, *others = [frame[self.time], *terms] if self.time else terms
        return sum(others, first) + round(self.seconds * 1e6)
