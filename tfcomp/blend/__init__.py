"""Decisions and ensembles, as scikit-learn-style estimators on plain arrays.

There are three kinds. A `Decision` turns probabilities into answers. A `Combiner` blends several
models' probabilities. A `CodeClassifier` classifies code vectors. None of them loads TensorFlow.
"""

from tfcomp.blend.attention import AttentionStack
from tfcomp.blend.averages import Average, Vote
from tfcomp.blend.code_vectors import PCASoftmax, RandomizedRidge, RidgeSoftmax
from tfcomp.blend.expected import ExpectedFBeta
from tfcomp.blend.selection import BaggedSelection
from tfcomp.blend.stacking import LogisticStack, MedianStack, RidgeStack
from tfcomp.blend.thresholds import (
    CautiousThresholds,
    CountMatching,
    FlatThreshold,
    GreedyThresholds,
)
from tfcomp.blend.tuned import ClassWeights, CutPoints, SharedThreshold, TagThresholds

__all__ = [
    "AttentionStack",
    "Average",
    "BaggedSelection",
    "CautiousThresholds",
    "ClassWeights",
    "CountMatching",
    "CutPoints",
    "ExpectedFBeta",
    "FlatThreshold",
    "GreedyThresholds",
    "LogisticStack",
    "MedianStack",
    "PCASoftmax",
    "RandomizedRidge",
    "RidgeSoftmax",
    "RidgeStack",
    "SharedThreshold",
    "TagThresholds",
    "Vote",
]
