"""The `export` command."""

from collections.abc import Sequence

from tfcomp import api, cli
from tfcomp.core.settings import ExportSettings


def main(arguments: Sequence[str] | None = None) -> None:
    cli.run("export", api.export, [ExportSettings], arguments)


if __name__ == "__main__":
    main()
