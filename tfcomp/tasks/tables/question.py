"""A question that stands for labels, such as "no sale to this customer in the next 30 days"."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from tfcomp.core.errors import InputError
from tfcomp.tasks.tables.features import duration
from tfcomp.tasks.tables.settings import TableSettings

_ACTIVE_HORIZONS = 6
# Each with what it does to an entity's values, and its result if the entity has no event.
_AGGREGATES: dict[str, tuple[Callable[[pl.Expr], pl.Expr], int | None]] = {
    "any": (lambda values: values.cast(pl.Boolean).any().cast(pl.Int64), 0),
    "none": (lambda values: 1 - values.cast(pl.Boolean).any().cast(pl.Int64), 1),
    "count": (lambda values: values.cast(pl.Boolean).sum(), 0),
    "distinct": (lambda values: values.drop_nulls().n_unique(), 0),
    "sum": (lambda values: values.cast(pl.Float64).sum(), 0),
    "mean": (lambda values: values.cast(pl.Float64).mean(), None),
    "min": (lambda values: values.cast(pl.Float64).min(), None),
    "max": (lambda values: values.cast(pl.Float64).max(), None),
}
_OF_CONDITIONS = ("any", "none", "count")
_CALL = re.compile(r"\s*(\w+)\s*(?:\((.*)\))?\s*", re.DOTALL)


@dataclass(frozen=True, kw_only=True)
class Question:
    """The flags of a question. A run stores them, so that it can find the entities to score."""

    entity: str
    event: str
    time_column: str  # of the events; "" until it has been found
    where: str
    aggregate: str
    horizon: float  # seconds
    active: float

    @classmethod
    def of(cls, settings: TableSettings) -> Question | None:
        if settings.horizon is None:
            return None
        return cls(
            entity=settings.entity,
            event=settings.event,
            time_column=settings.time_column or "",
            where=settings.where,
            aggregate=settings.aggregate,
            horizon=float(settings.horizon),
            active=float(settings.active or _ACTIVE_HORIZONS * settings.horizon),
        )

    def call(self) -> tuple[str, str]:
        """The aggregate's function, and its argument."""
        match = _CALL.fullmatch(self.aggregate)
        function = match[1].lower() if match else ""
        argument = (match[2] or "").strip().removeprefix("*") if match else ""
        if function not in _AGGREGATES or not (argument or function in _OF_CONDITIONS):
            raise InputError(
                f"--aggregate={self.aggregate}: expected any, none or count, or one of sum, mean, "
                "min, max and distinct with its column, as in 'sum(price*quantity)'."
            )
        return function, argument

    @property
    def has_classes(self) -> bool:
        return self.call()[0] in ("any", "none")

    @property
    def target_name(self) -> str:
        function, _ = self.call()
        return f"{'no' if function == 'none' else function}_{self.event}_ahead"

    @property
    def reduction(self) -> tuple[pl.Expr, int | None]:
        """An entity's label from its events' column `value`, and its label if it has none."""
        reduce, if_empty = _AGGREGATES[self.call()[0]]
        return reduce(pl.col("value")), if_empty

    def describe(self, counts_time: bool) -> str:
        horizon, active = (
            f"{seconds:g}" if counts_time else duration(round(seconds))
            for seconds in (self.horizon, self.active)
        )
        events = f"{self.event} where {self.where}" if self.where else self.event
        return (
            f"{self.aggregate} of {events} in the next {horizon}, for each {self.entity} that had "
            f"one in the last {active}"
        )
