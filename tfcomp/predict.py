"""The `predict` command."""

from collections.abc import Sequence
from typing import Any

from tfcomp import api, cli
from tfcomp.core.errors import InputError
from tfcomp.core.settings import PredictSettings


def _predict(**flags: Any) -> None:
    """Predict new data with a run, and write a submission."""
    if not any(map(flags.get, ("output", "probabilities", "masks", "overlays"))):
        raise InputError("Name a file to write, with --output or --probabilities.")
    api.predict(**flags)


def main(arguments: Sequence[str] | None = None) -> None:
    cli.run("predict", _predict, [PredictSettings], arguments)


if __name__ == "__main__":
    main()
