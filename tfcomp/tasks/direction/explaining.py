"""What a report shows of a direction run."""

import numpy as np

from tfcomp.core import files
from tfcomp.reporting.exhibits import Bars, Exhibit, Lines
from tfcomp.runs.run import Run
from tfcomp.tasks.direction import angles


def explain(run: Run) -> list[Exhibit]:
    rows, metrics = files.read_arrays(run.path / "rows.npz"), run.metrics
    errors = {
        "line fit": rows["errors"][0],
        "this run": angles.between(rows["directions"], rows["truth"]),
    }
    edges = np.unique(
        np.quantile(rows["count"], [0, 0.1, 0.25, 0.5, 0.75, 0.9, 0.96, 0.99], method="lower")
    )
    bins = np.searchsorted(edges, rows["count"], "right") - 1
    lengths = [np.median(rows["count"][bins == number]) for number in range(len(edges))]
    by_length = {
        name: (lengths, np.bincount(bins, one) / np.bincount(bins)) for name, one in errors.items()
    }
    shares = np.linspace(0, 1, 101)
    kept = ", ".join(name for name, folds in metrics.get("kept", {}).items() if folds)
    return [
        Bars(
            "Error by stage",
            f"On held-out events. {f'In use: {kept}.' * bool(kept)}",
            "mean error (rad)",
            metrics["stages"],
        ),
        Lines(
            "Error by event length",
            "Means over ranges of length.",
            ("pulses", "mean error (rad)"),
            by_length,
            log_x=True,
        ),
        Lines(
            "Distribution of errors",
            "The share of events within each angle of the truth.",
            ("error (rad)", "share of events"),
            {name: (np.quantile(one, shares), shares) for name, one in errors.items()},
        ),
    ]
