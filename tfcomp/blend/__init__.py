"""Decisions and ensembles, as scikit-learn-style estimators on plain arrays.

There are three kinds. A `Decision` turns probabilities into tags. A `Combiner` blends several
models' probabilities. A `CodeClassifier` classifies code vectors. None of them loads TensorFlow.
"""

from tfcomp.blend.attention import AttentionStack
from tfcomp.blend.averages import Average, Vote
from tfcomp.blend.code_vectors import PCASoftmax, RandomizedRidge, RidgeSoftmax
from tfcomp.blend.expected import ExpectedFBeta
from tfcomp.blend.selection import BaggedSelection
from tfcomp.blend.stacking import LogisticStack, RidgeStack
from tfcomp.blend.thresholds import (
    CautiousThresholds,
    CountMatching,
    FlatThreshold,
    GreedyThresholds,
)

__all__ = [
    "AttentionStack",
    "Average",
    "BaggedSelection",
    "CautiousThresholds",
    "CountMatching",
    "ExpectedFBeta",
    "FlatThreshold",
    "GreedyThresholds",
    "LogisticStack",
    "PCASoftmax",
    "RandomizedRidge",
    "RidgeSoftmax",
    "RidgeStack",
    "Vote",
]
