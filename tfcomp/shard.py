"""The `shard` command."""

from collections.abc import Sequence

from tfcomp import api, cli, tasks


def main(arguments: Sequence[str] | None = None) -> None:
    kinds = [task.shard_settings for task in tasks.TASKS if task.shard_settings]
    cli.run("shard", api.shard, kinds, arguments)


if __name__ == "__main__":
    main()
