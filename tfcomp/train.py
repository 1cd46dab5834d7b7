"""The `train` command."""

from collections.abc import Sequence
from typing import Any

from tfcomp import api, cli, tasks
from tfcomp.core.options import Settings
from tfcomp.core.settings import JobSettings


def _train(**flags: Any) -> None:
    """Cross-validate a model, and predict the test set. The task follows from the input."""
    if flags.get("sweep") or flags.get("vary"):
        print(api.report(runs=[run.path for run in api.sweep(**flags)]))
    else:
        run = api.train(**flags)
        print(run.summary() if run.finished else f"Folds {run.done_folds()} are in {run.path}")


def settings_kinds() -> list[type[Settings]]:
    return [*(task.train_settings for task in tasks.TASKS), JobSettings]


def main(arguments: Sequence[str] | None = None) -> None:
    cli.run("train", _train, settings_kinds(), arguments)


if __name__ == "__main__":
    main()
