"""Combining the directions of several folds or runs. `xp` is NumPy or `keras.ops`."""

from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

import numpy as np

from tfcomp.core.arrays import Array
from tfcomp.tasks.direction import angles, stages
from tfcomp.tasks.direction.trees import Trees


class Directions(NamedTuple):
    vectors: Array  # (events, 3)
    meta_features: Array  # (events, features): they tell an arbiter how reliable the vectors are


def arbiter_input(members: Sequence[Directions], xp: ModuleType = np) -> tuple[Array, Array]:
    """The candidates, which are the members with their vote and mean, and all meta-features."""
    vectors = xp.stack([member.vectors for member in members], axis=1)
    combined = xp.stack([angles.vote(vectors, xp), _mean(vectors, xp)], axis=1)
    candidates = xp.concatenate([vectors, combined], axis=1)
    meta_features = xp.concatenate([member.meta_features for member in members], axis=1)
    return candidates, meta_features


def combine(
    method: str, members: Sequence[Directions], arbiter: Trees | None = None, xp: ModuleType = np
) -> Directions:
    """By the arbiter if there is one, by "vote", or else by the mean."""
    stacked = xp.stack([member.vectors for member in members], axis=1)
    if arbiter:
        candidates, meta_features = arbiter_input(members, xp)
        vectors = stages.arbitrate(arbiter, candidates, meta_features, xp)
    elif method == "vote":
        vectors = angles.vote(stacked, xp)
    else:
        vectors = _mean(stacked, xp)
    return Directions(vectors, sum(member.meta_features for member in members) / len(members))


def _mean(vectors: Array, xp: ModuleType) -> Array:
    return angles.unit(xp.sum(vectors, axis=1), xp)
