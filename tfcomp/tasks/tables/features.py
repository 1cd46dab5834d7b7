"""A feature as data: what it is made of, its name, and its JSON."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tfcomp.tasks.tables.schema import Link, last_table

AGGREGATES = {  # each with the words that start a feature's name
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
Links = tuple[Link, ...]


@dataclass(frozen=True)
class Feature:
    """One column of the model's input.

    `hops` lead from the main row to one row of another table, which is the latest earlier row with
    its key. From there, a feature reads a `column`, or aggregates the rows that `source` leads to.
    An aggregate without a source is over the earlier main rows that have the same `keys`, and its
    values are those of the feature in `inputs`.
    """

    op: str  # value, category, has, age, position, bin; or from CALENDAR, ARITHMETIC or AGGREGATES
    hops: Links = ()
    source: Links = ()
    column: str = ""
    keys: tuple["Feature", ...] = ()
    inputs: tuple["Feature", ...] = ()
    equals: str | None = None  # turns a category or a list into 0 or 1
    vocabulary: tuple[str, ...] = ()  # the values of a category that the model tells apart
    window: int = 0  # aggregate only this many seconds of the past
    last: int = 0  # aggregate only this many of the latest rows
    future: bool = False  # aggregate later rows too

    @property
    def path(self) -> Links:
        """The links from the main row to the table that is read."""
        return (*self.hops, *self.source)

    @property
    def group(self) -> tuple[Links, Links, tuple["Feature", ...], bool]:
        """Aggregates of one group read the same rows."""
        return self.hops, self.source, self.keys, self.op == "target"

    def __str__(self) -> str:
        if self.op in AGGREGATES:
            return self._aggregate_name()
        if self.op in ARITHMETIC:
            return f"({self.inputs[0]}) {ARITHMETIC[self.op]} ({self.inputs[1]})"
        if self.op in CALENDAR:
            return f"{self.op} of the row"
        if self.op == "age":
            return f"seconds since {self._subject()}"
        if self.op == "bin":
            return f"time bin of {_duration(self.window)}"
        if self.op == "position":
            return f"position of {self.inputs[0]} in {self.inputs[1]}"
        return self._subject()

    def _subject(self) -> str:
        """What is read, as in `users.latest orders.state=paid`."""
        steps = [f"latest {_step(link)}" if link.many else _step(link) for link in self.hops]
        steps += [_step(link) for link in self.source]
        if self.column:
            steps.append(self.column)
        subject = ".".join(steps)
        return subject if self.equals is None else f"{subject}={self.equals}"

    def _aggregate_name(self) -> str:
        is_share = self.op == "mean" and self.equals is not None
        words = ["share of" if is_share else AGGREGATES[self.op]]
        if subject := self._subject():
            words.append(subject)
        elif self.inputs:
            words.append(str(self.inputs[0]))
        elif self.op != "target":
            words.append("rows")
        if self.keys:
            words.append("by " + " and ".join(map(str, self.keys)))
        if self.window:
            words.append(f"in the last {_duration(self.window)}")
        elif self.last:
            words.append(f"over the last {self.last}")
        if self.future or self.op == "until_next":
            words.append("(looks ahead)")
        return " ".join(words)

    def as_json(self) -> dict[str, object]:
        """Fields that have their default value are left out."""
        stored = {}
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value == field.default:
                continue
            if field.name in ("hops", "source"):
                value = [dataclasses.asdict(link) for link in value]
            elif field.name in ("keys", "inputs"):
                value = [part.as_json() for part in value]
            stored[field.name] = value
        return stored

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Feature":
        return cls(
            op=stored["op"],
            hops=tuple(map(_link_from_json, stored.get("hops", ()))),
            source=tuple(map(_link_from_json, stored.get("source", ()))),
            column=stored.get("column", ""),
            keys=tuple(map(cls.from_json, stored.get("keys", ()))),
            inputs=tuple(map(cls.from_json, stored.get("inputs", ()))),
            equals=stored.get("equals"),
            vocabulary=tuple(stored.get("vocabulary", ())),
            window=stored.get("window", 0),
            last=stored.get("last", 0),
            future=stored.get("future", False),
        )


def with_parts(features: Iterable[Feature]) -> Iterator[Feature]:
    """The features and, at any depth, their keys and inputs."""
    for feature in features:
        yield feature
        yield from with_parts((*feature.keys, *feature.inputs))


def vocabularies(features: Iterable[Feature]) -> dict[tuple[str, str], set[str]]:
    """The values that features name, by table and column."""
    found: dict[tuple[str, str], set[str]] = {}
    for feature in with_parts(features):
        values = feature.vocabulary if feature.equals is None else [feature.equals]
        if feature.column and values:
            found.setdefault((last_table(feature.path), feature.column), set()).update(values)
    return found


def _link_from_json(stored: Mapping[str, Any]) -> Link:
    ours = tuple(stored["ours"])
    theirs = tuple(stored["theirs"])
    return Link(stored["table"], ours, theirs, stored["many"], stored["shared"])


def _step(link: Link) -> str:
    if not link.ours:
        return f"all {link.table}"
    if link.ours == link.theirs:
        return link.table
    key = link.theirs if link.many else link.ours
    return f"{link.table}({'+'.join(key)})"


def _duration(seconds: int) -> str:
    size, unit = next((size, unit) for size, unit in _UNITS if seconds % size == 0)
    return unit if seconds == size else f"{seconds // size} {unit}s"
