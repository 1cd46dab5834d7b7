"""Choosing between ensemble methods by their rows' scores."""

import numpy as np

from tfcomp.core.metrics import standard_error


def compare(scores: dict[str, np.ndarray], sign: int, groups: np.ndarray | None) -> dict[str, dict[str, float]]:
    """Each method's score, how far it is behind the best, and two standard errors of that paired difference."""
    top = max(scores.values(), key=lambda rows: sign * rows.mean())
    return {
        name: {
            "score": float(rows.mean()),
            "behind": abs(float((top - rows).mean())),
            "noise": 2 * standard_error(top - rows, groups),
        }
        for name, rows in scores.items()
    }


def pick(comparison: dict[str, dict[str, float]], sign: int) -> str:
    """The first method that is within noise of the best one, and no worse than the best member."""
    floor = sign * comparison["best"]["score"]
    return next(
        name for name, row in comparison.items() if row["behind"] <= row["noise"] and sign * row["score"] >= floor
    )
