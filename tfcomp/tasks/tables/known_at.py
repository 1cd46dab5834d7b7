"""When a value becomes known, as an expression such as `scheduled + delay*1m + 30m`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

import polars as pl

from tfcomp.core.options import Seconds
from tfcomp.inputs.table import safe_name

ALWAYS = "always"  # the value is known as soon as its row is
_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T][\d:]+)?")
_EPOCH = datetime(1970, 1, 1)


def _terms(text: str, kinds: Mapping[str, str]) -> list[str]:
    """Split at the plus signs that are not part of a column's name."""
    with_plus = [name for name in kinds if "+" in name and name != text]
    for name in sorted(with_plus, key=len, reverse=True):
        text = text.replace(name, name.replace("+", "\0"))
    return [term.strip().replace("\0", "+") for term in text.split("+")]


@dataclass(frozen=True)
class TimeExpression:
    """The sum of a column of times, columns of durations and a constant."""

    time: str | None
    durations: dict[str, float]  # columns of numbers, each with its unit in seconds
    seconds: float

    @classmethod
    def parse(cls, text: str, kinds: Mapping[str, str]) -> TimeExpression:
        """Raises a ValueError that names the term that is wrong."""
        if kinds.get(text) == "time":
            return cls(text, {}, 0)
        time = None
        durations = {}
        seconds = 0.0
        has_start = False
        for term in map(safe_name, _terms(text, kinds)):
            column, _, unit = map(str.strip, term.rpartition("*"))
            column = safe_name(column)
            if kinds.get(term) == "time" and not has_start:
                time = term
                has_start = True
            elif _DATE.fullmatch(term) and not has_start:
                seconds += (datetime.fromisoformat(term) - _EPOCH).total_seconds()
                has_start = True
            elif not re.match(r"\d", unit) or (column and kinds.get(column) != "number"):
                raise ValueError(
                    f"{term!r} is none of: a column of times, a column of numbers with its unit "
                    "as in delay*1m, a length such as 30m"
                )
            elif column:
                durations[column] = float(Seconds(unit))
            else:
                seconds += Seconds(unit)
        if not has_start and not durations:
            raise ValueError(f"{text!r} needs a column of times to count from")
        return cls(time, durations, seconds)

    def times(self, frame: Mapping[str, pl.Series] | pl.DataFrame) -> pl.Series:
        """Microseconds since 1970. The result is null where any term is null."""
        terms = [frame[self.time]] if self.time else []
        for name, unit in self.durations.items():
            terms.append((frame[name] * unit * 1e6).cast(pl.Int64, strict=False))
        return sum(terms[1:], terms[0]) + round(self.seconds * 1e6)
