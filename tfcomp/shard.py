"""The `shard` command."""

from collections.abc import Sequence

from tfcomp import api, cli
from tfcomp.tasks.classify import ShardSettings


def main(arguments: Sequence[str] | None = None) -> None:
    cli.run("shard", api.shard, [ShardSettings], arguments)


if __name__ == "__main__":
    main()
