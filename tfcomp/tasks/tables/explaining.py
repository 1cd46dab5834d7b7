"""What a report shows of a table run."""

from dataclasses import replace

import numpy as np

from tfcomp.inputs.reader import read_table
from tfcomp.reporting.exhibits import Bars, Exhibit, Lines, Listing
from tfcomp.runs.run import Run
from tfcomp.tasks.tables.held_out import HeldOut
from tfcomp.tasks.tables.model import TableModel

_ROWS_PER_PERIOD = 250
_MAX_PERIODS = 15
_FEATURES_SHOWN = 15


def explain(run: Run) -> list[Exhibit]:
    model = TableModel(run)
    exhibits: list[Exhibit] = [_score_over_time(model)] if model.target.timed else []
    if model.is_ensemble:
        return exhibits
    return [*exhibits, _importance(run), _time_by_step(run), _stages(run)]


def _score_over_time(model: TableModel) -> Lines:
    rows = HeldOut.load(model.run)
    count = np.clip(len(rows.y) // _ROWS_PER_PERIOD, 2, _MAX_PERIODS)
    shares = np.linspace(0, 1, count, endpoint=False)
    starts = np.unique(np.quantile(rows.time, shares, method="lower"))
    periods = np.searchsorted(starts, rows.time, "right") - 1
    target = model.target
    if target.metric.is_custom:  # a report runs none of a run's code
        target = replace(target, metric_name="")
    truth = target.truth(rows.y)
    row_scores = target.metric.row_scores(truth, rows.predictions, periods, rows.id)
    scores = np.bincount(periods, row_scores) / np.bincount(periods)
    name = target.metric.name
    return Lines(
        f"{name} over time",
        "The held-out rows are divided into periods with equal numbers of rows. Each row was "
        "predicted by models that were trained only on earlier rows.",
        ("", name),
        {name: (starts.astype("datetime64[us]"), scores)},
    )


def _importance(run: Run) -> Bars:
    table = read_table(run.path / "importance.csv")
    features = table.text("feature", _FEATURES_SHOWN)
    shares = table.numbers("share_of_gain")[:_FEATURES_SHOWN].tolist()
    return Bars(
        "Importance",
        f"The most important of the {run.metrics['features']} features, by their share of "
        "LightGBM's gain. The run's importance.csv lists all of them.",
        "share of gain",
        dict(zip(features, shares, strict=True)),
    )


def _time_by_step(run: Run) -> Bars:
    metrics = run.metrics
    return Bars(
        "Time spent on each step",
        f"The job took {metrics['seconds']:.0f} s, and its final model is the average of "
        f"{metrics['models']} LightGBM models.",
        "seconds",
        metrics["seconds_by_step"],
    )


def _stages(run: Run) -> Listing:
    stages = run.metrics["feature_stages"]
    return Listing(
        "Feature stages",
        "Features are tried in stages. Those of a later stage are kept only if they lower the "
        "loss on rows that the trial's model was not trained on.",
        ["Stage", "Tried", "Kept"],
        [[stage["stage"], stage["tried"], stage["kept"]] for stage in stages],
    )
