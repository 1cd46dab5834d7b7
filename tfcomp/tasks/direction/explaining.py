"""What a report shows of a direction run."""

from collections.abc import Mapping

import numpy as np

from tfcomp.reporting.exhibits import Bars, Exhibit, Lines
from tfcomp.runs.run import Run
from tfcomp.tasks.direction import angles
from tfcomp.tasks.direction.scoring import HeldOut

_LENGTH_QUANTILES = (0, 0.1, 0.25, 0.5, 0.75, 0.9, 0.96, 0.99)


def explain(run: Run) -> list[Exhibit]:
    held_out = HeldOut.read(run)
    errors = {
        "line fit": held_out.errors["line_fit"],
        "this run": angles.between(held_out.directions, held_out.truth),
    }
    return [_by_stage(run), _by_length(errors, held_out.pulse_counts), _distribution(errors)]


def _by_stage(run: Run) -> Bars:
    metrics = run.metrics
    note = "The mean angular error on the held-out events after each stage. Lower is better."
    if kept := [stage for stage, folds in metrics.get("kept", {}).items() if folds]:
        note += f" These optional stages were kept in at least one fold: {', '.join(kept)}."
    return Bars("Error by stage", note, "mean error (rad)", metrics["stages"])


def _by_length(errors: Mapping[str, np.ndarray], pulse_counts: np.ndarray) -> Lines:
    edges = np.unique(np.quantile(pulse_counts, _LENGTH_QUANTILES, method="lower"))
    bins = np.searchsorted(edges, pulse_counts, "right") - 1
    medians = [np.median(pulse_counts[bins == number]) for number in range(len(edges))]
    series = {
        name: (medians, np.bincount(bins, values) / np.bincount(bins))
        for name, values in errors.items()
    }
    return Lines(
        "Error by event length",
        "Held-out events are grouped by their number of pulses. Each point is a group's mean "
        "error, drawn at its median length.",
        ("pulses", "mean error (rad)"),
        series,
        log_x=True,
    )


def _distribution(errors: Mapping[str, np.ndarray]) -> Lines:
    fractions = np.linspace(0, 1, 101)
    return Lines(
        "Distribution of errors",
        "The fraction of held-out events whose predicted direction is within a given angle of "
        "the true one. A curve that rises sooner is better.",
        ("error (rad)", "fraction of events"),
        {name: (np.quantile(values, fractions), fractions) for name, values in errors.items()},
    )
