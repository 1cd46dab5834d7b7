"""The `distil` command."""

from collections.abc import Sequence
from typing import Any

from tfcomp import api, cli
from tfcomp.tasks.classify.settings import DistilSettings


def _distil(**flags: Any) -> None:
    """Train one small network on the answers of --teacher. It takes the flags of train."""
    print(api.distil(**flags).summary())


def main(arguments: Sequence[str] | None = None) -> None:
    cli.run("distil", _distil, [DistilSettings], arguments)


if __name__ == "__main__":
    main()
