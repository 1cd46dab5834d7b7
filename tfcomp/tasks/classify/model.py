"""A classification run as a model: networks or members, then a combiner, then a decision."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tfcomp.core import files
from tfcomp.core.errors import InputError
from tfcomp.inputs.labels import Schema
from tfcomp.runs.run import Run

if TYPE_CHECKING:  # scikit-learn takes longer to load than bad input should to be answered
    from tfcomp.blend.base import Decision, Estimator


class Outputs(NamedTuple):
    """What a trained run's networks say about some images."""

    branches: Any  # (views, branches, images, classes): probabilities, the mean over the folds
    codes: Any  # (folds, images, width): the mean over the views


def compact(codes: np.ndarray) -> np.ndarray:
    """Code vectors as they are stored."""
    return np.clip(codes, -65504, 65504).astype(np.float16)


@dataclass(frozen=True)
class Rows:
    """All of a run's labelled rows, whether or not their fold was trained."""

    ids: np.ndarray
    truth: np.ndarray  # booleans (rows, classes)
    folds: np.ndarray
    groups: np.ndarray  # one number for rows that belong together

    def __getitem__(self, which: np.ndarray) -> "Rows":
        return Rows(*(array[which] for array in vars(self).values()))

    def save(self, run: Run) -> None:
        files.write_arrays(run.path / "rows.npz", vars(self))

    @classmethod
    def load(cls, run: Run) -> "Rows":
        return cls(**files.read_arrays(run.path / "rows.npz"))


def describe(run: Run, schema: Schema, metric: str, folds: list[int], **source: Any) -> None:
    """Write `model.json`. `source` is `size` and `views` for a trained run, or `members` for an ensemble."""
    files.write_json(
        run.path / "model.json",
        {"schema": asdict(schema), "metric": metric, "folds": folds, **source},
    )


class Model:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.description = files.read_json(run.path / "model.json")
        stored = self.description["schema"]
        # Runs from before `answers` was stored answer in the layout of their labels.
        self.schema = Schema(
            **{"answers": "labels" if stored["label_heading"] else "auto"} | stored
        )
        self.folds: list[int] = self.description["folds"]

    @cached_property
    def members(self) -> list["Model"]:
        members = self.description.get("members", [])
        if tables := [member["name"] for member in members if member["folder"] is None]:
            raise InputError(
                f"{self.run.path} holds the predictions of {', '.join(tables)}, and no model for them, so it cannot "
                "take new images. Its submission.csv comes from the members' test files."
            )
        return [Model(Run(self.run.path / member["folder"])) for member in members]

    @cached_property
    def combiners(self) -> list["Estimator"]:
        """One on probabilities; or, on code vectors, one a fold."""
        from tfcomp.blend.base import Estimator

        folders = (
            map(self.run.fold_path, self.folds)
            if self.description.get("on_codes")
            else [self.run.path]
        )
        return [Estimator.load(folder / "combiner.npz") for folder in folders]

    @cached_property
    def decision(self) -> "Decision | None":
        from tfcomp.blend.base import Decision

        return Decision.load(self.run.path / "decision.npz") if self.schema.multilabel else None

    @property
    def has_codes(self) -> bool:
        return all((self.run.fold_path(fold) / "codes.npz").exists() for fold in self.folds)

    def trained_models(self) -> Iterator["Model"]:
        """Those with networks: this one, or its members' at any depth."""
        if not self.members:
            yield self
        for member in self.members:
            yield from member.trained_models()

    def probabilities(self, outputs: Callable[["Model"], Outputs], xp: Any = np) -> Any:
        """`(images, classes)`, given the outputs of each trained model. `xp` is NumPy or `keras.ops`."""
        if self.description.get("on_codes"):
            parts = [
                xp.take(
                    outputs(member).codes,
                    np.array(list(map(member.folds.index, self.folds))),
                    axis=0,
                )
                for member in self.members
            ]
            return self.from_codes(xp.concatenate(parts, axis=2), xp)
        if not self.members:
            return self.combiners[0].apply(xp.mean(outputs(self).branches, axis=0), xp)
        parts = []
        for member in self.members:
            order = np.array([member.schema.classes.index(name) for name in self.schema.classes])
            parts.append(xp.take(member.probabilities(outputs, xp), order, axis=1))
        return self.combiners[0].apply(xp.stack(parts), xp)

    def from_codes(self, codes: Any, xp: Any = np) -> Any:
        """Each fold's combiner reads only that fold's code vectors."""
        return sum(combiner.apply(codes[k], xp) for k, combiner in enumerate(self.combiners)) / len(
            self.combiners
        )

    def choose(self, probabilities: Any, xp: Any = np) -> Any:
        """Booleans `(images, classes)`."""
        if self.decision:
            return self.decision.apply(probabilities, xp)
        return xp.equal(
            xp.argmax(probabilities, axis=1)[:, None],
            np.arange(len(self.schema.classes), dtype=np.int32),
        )
