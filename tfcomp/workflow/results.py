"""Recording a run's result, in the same files for every task and for ensembles."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from tfcomp.core import files
from tfcomp.runs.run import Run
from tfcomp.scoring import resampling
from tfcomp.scoring.metric import Metric

if TYPE_CHECKING:
    from tfcomp.runs.board import Board


@dataclass(frozen=True, kw_only=True)
class Result:
    """The held-out rows, each predicted and scored by what was fitted without it."""

    metric: Metric
    ids: np.ndarray
    folds: np.ndarray
    groups: np.ndarray  # one number for rows that belong together
    truth: np.ndarray  # numbers; only their fingerprint is kept
    columns: Sequence[str]
    predictions: np.ndarray  # (rows, columns)
    scores: np.ndarray  # (rows,); their mean is the run's score
    baseline: float  # the score of an answer that needs no model
    model: Mapping[str, object]  # for model.json: what the task's `Model` needs to know
    other_scores: Mapping[str, float] = field(default_factory=dict)
    details: Mapping[str, object] = field(default_factory=dict)  # more for metrics.json
    draw: Callable[[Board], None] | None = None  # adds pictures to TensorBoard


def record(
    run: Run, result: Result, write_test: Callable[[Run], None], seconds: Callable[[], float]
) -> None:
    """Write the model's description, the rows and the test predictions, and finish the run."""
    from tfcomp.runs.board import Board

    run.reopen()
    metrics = _metrics(result)
    if cut_short := run.fits_cut_short():
        metrics["cut_short"] = cut_short
    files.write_json(run.path / "model.json", {"folds": metrics["fold_numbers"], **result.model})
    keys = {"id": result.ids, "fold": result.folds}
    run.write_frame("oof.parquet", keys, result.columns, result.predictions)
    keys["group"] = result.groups
    run.write_frame("scores.parquet", keys, ["score"], result.scores[:, None])
    board = Board.summary(run, metrics)
    if result.draw:
        result.draw(board)
    write_test(run)
    run.finish(metrics, seconds())


def _metrics(result: Result) -> dict[str, object]:
    scores = result.scores
    truth = result.truth
    fold_numbers = np.unique(result.folds).tolist()
    # It tells data sets with the same ids apart, whatever the order of their rows and classes.
    truth_fingerprint = files.digest(
        np.sort(truth[truth != 0]), np.sort(np.count_nonzero(truth, axis=0), axis=None)
    )
    return {
        "metric": result.metric.name,
        "greater_is_better": result.metric.greater_is_better,
        "oof": float(scores.mean()),
        "interval": resampling.interval(scores[:, None], result.groups)[0].tolist(),
        "baseline": result.baseline,
        "folds": [float(scores[result.folds == fold].mean()) for fold in fold_numbers],
        "fold_numbers": fold_numbers,
        "rows": len(scores),
        "truth": truth_fingerprint,
        "scores": dict(result.other_scores),
        **result.details,
    }
