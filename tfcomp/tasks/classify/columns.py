"""What a model takes from a table beside the labels: features, and which images go together."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import NamedTuple

import numpy as np

from tfcomp.core.arrays import Array
from tfcomp.core.errors import InputError
from tfcomp.inputs import features
from tfcomp.inputs.features import Feature
from tfcomp.inputs.schema import Schema
from tfcomp.inputs.table import Table
from tfcomp.inputs.values import one_spelling
from tfcomp.scoring.folds import link

log = logging.getLogger(__name__)


class RowInputs(NamedTuple):
    """What the table says of each image."""

    features: Array  # encoded: (images, inputs)
    pools: Array  # (images,): one number for the images that go together


@dataclass(frozen=True)
class Columns:
    """The columns that a model reads. It is stored with the run, and is false if it is empty."""

    features: Sequence[Feature] = ()
    key: str = ""  # images with one value in this column are pooled
    image_columns: Sequence[str] = ()  # if there are any, a key is a row, and gets one answer

    @classmethod
    def from_json(cls, stored: Mapping[str, Sequence]) -> Columns:
        listed = [Feature(**feature) for feature in stored.get("features", ())]
        return cls(listed, str(stored.get("key", "")), stored.get("image_columns", ()))

    def __bool__(self) -> bool:
        return bool(self.features or self.key)

    @property
    def names(self) -> list[str]:
        names = [self.key, *self.image_columns, *(feature.name for feature in self.features)]
        return list(filter(None, dict.fromkeys(names)))

    def read(self, table: Table, lines: np.ndarray) -> RowInputs:
        """`lines` has each image's line of the table, counted from 0."""
        values = [feature.read(table)[lines] for feature in self.features]
        encoded = self.encode(values, np.empty((len(lines), 0), np.float32))
        return RowInputs(encoded, self.pools(table, lines))

    def pools(self, table: Table, lines: np.ndarray) -> np.ndarray:
        """For each image, the first with its key. One with an empty key is alone."""
        if not self.key:
            return np.arange(len(lines))
        keys = table.text(self.key)
        if not self.image_columns:  # as the folds read groups
            keys = [one_spelling(key).casefold() for key in keys]
        return link(len(lines), [keys[line] or None for line in lines])

    def encode(self, values: Sequence[Array], empty: Array, xp: ModuleType = np) -> Array:
        """The features' inputs side by side. `empty` has the shape `(images, 0)`."""
        pairs = zip(self.features, values, strict=True)
        return xp.concatenate([empty, *(one.encode(own, xp) for one, own in pairs)], axis=1)

    def warn_of_unknown_values(self, table: Table) -> None:
        """Of new rows. Other spellings or units would otherwise lower the score in silence."""
        for feature in self.features:
            if feature.knots:
                values = feature.read(table)
                known = (feature.knots[0] <= values) & (values <= feature.knots[-1])
            else:
                known = np.isin(feature.read(table), feature.categories)
            if not known.any():
                message = "No value of %r in %s is like those of training: %s."
                log.warning(message, feature.name, table.path.name, feature)


class TableLines(NamedTuple):
    table: Table
    lines: np.ndarray  # each image's line of it, counted from 0


@dataclass(frozen=True)
class TrainingColumns:
    """The table of labels, and what a job takes from it."""

    table: Table = field(repr=False)
    lines: np.ndarray  # each image's line of it
    columns: Columns = Columns()

    def with_features(self, names: Sequence[str], labels: Collection[str]) -> TrainingColumns:
        found = list(dict.fromkeys(map(self.table.require, names)))
        if answers := [name for name in found if name in labels]:
            raise InputError(f"--features: {answers[0]!r} is the target. Leave it out.")
        learnt = [features.learn(self.table, name) for name in found]
        return replace(self, columns=replace(self.columns, features=learnt))

    def pooled_by(self, key: str) -> TrainingColumns:
        return replace(self, columns=replace(self.columns, key=key))

    def keys(self) -> np.ndarray:
        return np.array(self.table.text(self.columns.key))[self.lines]

    def pools(self) -> np.ndarray:
        return self.columns.pools(self.table, self.lines)

    def read(self) -> RowInputs:
        return self.columns.read(self.table, self.lines)


def label_columns(schema: Schema) -> list[str]:
    return [schema.label_heading] if schema.label_heading else schema.classes


def rows_differ(truth: np.ndarray, other: np.ndarray) -> np.ndarray:
    """For each row, whether any label does. Two missing labels are the same."""
    return ~np.isclose(truth, other, equal_nan=True).all(1)
