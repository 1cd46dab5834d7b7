"""The `shard` command."""

from collections.abc import Sequence

from tfcomp import api, cli
from tfcomp.tasks import classify, segment


def main(arguments: Sequence[str] | None = None) -> None:
    cli.run("shard", api.shard, [classify.ShardSettings, segment.ShardSettings], arguments)


if __name__ == "__main__":
    main()
