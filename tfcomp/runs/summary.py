"""A run's scores in a few lines."""

from collections.abc import Mapping
from typing import Any


def summarise(metrics: Mapping[str, Any]) -> list[str]:
    low, high = metrics["interval"]
    lines = [
        f"Out-of-fold {metrics['metric']} {metrics['oof']:.4f} "
        f"(95 % interval {low:.4f} to {high:.4f}; baseline {metrics['baseline']:.4f})"
    ]
    for name, score in metrics["scores"].items():
        if name != metrics["metric"]:
            lines.append(f"  {name} {score:.4f}")
    if teacher := metrics.get("teacher"):
        low, high = teacher["difference"]
        lines.append(
            f"  the teacher has {teacher['oof']:.4f} (the student's difference from that lies "
            f"between {low:+.4f} and {high:+.4f})"
        )
    if sources := metrics.get("sources"):
        spelt = (f"{name} {score:.4f}" for name, score in sources.items())
        lines.append(f"  {metrics['metric']} from {', '.join(spelt)}")
    kept = metrics.get("kept", {})
    for name, score in metrics.get("stages", {}).items():
        use = f"  kept in {kept[name]} of {len(metrics['folds'])}" if name in kept else ""
        lines.append(f"  {name:<12}{score:.4f}{use}")
    lines.append(f"  by fold {' '.join(f'{score:.4f}' for score in metrics['folds'])}")
    if cut_short := metrics.get("cut_short"):
        name, (taken, planned) = min(cut_short.items(), key=lambda fit: fit[1][0] / fit[1][1])
        lines.append(
            f"  the time limit cut {len(cut_short)} fit(s) short; "
            f"{name} took {taken:,} of {planned:,} steps"
        )
    return lines
