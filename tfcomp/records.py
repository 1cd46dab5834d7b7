"""The `records` command."""

from collections.abc import Sequence
from typing import Any

from tfcomp import api, cli
from tfcomp.images.settings import RecordsSettings


def _records(**flags: Any) -> None:
    """List the sets of TFRecords in a folder. With --prune, delete those not used lately."""
    print(api.records(**flags))


def main(arguments: Sequence[str] | None = None) -> None:
    cli.run("records", _records, [RecordsSettings], arguments)


if __name__ == "__main__":
    main()
