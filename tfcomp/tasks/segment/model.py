"""A segmentation run as a model: networks with a rule for each class, or members that vote."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tfcomp.core import files
from tfcomp.runs.run import Run
from tfcomp.tasks.segment import rle
from tfcomp.tasks.segment.annotations import Masks
from tfcomp.tasks.segment.maps import Maps, MapStore, native
from tfcomp.tasks.segment.mask_table import Form
from tfcomp.tasks.segment.search import Rule


@dataclass(frozen=True)
class Rows:
    """All of a run's images with their true masks, whether or not their fold was trained."""

    ids: np.ndarray
    sizes: np.ndarray  # (rows, 2)
    folds: np.ndarray
    groups: np.ndarray
    masks: list[Masks]

    def save(self, run: Run) -> None:
        runs = [
            np.column_stack([np.broadcast_to((row, kind), runs.shape), runs]).astype(np.int32)
            for row, masks in enumerate(self.masks)
            for kind, runs in sorted(masks.items())
        ]
        files.write_arrays(run.path / "rows.npz", vars(self) | {"masks": np.concatenate(runs)})

    @classmethod
    def load(cls, run: Run) -> "Rows":
        stored = files.read_arrays(run.path / "rows.npz")
        table = stored.pop("masks")
        masks: list[Any] = [{} for _ in stored["ids"]]
        for part in np.split(table, np.flatnonzero(np.diff(table[:, :2], axis=0).any(1)) + 1):
            masks[part[0, 0]][int(part[0, 1])] = part[:, 2:]
        return cls(**stored, masks=masks)


def describe(run: Run, classes: list[str], form: Form, folds: list[int], **source: Any) -> None:
    """Write `model.json`. `source` is a trained run's `rules` and flags, or `members` and `gates_first`."""
    files.write_json(
        run.path / "model.json",
        {"classes": classes, "form": asdict(form), "folds": folds, **source},
    )


def decide(
    answers: Sequence[Maps],
    rules: Sequence[Sequence[Rule]],
    size: Sequence[int],
    gates_first: bool = True,
) -> Masks:
    """An image's masks from the maps of one model, or by the vote of several, each with its own rules.

    A pixel needs more than half of the votes. With `gates_first` the gates vote, and then all the U-Nets;
    otherwise each gate silences its own U-Net.
    """
    masks, majority, size = {}, len(answers) // 2 + 1, list(map(int, size))
    for kind in sorted({kind for maps in answers for kind in maps.planes}):
        passed = [
            maps.gate[kind] >= np.float32(rule[kind].gate)
            for maps, rule in zip(answers, rules, strict=True)
        ]
        if sum(passed) >= majority:
            votes = np.zeros(size, np.uint16)
            for maps, rule, open_ in zip(answers, rules, passed, strict=True):
                if kind in maps.planes and (open_ or gates_first):
                    votes += rule[kind].mask(native(maps.planes[kind], *size))
            if len(runs := rle.encode(votes >= majority)):
                masks[kind] = runs
    return masks


class Model:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.description = files.read_json(run.path / "model.json")
        self.classes: list[str] = self.description["classes"]
        self.form = Form(**self.description["form"])
        self.folds: list[int] = self.description["folds"]
        self.gates_first: bool = self.description.get("gates_first", True)

    @cached_property
    def voters(self) -> list["Model"]:
        """The trained models: this one, or its members."""
        return [
            Model(Run(self.run.path / member["folder"]))
            for member in self.description.get("members", [])
        ] or [self]

    def rules(self, without_fold: int | None = None) -> list[Rule]:
        """A trained model's rules: tuned on all folds, or on all but one."""
        stored = (
            self.description["rules"]
            if without_fold is None
            else self.description["fold_rules"][str(without_fold)]
        )
        return [Rule(**rule) for rule in stored]

    @cached_property
    def held_out_maps(self) -> MapStore:
        return MapStore(self.run.fold_path(fold) / "maps.npz" for fold in self.folds)

    def masks(self, answers: Sequence[Maps], size: Sequence[int]) -> Masks:
        """An image's masks from every voter's maps."""
        return decide(answers, [voter.rules() for voter in self.voters], size, self.gates_first)
