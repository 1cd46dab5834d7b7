"""The `train` command."""

from collections.abc import Sequence
from typing import Any

from tfcomp import api, cli, tasks


def _train(**flags: Any) -> None:
    """Cross-validate a model, and predict the test set if there is one. The task follows from the input."""
    print(api.train(**flags).summary())


def main(arguments: Sequence[str] | None = None) -> None:
    cli.run("train", _train, [tasks.load(name).Settings for name in tasks.TASKS], arguments)


if __name__ == "__main__":
    main()
