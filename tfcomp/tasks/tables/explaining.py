"""What a report shows of a table run."""

import numpy as np

from tfcomp.core import files
from tfcomp.inputs.reader import read_table
from tfcomp.reporting.exhibits import Bars, Exhibit, Lines, Listing
from tfcomp.runs.run import Run
from tfcomp.tasks.tables.model import Model


def explain(run: Run) -> list[Exhibit]:
    rows, metrics, target = files.read_arrays(run.path / "rows.npz"), run.metrics, Model(run).target
    edges = np.unique(
        np.quantile(
            rows["time"],
            np.linspace(0, 1, np.clip(len(rows["y"]) // 250, 2, 15), endpoint=False),
            method="lower",
        )
    )
    periods = np.searchsorted(edges, rows["time"], "right") - 1
    scores = np.bincount(
        periods, target.row_scores(rows["y"], rows["predictions"], periods)
    ) / np.bincount(periods)
    series = {target.metric: (edges.astype("datetime64[us]"), scores)}
    found: list[Exhibit] = [
        Lines(
            f"{target.metric} over time",
            "Periods of equally many rows, by models that saw only earlier ones.",
            ("", target.metric),
            series,
        )
    ]
    if "feature_stages" in metrics:
        table = read_table(run.path / "importance.csv")
        gains = dict(
            zip(
                table.text(table.names[0], 15), table.numbers(table.names[1]).tolist(), strict=False
            )
        )
        stages = [list(stage.values()) for stage in metrics["feature_stages"]]
        found += [
            Bars(
                "Importance",
                f"The first of {metrics['features']} features; importance.csv has all.",
                "share of gain",
                gains,
            ),
            Bars(
                "Where the budget went",
                f"{metrics['seconds']:.0f} s, for {metrics['models']} models.",
                "seconds",
                metrics["seconds_by_step"],
            ),
            Listing(
                "Feature stages",
                "A stage's features stay only if they help on later rows.",
                ["Stage", "Tried", "Kept"],
                stages,
            ),
        ]
    return found
