"""A segmentation run as a model: networks with a rule for each class, or members that vote."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from tfcomp import nets
from tfcomp.core import files
from tfcomp.core.progress import counted
from tfcomp.core.settings import ExportSettings
from tfcomp.images import decode
from tfcomp.images.bands import Bands
from tfcomp.images.originals import bands_of
from tfcomp.inputs import findings
from tfcomp.nets import hardware
from tfcomp.runs.run import Run
from tfcomp.tasks.segment.annotations import Masks
from tfcomp.tasks.segment.config import InferenceConfig
from tfcomp.tasks.segment.file_settings import SegmentPredictSettings
from tfcomp.tasks.segment.maps import Maps, MapStore
from tfcomp.tasks.segment.mask_table import Form
from tfcomp.tasks.segment.prediction import TEST_FILES, MaskPrediction, read_folder
from tfcomp.tasks.segment.preparation import working_size
from tfcomp.tasks.segment.rules import Rule, decide
from tfcomp.workflow.model import Model

if TYPE_CHECKING:
    from tfcomp.tasks.segment.predictor import Predictor


class SegmentModel(Model[SegmentPredictSettings]):
    training_only = ("*maps.npz", *TEST_FILES)

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.classes: list[str] = self.description["classes"]
        self.form = Form(**self.description["form"])
        self.gates_first: bool = self.description.get("gates_first", True)
        self._compiled: dict[
            tuple[str, bool], Callable[[Iterable[np.ndarray]], Iterator[Maps]]
        ] = {}

    @cached_property
    def voters(self) -> list[Self]:
        return list(self.trained_models())

    def test_ids(self) -> np.ndarray | None:
        path = self.run.path / "test_rows.npz"
        return files.read_arrays(path)["ids"] if path.exists() else None

    def decide(self, maps: Sequence[Maps], size: Sequence[int]) -> Masks:
        """An image's masks from every voter's maps."""
        rules = [voter.rules for voter in self.voters]
        exclusive = any(voter.inference.exclusive_classes for voter in self.voters)
        return decide(maps, rules, size, self.gates_first, exclusive)

    def predict(self, settings: SegmentPredictSettings) -> MaskPrediction:
        if not settings.sample_submission:
            settings.refuse(
                ["id_column"], "names a column of --sample_submission, which is missing"
            )
        folder = read_folder(
            settings.required("images"),
            self.classes,
            self.form,
            bands_of(self.voters[0].run),
            settings.sample_submission,
            settings.id_column,
        )
        findings.show(folder.findings)
        precision = hardware.detect(settings.precision).precision
        # If the gates vote first, a member's U-Net may be needed although its own gate said no.
        gated = len(self.voters) == 1 or not self.gates_first
        by_voter = [voter.predict_maps(folder.images, precision, gated) for voter in self.voters]
        by_image = counted("Predicting", zip(*by_voter, strict=True), len(folder.images))
        return MaskPrediction.from_maps(folder, self.classes, by_image, self.decide)

    def export(self, folder: Path, settings: ExportSettings) -> str:
        precision = hardware.export_precision(settings)
        nets.start()
        from tfcomp.tasks.segment import exporting

        return exporting.export(self, settings.format, precision, folder)

    # The rest applies only to a model that was trained, and not to a vote.

    @cached_property
    def rules(self) -> list[Rule]:
        """Tuned on all folds."""
        return [Rule(**rule) for rule in self.description["rules"]]

    @cached_property
    def inference(self) -> InferenceConfig:
        names = {field.name for field in fields(InferenceConfig)} & self.description.keys()
        return InferenceConfig(**{name: self.description[name] for name in names})

    def rules_without(self, part: int) -> list[Rule]:
        """Tuned without one of `Rows.tuning_parts`."""
        return [Rule(**rule) for rule in self.description["fold_rules"][str(part)]]

    @cached_property
    def held_out_maps(self) -> MapStore:
        return MapStore(self.run.fold_path(fold) / "maps.npz" for fold in self.folds)

    def load_predictor(self, precision: str) -> Predictor:
        nets.start()
        from tfcomp.tasks.segment.predictor import Predictor

        return Predictor.load(self.run, self.folds, self.inference, precision)

    def predict_maps(
        self, images: Sequence[decode.ImageFile], precision: str, gated: bool
    ) -> Iterator[Maps]:
        """If `gated`, an image that is below the gate of every class skips the U-Net."""
        if (precision, gated) not in self._compiled:
            nets.start()
            with hardware.strategy().scope():
                predictor = self.load_predictor(precision)
            thresholds = [rule.gate for rule in self.rules] if gated else []
            self._compiled[precision, gated] = predictor.compile(thresholds)
        return self._compiled[precision, gated](map(self.working_pixels, images))

    def working_pixels(self, file: decode.ImageFile) -> np.ndarray:
        height, width = working_size([file.height, file.width], self.inference.scale).tolist()
        image = decode.decode(file.path, self._bands)
        return decode.resize(image, height, width, len(image.getbands()))

    @cached_property
    def _bands(self) -> Bands:
        """The members of a vote may differ in theirs."""
        return bands_of(self.run)
