"""The `check` command."""

from collections.abc import Sequence
from typing import Any

from tfcomp import api, cli, train


def _check(**flags: Any) -> None:
    """Show how train would read its input with these flags, what it leaves out, and its plan."""
    print(api.check(**flags))


def main(arguments: Sequence[str] | None = None) -> None:
    cli.run("check", _check, train.settings_kinds(), arguments)


if __name__ == "__main__":
    main()
