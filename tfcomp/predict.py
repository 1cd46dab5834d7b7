"""The `predict` command."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from tfcomp import api, cli, tasks
from tfcomp.core.errors import InputError


def _kinds() -> cli.Kinds:
    return [task.predict_settings for task in tasks.TASKS]


def _predict(**flags: Any) -> None:
    """Predict new data with a run, and write a submission."""
    fields = (field for kind in _kinds() for field in dataclasses.fields(kind))
    outputs = {field.name for field in fields if field.metadata["role"] not in (None, "input")}
    if not any(map(flags.get, outputs)):
        raise InputError("Name a file to write, such as --output=submission.csv.")
    api.predict(**flags)


def main(arguments: Sequence[str] | None = None) -> None:
    cli.run("predict", _predict, _kinds(), arguments)


if __name__ == "__main__":
    main()
