"""A feature as data: what it is made of, its name, and its JSON."""

import dataclasses
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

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
    "days": "distinct days of",
    "gap": "mean seconds between the days of",
    "overdue": "usual gaps since the last of",
    "pending": "count of rows still awaiting",
}
_OF_ROWS_ALONE = ("count", "since_last", "since_first", "until_next", "days", "gap", "overdue")
CALENDAR = ("hour", "weekday", "day", "month")
ARITHMETIC = {"minus": "-", "over": "/", "times": "*"}
_UNITS = ((86_400, "day"), (3600, "hour"), (60, "minute"), (1, "second"))
type Links = tuple[Link, ...]


class Condition(NamedTuple):
    """A category that equals a value, or a number that is below or above one."""

    column: str
    comparison: str  # =, < or >
    value: str


@dataclass(frozen=True)
class Feature:
    """One column of the model's input.

    `hops` lead from the main row to one row of another table, which is the latest earlier row with
    its key. From there, a feature reads a `column`, or aggregates the rows that `source` leads to.
    An aggregate without a source is over the earlier main rows that have the same `keys`, and its
    values are those of the feature in `inputs`.

    `factor`, `divisor` and `where` name columns of the `row_table`.
    """

    # One of value, category, has, words, age, staleness, position and bin, or else from CALENDAR,
    # ARITHMETIC or AGGREGATES.
    op: str
    hops: Links = ()
    source: Links = ()
    column: str = ""
    keys: tuple[Feature, ...] = ()
    inputs: tuple[Feature, ...] = ()
    equals: str | None = None  # turns a category or a list into 0 or 1
    vocabulary: tuple[str, ...] = ()  # the values of a category that the model tells apart
    window: int = 0  # aggregate only this many seconds of the past
    last: int = 0  # aggregate only this many of the latest rows
    future: bool = False  # aggregate later rows too
    factor: str = ""  # a column that multiplies each value before it is aggregated
    divisor: str = ""  # or that divides it
    where: tuple[Condition, ...] = ()  # aggregate only these rows
    half_life: int = 0  # a row's weight halves with every this many seconds of its age
    tenure: int = 0  # divide by the days since the first row, lengthened by this many seconds
    text: str = ""  # what is measured of a text: see `texts`

    @property
    def path(self) -> Links:
        """The links from the main row to the table that is read."""
        return (*self.hops, *self.source)

    @property
    def row_table(self) -> str:
        """The table whose rows are aggregated. For the prices of an order's items, the items."""
        return next((link.table for link in self.source[::-1] if link.many), last_table(self.path))

    @property
    def group(self) -> Hashable:
        """Aggregates of one group read the same rows."""
        return self.hops, self.source, self.keys, self.op == "target", self.where

    @property
    def values(self) -> Hashable:
        """Within a group, these aggregate the same values."""
        return self.column, self.inputs, self.equals, self.factor, self.divisor, self.text

    @property
    def reads_values(self) -> bool:
        return self.op not in _OF_ROWS_ALONE

    def __str__(self) -> str:
        if self.op in AGGREGATES:
            return self._aggregate_name()
        if self.op in ARITHMETIC:
            return f"({self.inputs[0]}) {ARITHMETIC[self.op]} ({self.inputs[1]})"
        if self.op in CALENDAR:
            return f"{self.op} of the row"
        if self.op == "age":
            return f"seconds since {self._subject()}"
        if self.op == "staleness":
            return f"seconds since the end of {last_table(self.source)}"
        if self.op == "bin":
            return f"time bin of {duration(self.window)}"
        if self.op == "position":
            return f"position of {self.inputs[0]} in {self.inputs[1]}"
        if self.op == "words":
            return f"the words of {self._subject()}"
        return self._subject()

    def _subject(self) -> str:
        """What is read, as in `users.latest orders.state=paid`."""
        steps = []
        for number, link in enumerate(self.path):
            step = _step(link, self.path[number - 1] if number else None)
            steps.append(f"latest {step}" if link.many and number < len(self.hops) else step)
        if self.column:
            steps.append(self.column)
        subject = ".".join(steps)
        if self.factor or self.divisor:
            return f"{subject} {'*' if self.factor else '/'} {self.factor or self.divisor}"
        if self.equals is not None:
            return f"{subject} with '{self.equals}'" if self.text else f"{subject}={self.equals}"
        return f"{self.text} in {subject}" if self.text else subject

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
        if self.where:
            words.append("where " + " and ".join(" ".join(one) for one in self.where))
        if self.tenure:
            words.append("per day since the first")
        elif self.half_life:
            words.append(f"weighted by recency (halved every {duration(self.half_life)})")
        elif self.window:
            words.append(f"in the last {duration(self.window)}")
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
    def from_json(cls, stored: Mapping[str, Any]) -> Feature:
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
            factor=stored.get("factor", ""),
            divisor=stored.get("divisor", ""),
            where=tuple(Condition(*one) for one in stored.get("where", ())),
            half_life=stored.get("half_life", 0),
            tenure=stored.get("tenure", 0),
            text=stored.get("text", ""),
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
        if feature.column and values and not feature.text:
            found.setdefault((last_table(feature.path), feature.column), set()).update(values)
        for column, comparison, value in feature.where:
            if comparison == "=":
                found.setdefault((feature.row_table, column), set()).add(value)
    return found


def _link_from_json(stored: Mapping[str, Any]) -> Link:
    ours = tuple(stored["ours"])
    theirs = tuple(stored["theirs"])
    return Link(stored["table"], ours, theirs, stored["many"], stored["shared"])


def _step(link: Link, previous: Link | None) -> str:
    """The table, with its key unless that goes without saying."""
    if not link.ours:
        return f"all {link.table}"
    goes_on = previous and (previous.theirs, previous.ours) == (link.ours, link.theirs)
    if goes_on or (link.ours == link.theirs and len(link.ours) == 1):
        return link.table
    key = link.theirs if link.many else link.ours
    return f"{link.table}({'+'.join(key)})"


def duration(seconds: float, roughly: bool = False) -> str:
    fitting = (
        one for one in _UNITS if (seconds >= 2 * one[0] if roughly else not seconds % one[0])
    )
    size, unit = next(fitting, _UNITS[-1])
    return unit if seconds == size else f"{round(seconds / size)} {unit}s"
