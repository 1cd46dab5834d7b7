"""A column as a possible key: its values, and what its name suggests."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from tfcomp.inputs.table import Table
from tfcomp.tasks.tables import columns
from tfcomp.tasks.tables.keys import loosely
from tfcomp.tasks.tables.names import plain
from tfcomp.tasks.tables.schema import MAIN, Relation

SAMPLE = 50_000
GENERIC_NAMES = ("id", "key")  # they mean something different in every table


@dataclass(eq=False)
class KeyColumn:
    number: int  # in the order of the tables and of their columns
    table: str
    name: str
    kind: str
    raw: Table

    @property
    def named_as_key(self) -> bool:
        return bool(columns.KEY_NAME.search(self.name))

    @cached_property
    def may_be_key(self) -> bool:
        """Whether it is a category, or is the first column and holds whole numbers."""
        if self.kind == "category":
            return True
        return self.name == self.raw.frame.columns[0] and self.is_discrete

    @cached_property
    def is_discrete(self) -> bool:
        """Whether it is a category, or holds whole numbers."""
        if self.kind == "category":
            return True
        return bool((columns.convert(self.raw, self.name, "number") % 1 == 0).all())

    @cached_property
    def is_primary_key(self) -> bool:
        cells = self.raw.frame[self.name]
        if cells.has_nulls() or not cells.head(SAMPLE).is_unique().all():
            return False
        return cells.n_unique() == len(cells) and self.may_be_key

    @cached_property
    def aliases(self) -> tuple[str, ...]:
        """What other tables may call it. For example, `regions.id` is their `region_id`."""
        if plain(self.name) not in GENERIC_NAMES:
            return (plain(self.name),)
        table = plain(self.table)
        stems = {
            table,
            table.removesuffix("s"),
            table.removesuffix("es"),
            re.sub("ies$", "y", table),
        }
        return tuple(stem + ending for stem in stems for ending in (*GENERIC_NAMES, ""))

    def as_keys(self, cells: pl.Series) -> pl.Series:
        """They are compared loosely, so that ids which lost their zeros still show a relation."""
        table = Table(self.raw.path, pl.DataFrame({"key": cells}))
        return loosely(columns.convert(table, "key", "category"))

    def _distinct(self, step: int) -> pl.Series:
        cells = self.raw.frame[self.name].gather_every(step)
        return self.as_keys(cells.unique()).drop_nulls().unique()

    @cached_property
    def sampled_values(self) -> pl.Series:
        return self._distinct(1 + self.raw.height // SAMPLE)

    @cached_property
    def values(self) -> pl.Series:
        return self._distinct(1)

    @cached_property
    def is_numbered(self) -> bool:
        """Whether its values are whole numbers that are not negative."""
        return bool(self.sampled_values.str.contains("^[0-9]+$").all())

    @cached_property
    def numbers(self) -> np.ndarray:
        return self.values.cast(pl.Float64, strict=False).drop_nulls().to_numpy()

    def overlaps(self, other: KeyColumn) -> bool:
        found = self.sampled_values.is_in(other.values.implode()).sum()
        return found > 0 if self.named_as_key else found > len(self.sampled_values) / 2

    def refers_to(self, other: KeyColumn) -> bool:
        name = plain(self.name)
        fits = name in other.aliases or (self.named_as_key and name.endswith(other.aliases))
        return other is not self and fits and self.overlaps(other)

    def relation(self, other: KeyColumn, kind: str, found_by: str = "") -> Relation:
        return Relation(self.table, [self.name], other.table, [other.name], kind, found_by)

    def reference(self, primary_key: KeyColumn, found_by: str = "") -> Relation:
        is_unique = self.table != MAIN and self.is_primary_key
        return self.relation(primary_key, "one_to_one" if is_unique else "many_to_one", found_by)
