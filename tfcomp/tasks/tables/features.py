"""A feature as data: what it is made of, its name, and its JSON."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from tfcomp.tasks.tables.schema import Link

AGGREGATES = {
    "count": "count of",
    "sum": "sum of",
    "mean": "mean",
    "spread": "spread of",
    "min": "least",
    "max": "greatest",
    "distinct": "distinct",
    "missing": "share missing of",
    "since_last": "seconds since the last of",
    "since_first": "seconds since the first of",
    "until_next": "seconds until the next of",
    "target": "earlier mean target",
}
CALENDAR = ("hour", "weekday", "day", "month")
ARITHMETIC = {"minus": "-", "over": "/", "times": "*"}
_UNITS = ((86_400, "day"), (3600, "hour"), (60, "minute"), (1, "second"))


@dataclass(frozen=True)
class Feature:
    """One column of the model's input.

    `hops` lead from the row to one row of another table: the latest earlier one with its key. There, a
    feature reads a `column`, or aggregates over the rows of `source`. Without a source, it aggregates
    `inputs` over the earlier main rows with the same `keys`.
    """

    op: str  # value, category, has, age, position, bin; or from CALENDAR, ARITHMETIC or AGGREGATES
    hops: tuple[Link, ...] = ()
    source: tuple[Link, ...] = ()
    column: str = ""
    keys: tuple["Feature", ...] = ()
    inputs: tuple["Feature", ...] = ()
    equals: str | None = None  # turns a category or list into 0 or 1
    vocabulary: tuple[str, ...] = ()  # of a category: the values that the model tells apart
    window: int = 0  # seconds
    last: int = 0
    future: bool = False

    @property
    def path(self) -> tuple[Link, ...]:
        """The links from the main row to the table that is read."""
        return (*self.hops, *self.source)

    @property
    def group(self) -> tuple[Any, ...]:
        """Aggregates of one group look at the same rows."""
        return self.hops, self.source, self.keys, self.op == "target"

    def __str__(self) -> str:
        path = [
            *(("latest " * link.many) + _step(link) for link in self.hops),
            *map(_step, self.source),
        ]
        subject = ".".join([*path, self.column] if self.column else path)
        subject += f"={self.equals}" if self.equals is not None else ""
        if self.op in ARITHMETIC:
            return f"({self.inputs[0]}) {ARITHMETIC[self.op]} ({self.inputs[1]})"
        if self.op not in AGGREGATES:
            names = {
                "age": f"seconds since {subject}",
                "bin": f"time bin of {_length(self.window)}",
            }
            names["position"] = f"position of {' in '.join(map(str, self.inputs))}"
            return names.get(self.op, f"{self.op} of the row" if self.op in CALENDAR else subject)
        name = AGGREGATES[self.op] if self.equals is None or self.op != "mean" else "share of"
        name += (
            f" {subject}"
            if subject
            else f" {self.inputs[0]}"
            if self.inputs
            else " rows" * (self.op != "target")
        )
        name += f" by {' and '.join(map(str, self.keys))}" * bool(self.keys)
        scope = (
            f" in the last {_length(self.window)}"
            if self.window
            else f" over the last {self.last}" * bool(self.last)
        )
        return name + scope + " (looks ahead)" * (self.future or self.op == "until_next")

    def as_json(self) -> dict[str, Any]:
        stored = {
            f.name: getattr(self, f.name)
            for f in dataclasses.fields(self)
            if getattr(self, f.name) != f.default
        }
        stored |= {
            name: list(map(dataclasses.asdict, stored[name]))
            for name in ("hops", "source")
            if name in stored
        }
        return stored | {
            name: [part.as_json() for part in stored[name]]
            for name in ("keys", "inputs")
            if name in stored
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Feature":
        def link(one: dict[str, Any]) -> Link:
            return Link(
                one["table"], tuple(one["ours"]), tuple(one["theirs"]), one["many"], one["shared"]
            )

        readers: dict[str, Any] = {
            "hops": link,
            "source": link,
            "keys": cls.from_json,
            "inputs": cls.from_json,
            "vocabulary": str,
        }
        fields: dict[str, Any] = {
            k: tuple(map(readers[k], v)) if k in readers else v
            for k, v in stored.items()
            if k != "name"
        }
        return cls(**fields)


def _step(link: Link) -> str:
    if not link.ours:
        return f"all {link.table}"
    return (
        link.table
        if link.ours == link.theirs
        else f"{link.table}({'+'.join(link.theirs if link.many else link.ours)})"
    )


def _length(seconds: int) -> str:
    size, unit = next((size, unit) for size, unit in _UNITS if seconds % size == 0)
    return unit if seconds == size else f"{seconds // size} {unit}s"
