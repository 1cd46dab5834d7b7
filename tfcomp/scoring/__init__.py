"""Metrics, folds, intervals and paired comparisons."""
