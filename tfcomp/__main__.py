"""`tfcomp NAME`, which is `python -m tfcomp.NAME`."""

import importlib
import sys

from tfcomp import __version__

COMMANDS = {
    "check": "show how train would read its input, and its plan",
    "train": "cross-validate a model, and write a run",
    "predict": "write a submission from a run",
    "ensemble": "combine runs or probability CSVs into a run",
    "distil": "train one small network on a run's answers",
    "export": "write a run's model for serving",
    "report": "compare runs, and explain them on one page",
    "shard": "write TFRecords ahead of training",
    "records": "list the TFRecords on disk, and delete old ones",
    "demo": "make a small data set, and run the whole job on it",
}


def main() -> None:
    name = sys.argv[1] if sys.argv[1:] else "--help"
    usage = "usage: tfcomp COMMAND [--help]\n\n" + "\n".join(
        f"  {command:<10}{job}" for command, job in COMMANDS.items()
    )
    if name in COMMANDS:
        importlib.import_module(f"tfcomp.{name}").main(sys.argv[2:])
    elif name in ("--help", "-h", "help", "--version"):
        print(__version__ if name == "--version" else usage)
    else:
        sys.exit(f"tfcomp: there is no command {name!r}.\n{usage}")


if __name__ == "__main__":
    main()
