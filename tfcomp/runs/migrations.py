"""Reading the files of earlier format versions. A stored run is never rewritten for this."""

from typing import Any

FORMAT_VERSION = 2
_LOSSES_OF_VERSION_1 = ("log_loss", "angular_error", "mean_squared_error")


def current_metrics(stored: dict[str, Any]) -> dict[str, Any]:
    """`metrics.json` as this version would have written it."""
    if stored["format_version"] == 1:
        return stored | {
            "greater_is_better": stored["metric"] not in _LOSSES_OF_VERSION_1,
            "linear_predictions": stored["metric"] != "angular_error",
        }
    return stored
