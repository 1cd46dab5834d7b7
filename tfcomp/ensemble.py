"""The `ensemble` command."""

from collections.abc import Sequence
from typing import Any

from tfcomp import api, cli, tasks


def _ensemble(**flags: Any) -> None:
    """Combine runs, or out-of-fold predictions from other tools, into a new run."""
    run = api.ensemble(**flags)
    metrics = run.metrics
    print(f"{'method':<18}{metrics['metric']:>10}{'behind the best':>24}")
    for name, row in metrics["comparison"].items():
        kept = "  kept" if name == metrics["method"] else ""
        print(f"{name:<18}{row['score']:>10.4f}{row['behind']:>14.4f} +- {row['noise']:.4f}{kept}")
    if flags.get("method", "auto") == "auto":
        print("For the score below, each fold has the method that the other folds would choose.")
    print(run.summary())


def main(arguments: Sequence[str] | None = None) -> None:
    kinds = list(dict.fromkeys(task.ensemble_settings for task in tasks.TASKS))
    cli.run("ensemble", _ensemble, kinds, arguments)


if __name__ == "__main__":
    main()
