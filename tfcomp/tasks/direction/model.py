"""A direction run as a model: fold networks with their chains, or members with a way to join them."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tfcomp.core import files
from tfcomp.runs.run import Run
from tfcomp.scoring.classification import summarise
from tfcomp.tasks.direction import angles, stages
from tfcomp.tasks.direction.sensors import Sensors
from tfcomp.tasks.direction.trees import Trees

Found = tuple[
    Any, Any
]  # directions (events, 3), and the clues (events, clues) to how good they are


def arbiter_input(found: Sequence[Found], xp: Any = np) -> tuple[Any, Any]:
    """The members' directions with their vote and mean, and their clues."""
    directions = xp.stack([one for one, _ in found], axis=1)
    joined = xp.stack(
        [angles.vote(directions, xp), angles.unit(xp.sum(directions, axis=1), xp)], axis=1
    )
    return xp.concatenate([directions, joined], axis=1), xp.concatenate(
        [clues for _, clues in found], axis=1
    )


def join(method: str, found: Sequence[Found], arbiter: Trees | None = None, xp: Any = np) -> Found:
    candidates, clues = arbiter_input(found, xp)
    directions = (
        stages.arbitrate(arbiter, candidates, clues, xp)
        if arbiter
        else candidates[:, -2 if method == "vote" else -1]
    )
    return directions, sum(clues for _, clues in found) / len(found)


class Model:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.description = files.read_json(run.path / "model.json")
        self.folds: list[int] = self.description["folds"]
        self.members = [
            Model(Run(run.path / member["folder"]))
            for member in self.description.get("members", [])
        ]

    @cached_property
    def sensors(self) -> Sensors:
        return Sensors(**files.read_arrays(self.run.path / "sensors.npz"))

    @cached_property
    def chains(self) -> list[stages.Chain]:
        return [stages.Chain.load(self.run.fold_path(fold) / "chain.npz") for fold in self.folds]

    @cached_property
    def arbiter(self) -> Trees | None:
        path = self.run.path / "arbiter.npz"
        return (
            stages.load_trees(files.read_arrays(path), "arbiter")
            if self.description["method"] == "arbiter"
            else None
        )

    def trained_models(self) -> Iterator["Model"]:
        if not self.members:
            yield self
        for member in self.members:
            yield from member.trained_models()

    def find(self, answers: Callable[["Model"], Sequence[stages.Answers]], xp: Any = np) -> Found:
        """Given each trained model's answers by fold. Folds vote. `xp` is NumPy or `keras.ops`."""
        if self.members:
            return join(
                self.description["method"],
                [m.find(answers, xp) for m in self.members],
                self.arbiter,
                xp,
            )
        return join(
            "vote",
            [
                (chain.apply(one, xp), one.clues)
                for chain, one in zip(self.chains, answers(self), strict=True)
            ],
            xp=xp,
        )


def record(run: Run, rows: dict[str, np.ndarray]) -> dict[str, Any]:
    """Write the held-out events with their directions. Returns what `metrics.json` says of them."""
    files.write_arrays(run.path / "rows.npz", rows)
    answers = np.column_stack(angles.to_angles(rows["directions"]))
    run.write_frame(
        "oof.parquet", {"id": rows["id"], "fold": rows["fold"]}, ["azimuth", "zenith"], answers
    )
    errors = angles.between(rows["directions"].astype(float), rows["truth"])
    by_stage = dict(
        zip(rows["stages"].tolist(), rows["errors"].mean(1, dtype=float).tolist(), strict=True)
    )
    return summarise(
        run, "angular_error", rows["id"], errors, rows["fold"], rows["group"], rows["truth"]
    ) | {
        "baseline": by_stage["line_fit"],
        "scores": {"median_error": float(np.median(errors))},
        "stages": by_stage,
    }
