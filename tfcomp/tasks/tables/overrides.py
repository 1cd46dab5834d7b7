"""What --known_at and --ignore say of tables and columns, and the questions that ask for them."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from tfcomp.core.errors import InputError, listing
from tfcomp.inputs.table import Table

Place = tuple[str, str]  # a table and a column, which is "" for the whole table


@dataclass(frozen=True)
class Overrides:
    known_at: dict[Place, str]
    ignored: set[Place]

    @classmethod
    def of(
        cls, known_at: Sequence[str], ignore: Sequence[str], raws: Mapping[str, Table]
    ) -> "Overrides":
        times: dict[Place, str] = {}
        for item in known_at:
            subject, _, when = map(str.strip, item.rpartition("="))
            if not subject or not when:
                raise InputError(f"--known_at={item}: expected TABLE=WHEN or TABLE.COLUMN=WHEN.")
            table, column = _place("known_at", subject, raws)
            # A column may be known together with one that was named before it.
            times[table, column] = times.get((table, when), when)
        return cls(times, {_place("ignore", subject, raws) for subject in ignore})

    def covers(self, table: str, column: str) -> bool:
        return (table, column) in self.known_at or (table, column) in self.ignored


def _place(flag: str, subject: str, raws: Mapping[str, Table]) -> Place:
    if subject in raws:
        return subject, ""
    tables = sorted((name for name in raws if subject.startswith(f"{name}.")), key=len)
    if not tables:
        raise InputError(
            f"--{flag}: {subject!r} does not start with a table. They are:{listing(list(raws), 30)}"
        )
    return tables[-1], raws[tables[-1]].require(subject.removeprefix(f"{tables[-1]}."))


def flag(name: str, table: str, columns: Collection[str] = (), when: str = "") -> str:
    """An answer, as it is typed."""
    subjects = [f"{table}.{column}" for column in columns] or [table]
    items = ",".join(f"{subject}={when}" if when else subject for subject in subjects)
    return f"--{name}={shlex.quote(items)}"


def ask(questions: Sequence[str]) -> None:
    """Stop with all the questions at once."""
    if questions:
        hint = ["Give each flag once, with commas between its answers."] if questions[1:] else []
        raise InputError("\n".join([*questions, *hint]))
