"""What --known_at and --ignore say about tables and columns, and how questions suggest them."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from tfcomp.core.errors import InputError, listing
from tfcomp.inputs.table import Table

type Place = tuple[str, str]  # a table and a column; the column is "" for the whole table


@dataclass(frozen=True)
class Overrides:
    known_at: dict[Place, str]
    ignored: set[Place]
    ids: frozenset[Place] = frozenset()  # categories whatever they hold, as a question's entity is

    @classmethod
    def of(
        cls, known_at: Sequence[str], ignore: Sequence[str], tables: Mapping[str, Table]
    ) -> Overrides:
        times: dict[Place, str] = {}
        for item in known_at:
            subject, _, when = map(str.strip, item.rpartition("="))
            if not subject or not when:
                raise InputError(f"--known_at={item}: expected TABLE=WHEN or TABLE.COLUMN=WHEN.")
            table, column = _place("known_at", subject, tables)
            # WHEN may be a column that was named earlier, and then means that column's time.
            times[table, column] = times.get((table, when), when)
        return cls(times, {_place("ignore", subject, tables) for subject in ignore})

    def covers(self, table: str, column: str) -> bool:
        return (table, column) in self.known_at or (table, column) in self.ignored

    def dates(self, table: str) -> bool:
        """Whether --known_at says when the table's rows are known."""
        return (table, "") in self.known_at


def _place(flag: str, subject: str, tables: Mapping[str, Table]) -> Place:
    if subject in tables:
        return subject, ""
    prefixes = [name for name in tables if subject.startswith(f"{name}.")]
    if not prefixes:
        raise InputError(
            f"--{flag}: {subject!r} does not start with a table. "
            f"They are:{listing(list(tables), 30)}"
        )
    name = max(prefixes, key=len)
    return name, tables[name].require(subject.removeprefix(f"{name}."))


def flag(name: str, table: str, columns: Collection[str] = (), when: str = "") -> str:
    """A flag that answers a question, as it would be typed in a shell."""
    subjects = [f"{table}.{column}" for column in columns] or [table]
    items = ",".join(f"{subject}={when}" if when else subject for subject in subjects)
    return f"--{name}={shlex.quote(items)}"


def ask(questions: Sequence[str]) -> None:
    """Stop with all the questions at once, if there are any."""
    if len(questions) > 1:
        questions = [*questions, "Give each flag once, with commas between its answers."]
    if questions:
        raise InputError("\n".join(questions))
