"""What a job predicts, and how the user writes it. Submissions are written the same way."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from types import ModuleType
from typing import Literal

import numpy as np

from tfcomp.core.arrays import Array

Kind = Literal["classes", "tags", "numbers"]  # one class a row, any number of tags, or numbers
_MARGIN = 0.15  # at each end of 0 to 1, where a sigmoid is too flat to learn with


@dataclass(frozen=True)
class Scale:
    """Maps numbers `(rows, targets)` into 0 to 1, where they are learnt like soft tags."""

    least: list[float]  # of each target's labels
    most: list[float]
    logarithmic: bool = False

    def _line(self) -> tuple[np.ndarray, np.ndarray]:
        """What 0 stands for, and the distance from there to what 1 stands for."""
        ends = np.array([self.least, self.most])
        low, high = np.log1p(ends) if self.logarithmic else ends
        width = (high - low) / (1 - 2 * _MARGIN)
        return low - _MARGIN * width, width

    def to_outputs(self, numbers: Array, xp: ModuleType = np) -> Array:
        start, width, least, most = self._constants(xp)
        numbers = xp.minimum(xp.maximum(numbers, least), most)
        outputs = ((xp.log1p(numbers) if self.logarithmic else numbers) - start) / width
        return outputs.astype(np.float32) if xp is np else outputs

    def to_units(self, outputs: Array, xp: ModuleType = np) -> Array:
        """Kept within the range of the labels, so that a count is never negative."""
        start, width, least, most = self._constants(xp)
        numbers = start + width * outputs
        numbers = xp.exp(numbers) - 1 if self.logarithmic else numbers  # ONNX has no expm1
        return xp.minimum(xp.maximum(numbers, least), most)

    def _constants(self, xp: ModuleType) -> np.ndarray:
        return np.array([*self._line(), self.least, self.most], float if xp is np else np.float32)


@dataclass(frozen=True)
class Schema:
    classes: list[str]  # or the names of the numbers
    multilabel: bool  # whether each output has a sigmoid, as tags and numbers do
    id_heading: str = "id"
    label_heading: str | None = "label"  # None: one column a class or number
    separator: str = " "  # between tags, or one of `tags.LIST_STYLES`
    suffixed_ids: bool = False
    answers: str = "auto"  # as the flag
    positive_class: str = ""  # as the flag
    scale: Scale | None = None  # only numbers have one

    @property
    def kind(self) -> Kind:
        if self.scale:
            return "numbers"
        return "tags" if self.multilabel else "classes"

    @property
    def is_binary(self) -> bool:
        return len(self.classes) == 2 and not self.multilabel

    def to_units(self, outputs: Array, xp: ModuleType = np) -> Array:
        """A model's outputs as the user sees them: numbers in their units, or probabilities."""
        return self.scale.to_units(outputs, xp) if self.scale else outputs

    def to_outputs(self, values: Array, xp: ModuleType = np) -> Array:
        return self.scale.to_outputs(values, xp) if self.scale else values

    def describe(self, truth: np.ndarray) -> str:
        """One row's labels in words."""
        named = zip(self.classes, self.to_units(truth), strict=True)
        if self.scale:
            return ", ".join(f"{name} {value:.4g}" for name, value in named if not np.isnan(value))
        return ", ".join(name for name, value in named if value == 1)

    def as_json(self) -> dict[str, object]:
        return {key: value for key, value in asdict(self).items() if key != "scale" or value}

    @classmethod
    def from_json(cls, stored: Mapping) -> Schema:
        fields = dict(stored)
        if "answers" not in fields:  # such a run answered in the layout of its labels
            fields["answers"] = "labels" if fields["label_heading"] else "auto"
        if "scale" in fields:
            fields["scale"] = Scale(**fields["scale"])
        return cls(**fields)
