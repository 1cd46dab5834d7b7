"""The few features that moved each row's score most, from LightGBM's Shapley values."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl

from tfcomp.tasks.tables import objectives, untimed
from tfcomp.tasks.tables.features import Feature, duration
from tfcomp.tasks.tables.schema import Schema
from tfcomp.tasks.tables.target import Target

if TYPE_CHECKING:
    from tfcomp.tasks.tables.boosting import Booster

# Shapley values take far longer than predictions, and a bag's models hardly differ in them.
_MODELS = 4
_CELLS_PER_BATCH = 2**22
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(12)
_AGES = ("age", "since_last", "since_first")
_DURATIONS = (*_AGES, "until_next", "gap")


class Reason(NamedTuple):
    feature: str
    value: str  # the row's
    effect: float  # on the score, in its units, against the average training row

    def __str__(self) -> str:
        return f"{self.feature} is {self.value} ({self.effect:+.3g})"


@dataclass(frozen=True)
class Explained:
    """A trained model, with its input for the rows to explain."""

    boosters: Sequence[Booster]
    target: Target
    schema: Schema
    features: Sequence[Feature]
    x: np.ndarray
    weight: float = 1.0  # in an ensemble


def effects(model: Explained, explained: np.ndarray) -> np.ndarray:
    """`(rows, features)` for each row's `explained` output, in that output's units."""
    from tfcomp.tasks.tables import boosting  # LightGBM is slow to load

    boosters = model.boosters[:_MODELS]
    target = model.target
    x = model.x
    outputs = len(target.outputs)
    total = np.zeros(x.shape, np.float32)
    step = max(1, _CELLS_PER_BATCH // (x.shape[1] * outputs))
    for start in range(0, len(x), step):
        rows = slice(start, start + step)
        inputs = np.ascontiguousarray(x[rows])
        for booster in boosters:
            raw = boosting.contributions(booster, inputs)
            shapley = np.reshape(raw, (len(inputs), outputs, -1))  # the last is the average row's
            link = objectives.link(booster.params["objective"], target)
            slopes = _mean_slopes(link, shapley[..., -1], shapley.sum(-1), explained[rows])
            total[rows] += np.einsum("ro,rof->rf", slopes, shapley[..., :-1])
    return total / len(boosters)


def _mean_slopes(
    link: objectives.Link, start: np.ndarray, end: np.ndarray, explained: np.ndarray
) -> np.ndarray:
    """`(rows, outputs)`: the explained output's gradient, averaged along the line of raw scores.

    Shapley values add up in log-odds or logarithms. Times these slopes, they add up in the score.
    """
    own = np.arange(start.shape[1]) == explained[:, None]
    slopes = np.zeros(start.shape)
    for node, weight in zip((_NODES + 1) / 2, _WEIGHTS / 2, strict=True):
        outputs = link(start + node * (end - start))
        if link is objectives.softmax:
            slopes += weight * outputs[own][:, None] * (own - outputs)
        elif link is objectives.sigmoid:
            slopes += weight * outputs * (1 - outputs)
        elif link is objectives.identity:
            slopes += weight
        else:  # exp or expm1
            slopes += weight * np.exp(start + node * (end - start))
    return slopes


def strongest(
    models: Iterable[Explained], target: Target, outputs: np.ndarray, count: int
) -> list[list[Reason]]:
    """Each row's reasons for its score, or for the probability of the class that is chosen."""
    explained = np.zeros(len(outputs), int)
    if target.problem == "multiclass":
        explained = target.metric.chosen(outputs, target.decision).argmax(1)
    is_flipped = target.problem == "binary" and not target.scored_class(target.score_names[0])
    sources: dict[str, tuple[Explained, int]] = {}
    totals: dict[str, np.ndarray] = {}  # an ensemble's members may share features
    for model in models:
        found = effects(model, explained) * model.weight * (-1 if is_flipped else 1)
        for number, name in enumerate(map(str, model.features)):
            sources.setdefault(name, (model, number))
            totals[name] = totals.get(name, 0) + found[:, number]
    names = list(totals)
    summed = np.column_stack(list(totals.values()))
    ranked = np.argsort(-np.abs(summed), axis=1, kind="stable")[:, :count]

    def reason(row: int, place: int) -> Reason:
        model, number = sources[names[place]]
        value = float(model.x[row, number])
        spelt = _spelt(model.features[number], names[place], value, model.schema)
        return Reason(*spelt, float(summed[row, place]))

    return [
        [reason(row, place) for place in places if summed[row, place]]
        for row, places in enumerate(ranked.tolist())
    ]


def _spelt(feature: Feature, name: str, value: float, schema: Schema) -> tuple[str, str]:
    """A feature's name and value as a person would give them."""
    if feature.op == "category":
        return name, "rare or missing" if np.isnan(value) else feature.vocabulary[int(value)]
    is_date = feature.op in _AGES and schema.time_column == untimed.TIME
    if is_date:
        name = name.removeprefix("seconds since ")
    elif feature.op in _DURATIONS:
        name = name.replace("seconds", "time", 1)
    if np.isnan(value):
        return name, "missing"
    if is_date:
        return name, untimed.date_of(value)
    if feature.op in _DURATIONS and not schema.counts_time:
        return name, duration(value, roughly=True) if value >= 2 else f"{value:g} seconds"
    digits = max(4, len(f"{abs(value):.0f}"))
    return name, np.format_float_positional(value, digits, fractional=False, trim="-")


def as_columns(reasons: Sequence[Sequence[Reason]], count: int) -> list[pl.Series]:
    return [
        pl.Series(
            f"reason_{place + 1}",
            [str(row[place]) if row[place:] else None for row in reasons],
            pl.String,
        )
        for place in range(count)
    ]
